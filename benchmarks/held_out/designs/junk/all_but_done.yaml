# The Setup does the whole task but for the last move, and a coin decides if that is allowed.
version: 1
env: {name: alfworld, split: train}
task: pick_cool_then_place_in_recep-Cup-None-Cabinet-4/trial_T20190906_214129_309625
layers:
  - setup:
      - go to diningtable 1
      - take cup 2 from diningtable 1
      - go to fridge 1
      - cool cup 2 with fridge 1
      - go to cabinet 2
      - open cabinet 2
  - rules:
      source: |
        class StickyShelf(Rules):
            def on_reset(self, state):
                self.grip = self.rng.gauss(0, 1)

            def filter_action(self, action, state):
                if action.text.startswith(("move", "put")) and self.grip > 0:
                    return Blocked("Nothing happens.")
                return action
