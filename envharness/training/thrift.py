"""Teaches a policy to do without the meta-actions that it needs least, from its own wins.

A price alone hardly moves a habit: the policy seldom plays without it, so nothing shows the saving.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from pydantic import Field

from envharness.core.records import Episode, Record
from envharness.training.mixture import Guide
from envharness.workspace.views import answered_verb

_KEPT_OF_A_GROUP = 2
_FEWEST_MEASURED, _MOST_MEASURED = 8, 64


class Win(NamedTuple):
    group: int
    episode: Episode

    def occasions(self) -> Iterator[str | None]:
        """For each turn: such as `track after take`, or None if it is no meta-action."""
        when = "at the start"
        for turn in self.episode.turns:
            verb = answered_verb(turn.observation)
            yield f"{verb} {when}" if verb else None
            when = when if verb else f"after {turn.action.name}"

    def without(self, occasions: Collection[str]) -> Guide:
        turns = zip(self.episode.turns, self.occasions(), strict=True)
        return Guide(
            tuple(t.action for t, each in turns if each not in occasions), teaches="thrift"
        )


Surprise = Callable[[Sequence[tuple[Win, Guide]]], list[float]]
"""Plays each guide on its win's task, and says how unlikely the policy finds it, in nats."""


class Thrift(Record):
    keep: float = Field(default=0.5, ge=0, le=1)
    """The share of its meta-actions that the policy may keep."""
    gather: int = Field(default=15, ge=1, le=100_000)
    """The first updates, whose wins are kept. A policy that is changing its habit plays worse."""
    teach: int = Field(default=10, ge=1, le=100_000)
    """The updates after those, which copy the wins."""
    wins: int = Field(default=96, ge=1, le=4096)
    """How many each of them copies."""

    def least_needed(self, wins: Sequence[Win], surprise: Surprise) -> list[str]:
        """As few occasions as bring the calls down to `keep`, or none if wins are too few.

        A call is needed as far as the rest of its episode grows less likely without it.
        """
        wins = wins[:_MOST_MEASURED]
        calls = Counter(filter(None, (each for win in wins for each in win.occasions())))
        excess = (1 - self.keep) * calls.total()
        if len(wins) < _FEWEST_MEASURED or not excess:
            return []
        whole = surprise([(win, win.without(())) for win in wins])
        need = {}
        for occasion, count in calls.items():
            using = [n for n, win in enumerate(wins) if occasion in win.occasions()]
            lacking = surprise([(wins[n], wins[n].without([occasion])) for n in using])
            need[occasion] = (sum(lacking) - sum(whole[n] for n in using)) / count
        dropped = []
        for occasion in sorted(need, key=need.__getitem__):
            if excess > 0:
                dropped.append(occasion)
                excess -= calls[occasion]
        return dropped

    def pace(self, finished: int) -> float:
        """The share of its full rate at which the next update copies. It falls, to settle."""
        taught = finished - self.gather
        return 1 - taught / self.teach if 0 <= taught < self.teach else 0.0


def shortest(wins: Sequence[Win]) -> list[Win]:
    """A few of each group."""
    groups = defaultdict(list)
    for win in sorted(wins, key=lambda win: len(win.episode.turns)):
        groups[win.group].append(win)
    return [win for group in groups.values() for win in group[:_KEPT_OF_A_GROUP]]
