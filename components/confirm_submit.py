from envharness import Blocked, Rules


class ConfirmSubmit(Rules):
    """The first attempts to finish are turned back, with a request to check the work.

    times: how many.
    verbs: the names of the actions that finish. So does a message, where there is no user.
    """

    defaults = {"times": 1, "verbs": ["submit", "finish", "answer", "stop"]}

    def on_reset(self, state):
        self.turned_back = 0

    def filter_action(self, action, state):
        is_last_word = action.message is not None and self.message_ends
        finishes = is_last_word or action.name in self.params["verbs"]
        if not finishes or self.turned_back >= self.params["times"]:
            return action
        self.turned_back += 1
        return Blocked("Not yet. Check that every part of the task is done, then finish again.")

    def filter_observation(self, observation, state):
        self.message_ends = observation.on_message == "end"
        return observation
