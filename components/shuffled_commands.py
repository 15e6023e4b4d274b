from envharness import Rules


class ShuffledCommands(Rules):
    """The command list comes in another order.

    rate: the share of lists that are shuffled.
    """

    defaults = {"rate": 1.0}

    def filter_observation(self, observation, state):
        commands = observation.commands
        if not commands or self.rng.random() >= self.params["rate"]:
            return observation
        return observation.model_copy(update={"commands": self.rng.sample(commands, len(commands))})
