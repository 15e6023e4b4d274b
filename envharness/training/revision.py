"""Keeps guided wins, so that a supervised step can mix those of many tasks and updates.

A step on a few alike wins teaches their names and numbers, and unsettles the rest of the policy.
"""

import math
import random
from collections.abc import Sequence
from pathlib import Path

import torch

from envharness.core.errors import InputError
from envharness.models.local.sampling import Allowed
from envharness.training.rollouts import Rollout
from envharness.training.rows import Row, Use

KEPT_KINDS = {"check": Use.COPY, "thrift": Use.COPY_VERBS}
"""These guides are whole wins of the policy's own, so they need no rehearsal beside them."""
_FILE, _VERSION = "revision.pt", 2
_MOST_KEPT, _WINS_TO_A_STEP = 2048, 8
_SETTLING = 0.4


def settling_pace(update: int, stretch: range) -> float:
    """It falls at the end. A policy that stops at full pace keeps the noise of its last steps."""
    return min(1.0, (stretch.stop - update) / (_SETTLING * len(stretch)))


class Revision:
    def __init__(self, checkpoint: Path | None = None) -> None:
        self._wins: dict[str, list[list[Row]]] = {kind: [] for kind in KEPT_KINDS}
        if checkpoint and (checkpoint / _FILE).exists():
            stored = torch.load(checkpoint / _FILE, weights_only=True)
            if stored["version"] > _VERSION:
                raise InputError(f"{checkpoint} is from a later envharness. Upgrade.")
            for kind, wins in stored["wins"].items():
                self._wins[kind] = [[_row(kind, *row) for row in win] for win in wins]

    def keep(self, kind: str, rollouts: Sequence[Rollout]) -> int:
        """Those that won with a guide of that kind. It says how many there were."""
        new = [r.rows for r in rollouts if r.guide and r.guide.teaches == kind and r.has_won]
        wins = [[_row(kind, *_stored(row)) for row in rows] for rows in new if rows]
        self._wins[kind] = [*self._wins[kind], *wins][-_MOST_KEPT:]
        return len(wins)

    def steps(self, kind: str, count: int, seed: int) -> list[list[Row]]:
        """The rows of each step, for up to `count` wins drawn at random."""
        wins = random.Random(seed).sample(self._wins[kind], min(count, len(self._wins[kind])))
        steps = math.ceil(len(wins) / _WINS_TO_A_STEP)
        return [[row for win in wins[step::steps] for row in win] for step in range(steps)]

    def save(self, checkpoint: Path) -> None:
        stored = {
            kind: [[_stored(row) for row in win] for win in wins]
            for kind, wins in self._wins.items()
            if wins
        }
        if stored:
            torch.save({"version": _VERSION, "wins": stored}, checkpoint / _FILE)


def _stored(row: Row) -> tuple[list[int], list[int], list[Allowed], list[int]]:
    return row.tokens, row.targets, row.allowed, row.arguments


def _row(
    kind: str,
    tokens: list[int],
    targets: list[int],
    allowed: list[Allowed],
    arguments: Sequence[int] = (),
) -> Row:
    return Row(tokens, targets, allowed=allowed, use=KEPT_KINDS[kind], arguments=list(arguments))
