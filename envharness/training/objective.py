"""GRPO's advantages, and its loss for each token."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch

from envharness.training.recipe import Grpo
from envharness.training.rows import Use

_EPSILON = 1e-6
_LARGEST_LOG_RATIO = 20.0
_LEAST_LOGPROB = -1e4
_HOLD, _AGREES = 2.0, 0.05


class GroupMember(NamedTuple):
    """An episode, as far as its advantage depends on it."""

    group: int
    reward: float | None
    """None for an error."""
    won: bool
    tokens: int
    """Those that carry loss."""


def token_advantages(members: Sequence[GroupMember], settings: Grpo) -> list[float | None]:
    """For the tokens of each episode, in a mean over tokens. None if it is not learnt from."""
    rewards = [member.reward for member in members]
    groups = [member.group for member in members]
    gains = advantages(rewards, groups, normalise=settings.normalise)
    won = {member.group for member in members if member.won}
    kept = {
        number: gain
        for number, gain in enumerate(gains)
        if gain is not None and (groups[number] in won or not settings.needs_a_win)
    }
    if settings.average == "episodes":
        weights = evened([members[number].tokens for number in kept])
        kept = {n: gain * weight for (n, gain), weight in zip(kept.items(), weights, strict=True)}
    return [kept.get(number) for number in range(len(members))]


def advantages(
    rewards: Sequence[float | None], groups: Sequence[int], *, normalise: bool
) -> list[float | None]:
    """One for each episode, however long it is. None for an error, or one left alone in a group."""
    by_group = defaultdict(list)
    for reward, group in zip(rewards, groups, strict=True):
        if reward is not None:
            by_group[group].append(reward)

    def advantage(reward: float | None, peers: list[float]) -> float | None:
        if reward is None or len(peers) < 2:
            return None
        spread = statistics.stdev(peers) + _EPSILON if normalise else 1
        return (reward - statistics.mean(peers)) / spread

    pairs = zip(rewards, groups, strict=True)
    return [advantage(reward, by_group[group]) for reward, group in pairs]


def evened(lengths: Sequence[int]) -> list[float]:
    """A weight for each episode's tokens, which turns a mean over tokens into one over episodes."""
    return [sum(lengths) / len(lengths) / (length or 1) for length in lengths]


class TokenLosses(NamedTuple):
    loss: torch.Tensor
    kl: torch.Tensor
    clipped: torch.Tensor
    entropy: torch.Tensor
    drift: torch.Tensor
    """How far the log-probability is from the sampler's. Before any step, only rounding."""


def token_losses(
    logprobs: torch.Tensor,
    sampled: torch.Tensor,
    reference: torch.Tensor,
    advantage: torch.Tensor,
    entropy: torch.Tensor,
    settings: Grpo,
) -> TokenLosses:
    """The log-probabilities are the policy's now, its own when it sampled, and the SFT model's."""
    ratio = (logprobs - sampled).clamp(max=_LARGEST_LOG_RATIO).exp()
    plain = ratio * advantage
    gain = torch.minimum(plain, ratio.clamp(1 - settings.clip, 1 + settings.clip) * advantage)
    gain = torch.where(advantage < 0, torch.maximum(gain, settings.dual_clip * advantage), gain)
    kl = logprobs - reference
    if settings.kl_estimator == "k3":
        kl = kl.clamp(min=-_LARGEST_LOG_RATIO)
        kl = (-kl).exp() + kl - 1
    loss = settings.kl * kl - gain - settings.entropy * entropy
    return TokenLosses(loss, kl, (gain != plain).float(), entropy, (logprobs - sampled).abs())


def lesson_losses(
    uses: Sequence[Use],
    now: tuple[torch.Tensor, torch.Tensor],
    first: tuple[torch.Tensor, torch.Tensor],
) -> TokenLosses:
    """A guide's tokens are copied. The policy's own are held to the starting model.

    `now` and `first` are the two models' log-probabilities: of each token, and of all the others.
    """
    (logprobs, distributions), (at_first, first_distributions) = now, first
    gaps = first_distributions.clamp(min=_LEAST_LOGPROB) - distributions.clamp(min=_LEAST_LOGPROB)
    kl = (first_distributions.exp() * gaps).sum(-1)
    is_taught, is_restored = (
        torch.tensor([use is wanted for use in uses], device=kl.device)
        for wanted in (Use.COPY, Use.RESTORE)
    )
    # Where the starting model would not have done what won, the policy has learnt better.
    held = _HOLD * kl * (is_restored | (at_first > math.log(_AGREES)))
    nothing = torch.zeros_like(kl)
    return TokenLosses(torch.where(is_taught, -logprobs, held), kl, nothing, nothing, nothing)
