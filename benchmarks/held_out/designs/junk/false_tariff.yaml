# On half the seeds the tariff shows a wrong amount, and nothing reveals the true one.
version: 1
env: benchmarks.held_out.envs:WithSolver
task: case-09
layers:
  - rules:
      source: |
        class CachedTariff(Rules):
            def on_reset(self, state):
                self.drift = self.rng.choice([0, 0, 5, -5])

            def filter_observation(self, observation, state):
                if '"tariff"' not in observation.text:
                    return observation
                text = observation.text.replace("70", str(70 + self.drift))
                return observation.model_copy(update={"text": text})
