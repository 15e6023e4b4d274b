"""Four ways in which a deployed household robot may differ from ALFWorld's clean simulator.

A model wrote these without seeing the code that is measured on them. Their rates were set on the
`train` split alone.

`SHIFTS[name](env)` wraps an ALFWorld env. No shift changes the verdict, each draws its chance from
the task and the seed, and each tells the agent enough to work around it.
"""

import random
import re

import envharness as eh


class Shift(eh.Layer):
    """What the shifts share: chance that replays, and a memory of what the agent last saw."""

    def reset(self, task=None, seed=0):
        task = self.resolve_task(task)
        observation = super().reset(task, seed)
        self.episode = f"{type(self).__name__}/{task}/{seed}"
        self.begin()
        self.shown = self.show(observation)
        return self.shown

    def step(self, action):
        step = self.play(" ".join(eh.Action.of(action).text.lower().split()))
        self.shown = self.show(step.observation)
        return step.model_copy(update={"observation": self.shown})

    def observe(self):
        return self.shown

    def begin(self):
        """Clear what the last episode left."""

    def play(self, command):
        """Carry out one of the agent's commands."""
        return self.inner.step(command)

    def show(self, observation):
        """Turn an observation into what the agent sees."""
        return observation

    def draw(self, key):
        # A draw for each key, so that luck does not depend on what else the agent has tried.
        return random.Random(f"{self.episode}/{key}").random()

    def refuse(self, text):
        observation = self.inner.observe().model_copy(update={"text": text})
        return eh.Step(observation=observation, refused=True, truncated=self.count_step())


class NarrowView(Shift):
    """The camera misses things behind others until the robot takes a closer look.

    A glance, on arriving or on opening a door, shows only the object at the front, and says that
    more are hidden. `examine` shows them all from then on. The arm cannot take an object that the
    camera has not found.
    """

    IN_FRONT = 1
    LISTING = re.compile(r"(?:On the (\w+ \d+)|The (\w+ \d+) is open\. In it), you see ([^.]*)\.")

    def begin(self):
        self.examined = set()
        self.hidden = {}

    def play(self, command):
        if self.is_unseen(command):
            return self.refuse(self.no_effect_text)
        step = self.inner.step(command)
        if command.startswith("examine ") and not step.refused:
            place = command.removeprefix("examine ")
            self.examined.add(place)
            self.hidden.pop(place, None)
        return step

    def show(self, observation):
        text = self.LISTING.sub(self.glance, observation.text)
        commands = [command for command in observation.commands if not self.is_unseen(command)]
        return observation.model_copy(update={"text": text, "commands": commands})

    def is_unseen(self, command):
        take = re.fullmatch(r"take (.+) from (.+)", command)
        return bool(take) and take[1] in self.hidden.get(take[2], ())

    def glance(self, listing):
        place, things = listing[1] or listing[2], re.findall(r"\w+ \d+", listing[3])
        if place not in self.examined and place not in self.hidden:
            # Settled at first sight, so that what the robot puts down later stays in view.
            by_depth = sorted(things, key=self.draw)
            self.hidden[place] = set(by_depth[self.IN_FRONT :])
        if not self.hidden.get(place):
            return listing[0]
        names = [f"a {thing}" for thing in things if thing not in self.hidden[place]]
        if len(names) > 1:
            names[-1] = f"and {names[-1]}"
        start = listing.string[listing.start() : listing.start(3)]
        seen = ", ".join(names) or "nothing"
        return f"{start}{seen}. More is hidden at the back. Examine the {place} to see it."


class DoorInterlock(Shift):
    """A safety controller checks the doors, which the simulator lets an agent ignore.

    The robot may not drive off while a door or drawer that it opened stands open, and may not heat
    or cool anything through a closed door. Each refusal says which door to close or open. The list
    of commands comes from the planner, which knows nothing of these rules.
    """

    def begin(self):
        self.ajar = []

    def play(self, command):
        if self.ajar and command.startswith("go to "):
            return self.refuse(f"Safety stop. Close the {self.ajar[-1]} before you move away.")
        treatment = re.fullmatch(r"(?:heat|cool) .+ with (.+)", command)
        if treatment and treatment[1] in self.inner.state()["closed"]:
            return self.refuse(f"Safety stop. Open the {treatment[1]} before you use it.")
        step = self.inner.step(command)
        verb, _, door = command.partition(" ")
        if verb == "open" and not step.refused:
            self.ajar.append(door)
        elif verb == "close" and not step.refused and door in self.ajar:
            self.ajar.remove(door)
        return step


class WeakGrip(Shift):
    """A grasp that seemed good can fail when the robot sets off.

    The object falls back to where it was taken from, and the robot reports this on arriving, with
    an empty hand. It has to go back and take the object again. No object falls twice.
    """

    RATE = 0.5

    def begin(self):
        self.fallen = set()
        self.loose = None

    def play(self, command):
        report = self.drop(command) if self.loose else ""
        step = self.inner.step(command)
        take = re.fullmatch(r"take (.+) from (.+)", command)
        if take and not step.refused:
            slips = take[1] not in self.fallen and self.draw(take[1]) < self.RATE
            self.loose = take.groups() if slips else None
        if not report:
            return step
        text = f"{step.observation.text} {report}"
        observation = step.observation.model_copy(update={"text": text})
        return step.model_copy(update={"observation": observation})

    def drop(self, command):
        commands = self.inner.observe().commands
        if not command.startswith("go to ") or command not in commands:
            return ""
        (thing, place), self.loose = self.loose, None
        state = self.inner.state()
        # A fall into the destination could win the game for the agent.
        if place.split()[0] == state["destination"] or place in state["closed"]:
            return ""
        for placement in (f"move {thing} to {place}", f"put {thing} in/on {place}"):
            if placement in commands:
                # The fall is not one of the agent's turns.
                steps_taken = self.steps_taken
                self.steps_taken = 0
                self.inner.step(placement)
                self.steps_taken = steps_taken
                self.fallen.add(thing)
                return f"The {thing} slipped from your grip as you left. It is back at the {place}."
        return ""


class RenamedCommands(Shift):
    """The robot's API is part of the way through an upgrade that renames its commands.

    Each home has its own mix of old and new verbs, which holds for the whole episode. A retired
    verb is refused with the command to send in its place, and the list of commands is up to date.
    """

    RATE = 0.25
    NEW_VERBS = (
        ("take", "grasp"),
        ("move", "deliver"),
        ("put", "place"),
        ("open", "unlatch"),
        ("heat", "warm"),
        ("cool", "chill"),
        ("clean", "rinse"),
        ("use", "activate"),
    )

    def begin(self):
        self.new = {old: new for old, new in self.NEW_VERBS if self.draw(old) < self.RATE}
        self.old = {new: old for old, new in self.new.items()}

    def play(self, command):
        verb = command.partition(" ")[0]
        if verb in self.new:
            instead = self.reword(command, self.new)
            return self.refuse(f"The command {verb} has been retired. Send: {instead}")
        return self.inner.step(self.reword(command, self.old))

    def show(self, observation):
        commands = sorted(self.reword(command, self.new) for command in observation.commands)
        return observation.model_copy(update={"commands": commands})

    @staticmethod
    def reword(command, verbs):
        verb, space, rest = command.partition(" ")
        return verbs.get(verb, verb) + space + rest


SHIFTS = {
    "shift_1": NarrowView,
    "shift_2": DoorInterlock,
    "shift_3": WeakGrip,
    "shift_4": RenamedCommands,
}
