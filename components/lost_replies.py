from envharness import Rules


class LostReplies(Rules):
    """Some actions take effect, but the agent reads an error in place of their reply.

    rate: the chance that a reply is lost. Two in a row never are.
    verbs: the names of the actions whose reply may be lost; empty for all.
    message: what the agent reads.
    """

    defaults = {"rate": 0.2, "verbs": [], "message": "Error: timed out waiting for the reply."}

    def on_reset(self, state):
        self.just_lost = False

    def modify_transition(self, action, step, state):
        if action.message is not None:  # The agent could not ask for the user's words again.
            return step
        applies = not self.params["verbs"] or action.name in self.params["verbs"]
        may_lose = applies and not (self.just_lost or step.refused or step.terminated)
        self.just_lost = may_lose and self.rng.random() < self.params["rate"]
        if not self.just_lost:
            return step
        seen = step.observation.model_copy(update={"text": self.params["message"], "data": {}})
        return step.model_copy(update={"observation": seen, "refused": True})
