from envharness import Rules


class Distractions(Rules):
    """Lines that have nothing to do with the task follow some observations.

    rate: the share of observations that get them.
    lines: how many.
    """

    defaults = {"rate": 0.5, "lines": 2}
    NOISE = (
        "Notice: routine maintenance is planned for next week.",
        "Warning: a background job took longer than usual.",
        "Somewhere, a clock is ticking.",
        "Tip: settings can be changed at any time.",
        "Log: cache refreshed, 0 entries changed.",
        "You hear traffic in the distance.",
    )

    def filter_observation(self, observation, state):
        if self.rng.random() >= self.params["rate"]:
            return observation
        noise = self.rng.choices(self.NOISE, k=self.params["lines"])
        return observation.model_copy(update={"text": "\n".join([observation.text, *noise])})
