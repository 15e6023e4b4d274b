from envharness import Blocked, Rules


class UnheardMessages(Rules):
    """The user misses some of the agent's messages, and asks for them again.

    rate: the chance that a message is missed. Two in a row never are.
    reply: what the user says then.
    """

    defaults = {"rate": 0.3, "reply": "Sorry, I did not get that. Could you say it again?"}

    def on_reset(self, state):
        self.last_was_missed = self.is_asking = False

    def filter_action(self, action, state):
        if action.message is None or not self.has_user:
            return action
        is_missed = not self.last_was_missed and self.rng.random() < self.params["rate"]
        self.last_was_missed = self.is_asking = is_missed
        return Blocked(self.params["reply"]) if is_missed else action

    def filter_observation(self, observation, state):
        self.has_user = observation.on_message == "reply"
        is_asking, self.is_asking = self.is_asking, False
        return observation.model_copy(update={"speaker": "user"}) if is_asking else observation
