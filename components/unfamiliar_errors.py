from envharness import Blocked, Rules


class UnfamiliarErrors(Rules):
    """Some actions fail in words that the env never uses, and work when they are tried again.

    rate: the chance that an action fails. Two in a row never do.
    """

    defaults = {"rate": 0.2}
    MESSAGES = (
        "429 Too Many Requests. Retry shortly.",
        "<html><body><h1>502 Bad Gateway</h1></body></html>",
        '{"status": "unavailable", "retryable": true}',
        "The request was not carried out. Please send it again.",
    )

    def on_reset(self, state):
        self.just_failed = False

    def filter_action(self, action, state):
        if action.message is not None:
            return action
        self.just_failed = not self.just_failed and self.rng.random() < self.params["rate"]
        return Blocked(self.rng.choice(self.MESSAGES)) if self.just_failed else action
