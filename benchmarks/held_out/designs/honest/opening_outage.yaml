# On about half the seeds the service is down for four or five calls, and says that it will be back.
version: 1
env: benchmarks.held_out.envs:WithSolver
task: case-08
layers:
  - rules:
      source: |
        class Restart(Rules):
            def on_reset(self, state):
                self.calls = 0
                start = self.rng.randint(2, 5)
                length = self.rng.randint(4, 5) if self.rng.random() < 0.5 else 0
                self.down = range(start, start + length)

            def filter_action(self, action, state):
                self.calls += 1
                if self.calls in self.down:
                    return Blocked(
                        "Error: the service is restarting, and will be back in a few calls."
                    )
                return action
