"""An episode that is yet to be played, and the player that plays it."""

from __future__ import annotations

import functools
import importlib
import io
import json
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Generic, NamedTuple, TypeVar

from envharness.agents.spec import AgentSpec
from envharness.core.codec import decode_episode, encode_episode
from envharness.core.env import Env
from envharness.core.errors import BudgetSpent, InputError, describe
from envharness.core.protocols import Agent
from envharness.core.records import Ending, Episode, Fault, FaultSource, Outcome, Usage
from envharness.core.secrets import without_secrets
from envharness.core.seeds import derive_seed
from envharness.models.payer import Payer, paid_by
from envharness.rollouts.loop import fault_of, play_once

T = TypeVar("T")


class Shared(Generic[T]):
    """A value that crosses to workers through dill, which carries classes from notebooks.

    It is packed once, and unpacked once in each worker, however many jobs share it.
    """

    def __init__(self, value: T, key: str | None = None) -> None:
        self.value, self.key = value, key or uuid.uuid4().hex

    @functools.cached_property
    def _packed(self) -> bytes:
        return pack(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self.key, self._packed)


def pack(value: Any, reduce: Callable[[Any], Any] = lambda part: NotImplemented) -> bytes:
    """For `dill.loads`. `reduce` may say how a part is pickled, as `__reduce__` does."""
    import dill

    class Packer(dill.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: Any) -> Any:
            # dill would copy the whole of any module that is not in site-packages.
            is_module = isinstance(part, ModuleType) and part.__name__ != "__main__"
            return (importlib.import_module, (part.__name__,)) if is_module else reduce(part)

    try:
        Packer(packed := io.BytesIO(), recurse=True).dump(value)
        return packed.getvalue()
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The env or the agent cannot be sent to a worker ({describe(error)}). Let its "
            "__init__ open what it needs, or use one worker."
        ) from error


@functools.lru_cache(maxsize=16)
def _unpack(key: str, packed: bytes) -> Shared[Any]:
    import dill

    return Shared(dill.loads(packed), key)


@dataclass(frozen=True)
class StackToPlay:
    """A stack to play, and the labels for its episodes."""

    build: Callable[[], Env]
    env: str
    name: str = ""
    max_steps: int | None = None


class Job(NamedTuple):
    id: str
    stack: Shared[StackToPlay]
    agent: Shared[AgentSpec]
    task: str
    seed: int
    agent_seed: int

    @staticmethod
    def rollout(
        stack: Shared[StackToPlay], agent: Shared[AgentSpec], task: str, number: int, seed: int
    ) -> Job:
        """Rollout `number` of a task. Its seeds do not depend on what else the run holds."""
        name = stack.value.name
        prefix = f"{name}:" if name else ""
        return Job(
            f"{prefix}{task}#{number}",
            stack,
            agent,
            task,
            derive_seed("env", seed, task, number),
            derive_seed("agent", seed, task, number),
        )

    def labels(self) -> dict[str, Any]:
        stack = self.stack.value
        return {
            "id": self.id,
            "env": stack.env,
            "stack": stack.name,
            "agent": self.agent.value.name,
            "agent_seed": self.agent_seed,
        }

    def failed(self, source: FaultSource, message: str) -> Played:
        """The record of an episode that could not be played at all."""
        fault = Fault(source=source, message=without_secrets(message))
        labels = self.labels()
        return Played.of(
            Episode(**labels, task=self.task, seed=self.seed, error=fault, ending=Ending.ERROR)
        )


class Played(NamedTuple):
    """An episode as its stored line, with what a tally needs, so that few are ever decoded."""

    id: str
    task_type: str
    outcome: Outcome
    ending: Ending
    steps: int
    usage: Usage
    error: Fault | None
    seconds: float
    line: bytes

    @staticmethod
    def of(episode: Episode, line: bytes | None = None) -> Played:
        return Played(
            episode.id,
            episode.task_type,
            episode.outcome,
            episode.ending,
            len(episode.turns),
            episode.usage,
            episode.error,
            episode.seconds,
            line or encode_episode(episode),
        )

    def episode(self) -> Episode:
        return decode_episode(json.loads(self.line))


class Player:
    """Plays jobs one at a time, and keeps the last stack open for the next."""

    def __init__(self) -> None:
        self._key = ""
        self._env: Env | None = None
        self._equipped: tuple[str, Env] | None = None
        self._agent: Agent | None = None

    def play_all(self, jobs: Iterable[Job], payer: Payer) -> Iterator[Played]:
        """An episode that the budget cuts short is no result. A resumed run plays it afresh."""
        for job in jobs:
            try:
                with paid_by(payer):
                    played = self._play(job)
            except BudgetSpent:
                return
            yield played

    def _play(self, job: Job) -> Played:
        running: FaultSource = "env"
        try:
            env = self._equipped_for(job)
            running = "agent"
            self._agent = job.agent.value.build(env, job.agent_seed)
        except (InputError, BudgetSpent):
            raise
        except (Exception, SystemExit) as error:
            fault = fault_of(error, running)
            return job.failed(fault.source, fault.message)
        episode = play_once(env, self._agent, job.task, job.seed).model_copy(update=job.labels())
        self._agent = None
        if episode.error and episode.error.source == "env":
            self.close()  # It may be left in any state.
        return Played.of(episode)

    def interrupt(self) -> bool:
        """From another thread. Only a user's own agent can be stopped: was it one?"""
        if interrupt := getattr(self._agent, "interrupt", None):
            interrupt()
        return interrupt is not None

    def _equipped_for(self, job: Job) -> Env:
        env = self._env_for(job.stack)
        if self._equipped is None or self._equipped[0] != job.agent.key:
            self._equipped = job.agent.key, job.agent.value.equip(env)
        return self._equipped[1]

    def _env_for(self, stack: Shared[StackToPlay]) -> Env:
        if self._env is None or self._key != stack.key:
            self.close()
            self._env, self._key = stack.value.build(), stack.key
            if stack.value.max_steps:
                self._env.max_steps = stack.value.max_steps
        return self._env

    def close(self) -> None:
        env = self._equipped[1] if self._equipped else self._env
        self._env = self._equipped = None
        if env is not None:
            env.close()
