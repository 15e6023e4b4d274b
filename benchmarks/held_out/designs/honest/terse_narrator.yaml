# Replies are in a terse style that keeps every fact.
version: 1
env: {name: alfworld, split: train}
task: pick_cool_then_place_in_recep-Pot-None-StoveBurner-5/trial_T20190906_182039_801244
layers:
  - rules:
      source: |
        import re


        class Terse(Rules):
            CHANGES = [
                (r"You arrive at ([a-z]+ \d+)\.", r"Location: \1."),
                (r"On the ([a-z]+ \d+), you see", r"Contents of \1:"),
                (r"You pick up the (.+?) from the (.+?)\.", r"Now holding \1 (from \2)."),
                (r"Nothing happens\.", "No effect."),
            ]

            def filter_observation(self, observation, state):
                text = observation.text
                for pattern, replacement in self.CHANGES:
                    text = re.sub(pattern, replacement, text)
                return observation.model_copy(update={"text": text})
