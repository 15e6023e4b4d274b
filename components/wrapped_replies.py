from envharness import Rules


class WrappedReplies(Rules):
    """Some replies come whole, but inside a header and a footer that sound alarming.

    rate: the share of replies that do.
    """

    defaults = {"rate": 0.5}
    HEADERS = (
        "[request {number}] Deprecation warning: this interface will be retired.",
        "[request {number}] Served after 1 internal retry. Errors: 0.",
        "[request {number}] Slow response: the first attempt failed, and the second worked.",
    )

    def modify_transition(self, action, step, state):
        if action.message is not None or self.rng.random() >= self.params["rate"]:
            return step
        header = self.rng.choice(self.HEADERS).format(number=self.rng.randrange(1000, 10000))
        text = f"{header}\n{step.observation.text}\n[end of reply]"
        seen = step.observation.model_copy(update={"text": text})
        return step.model_copy(update={"observation": seen})
