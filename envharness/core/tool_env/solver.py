"""A solver for a `ToolEnv`: what is left of the calls that its task expects."""

from collections.abc import Iterable

from envharness.core.records import Action
from envharness.core.users import ScriptedUser, User

CLOSING_MESSAGE = Action.say("Done.")


def still_to_do(expected: Iterable[Action], taken: Iterable[tuple[Action, bool]]) -> list[Action]:
    """`taken` holds each action so far, and whether it was refused.

    The calls between two messages may be made in any order, and any message stands for another. A
    refused call is tried once more: the fault may pass, or the task may expect the refusal.
    """
    left, refused_once = list(expected), []
    for action, was_refused in taken:
        turn_end = next((n for n, due in enumerate(left) if due.message is not None), len(left))
        if action.message is not None:
            del left[turn_end : turn_end + 1]
            continue
        place = next((n for n, due in enumerate(left[:turn_end]) if _is_same(due, action)), None)
        if place is None:
            continue
        if was_refused and action not in refused_once:
            refused_once.append(action)
        else:
            del left[place]
    return left


def _is_same(first: Action, second: Action) -> bool:
    return first.name == second.name and first.args == second.args


def closing_messages(left: list[Action], user: User | None) -> list[Action]:
    """Those that take the episode to its end, where it is known how many that is."""
    if user is not None and not isinstance(user, ScriptedUser):
        return []
    to_the_end = 1 + (len(user.lines_left) if user else 0)
    return [CLOSING_MESSAGE] * (to_the_end - sum(due.message is not None for due in left))
