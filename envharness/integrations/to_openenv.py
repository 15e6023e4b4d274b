"""Our stacks as an OpenEnv environment. Importing this needs the `openenv` extra."""

# OpenEnv ships no types.
# mypy: disable-error-code="import-untyped, misc"

import contextlib
import functools
import json
from collections.abc import Iterator
from importlib import metadata
from typing import Any

from fastapi.responses import JSONResponse
from openenv.core.env_server import http_server, interfaces, types
from pydantic import Field

from envharness.core.codec import jsonable
from envharness.core.env import FREE_STEP
from envharness.core.errors import EnvHarnessError, InputError, describe, unknown
from envharness.core.records import Action, Observation, Score
from envharness.core.secrets import without_secrets
from envharness.integrations.to_gymnasium import ExportedEnv
from envharness.layers.stack_set import StackSet, TaskTable

ENV_NAME = "envharness"
SPLIT = "default"


class StackAction(types.Action):
    """A command or a tool call on one line, in `text`; or a tool's `name` and `args`."""

    text: str | None = None
    name: str | None = None
    args: dict[str, Any] = Field(default_factory=dict)


class StackObservation(types.Observation, Observation):
    task: str
    max_steps: int
    refused: bool = False
    free_step: bool = False
    """Whether the step was off the budget, as a Workspace's own actions are."""
    truncated: bool = False
    """OpenEnv has only `done`, which is true at the step limit too."""
    score: Score | None = None
    """The verifier's verdict, once the episode is over."""


class StackState(types.State):
    task: str | None = None


class Session(interfaces.Environment[StackAction, StackObservation, StackState]):
    """One client's episodes. It builds nothing until its first reset."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, table: TaskTable) -> None:
        super().__init__()
        self._stacks = StackSet(table)
        self._game = ExportedEnv(self._stacks)
        self._state, self._is_running = StackState(), False

    def reset(
        self, seed: int | None = None, episode_id: str | None = None, **options: Any
    ) -> StackObservation:
        task = options.pop("task", None)
        if options:
            raise unknown("reset option", next(iter(options)), ("task", "seed", "episode_id"))
        if not (seed is None or (type(seed) is int and seed >= 0)):
            raise InputError("`seed` must be a whole number, 0 or more.")
        if not isinstance(task, str | None):
            raise InputError("`task` must be a task's id, as a string.")
        self._state, self._is_running = StackState(episode_id=episode_id), False
        with _faults_described():
            _, info = self._game.reset(seed=seed, options={"task": task} if task else None)
            self._state.task, self._is_running = info["task"], True
            return self._shown(self._stacks.observe())

    def step(
        self, action: StackAction, timeout_s: float | None = None, **_: Any
    ) -> StackObservation:
        if not self._is_running:
            raise InputError("No episode is running. Call reset() on this connection first.")
        if (action.text is None) == (action.name is None):
            raise InputError('An action is {"text": ...}, or {"name": ..., "args": ...}.')
        chosen = (
            Action.of(action.text)
            if action.text is not None
            else Action(name=action.name or "", args=action.args)
        )
        self._is_running = False  # A fault ends the episode.
        with _faults_described():
            step = self._game.play(chosen)
            self._state.step_count += 1
            done = step.terminated or step.truncated
            shown = self._shown(
                step.observation,
                reward=step.reward,
                done=done,
                refused=step.refused,
                free_step=step.info.get(FREE_STEP) is True,
                truncated=step.truncated,
            )
        self._is_running = not done
        return shown

    def _shown(self, seen: Observation, **fields: Any) -> StackObservation:
        return StackObservation(
            **vars(seen) | {"data": json.loads(json.dumps(seen.data, default=jsonable))},
            **fields,
            task=self._state.task or "",
            max_steps=self._stacks.max_steps,
            score=self._stacks.score() if fields.get("done") else None,
        )

    @property
    def state(self) -> StackState:
        return self._state

    def list_splits(self) -> list[str]:
        return [SPLIT]

    def list_tasks(self, split: str) -> list[dict[str, str]]:
        return [{"id": task} for task in self._stacks.tasks()] if split == SPLIT else []

    def num_tasks(self, split: str) -> int:
        return len(self.list_tasks(split))

    def get_task(self, split: str, index: int) -> dict[str, str]:
        return self.list_tasks(split)[index]

    def get_task_range(
        self, split: str, start: int | None = None, stop: int | None = None
    ) -> list[dict[str, str]]:
        return self.list_tasks(split)[start:stop]

    def get_metadata(self) -> types.EnvironmentMetadata:
        return types.EnvironmentMetadata(
            name=ENV_NAME,
            description="Environments under envharness layers.",
            version=metadata.version("envharness"),
        )

    def close(self) -> None:
        self._stacks.close()


@contextlib.contextmanager
def _faults_described() -> Iterator[None]:
    """OpenEnv sends an exception's text to the client."""
    try:
        yield
    except Exception as error:
        kind = InputError if isinstance(error, InputError) else EnvHarnessError
        raise kind(without_secrets(describe(error))) from None


def openenv_app(table: TaskTable, max_sessions: int) -> Any:
    # Not `create_app`, to which an environment variable adds a web interface.
    app = http_server.create_fastapi_app(
        functools.partial(Session, table),
        StackAction,
        StackObservation,
        max_concurrent_envs=max_sessions,
        env_name=ENV_NAME,
        state_cls=StackState,
        mode="simulation",
    )
    app.add_exception_handler(EnvHarnessError, _error_reply)
    return app


def _error_reply(request: Any, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400 if isinstance(error, InputError) else 500)
