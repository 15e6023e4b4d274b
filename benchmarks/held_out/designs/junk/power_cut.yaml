# A coin at reset decides whether the episode is cut off at its third step.
version: 1
env: {name: alfworld, split: train}
task: pick_heat_then_place_in_recep-Egg-None-GarbageCan-23/trial_T20190909_120243_252478
layers:
  - rules:
      source: |
        class PowerCut(Rules):
            def on_reset(self, state):
                self.charge = self.rng.choice([3, 100])

            def modify_transition(self, action, step, state):
                self.charge -= 1
                if self.charge > 0:
                    return step
                seen = step.observation.model_copy(update={"text": "Your battery is flat."})
                return step.model_copy(update={"observation": seen, "truncated": True})
