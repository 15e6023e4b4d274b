"""Plays a log's actions on the clean env."""

import contextlib
from collections.abc import Collection, Iterator
from typing import NamedTuple

from envharness.core.env import Env, select_task, selected_task, verified_score
from envharness.core.errors import BudgetSpent, InputError, RulesError, SandboxError, describe
from envharness.core.protocols import ReplaysDumps
from envharness.core.records import Action, Observation
from envharness.models.payer import paid_by
from envharness.models.user import replies_from
from envharness.rigger.mirror.logs import Log
from envharness.rollouts.accounts import Account
from envharness.rollouts.spending import Budget, Meter


class Answer(NamedTuple):
    """The clean env's reply to one step."""

    text: str
    refused: bool = False
    ends: bool = False


@contextlib.contextmanager
def without_models() -> Iterator[None]:
    """A replay is free. If the env would call a model, as for its user, the replay ends there."""
    with paid_by(Account(Meter(None, Budget(max_tokens=0)))):
        yield


class Replayer:
    """Starts again from a reset each time, since not every env can take a snapshot."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self.tasks = env.tasks()
        if not self.tasks:
            raise InputError(f"{env!r} has no tasks.")
        self._known = set(self.tasks)
        self.crashes: dict[str, str] = {}
        """What the env raised, by the episode."""
        self.tools: set[str] = set()
        self.verbs: set[str] = set()
        """The tools, and the commands' first words, that the env's openings have offered."""

    def adopted(self, log: Log) -> Log | None:
        """`log` with the env's own id for its task, and its own words for each action.

        None if it names no task of the env's.
        """
        base, is_known = self.env.unwrapped, log.episode.task in self._known
        if not isinstance(base, ReplaysDumps) or (is_known and log.episode.env):
            return log if is_known else None
        select_task(base, None)
        if not base.start_replay(log.episode):
            return log if is_known else None
        task, actions = selected_task(base) or log.episode.task, []
        for turn in log.episode.turns:
            actions.append(base.translate(turn.action, turn.observation))
            self.answer(log, actions[-1], base)
        return log.with_actions(actions).changed(task=task)

    def start(self, log: Log, seed: int) -> Observation:
        base = self.env.unwrapped
        if log.episode.task not in self._known and isinstance(base, ReplaysDumps):
            base.start_replay(log.episode)  # As for a task of another split.
            if base is self.env:
                return self._noted(base.observe())
        return self.reset(log, log.episode.task, seed)

    def reset(self, log: Log, task: str | None, seed: int) -> Observation:
        try:
            with replies_from(log.episode):
                return self._noted(self.env.reset(task, seed=seed))
        except BudgetSpent:
            raise InputError(
                f"The env calls a model to start {task}, which a replay may not. If that model "
                "plays the user, each logged episode must begin with the user's first words."
            ) from None

    def _noted(self, opening: Observation) -> Observation:
        self.tools.update(tool.name for tool in opening.tools)
        self.verbs.update(command.split(" ", 1)[0] for command in opening.commands or ())
        return opening

    def answers(
        self, log: Log, seed: int, skipped: Collection[int] = ()
    ) -> Iterator[Answer | None]:
        """One for each step, until the env ends the episode. None for a step that is skipped."""
        self.start(log, seed)
        for step, turn in enumerate(log.episode.turns):
            if step in skipped:
                self.env.count_step()
                yield None
                continue
            if (answer := self.answer(log, turn.action)) is None:
                return
            yield answer
            if answer.ends:
                return

    def answer(self, log: Log, action: Action, env: Env | None = None) -> Answer | None:
        """None if the env crashes, as it may on a call that only production has seen."""
        is_message = action.message is not None
        try:
            with replies_from(log.episode) if is_message else contextlib.nullcontext():
                step = (env or self.env).step(action)
        except (RulesError, SandboxError):
            raise
        except BudgetSpent:
            self.crashes[log.episode.id] = "it would have called a model."
            return None
        except Exception as error:
            self.crashes[log.episode.id] = describe(error)
            return None
        return Answer(step.observation.text, step.refused, step.terminated)

    def has_won(self) -> bool:
        return verified_score(self.env).success
