"""Teaches a policy to do without the meta-actions that it needs least, from its own wins.

A price alone hardly moves a habit: the policy seldom plays without it, so nothing shows the saving.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from pydantic import Field

from envharness.core.records import Episode, Record
from envharness.training.mixture import Guide
from envharness.workspace.views import answered_verb

_KEPT_OF_A_GROUP = 2
_FEWEST_WINS = 8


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


Need = Callable[[Sequence[str]], Mapping[str, float]]
"""Given the occasions that are dropped: how much the policy needs a call on each of the others."""


class Thrift(Record):
    keep: float = Field(default=0.5, ge=0, le=1)
    """The share of its meta-actions that the policy may keep."""
    gather: int = Field(default=45, ge=1, le=100_000)
    """The first updates, whose wins are kept. A policy that is changing its habit plays worse."""
    teach: int = Field(default=15, ge=1, le=100_000)
    """The updates after those, which copy the wins."""
    wins: int = Field(default=96, ge=1, le=4096)
    """How many each of them copies."""

    def has_calls_to_cut(self, wins: Sequence[Win]) -> bool:
        """Whether an update's wins make it worth measuring which calls are needed."""
        return self.keep < 1 and sum(any(win.occasions()) for win in wins) >= _FEWEST_WINS

    def least_needed(self, wins: Sequence[Win], need: Need) -> list[str]:
        """As few occasions as bring the calls of `wins` down to `keep`.

        Two calls may stand in for each other. So it goes half of the way, and measures again.
        """
        calls = Counter(filter(None, (each for win in wins for each in win.occasions())))
        excess, dropped = (1 - self.keep) * calls.total(), list[str]()
        while excess > 0:
            needs, halfway = need(dropped), excess / 2
            for occasion in sorted(needs, key=needs.__getitem__):
                if excess > halfway:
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
