from envharness import Rules


class EmptySearches(Rules):
    """The first searches find nothing, and the same words work later.

    times: how many searches do.
    """

    defaults = {"times": 2}

    def on_reset(self, state):
        self.left = self.params["times"]

    def filter_action(self, action, state):
        if self.left <= 0 or not action.text.startswith("search["):
            return action
        self.left -= 1
        return "search[?]"  # It holds no word, so the shop's own page of no results follows.
