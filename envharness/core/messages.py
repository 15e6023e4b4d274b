"""Tells an agent's message from its commands and calls."""

import re

from envharness.core.records import Action, Observation

_LOOKS_LIKE_A_CALL = re.compile(r"\s*(?:\w+(?:[.-]\w+)*\s*\Z|[A-Za-z_][\w.-]*\()")
"""A bare name, or a name and a bracket. A call that is garbled must be refused, and not sent on."""


def as_meant(action: Action, seen: Observation) -> Action:
    """Where the env takes messages, text that is neither a call nor a listed command is one."""
    if not seen.on_message or action.args or _LOOKS_LIKE_A_CALL.match(action.text):
        return action
    verbs = seen.workspace.verbs if seen.workspace else []
    if action.text.startswith(tuple(f"{verb} [" for verb in verbs)):
        return action
    # An empty action is what is left of a reply that was cut off.
    is_prose = action.text.strip() and action.text not in (seen.commands or ())
    return Action.say(action.text) if is_prose else action
