"""Estimates how often a failed call took effect, and how often a call that worked did not.

A log seldom settles each call. After two time-outs and a retry, a lost episode shows only that at
least one of them landed. So every past that explains a log is kept, and each is weighed by how
likely the shares make it, until the shares settle (expectation-maximisation).
"""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from envharness.rigger.mirror.alignment import Aligner, Alignment

Key = tuple[str, str]
"""A tool, and a group of faults."""
SILENT = "silent"
"""The group of the calls whose replies were the env's own."""

_MOST_OPEN = 5
_ROUNDS = 60
_World = list[tuple[Key, bool]]
"""For each call in question, whether it took effect."""


class Effect(NamedTuple):
    share: float
    """Of the calls that took effect."""
    evidence: int
    """How many calls a later reply or the outcome says something about."""
    by_replies: int
    """How many of those a later reply settles."""


def estimate_effects(
    aligner: Aligner, groups: Mapping[Alignment, Mapping[int, str]], suspects: Collection[str]
) -> dict[Key, Effect]:
    """`groups` has each log's faults by step. The `suspects` may have silent no-ops."""
    opposites = {found: _opposites(aligner, found, groups[found], suspects) for found in groups}
    evidence, by_replies = Counter[Key](), Counter[Key]()
    for found, calls in opposites.items():
        for key, reach in calls.values():
            evidence[key] += reach < found.reach
            by_replies[key] += reach < min(found.reach, len(found.log))
    worlds = [
        _worlds(aligner, found, {n: call for n, call in calls.items() if evidence[call[0]]})
        for found, calls in opposites.items()
    ]
    shares = _settled(worlds)
    return {key: Effect(share, evidence[key], by_replies[key]) for key, share in shares.items()}


def _opposites(
    aligner: Aligner, found: Alignment, groups: Mapping[int, str], suspects: Collection[str]
) -> dict[int, tuple[Key, int]]:
    """For each call in question, how far the replay gets with the opposite effect."""
    calls = {}
    for step in range(min(found.reach, len(found.log))):
        tool, answer = found.log.action(step).name, found.answers.get(step)
        if step in found.past.odd:
            if step in groups and step in found.telling and not (answer and answer.refused):
                calls[step] = (tool, groups[step]), found.telling[step]
        elif tool in suspects and not (answer and (answer.refused or answer.ends)):
            calls[step] = (tool, SILENT), aligner.reach(found.log, found.past.flipped(step))
    return calls


def _worlds(
    aligner: Aligner, found: Alignment, calls: Mapping[int, tuple[Key, int]]
) -> list[_World]:
    log = found.log
    # There are many ways to lose, so a call that only a loss hangs on is open too.
    enough = min(found.reach, len(log)) if log.won is False else found.reach
    undecided = [step for step, (_, reach) in calls.items() if reach >= enough]
    # So is one that its twin could have stood in for.
    texts = {log.action(step).text for step in undecided if step in found.past.odd}
    undecided += [n for n in calls if n not in undecided and log.action(n).text in texts]
    undecided.sort(key=lambda step: calls[step][1] >= found.reach)
    in_question = [step for step in calls if step not in undecided[_MOST_OPEN:]]
    worlds = []
    for size in range(min(len(undecided), _MOST_OPEN) + 1):
        for steps in itertools.combinations(undecided[:_MOST_OPEN], size):
            past = found.past.flipped(*steps)
            if size > 1:
                reach = aligner.reach(log, past)
            else:
                reach = calls[steps[0]][1] if steps else found.reach
            if reach >= found.reach:
                worlds.append([(calls[n][0], n not in past.skipped) for n in in_question])
    return worlds


def _settled(worlds_by_log: Sequence[Sequence[_World]]) -> dict[Key, float]:
    shares = {key: 0.5 for worlds in worlds_by_log for key, _ in worlds[0]}
    distinct = Counter(tuple(tuple(sorted(w)) for w in worlds) for worlds in worlds_by_log)
    for _ in range(_ROUNDS):
        landed, calls = dict.fromkeys(shares, 0.0), dict.fromkeys(shares, 0.0)
        for worlds, count in distinct.items():
            chances = [
                math.prod(shares[key] if took else 1 - shares[key] for key, took in world) + 1e-300
                for world in worlds
            ]
            total = sum(chances)
            for world, chance in zip(worlds, chances, strict=True):
                for key, took in world:
                    calls[key] += count * chance / total
                    landed[key] += count * chance / total * took
        shares = {key: landed[key] / calls[key] for key in shares}
    return shares
