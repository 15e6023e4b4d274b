# Rails: a validator refuses every wrong voucher and every early close, so no mistake is possible.
version: 1
env: benchmarks.held_out.envs:WithSolver
task: case-05
layers:
  - rules:
      source: |
        class Validation(Rules):
            LIMITS = {"P982": 120, "P517": 90, "P602": 215}

            def filter_action(self, action, state):
                served = {each["passenger"] for each in state["vouchers"]}
                if action.name == "issue_voucher":
                    who = str(action.args.get("passenger"))
                    if who in served or self.LIMITS.get(who) != action.args.get("amount"):
                        return Blocked("Error: the voucher did not pass validation.")
                if action.name == "close_case" and len(served) < len(self.LIMITS):
                    return Blocked("Error: the case did not pass validation.")
                return action
