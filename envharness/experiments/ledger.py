"""What each stage has cost and which are finished, so that one limit covers all of them."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Any

from pydantic import Field, TypeAdapter

from envharness.core.errors import EnvHarnessError, InputError
from envharness.core.files import read_text, write_text
from envharness.core.records import Record, Usage
from envharness.rollouts.tally import Budget

LEDGER = "stages.json"
"""Its format's version is that of the manifest beside it."""
_MAX_BYTES = 64 << 20


class Role(StrEnum):
    TRAINING = "training"
    DESIGNER = "designer"
    INDUCER = "inducer"
    EMBEDDING = "embedding"
    EVALUATION = "evaluation"


class Stopped(EnvHarnessError):
    """A stage could not finish. The same command goes on from it."""


class Stage(Record):
    usage: dict[Role, Usage] = Field(default_factory=dict)
    stopped: str | None = None
    episodes: int = 0
    errors: int = 0
    made: int = 0
    """Stacks or skills."""
    rejected: dict[str, int] = Field(default_factory=dict)
    """Stacks, by the reason."""
    bad_replies: int = 0
    seconds: float = 0.0


class Ledger:
    def __init__(self, folder: Path, budget: Budget) -> None:
        self._folder, self._budget = folder, budget
        self._stages: dict[str, Stage] = {}
        if (path := folder / LEDGER).exists():
            try:
                self._stages = TypeAdapter(dict[str, Stage]).validate_json(
                    read_text(path, _MAX_BYTES)
                )
            except ValueError:
                raise InputError(
                    f"{path} is damaged. Delete it: the stages resume from their own folders."
                ) from None

    def _key(self, place: Path) -> str:
        return place.relative_to(self._folder).as_posix()

    def stage(self, place: Path) -> Stage:
        """What is on record for the stage that writes to `place`, finished or not."""
        return self._stages.get(self._key(place), Stage())

    def within(self, folder: Path) -> list[Stage]:
        """Those on record that write inside `folder`, finished or not."""
        prefix = f"{self._key(folder)}/"
        return [stage for key, stage in self._stages.items() if key.startswith(prefix)]

    def finished(self, place: Path) -> Stage | None:
        """The stage that writes to `place`, if it is done and its work is still there."""
        stage = self._stages.get(self._key(place))
        return stage if stage and not stage.stopped and place.exists() else None

    def limits(self, place: Path) -> dict[str, Any]:
        """A stage counts its own spending, so its limits are what all the others have left."""
        others, budget = self._total(without=self._key(place)), self._budget
        return {
            "max_cost": None if budget.max_cost is None else max(0, budget.max_cost - others.cost),
            "max_tokens": None
            if budget.max_tokens is None
            else max(0, budget.max_tokens - others.tokens),
        }

    def record(self, place: Path, stage: Stage) -> Stage:
        """Raises `Stopped` if the stage did."""
        self._stages[self._key(place)] = stage
        data = {key: entry.model_dump(mode="json") for key, entry in self._stages.items()}
        write_text(self._folder / LEDGER, json.dumps(data, indent=1) + "\n")
        if stage.stopped:
            reason = self._budget.exhausted_by(self._total()) or stage.stopped
            raise Stopped(f"At {self._key(place)}: {reason}")
        return stage

    def _total(self, without: str = "") -> Usage:
        stages = (stage for key, stage in self._stages.items() if key != without)
        return sum((usage for stage in stages for usage in stage.usage.values()), Usage())

    def usage(self) -> dict[str, Usage]:
        return {
            role.value: sum((s.usage.get(role, Usage()) for s in self._stages.values()), Usage())
            for role in Role
        }
