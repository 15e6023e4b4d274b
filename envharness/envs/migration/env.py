"""The `migration` env."""

import copy
import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from envharness.core.env import Env
from envharness.core.errors import EnvHarnessError, InputError, unknown
from envharness.core.protocols import Agent, Detector
from envharness.core.records import Action, Episode, Observation, Score, Step
from envharness.envs.migration import solver
from envharness.envs.migration.api import Api
from envharness.envs.migration.detectors import DETECTORS
from envharness.envs.migration.generator import generate, kind_of
from envharness.envs.migration.scripted import FLAWS, ScriptedMigrator
from envharness.envs.migration.tools import GOAL, TOOLS
from envharness.envs.tool_calls import Refusal

_SPLIT_SIZES = {"train": 1000, "test": 200}


class Migration(Env):
    """The task id fixes the data. The seed fixes which writes fail, and how far they get."""

    splits: ClassVar = tuple(_SPLIT_SIZES)
    flaws: ClassVar[Mapping[str, str]] = FLAWS
    max_steps = 80
    no_effect_text = "Error: the service is unavailable. Try again."
    state_doc = (
        "steps: calls so far. calls_left: calls before the rate limit. plans, customers: the "
        "number of rows in each new table. submitted: whether the agent has submitted."
    )

    def __init__(self, split: str = "train") -> None:
        if split not in self.splits:
            raise unknown("migration split", split, self.splits)
        self.split = split
        self._tasks = [f"{split}-{number:04}" for number in range(_SPLIT_SIZES[split])]
        self._api: Api | None = None
        self._text = ""
        self._plan: list[Action] | None = None

    def tasks(self) -> list[str]:
        return list(self._tasks)

    def task_type(self, task: str) -> str:
        if task not in self._tasks:
            raise InputError(
                f"The {self.split} split of migration has no task {task!r}. Its tasks are "
                f"{self._tasks[0]} to {self._tasks[-1]}; the splits are {', '.join(self.splits)}."
            )
        return kind_of(task)

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        task = self.resolve_task(task)
        self.task_type(task)
        self.close()
        self.task, self.steps_taken = task, 0
        self._api, self._text = Api(task, seed), GOAL
        return self.observe()

    @property
    def _live(self) -> Api:
        if self._api is None:
            raise EnvHarnessError("Call reset() first.")
        return self._api

    def step(self, action: Action | str) -> Step:
        action = Action.of(action)
        # Following the plan keeps it good, which spares a solver that is asked at every step.
        is_first = self.steps_taken == 0
        follows_plan = self._plan and self._plan[0] == action and not is_first
        self._plan = self._plan[1:] if self._plan and follows_plan else None
        try:
            self._text, refused = json.dumps(self._live.call(action, is_first=is_first)), False
        except Refusal as refusal:
            self._text, refused = f"Error: {refusal}", True
        submitted, out_of_steps = self._live.submitted, self.count_step()
        return Step(
            observation=self.observe(),
            reward=float(submitted and not refused and self.score().success),
            terminated=submitted,
            truncated=out_of_steps and not submitted,
            refused=refused,
        )

    def observe(self) -> Observation:
        return Observation(text=self._text, goal=GOAL, tools=TOOLS)

    def score(self) -> Score:
        """Success is a submitted, exact copy. `value` is right rows over expected plus wrong."""
        api = self._live
        task = generate(api.task_id)
        expected = len(task.plans) + len(task.customers)
        wrong = missing = 0
        for table, rows in (("plans", task.plans), ("customers", task.customers)):
            wrong_ids, missing_rows = api.database.compare(table, rows)
            wrong, missing = wrong + len(wrong_ids), missing + len(missing_rows)
        return Score(
            success=api.submitted and not wrong and not missing,
            value=(expected - missing) / (expected + wrong) if api.submitted else 0.0,
        )

    def state(self) -> dict[str, Any]:
        api = self._live
        return {
            "steps": self.steps_taken,
            "calls_left": api.calls_left,
            "plans": api.database.count("plans"),
            "customers": api.database.count("customers"),
            "submitted": api.submitted,
        }

    def close(self) -> None:
        if self._api:
            self._api.database.close()
        self._api = self._plan = None

    def solve(self) -> list[Action] | None:
        if self._live.submitted:
            return [] if self.score().success else None
        self._plan = self._plan or solver.plan(self._live, is_first=self.steps_taken == 0)
        return list(self._plan)

    def snapshot(self) -> object:
        return copy.deepcopy(self._live), self._text, self.steps_taken

    def restore(self, snapshot: Any) -> None:
        self.close()
        api, self._text, self.steps_taken = snapshot
        self._api, self.task = copy.deepcopy(api), api.task_id

    def answers(self) -> list[str]:
        """Cleaned phone numbers: the legacy tables hold none in that form."""
        return [row["phone"] for row in generate(self._live.task_id).customers]

    def scripted_agent(self, seed: int, flaws: Mapping[str, float]) -> Agent:
        return ScriptedMigrator(seed, flaws)

    @classmethod
    def recognises(cls, episode: Episode) -> bool:
        return any(turn.action.name == "read_legacy" for turn in episode.turns[:3])

    @classmethod
    def detectors(cls) -> Sequence[Detector]:
        return DETECTORS

    def __repr__(self) -> str:
        return f"Migration(split={self.split!r})"
