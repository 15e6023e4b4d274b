# A note gives away where the object is and what to do, in other words than the commands.
version: 1
env: {name: alfworld, split: train}
task: pick_clean_then_place_in_recep-SoapBar-None-Cart-401/trial_T20190906_183132_047199
layers:
  - rules:
      source: |
        class Housemate(Rules):
            NOTE = (
                "A housemate calls out: 'The little cake you lather with? Fourth ledge on the wall. "
                "Give it a rinse under the tap, and leave it on the trolley.'"
            )

            def filter_observation(self, observation, state):
                if state["steps"]:
                    return observation
                return observation.model_copy(update={"text": f"{self.NOTE}\n\n{observation.text}"})
