"""A user's agent class, with a deadline for each action. It is closed when its episode ends."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from envharness.agents.threads import AgentThread
from envharness.core.errors import describe
from envharness.core.progress import tell_once
from envharness.core.protocols import Agent
from envharness.core.records import Episode, Observation, Usage
from envharness.core.secrets import without_secrets
from envharness.workspace.bank.records import Skill

MOST_SECONDS_TO_FINISH = 60.0


class Supervised(ABC):
    """An agent whose code is the user's. It plays one episode."""

    _thread: AgentThread

    def interrupt(self) -> None:
        """From another thread: abandon the episode."""
        self._thread.interrupt()

    @abstractmethod
    def act(self, observation: Observation) -> Any: ...

    @abstractmethod
    def finish(self, episode: Episode | None) -> Usage:
        """Returns the usage that its actions did not carry. None: the episode was cut short."""


class ClassAgent(Supervised):
    """It is built, asked and closed in one thread, since it may hold what only that can use."""

    def __init__(self, build: Callable[[], Agent], name: str, timeout: float) -> None:
        self._thread = AgentThread(name, timeout)
        try:
            self._agent: Any = self._thread.call(build)
        except BaseException:
            self._thread.close()
            raise

    @property
    def system_prompt(self) -> object:
        return None if self._thread.is_busy else getattr(self._agent, "system_prompt", None)

    def read_skills(self, skills: Sequence[Skill]) -> None:
        self._thread.call(lambda: self._agent.read_skills(skills))

    def act(self, observation: Observation) -> Any:
        return self._thread.call(lambda: self._agent.act(observation))

    def finish(self, episode: Episode | None) -> Usage:
        own = self._thread
        # A hung agent is closed from another thread, which may be just what frees it.
        thread = AgentThread(own.name, own.timeout) if own.is_busy else own
        thread.timeout = min(own.timeout, MOST_SECONDS_TO_FINISH)
        try:
            close = getattr(self._agent, "aclose", None) or getattr(self._agent, "close", None)
            if callable(close):
                thread.call(close)
        except (Exception, SystemExit) as error:  # The verdict stands.
            tell_once(f"Could not close the agent {own.name}: {without_secrets(describe(error))}")
        finally:
            for each in {thread, own}:
                each.close()
        return Usage()
