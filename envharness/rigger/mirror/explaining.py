"""Compares each log with its replay, to say how much is explained and what remains."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from envharness.core.env import Env
from envharness.core.masking.mask import excerpt, masked
from envharness.rigger.mirror.alignment import Alignment
from envharness.rigger.mirror.logs import Log
from envharness.rigger.mirror.replaying import Replayer
from envharness.rigger.mirror.result import Difference, Explained
from envharness.rigger.mirror.survey import Vocabulary

_MOST_DIFFERENCES = 20
_NO_REPLY = "(The env had ended the episode, or crashed.)"


class OtherCommands(NamedTuple):
    only_logged: list[str]
    only_in_env: list[str]


class Comparison(NamedTuple):
    """One log beside its replay."""

    found: Alignment
    steps: list[int]
    """Those that can be compared."""
    differing: dict[int, str]
    """What the env said instead. The step after the last stands for the outcome."""
    lists: dict[int, OtherCommands]
    """The differing steps after which the log lists other commands than the env."""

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
    *,
    reworded: bool = True,
) -> Comparison:
    """`mirrored` has the steps that faults account for. None compares with the clean env alone."""
    log = found.log
    end = min(found.reach, log.answered) if found.is_left_to_chance else log.answered
    steps = [n for n in range(end) if vocabulary.compares_messages or log.action(n).message is None]
    skipped = {step for step in found.past.skipped if mirrored and (log, step) in mirrored}
    answers, others = {}, {}
    for step, answer in enumerate(replayer.answers(log, found.past.seed, skipped)):
        answers[step] = answer
        others[step] = answer and not answer.ends and _other_commands(log, step, replayer.env)
    differing, lists, reworded = {}, {}, reworded and mirrored is not None
    for step in steps:
        answer = answers.get(step)
        if mirrored and (log, step) in mirrored:
            continue
        if answer is None:
            differing[step] = _NO_REPLY
            continue
        if other := others[step]:
            lists[step] = other
        if other or not vocabulary.matches(log.action(step), answer, log.reply(step), reworded):
            differing[step] = answer.text
    if not found.is_left_to_chance and log.won not in (None, replayer.has_won()):
        differing[len(log)] = _verdict(not log.won)
    return Comparison(found, steps, differing, lists)


def _other_commands(log: Log, step: int, env: Env) -> OtherCommands | None:
    """Few logs hold the commands that were on offer. Their order does not count."""
    logged = set(log.episode.turns[step].observation.commands or ())
    offered = set(env.observe().commands or ()) if logged else set()
    if not offered or logged == offered:
        return None
    return OtherCommands(masked(sorted(logged - offered)), masked(sorted(offered - logged)))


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
    logged, replayed = said.text if said else _verdict(log.won), comparison.differing[step]
    if logged == replayed and (other := comparison.lists.get(step)):
        logged, replayed = (f"(It also offers: {', '.join(each) or 'nothing'})" for each in other)
    return Difference(
        tool=said.action.name if said else "",
        count=1,
        episode=excerpt(log.episode.id),
        step=step + 1,
        action=excerpt(said.action.text, length) if said else "",
        logged=excerpt(logged, length),
        replayed=excerpt(replayed, length),
    )


def remaining(comparisons: Sequence[Comparison]) -> list[Difference]:
    firsts = [first_difference(each) for each in comparisons if each.differing]
    counts = Counter(difference.tool for difference in firsts)
    examples = {difference.tool: difference for difference in reversed(firsts)}
    return [
        examples[tool].model_copy(update={"count": count})
        for tool, count in counts.most_common(_MOST_DIFFERENCES)
    ]
