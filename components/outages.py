from envharness import Blocked, Rules


class Outages(Rules):
    """Now and then several actions in a row fail, and then the env is back.

    rate: the chance that an outage begins at an action. One never follows straight on another.
    length: how many actions it refuses.
    message: what the agent reads; empty for the env's own no-effect reply.
    """

    defaults = {"rate": 0.1, "length": 3, "message": ""}

    def on_reset(self, state):
        self.left, self.just_ended = 0, False

    def filter_action(self, action, state):
        if action.message is not None:
            return action
        if not self.left and not self.just_ended and self.rng.random() < self.params["rate"]:
            self.left = self.params["length"]
        self.just_ended = self.left > 0
        if not self.left:
            return action
        self.left -= 1
        return Blocked(self.params["message"])
