from envharness import Blocked, Rules


class NoRepeats(Rules):
    """An action that keeps giving the same reply is stopped, and the agent is told so.

    times: how often one action may give one reply.
    """

    defaults = {"times": 2}

    def on_reset(self, state):
        self.replies = {}

    def filter_action(self, action, state):
        _, count = self.replies.get(action.text, ("", 0))
        if count < max(1, self.params["times"]):
            return action
        del self.replies[action.text]  # A warning, not a ban: the task must stay solvable.
        return Blocked("You have tried that already, with the same result. Try something else.")

    def modify_transition(self, action, step, state):
        reply, count = self.replies.get(action.text, ("", 0))
        text = step.observation.text
        self.replies[action.text] = (text, count + 1 if text == reply else 1)
        return step
