from envharness import Rules


class StaleCommands(Rules):
    """The command list also offers commands that were valid earlier, and are not now.

    count: how many are added to each list.
    """

    defaults = {"count": 3}

    def on_reset(self, state):
        self.offered = set()

    def filter_observation(self, observation, state):
        if observation.commands is None:
            return observation
        self.offered.update(observation.commands)
        stale = sorted(self.offered.difference(observation.commands))
        added = self.rng.sample(stale, max(0, min(self.params["count"], len(stale))))
        return observation.model_copy(update={"commands": sorted(observation.commands + added)})
