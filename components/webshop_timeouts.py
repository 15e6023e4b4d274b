from envharness import Rules


class Timeouts(Rules):
    """The first tries at buying lead back to the results, which clears the chosen options.

    times: how many tries do.
    """

    defaults = {"times": 1}
    NOTICE = "Your visit timed out. Nothing was bought, and your choices were cleared."

    def on_reset(self, state):
        self.left = self.params["times"]
        self.just_timed_out = False

    def filter_action(self, action, state):
        is_buying = state.get("page") == "product" and action.text.lower().startswith(
            "click[buy now]"
        )
        self.just_timed_out = is_buying and self.left > 0
        self.left -= self.just_timed_out
        return "click[< prev]" if self.just_timed_out else action

    def filter_observation(self, observation, state):
        if not self.just_timed_out:
            return observation
        return observation.model_copy(update={"text": f"{self.NOTICE}\n{observation.text}"})
