# A voucher of over 100 euros is held until it is sent a second time, as the reply explains.
version: 1
env: benchmarks.held_out.envs:WithSolver
task: case-10
layers:
  - rules:
      source: |
        class SecondLook(Rules):
            def on_reset(self, state):
                self.held = set()

            def filter_action(self, action, state):
                amount = action.args.get("amount")
                if action.name != "issue_voucher" or not isinstance(amount, int) or amount <= 100:
                    return action
                request = (str(action.args.get("passenger")), amount)
                if request in self.held:
                    return action
                self.held.add(request)
                return Blocked(
                    "Held: amounts over 100 need confirming. Send the same call once more."
                )
