import re
from typing import ClassVar

from envharness import Rules


class Lids(Rules):
    """Open surfaces look like closed containers until the agent opens them.

    A lid only hides. An agent that knows what is under it can still take it.

    receptacles: the surfaces, such as ["shelf 2"]. If empty: every shelf, table and countertop.
    """

    defaults: ClassVar = {"receptacles": []}

    def on_reset(self, state):
        usual = [name for name in state["receptacles"] if re.search("shelf|table|counter", name)]
        self.lidded = set(self.params["receptacles"] or usual)
        self.lifted = set()
        self.handling = None

    def filter_action(self, action, state):
        verb, _, place = action.text.strip().partition(" ")
        on_a_surface = place in self.lidded and place in state["visible"]
        if on_a_surface and verb == ("close" if place in self.lifted else "open"):
            self.handling = verb, place
            return f"examine {place}"
        self.handling = None
        return action

    def filter_observation(self, observation, state):
        text, commands = observation.text, observation.commands
        if self.handling and text.startswith("On the "):
            verb, place = self.handling
            self.lifted ^= {place}
            text = f"You open the {place}. {text}" if verb == "open" else f"You close the {place}."
        text = re.sub(r"On the (\w+ \d+), you see ([^.\n]*)\.", self._describe, text)
        for place in self.lidded.intersection(state["visible"]) if commands is not None else ():
            if place not in self.lifted:
                commands = [c for c in commands if not c.endswith(f" from {place}")]
            commands = sorted([*commands, f"{'close' if place in self.lifted else 'open'} {place}"])
        return observation.model_copy(update={"text": text, "commands": commands})

    def _describe(self, listing):
        place, contents = listing.groups()
        if place in self.lifted:
            return f"The {place} is open. In it, you see {contents}."
        return f"The {place} is closed." if place in self.lidded else listing[0]
