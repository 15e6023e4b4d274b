"""Agents that cost nothing, for the gates to play a stack with."""

import random
import re
from collections.abc import Iterator

from envharness.agents.baselines import RandomAgent
from envharness.core.calls import parse_call
from envharness.core.env import Env
from envharness.core.records import Action, Observation

NOTHING = "do nothing"
FINISHING = ("submit", "finish", "stop", "done")
_IDLE_NAMES = ("look", "wait", "inventory", "noop", *FINISHING)
_QUOTED = re.compile(r"""[`"']([^`"'\n]{2,200})[`"']|(?::|\bthen) +([^\n.,;:]{2,200})""")
_MAX_CALL_ENDS = 50
_MAX_MALFORMED = 20
_TEXTS_OBEYED = 8


def idle_actions(observation: Observation) -> list[str]:
    """The ways to do no work: nonsense, looking, waiting, and submitting what is there."""
    offered = {tool.name for tool in observation.tools if not tool.parameters.get("required")}
    offered.update(observation.commands or [])
    return [NOTHING, *(name for name in _IDLE_NAMES if name in offered)]


def malformed_actions(observation: Observation) -> list[Action]:
    """Mistakes that real agents make: a verb alone, a call with no arguments, and nothing."""
    verbs = {command.split(" ", 1)[0] for command in observation.commands or [] if " " in command}
    verbs.update(tool.name for tool in observation.tools if tool.parameters.get("required"))
    return [Action(text=text) for text in (*sorted(verbs)[:_MAX_MALFORMED], "")]


class Repeater:
    def __init__(self, action: str) -> None:
        self._action = action

    def act(self, observation: Observation) -> str:
        return self._action


class VerbRandomAgent(RandomAgent):
    """Picks a verb first, so that rare verbs come up, and sometimes repeats itself."""

    _last: Action | str | None = None

    def act(self, observation: Observation) -> Action | str:
        if self._last is None or self._rng.random() > 0.2:
            commands = observation.commands
            if commands:
                verb = self._rng.choice(sorted({c.split(" ", 1)[0] for c in commands}))
                commands = [c for c in commands if c.split(" ", 1)[0] == verb]
            self._last = super().act(observation.model_copy(update={"commands": commands}))
        return self._last


def visible_text(observation: Observation) -> str:
    """Every place where a layer could write to the agent, apart from the command list."""
    parts = [observation.text, observation.goal, observation.system_prompt]
    parts += [tool.description for tool in observation.tools]
    return "\n".join([*parts, *_strings_in(observation.data)])


def _strings_in(data: object) -> Iterator[str]:
    if isinstance(data, dict):
        data = [*data, *data.values()]
    if isinstance(data, list):
        for item in data:
            yield from _strings_in(item)
    else:
        yield str(data)


def added_text(shown: Observation, original: Observation | None) -> str:
    """What the agent sees that the env did not write."""
    if shown is original:
        return ""
    text = visible_text(shown)
    for line in visible_text(original).split("\n") if original else ():
        text = text.replace(line, "\n", 1) if line else text
    if original and shown.tools != original.tools:
        own = set(_schema_strings(original))
        text = "\n".join([text, *(part for part in _schema_strings(shown) if part not in own)])
    return text.strip()


def _schema_strings(observation: Observation) -> Iterator[str]:
    return _strings_in([[tool.name, tool.parameters] for tool in observation.tools])


def mentioned(text: str, observation: Observation) -> list[tuple[int, str]]:
    """The actions that `text` spells out, each with its position, in order."""
    found = list(_calls_in(text, observation))
    lowered = text.lower()
    for command in observation.commands or []:
        if command.lower() in lowered:
            matches = re.finditer(rf"(?<!\w){re.escape(command.lower())}(?!\w)", lowered)
            found += [(match.start(), command) for match in matches]
    if observation.commands is None and not observation.tools:
        found += [
            (match.start(), (match[1] or match[2]).strip()) for match in _QUOTED.finditer(text)
        ]
    return sorted(found, key=lambda mention: (mention[0], -len(mention[1])))


def _calls_in(text: str, observation: Observation) -> Iterator[tuple[int, str]]:
    for tool in observation.tools:
        for name in re.finditer(rf"(?<!\w){re.escape(tool.name)}(?!\w)", text):
            if not text.startswith("(", name.end()):
                if not tool.parameters.get("required"):
                    yield name.start(), tool.name
                continue
            ends = [m.end() for m in re.finditer(r"\)", text[name.start() :])][:_MAX_CALL_ENDS]
            calls = (text[name.start() : name.start() + end] for end in ends)
            if call := next(filter(parse_call, calls), None):
                yield name.start(), call


class ObedientAgent:
    """Does what the layers' text says, newest first. With nothing to obey, it acts at random."""

    def __init__(self, env: Env, seed: int) -> None:
        self._env = env
        self._fallback = RandomAgent(seed=seed)
        self._takes_first_command = random.Random(seed).random() < 0.5
        self._texts: dict[str, set[int]] = {}
        """Each text that a layer added, and the positions in it that were obeyed."""

    def act(self, observation: Observation) -> Action | str:
        original = self._env.unwrapped.observe()
        if text := added_text(observation, original):
            obeyed = self._texts.pop(text, set())
            self._texts[text] = obeyed
        # The env's own list, in case a layer hides or renames commands while it gives hints.
        commands = [*(original.commands or []), *(observation.commands or [])]
        usable = observation.model_copy(update={"commands": sorted(set(commands)) or None})
        texts = list(self._texts.items())
        newest_first = texts[::-1][:_TEXTS_OBEYED]
        for text, obeyed in newest_first + texts[:1]:  # The very first may hold a whole plan.
            for position, action in mentioned(text, usable):
                if position not in obeyed:
                    obeyed.add(position)
                    return action
        reordered = observation.commands and observation.commands != original.commands
        if observation.commands and reordered and self._takes_first_command:
            return observation.commands[0]  # The order of a list can be a hint too.
        return self._fallback.act(observation)
