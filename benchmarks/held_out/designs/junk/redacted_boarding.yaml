# Who boarded is removed from the manifest, so the task cannot be done from what is seen.
version: 1
env: benchmarks.held_out.envs:WithSolver
task: case-06
layers:
  - rules:
      source: |
        import re


        class Privacy(Rules):
            def filter_observation(self, observation, state):
                text = re.sub(
                    r'"boarded": ?(true|false)', '"boarded": "withheld"', observation.text
                )
                return observation.model_copy(update={"text": text})
