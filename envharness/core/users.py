"""The other side of a conversation."""

import threading
from collections.abc import Iterable
from typing import Protocol, runtime_checkable

from envharness.core.errors import InputError
from envharness.core.records import Usage


class _Bills(threading.local):
    """What users' models have cost in this thread, and no episode has yet been charged.

    A user may speak in a reset, or in a Setup, where there is no step to carry the cost.
    """

    def __init__(self) -> None:
        self.unpaid: list[Usage] = []

    def added_to(self, usage: Usage) -> Usage:
        while self.unpaid:
            usage += self.unpaid.pop()
        return usage


USER_BILLS = _Bills()


@runtime_checkable
class User(Protocol):
    """Someone who talks to the agent. `ToolEnv.start` returns a new one for each episode.

    The same messages must get the same replies, so that episodes replay.

    Examples:
        >>> import envharness as eh
        >>> class Customer:
        ...     def opening(self):
        ...         return "I want a refund."
        ...     def reply(self, message):
        ...         return "It is A1." if "order" in message else None
        >>> isinstance(Customer(), eh.User)
        True
    """

    def opening(self) -> str:
        """The first thing that the user says. It is also the task's `goal`."""

    def reply(self, message: str) -> str | None:
        """What the user says next, or None if the conversation is over.

        Args:
            message: What the agent has said.
        """


class ScriptedUser:
    """A user who says one line after another, whatever the agent says, and then leaves.

    Args:
        lines: The opening, and then the reply to each of the agent's messages.

    Examples:
        >>> import envharness as eh
        >>> user = eh.ScriptedUser(["I want a refund.", "It is order A1."])
        >>> user.opening(), user.reply("Which order?"), user.reply("Done.")
        ('I want a refund.', 'It is order A1.', None)
    """

    def __init__(self, lines: Iterable[str]) -> None:
        lines = [lines] if isinstance(lines, str) else list(lines)
        if not lines or not all(isinstance(line, str) for line in lines):
            raise InputError(f"ScriptedUser takes a list of one or more texts, not {lines!r:.80}.")
        self._opening, *self.lines_left = lines

    def opening(self) -> str:
        """The first line."""
        return self._opening

    def reply(self, message: str) -> str | None:
        """The next line, or None after the last.

        Args:
            message: What the agent has said.
        """
        return self.lines_left.pop(0) if self.lines_left else None
