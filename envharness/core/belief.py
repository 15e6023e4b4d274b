"""What an env can tell a workspace about its own text."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from envharness.core.records import Action, Observation


class Fact(NamedTuple):
    """It reads as a sentence: `Fact("mug 1", "is in cabinet 2")`."""

    subject: str
    state: str

    def __str__(self) -> str:
        return f"{self.subject} {self.state}"


class BeliefParser(ABC):
    """Follows one task. It is given what the agent did and saw, and never the env.

    Layers may have changed, cut or blanked any text, so it ignores what it cannot read.
    """

    @abstractmethod
    def update(self, action: Action | None, observation: Observation) -> None:
        """Take in the reply to `action`, which is None for the task's opening."""

    @abstractmethod
    def facts(self) -> Sequence[Fact]:
        """All that is believed now, with what matters most to the task first."""

    def confirms(self, subgoal: str) -> bool | None:
        """Whether the replies so far show a subgoal, in the agent's words, to be done.

        None if it cannot read the subgoal. The workspace then compares it with the actions.
        """
        return None

    def next_subgoal(self) -> str | None:
        """What the task's statement asks for next. For teachers, and the always-on plan."""
        return None

    def lessons(self) -> Sequence[Fact]:
        """What may hold in other tasks too. A bank counts each subject's states over episodes."""
        return ()
