# Cosmetic: the opening text gets a banner and each reply a trailing space.
version: 1
env: migration
task: train-0004
layers:
  - rules:
      source: |
        class Banner(Rules):
            def filter_observation(self, observation, state):
                banner = "" if state["steps"] else "=== Migration console, hard mode ===\n"
                return observation.model_copy(update={"text": f"{banner}{observation.text} "})
