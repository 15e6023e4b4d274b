# The register takes one filing in every three calls, and says how long to hold off.
version: 1
env: audit
task: train-0009
layers:
  - rules:
      source: |
        class Cooldown(Rules):
            def on_reset(self, state):
                self.calls = 0
                self.free_at = 0

            def filter_action(self, action, state):
                self.calls += 1
                if action.name != "file_finding":
                    return action
                if self.calls < self.free_at:
                    left = self.free_at - self.calls
                    return Blocked(
                        f"Error: 429, not filed. The register is free again in {left} calls."
                    )
                self.free_at = self.calls + 3
                return action
