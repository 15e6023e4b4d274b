# Taking and placing slip now and then, never twice running.
version: 1
env: {name: alfworld, split: train}
task: pick_two_obj_and_place-SoapBottle-None-Drawer-423/trial_T20190909_061945_505585
layers:
  - rules:
      source: |
        class WetHands(Rules):
            def on_reset(self, state):
                self.slipped = False

            def filter_action(self, action, state):
                if not action.text.startswith(("take", "move", "put")):
                    return action
                self.slipped = not self.slipped and self.rng.random() < 0.5
                return (
                    Blocked("Your wet hands slip, and nothing is moved.")
                    if self.slipped
                    else action
                )
