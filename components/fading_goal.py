from envharness import Rules


class FadingGoal(Rules):
    """The task statement is shown only at first, so the agent has to remember it.

    steps: how many observations carry it.
    rate: the share of the later ones that lack it.
    """

    defaults = {"steps": 1, "rate": 1.0}

    def on_reset(self, state):
        self.goal, self.shown = "", 0

    def filter_observation(self, observation, state):
        if observation.goal != self.goal:
            self.goal, self.shown = observation.goal, 0
        self.shown += 1
        if self.shown <= max(1, self.params["steps"]) or self.rng.random() >= self.params["rate"]:
            return observation
        return observation.model_copy(update={"goal": ""})
