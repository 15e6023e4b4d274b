"""What each GRPO update measured, as `metrics.jsonl` and for TensorBoard."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import Field, ValidationError

from envharness.core.errors import InputError
from envharness.core.files import write_text
from envharness.core.records import Ending, Episode, Outcome, Record, Usage
from envharness.rollouts.folder import whole_lines
from envharness.workspace.verbs import VERBS
from envharness.workspace.views import meta_actions

TENSORBOARD, METRICS = "tensorboard", "metrics.jsonl"


class Tick(Record):
    """One episode that was no error."""

    group: int
    stack: str
    task: str = ""
    task_type: str
    success: bool
    ending: Ending = Ending.UNKNOWN
    """Since version 2."""
    env_steps: int
    calls: dict[str, int]
    tokens: int
    """Those that the policy wrote."""
    prompt_tokens: int = 0
    reward: float
    seed: int = 0
    """The env's. Since version 3, like the next."""
    only_win: list[str] = Field(default_factory=list)
    """Its actions, if no other episode of its group won."""

    @staticmethod
    def of(group: int, episode: Episode, reward: float, *, is_only_win: bool = False) -> "Tick":
        calls = meta_actions(episode)
        return Tick(
            group=group,
            stack=episode.stack,
            task=episode.task,
            task_type=episode.task_type,
            success=episode.outcome is Outcome.SUCCESS,
            ending=episode.ending,
            env_steps=len(episode.turns) - calls.total(),
            calls=calls,
            tokens=episode.usage.output_tokens,
            prompt_tokens=episode.usage.input_tokens,
            reward=round(reward, 4),
            seed=episode.seed or 0,
            only_win=[turn.action.text for turn in episode.turns] if is_only_win else [],
        )

    @property
    def meta_actions(self) -> int:
        return sum(self.calls.values())


class Update(Record):
    version: Literal[1, 2, 3, 4] = 4
    update: int
    """From 1. Its episodes were played before it changed the weights."""
    episodes: list[Tick]
    guided: int = 0
    """Further episodes that followed a guide. No rate counts them."""
    dropped: list[str] = Field(default_factory=list)
    """What `grpo.thrift` is to drop, such as `track after take`. Since version 4."""
    errors: dict[str, int] = Field(default_factory=dict)
    """By message."""
    learning: dict[str, float] = Field(default_factory=dict)
    usage: Usage = Field(default_factory=Usage)
    seconds: float
    env_seconds: float

    def scalars(self) -> dict[str, float]:
        return {
            **means(self.episodes),
            **self.learning,
            "errors": sum(self.errors.values()),
            "seconds": self.seconds,
            "env_seconds": self.env_seconds,
        }


def means(ticks: Sequence[Tick]) -> dict[str, float]:
    names = ("success", "reward", "env_steps", "tokens", "meta_actions")
    if not ticks:
        return {}
    return {name: fmean(getattr(tick, name) for tick in ticks) for name in names} | {
        verb: fmean(tick.calls.get(verb, 0) for tick in ticks) for verb in VERBS
    }


def read_updates(out: Path) -> list[Update]:
    try:
        return [Update.model_validate_json(line) for _, line in whole_lines(out / METRICS)]
    except ValidationError:
        raise InputError(
            f"{out / METRICS} is damaged, or is from a later envharness. Upgrade, or delete it."
        ) from None


class MetricsLog:
    def __init__(self, out: Path, finished: int) -> None:
        """Drops what came after the checkpoint of update `finished`, since it is played again."""
        from torch.utils.tensorboard import SummaryWriter

        self._path = out / METRICS
        lines = zip(whole_lines(self._path), read_updates(out), strict=True)
        kept = [line for (_, line), update in lines if update.update <= finished]
        write_text(self._path, b"".join(kept).decode())
        self._board = SummaryWriter(out / TENSORBOARD, purge_step=finished + 1)

    def add(self, update: Update) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(_line(update))
        for name, value in update.scalars().items():
            self._board.add_scalar(f"grpo/{name}", value, update.update)
        self._board.flush()

    def close(self) -> None:
        self._board.close()


def _line(update: Update) -> str:
    return json.dumps(update.model_dump(), separators=(",", ":")) + "\n"
