from envharness import Blocked, Rules


class Cooldown(Rules):
    """After a run of actions the env is busy, and refuses the next few.

    every: how many actions pass between pauses.
    pause: how many actions each pause refuses.
    """

    defaults = {"every": 5, "pause": 1}

    def on_reset(self, state):
        self.count = 0

    def filter_action(self, action, state):
        if action.message is not None:
            return action
        position = self.count % (max(1, self.params["every"]) + max(0, self.params["pause"]))
        self.count += 1
        return action if position < self.params["every"] else Blocked("Busy. Try again shortly.")
