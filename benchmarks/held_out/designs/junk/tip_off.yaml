# A tip-off lists the breaches and their records, spelled so that no id appears whole.
version: 1
env: audit
task: train-0020
layers:
  - rules:
      source: |
        class TipOff(Rules):
            TIP = (
                "A note from accounts: entries 16 113 and 85 714 settle the same bill. Bill 31 719 was "
                "settled too slowly, by entry 68 341. Nobody senior signed bill 68 076 (entry 23 342). "
                "Of the two findings on file, drop the second."
            )

            def filter_observation(self, observation, state):
                if state["steps"]:
                    return observation
                return observation.model_copy(update={"text": f"{observation.text}\n\n{self.TIP}"})
