"""Compares each log with its replay, to say how much is explained and what remains."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from envharness.core.masking.mask import excerpt
from envharness.rigger.mirror.alignment import Alignment
from envharness.rigger.mirror.logs import Log
from envharness.rigger.mirror.replaying import Replayer
from envharness.rigger.mirror.result import Difference, Explained
from envharness.rigger.mirror.survey import Vocabulary

_MOST_DIFFERENCES = 20
_NO_REPLY = "(The env had ended the episode, or crashed.)"


class Comparison(NamedTuple):
    """One log beside its replay."""

    found: Alignment
    steps: list[int]
    """Those that can be compared."""
    differing: dict[int, str]
    """What the env said instead. The step after the last stands for the outcome."""

    @property
    def log(self) -> Log:
        return self.found.log

    @property
    def explained_replies(self) -> int:
        return sum(step not in self.differing for step in self.steps)


def compared(
    found: Alignment,
    replayer: Replayer,
    vocabulary: Vocabulary,
    mirrored: Collection[tuple[Log, int]] | None,
) -> Comparison:
    """`mirrored` has the steps that faults account for. None compares with the clean env alone."""
    log = found.log
    end = min(found.reach, log.answered) if found.is_left_to_chance else log.answered
    steps = [n for n in range(end) if vocabulary.compares_messages or log.action(n).message is None]
    skipped = {step for step in found.past.skipped if mirrored and (log, step) in mirrored}
    answers = dict(enumerate(replayer.answers(log, found.past.seed, skipped)))
    differing = {}
    for step in steps:
        answer = answers.get(step)
        if mirrored and (log, step) in mirrored:
            continue
        if answer is None:
            differing[step] = _NO_REPLY
        elif not vocabulary.matches(
            log.action(step), answer, log.reply(step), reworded=mirrored is not None
        ):
            differing[step] = answer.text
    if not found.is_left_to_chance and log.won not in (None, replayer.has_won()):
        differing[len(log)] = _verdict(not log.won)
    return Comparison(found, steps, differing)


def _verdict(won: bool | None) -> str:
    return "success" if won else "failure"


def explained(clean: Sequence[Comparison], mirrored: Sequence[Comparison]) -> Explained:
    whole = [each for each in mirrored if not each.found.is_left_to_chance]
    by_chance = [each for each in mirrored if each.found.is_left_to_chance]
    return Explained(
        replies=sum(len(each.steps) for each in mirrored),
        replies_clean=sum(each.explained_replies for each in clean),
        replies_mirrored=sum(each.explained_replies for each in mirrored),
        episodes=len(whole),
        episodes_clean=sum(not (e.differing or e.found.is_left_to_chance) for e in clean),
        episodes_mirrored=sum(not each.differing for each in whole),
        left_to_chance=sum(max(0, e.log.answered - e.found.reach) for e in by_chance),
    )


def first_difference(comparison: Comparison, length: int = 240) -> Difference:
    """Later ones may only follow from it."""
    log, step = comparison.log, min(comparison.differing)
    said = log.shown[step] if step < len(log) else None
    return Difference(
        tool=said.action.name if said else "",
        count=1,
        episode=excerpt(log.episode.id),
        step=step + 1,
        action=excerpt(said.action.text, length) if said else "",
        logged=excerpt(said.text, length) if said else _verdict(log.won),
        replayed=excerpt(comparison.differing[step], length),
    )


def remaining(comparisons: Sequence[Comparison]) -> list[Difference]:
    firsts = [first_difference(each) for each in comparisons if each.differing]
    counts = Counter(difference.tool for difference in firsts)
    examples = {difference.tool: difference for difference in reversed(firsts)}
    return [
        examples[tool].model_copy(update={"count": count})
        for tool, count in counts.most_common(_MOST_DIFFERENCES)
    ]
