"""Next-token logits for many sequences at once, without computing any prefix twice."""

import contextlib
import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from envharness.models.local.bucketed import BucketedDecoder, takes_tiles, window_of
from envharness.models.local.padded import PaddedDecoder

Sequences = Mapping[Hashable, list[int]]
_RAGGED = "envharness_ragged"
_TOKENS_AT_ONCE = 4096


class Decoder(Protocol):
    skips_ahead: bool
    """Whether a sequence may grow by several tokens at no extra cost."""

    def logits(self, sequences: Sequences) -> torch.Tensor: ...

    def forget(self, key: Hashable) -> None: ...


def decoder_for(model: Any) -> Decoder:
    """Good until the weights change."""
    if model.device.type == "cpu" and _takes_ragged_batches(model):
        return RaggedDecoder(model)
    return BucketedDecoder(model) if takes_tiles(model) else PaddedDecoder(model)


@dataclass
class _Past:
    ids: list[int] = field(default_factory=list)
    layers: dict[int, torch.Tensor] = field(default_factory=dict)
    """Keys and values, as [2, 1, heads, room, size]."""


@dataclass
class _Chunk:
    past: _Past
    start: int
    end: int


class RaggedDecoder:
    """For a CPU, where padding costs most. Each sequence keeps its own cache from turn to turn.

    All new tokens pass through the model as one row, and only attention takes them apart.
    """

    skips_ahead = True

    def __init__(self, model: Any) -> None:
        self._model = model
        self._pasts: dict[Hashable, _Past] = {}

    def logits(self, sequences: Sequences) -> torch.Tensor:
        batches: list[list[_Chunk]] = [[]]
        tokens = 0
        for key, ids in sequences.items():
            past = self._pasts.setdefault(key, _Past())
            known = min(_shared_length(past.ids, ids), len(ids) - 1)
            past.ids = ids[:]
            if tokens > _TOKENS_AT_ONCE:
                batches, tokens = [*batches, []], 0
            batches[-1].append(_Chunk(past, known, len(ids)))
            tokens += len(ids) - known
        with _attending_raggedly(self._model):
            return torch.cat([self._forward(chunks) for chunks in batches])

    def _forward(self, chunks: list[_Chunk]) -> torch.Tensor:
        ends = itertools.accumulate(chunk.end - chunk.start for chunk in chunks)
        output = self._model(
            input_ids=torch.tensor([[token for c in chunks for token in c.past.ids[c.start :]]]),
            position_ids=torch.tensor([[p for c in chunks for p in range(c.start, c.end)]]),
            use_cache=False,
            logits_to_keep=torch.tensor(list(ends)) - 1,
            ragged_chunks=chunks,
        )
        return output.logits[0]

    def forget(self, key: Hashable) -> None:
        self._pasts.pop(key, None)


def _shared_length(old: list[int], new: list[int]) -> int:
    if new[: len(old)] == old:
        return len(old)
    return next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(new))


def _ragged_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    ragged_chunks: list[_Chunk],
    scaling: float | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if window_of(module, attention_mask, options):
        raise NotImplementedError
    sizes = [chunk.end - chunk.start for chunk in ragged_chunks]
    news, outputs = torch.stack([key, value]).split(sizes, dim=3), []
    for chunk, asking, new in zip(ragged_chunks, query.split(sizes, dim=2), news, strict=True):
        start, end, stored = chunk.start, chunk.end, chunk.past.layers.get(module.layer_idx)
        if stored is None or stored.shape[3] < end:
            larger = new.new_empty(*new.shape[:3], end + 256, new.shape[4])
            if stored is not None:
                larger[:, :, :, :start] = stored[:, :, :, :start]
            stored = chunk.past.layers[module.layer_idx] = larger
        stored.narrow(3, start, end - start).copy_(new)
        keys, values = stored.narrow(3, 0, end).unbind()
        mask = None
        if start and end - start > 1:
            mask = query.new_full((end - start, end), -torch.inf).triu_(start + 1)
        outputs.append(
            scaled_dot_product_attention(
                asking, keys, values, mask, is_causal=not start, scale=scaling, enable_gqa=True
            )
        )
    return torch.cat(outputs, dim=2).transpose(1, 2), None


AttentionInterface.register(_RAGGED, _ragged_attention)


@contextlib.contextmanager
def _attending_raggedly(model: Any) -> Iterator[None]:
    before, model.config._attn_implementation = model.config._attn_implementation, _RAGGED
    try:
        yield
    finally:
        model.config._attn_implementation = before


@torch.no_grad()
def _takes_ragged_batches(model: Any) -> bool:
    """Architectures differ, so try it against the model's own attention."""
    probe = {0: [5, 9, 2, 7, 3], 1: [4, 8, 6]}
    decoder = RaggedDecoder(model)
    try:
        decoder.logits({key: ids[:2] for key, ids in probe.items()})
        found = decoder.logits(dict[Hashable, list[int]](probe.items()))
    except Exception:
        return False
    wanted = torch.stack([model(torch.tensor([ids])).logits[0, -1] for ids in probe.values()])
    return bool(torch.allclose(found, wanted, atol=1e-3, rtol=1e-3))
