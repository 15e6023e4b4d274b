from envharness import Blocked, Rules


class DroppedClicks(Rules):
    """The first clicks on a product's options are not saved, and the same click works later.

    times: how many clicks are lost.
    """

    defaults = {"times": 2}

    def on_reset(self, state):
        self.left = self.params["times"]

    def filter_action(self, action, state):
        if self.left <= 0 or state.get("page") != "product":
            return action
        values = (value for values in state["product"]["options"].values() for value in values)
        if action.text.lower() not in (f"click[{value}]" for value in values):
            return action
        self.left -= 1
        return Blocked("That choice was not saved.")
