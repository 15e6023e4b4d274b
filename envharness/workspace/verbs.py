"""The four meta-actions: how they are written, read and explained."""

import functools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from envharness.core.records import Action, Observation, Tool

MAX_ARGUMENT = 1000
_PREFIX = "workspace_"


class Verb(NamedTuple):
    part: str
    argument: str
    is_required: bool
    purpose: str


VERBS = {
    "track": Verb("Belief", "query", False, "Shows what you have seen so far about something."),
    "commit": Verb(
        "Progress",
        "subgoal",
        True,
        "Moves on to a subgoal in your plan. Separate several with semicolons.",
    ),
    "recall": Verb("Experience", "query", False, "Searches what earlier tasks have taught."),
    "note": Verb("Experience", "text", True, "Keeps something that will help in later tasks."),
}
_WRITTEN = re.compile(rf"\s*({'|'.join(VERBS)})(?=[\s\[]|\Z)\s*(.*)", re.IGNORECASE | re.DOTALL)


class Call(NamedTuple):
    verb: str
    argument: str
    misuse: str = ""


def read_call(action: Action, observation: Observation) -> Call | None:
    """The meta-action that `action` is, given the env's own observation. The env's names win."""
    if action.text in (observation.commands or ()):
        return None
    name = action.name.partition("(")[0]
    verb, own = name.removeprefix(_PREFIX), [tool.name for tool in observation.tools]
    is_call = action.text == name or action.text.startswith(f"{name}(")
    if is_call and name in own:
        return None
    if is_call and verb in VERBS:
        argument = action.args.get(key := VERBS[verb].argument, "")
        is_unread = not action.args and action.text not in (name, f"{name}()")
        if is_unread or action.args.keys() - {key} or not isinstance(argument, str):
            return Call(verb, "", f"{verb} takes one string, named {key}.")
        return _checked(verb, argument)
    if not (written := _WRITTEN.fullmatch(action.text)):
        return None
    verb, rest = written[1].casefold(), written[2].strip()
    if verb not in VERBS:  # A look-alike letter, which only the pattern ignores.
        return None
    if not rest.startswith("["):
        # Where any text is an action, "Note that ..." may be the agent's answer.
        takes_any_text = observation.commands is None and not own
        return None if takes_any_text and rest else _checked(verb, rest)
    if not rest.rstrip(".").endswith("]"):
        return Call(verb, "", f"{verb} must end with a closing bracket.")
    return _checked(verb, rest.rstrip(".")[1:-1])


def _checked(verb: str, argument: str) -> Call:
    if len(argument) > MAX_ARGUMENT:
        return Call(verb, "", f"{verb} takes at most {MAX_ARGUMENT} characters.")
    argument = " ".join(argument.split())
    if VERBS[verb].is_required and not argument.strip("; "):
        return Call(verb, "", f"{verb} needs its {VERBS[verb].argument}.")
    return Call(verb, argument)


def written(verb: str, argument: str, observation: Observation) -> Action:
    """A meta-action in the form that a workspace's observation offers."""
    if not observation.tools:
        return Action(text=f"{verb} [{argument}]")
    is_renamed = any(tool.name == _PREFIX + verb for tool in observation.tools)
    return Action(name=_PREFIX * is_renamed + verb, args={VERBS[verb].argument: argument})


def usage(verb: str) -> str:
    return f"{verb} [{VERBS[verb].argument}]"


def tools_for(verbs: Sequence[str], taken: Collection[str]) -> list[Tool]:
    return [_tool(verb, _PREFIX * (verb in taken) + verb) for verb in verbs]


@functools.cache
def _tool(verb: str, name: str) -> Tool:
    _, key, is_required, purpose = VERBS[verb]
    schema = {"type": "object", "properties": {key: {"type": "string"}}}
    parameters = {**schema, "required": [key] if is_required else []}
    return Tool(name=name, description=f"{purpose} It does not act.", parameters=parameters)


def guide(verbs: Sequence[str]) -> str:
    """What the agent is told at the start of a task."""
    if not verbs:
        return ""
    lines = [f"- {usage(verb)}: {VERBS[verb].purpose}" for verb in verbs]
    opening = "You also have a workspace. Each of these takes a turn, and changes nothing else:"
    return "\n".join([opening, *lines])
