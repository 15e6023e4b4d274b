from typing import ClassVar

from envharness import Blocked, Rules


class Fumbles(Rules):
    """The first valid tries at some commands fail, and the same command works later.

    verbs: the first words of those commands.
    times: how many tries fail.
    """

    defaults: ClassVar = {"verbs": ["take"], "times": 2}

    def on_reset(self, state):
        self.left = self.params["times"]
        self.admissible = None

    def filter_action(self, action, state):
        valid = self.admissible is None or action.text.strip() in self.admissible
        if self.left > 0 and valid and action.name in self.params["verbs"]:
            self.left -= 1
            return Blocked("You fumble, and nothing changes.")
        return action

    def filter_observation(self, observation, state):
        self.admissible = observation.commands
        return observation
