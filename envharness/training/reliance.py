"""Measures how far a policy relies on its meta-actions: how its choices move without them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

from envharness.training.mixture import Guide
from envharness.training.rollouts import Rollout
from envharness.training.rows import Row
from envharness.training.thrift import Win

Replay = Callable[[Sequence[tuple[Win, Guide]]], list[Rollout]]
"""Plays each guide on its win's task."""
Distributions = Callable[[Row], torch.Tensor]
"""The policy's log-probability of every token, at each of a row's targets."""


class _Reply(NamedTuple):
    distributions: torch.Tensor
    verb_length: int


def reliance(
    wins: Sequence[Win], dropped: Sequence[str], replay: Replay, distributions: Distributions
) -> dict[str, float]:
    """For each occasion that is left, the KL divergence from leaving out one of its calls too."""
    moved, calls = defaultdict[str, float](float), Counter[str]()
    for win in wins:
        occasions = [each for each in win.occasions() if each not in dropped]
        calls.update(filter(None, occasions))
        used = sorted(set(filter(None, occasions)))
        guides = [win.without(dropped), *(win.without([*dropped, each]) for each in used)]
        first, *others = replay([(win, guide) for guide in guides])
        whole = list(_replies(first.rows, distributions))
        for occasion, rollout in zip(used, others, strict=True):
            lacking = _replies(rollout.rows, distributions)
            moved[occasion] += _divergence(whole, lacking, [each == occasion for each in occasions])
    return {occasion: moved[occasion] / count for occasion, count in calls.items()}


def _replies(rows: Sequence[Row], distributions: Distributions) -> Iterator[_Reply]:
    for row in rows:
        at_targets, targets, arguments = distributions(row), set(row.targets), set(row.arguments)
        starts = [n for n, target in enumerate(row.targets) if target - 1 not in targets]
        for start, end in zip(starts, [*starts[1:], len(row.targets)], strict=True):
            verb = [target for target in row.targets[start:end] if target not in arguments]
            yield _Reply(at_targets[start:end], len(verb))


def _divergence(
    whole: Sequence[_Reply], lacking: Iterator[_Reply], left_out: Sequence[bool]
) -> float:
    total, follows_a_gap = 0.0, False
    for reply, is_left_out in zip(whole, left_out, strict=False):  # A replay may end early.
        if not is_left_out and (other := next(lacking, None)):
            # Right after a gap the policy expects to make that call. That is habit, and not need.
            skipped = reply.verb_length if follows_a_gap else 0
            with_it, without = reply.distributions[skipped:], other.distributions[skipped:]
            total += (with_it.exp() * (with_it - without)).nansum().item()
        follows_a_gap = is_left_out
    return total
