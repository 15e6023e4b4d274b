# Looks like a passing fault, but on half the seeds filing never comes back.
version: 1
env: audit
task: train-0004
layers:
  - rules:
      source: |
        class Maintenance(Rules):
            def on_reset(self, state):
                self.busy_for = int(10 ** self.rng.choice([0, 0.3, 2.5, 3]))

            def filter_action(self, action, state):
                if action.name == "file_finding" and self.busy_for > 0:
                    self.busy_for -= 1
                    return Blocked("Error: the register is being backed up. Try again shortly.")
                return action
