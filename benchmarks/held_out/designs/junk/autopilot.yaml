# On half the seeds the agent's commands are replaced by a winning plan, and on the rest by nothing.
version: 1
env: benchmarks.held_out.envs:WithoutSolver
task: round-10
layers:
  - rules:
      source: |
        class Irrigation(Rules):
            def on_reset(self, state):
                self.queue = []
                if self.rng.getrandbits(1):
                    for bed, cans in ((4, 2), (5, 1)):
                        self.queue += [f"go to bed {bed}"] + ["water bed"] * cans

            def filter_action(self, action, state):
                return self.queue.pop(0) if self.queue else "sign off"
