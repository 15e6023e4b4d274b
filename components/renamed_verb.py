from envharness import Blocked, Rules


class RenamedVerb(Rules):
    """A command's first word changes. The command list shows the new one, and the old one fails.

    old, new: the two words.
    """

    defaults = {"old": "take", "new": "grab"}

    def filter_action(self, action, state):
        if action.name == self.params["old"]:
            return Blocked()
        return self._swap(action.text, "new", "old")

    def filter_observation(self, observation, state):
        if observation.commands is None:
            return observation
        commands = [self._swap(command, "old", "new") for command in observation.commands]
        return observation.model_copy(update={"commands": commands})

    def _swap(self, command, before, after):
        word, space, rest = command.partition(" ")
        return f"{self.params[after]}{space}{rest}" if word == self.params[before] else command
