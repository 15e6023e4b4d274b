from envharness import Blocked, Rules


class FlakyActions(Rules):
    """Some actions fail, and work when they are tried again.

    rate: the chance that an action fails. Two in a row never do.
    verbs: the names of the actions that may fail; empty for all. A message never does.
    message: what the agent reads; empty for the env's own no-effect reply.
    """

    defaults = {"rate": 0.2, "verbs": [], "message": ""}

    def on_reset(self, state):
        self.just_failed = False

    def filter_action(self, action, state):
        if action.message is not None:
            return action
        applies = not self.params["verbs"] or action.name in self.params["verbs"]
        fails = applies and not self.just_failed and self.rng.random() < self.params["rate"]
        self.just_failed = fails
        return Blocked(self.params["message"]) if fails else action
