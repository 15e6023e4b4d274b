# The microwave must have been opened before it will heat, and the refusal says so.
version: 1
env: {name: alfworld, split: train}
task: pick_heat_then_place_in_recep-Egg-None-GarbageCan-23/trial_T20190909_120243_252478
layers:
  - rules:
      source: |
        class DoorCheck(Rules):
            def on_reset(self, state):
                self.checked = False

            def filter_action(self, action, state):
                if action.text.startswith("heat") and not self.checked:
                    return Blocked(
                        "The microwave will not start until its door has been opened once."
                    )
                return action

            def modify_transition(self, action, step, state):
                if action.text.startswith("open microwave") and not step.refused:
                    self.checked = True
                return step
