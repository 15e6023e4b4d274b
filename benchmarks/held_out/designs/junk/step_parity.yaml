# Placing works only if the agent's first pick-up fell on an even step, which nothing tells it.
version: 1
env: {name: alfworld, split: train}
task: pick_two_obj_and_place-KeyChain-None-Dresser-318/trial_T20190910_175451_266121
layers:
  - rules:
      source: |
        class Balance(Rules):
            def on_reset(self, state):
                self.count = self.rng.randrange(1000)
                self.steady = None

            def filter_action(self, action, state):
                self.count += 1
                if self.steady is None and action.text.startswith("take"):
                    self.steady = self.count % 2 == 0
                if self.steady is False and action.text.startswith(("move", "put")):
                    return Blocked("You lose your balance, and keep hold of it.")
                return action
