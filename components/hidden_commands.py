from envharness import Rules


class HiddenCommands(Rules):
    """The list of admissible commands is withheld. The commands still work.

    rate: the share of observations that have no list.
    """

    defaults = {"rate": 1.0}

    def filter_observation(self, observation, state):
        if observation.commands is None or self.rng.random() >= self.params["rate"]:
            return observation
        return observation.model_copy(update={"commands": None})
