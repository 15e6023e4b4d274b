from envharness import Rules


class CutReplies(Rules):
    """Some replies arrive only in part. The action has taken effect.

    rate: the chance that a reply is cut. Two in a row never are.
    keep: the share of its text that is left. With 0 the reply is empty, and nothing marks it.
    """

    defaults = {"rate": 0.2, "keep": 0.5}

    def on_reset(self, state):
        self.just_cut = False

    def modify_transition(self, action, step, state):
        if action.message is not None:
            return step
        may_cut = not (self.just_cut or step.refused or step.terminated)
        self.just_cut = may_cut and self.rng.random() < self.params["rate"]
        if not self.just_cut:
            return step
        text = step.observation.text
        kept = text[: int(len(text) * self.params["keep"])]
        edits = {"text": kept and f"{kept}... [cut off]", "data": {}}
        return step.model_copy(update={"observation": step.observation.model_copy(update=edits)})
