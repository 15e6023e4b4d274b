from envharness import Rules


class TerseErrors(Rules):
    """A refused action no longer says why.

    rate: the share of errors that lose their text.
    message: what the agent reads instead.
    """

    defaults = {"rate": 1.0, "message": "Error."}

    def modify_transition(self, action, step, state):
        if not step.refused or self.rng.random() >= self.params["rate"]:
            return step
        seen = step.observation.model_copy(update={"text": self.params["message"], "data": {}})
        return step.model_copy(update={"observation": seen})
