"""Samples replies in batches, optionally among given choices, with their log-probabilities."""

import random
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from envharness.models.local.decoders import decoder_for

Allowed = list[int] | None
"""The tokens that a position could have held. None: any."""
IsFinished = Callable[[Sequence[int]], bool]
"""Whether a reply's last token ends the turn."""


@dataclass(frozen=True)
class Request:
    key: Hashable
    """The same for every turn of an episode."""
    prompt: list[int]
    rng: random.Random
    """Its own, so that a reply does not depend on the rest of its batch."""
    max_tokens: int
    choices: Sequence[tuple[int, ...]] | None = None
    """The reply starts with one of these, and is free after one that lacks the end token."""


@dataclass
class Sample:
    prompt: list[int]
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    allowed: list[Allowed] = field(default_factory=list)
    arguments: range = range(0)
    """Of a reply that was given and not sampled: the places of the tokens after its verb."""


def masked_logprobs(
    logits: torch.Tensor, allowed: Sequence[Allowed], temperature: float
) -> torch.Tensor:
    """The distribution that is sampled from, and so the one that is trained."""
    logits = logits.float() / temperature
    rows = [row for row, tokens in enumerate(allowed) for _ in tokens or ()]
    if rows:
        is_barred = torch.tensor([tokens is not None for tokens in allowed], device=logits.device)
        is_barred = is_barred[:, None].repeat(1, logits.shape[1])
        is_barred[rows, [token for tokens in allowed for token in tokens or ()]] = False
        logits = logits.masked_fill(is_barred, -torch.inf)
    return logits.log_softmax(-1)


class Draft:
    def __init__(self, request: Request, is_finished: IsFinished) -> None:
        self.request, self.sample, self._is_finished = request, Sample(request.prompt), is_finished
        self._choices = request.choices or None
        self._narrow()

    def add(self, token: int, logprob: float) -> None:
        sample = self.sample
        if self._choices:
            self._choices = [c for c in self._choices if c[len(sample.tokens)] == token]
        sample.tokens.append(token)
        sample.logprobs.append(logprob)
        sample.allowed.append(self.allowed)
        self._narrow()

    def _narrow(self) -> None:
        length = len(self.sample.tokens)
        if self._choices and any(len(choice) == length for choice in self._choices):
            self._choices = None
        self.allowed: Allowed = sorted({c[length] for c in self._choices or ()}) or None
        is_too_long = length >= self.request.max_tokens and not self._choices
        self.is_done = is_too_long or self._is_finished(self.sample.tokens)

    def add_what_is_forced(self) -> None:
        while not self.is_done and self.allowed and len(self.allowed) == 1:
            self.add(self.allowed[0], 0.0)


class Sampler:
    """Good until the weights change. At temperature 0 it takes the likeliest token."""

    def __init__(
        self, model: Any, is_finished: IsFinished, temperature: float, batch: int = 256
    ) -> None:
        self._decoder = decoder_for(model)
        self._is_finished, self._temperature, self._batch = is_finished, temperature, batch

    def sample(self, requests: Sequence[Request]) -> list[Sample]:
        drafts = [Draft(request, self._is_finished) for request in requests]
        for start in range(0, len(drafts), self._batch):
            self._finish(drafts[start : start + self._batch])
        return [draft.sample for draft in drafts]

    def forget(self, key: Hashable) -> None:
        self._decoder.forget(key)

    @torch.no_grad()
    def _finish(self, drafts: list[Draft]) -> None:
        while True:
            for draft in drafts if self._decoder.skips_ahead else ():
                draft.add_what_is_forced()
            if not (drafts := [draft for draft in drafts if not draft.is_done]):
                return
            logits = self._decoder.logits(
                {d.request.key: d.sample.prompt + d.sample.tokens for d in drafts}
            )
            logprobs = masked_logprobs(logits, [d.allowed for d in drafts], self._temperature or 1)
            picks = self._pick(logprobs, drafts)
            chosen = logprobs.gather(1, picks[:, None])[:, 0]
            for draft, token, logprob in zip(drafts, picks.tolist(), chosen.tolist(), strict=True):
                draft.add(token, logprob)

    def _pick(self, logprobs: torch.Tensor, drafts: list[Draft]) -> torch.Tensor:
        if not self._temperature:
            return logprobs.argmax(-1)
        draws = [0 if len(d.allowed or ()) == 1 else d.request.rng.random() for d in drafts]
        totals = logprobs.double().exp().cumsum(-1)
        marks = torch.tensor(draws, dtype=totals.dtype, device=totals.device)[:, None]
        picks = torch.searchsorted(totals, marks * totals[:, -1:], right=True)[:, 0]
        return picks.clamp(max=logprobs.shape[1] - 1)
