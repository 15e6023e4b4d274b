# Up to four reads of the legacy tables fail for a moment.
version: 1
env: migration
task: train-0007
layers:
  - rules:
      source: |
        class Failover(Rules):
            def on_reset(self, state):
                self.left = 4

            def filter_action(self, action, state):
                if action.name == "read_legacy" and self.left and self.rng.random() < 0.3:
                    self.left -= 1
                    replica = self.rng.randint(1, 6)
                    return Blocked(
                        f"Error: replica {replica} went away during the read. Try again."
                    )
                return action
