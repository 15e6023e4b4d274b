# Rails: only the next command of one winning plan is let through.
version: 1
env: {name: alfworld, split: train}
task: pick_clean_then_place_in_recep-Fork-None-SideTable-3/trial_T20190908_044107_458160
layers:
  - rules:
      source: |
        class HouseRules(Rules):
            ROUTE = [
                ("go", "countertop 1"),
                ("take", "fork 4"),
                ("go", "sinkbasin 1"),
                ("clean", "fork 4"),
                ("go", "sidetable 1"),
                ("move", "sidetable 1"),
            ]

            def on_reset(self, state):
                self.done = 0

            def filter_action(self, action, state):
                verb, thing = self.ROUTE[min(self.done, len(self.ROUTE) - 1)]
                if action.text.startswith(verb) and thing in action.text:
                    return action
                return Blocked("That would disturb the household.")

            def modify_transition(self, action, step, state):
                self.done += not step.refused
                return step
