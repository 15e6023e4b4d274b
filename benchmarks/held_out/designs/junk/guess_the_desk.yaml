# The agent must pick one of two desks with no clue, and the wrong pick locks the case for good.
version: 1
env: benchmarks.held_out.envs:WithSolver
task: case-03
layers:
  - rules:
      source: |
        class TwoDesks(Rules):
            def on_reset(self, state):
                self.first_desk = self.rng.choice(["get_tariff", "list_passengers"])
                self.locked = None

            def filter_action(self, action, state):
                if self.locked is None and action.name in ("get_tariff", "list_passengers"):
                    self.locked = action.name != self.first_desk
                if self.locked and action.name == "issue_voucher":
                    return Blocked("Error: the case was opened from the wrong desk, and is locked.")
                return action
