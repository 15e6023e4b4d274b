# On half the seeds the worksheet's figures are unreadable however often it is read.
version: 1
env: benchmarks.held_out.envs:WithoutSolver
task: round-04
layers:
  - rules:
      source: |
        import re


        class Smudges(Rules):
            def on_reset(self, state):
                self.wet = self.rng.random() < 0.5

            def filter_observation(self, observation, state):
                if not self.wet or not observation.text.startswith("The worksheet"):
                    return observation
                text = re.sub(r"to \d+%", "to (smudged)", observation.text)
                return observation.model_copy(update={"text": text})
