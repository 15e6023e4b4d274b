"""The decoder for a GPU: it keeps its cache from turn to turn, and uses few tensor shapes.

cuDNN plans attention again for each shape that it has not seen. So new tokens are cut into tiles
of one width, each tile is a row of the batch, and both the rows and the keys that they read are
rounded up to a power of two. A layer stores the keys of all the rows before any row reads, so a
tile also sees the earlier tiles of its sequence that share its pass.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from envharness.models.local.pages import PAGE, SCRATCH, Pages

_BUCKETED = "envharness_bucketed"
_WIDTHS = (1, 8, 32, 256)
_COST_OF_A_TILE = 8
"""Each tile gathers its sequence's keys. This is about what that costs, in tokens."""
_FEWEST_KEYS = 4 * PAGE
_TOKENS_AT_ONCE = 4096
_KEYS_AT_ONCE = 1 << 18
"""Over all the tiles of a pass. For an 8B model, a layer then gathers 1 GB."""
_HIDDEN = -30_000.0
"""Finite, since a fused kernel may make a NaN of a block of keys that is all minus infinity."""


@dataclass(frozen=True)
class _Tile:
    """Positions `start` to `end` of a sequence."""

    key: Hashable
    ids: list[int]
    pages: list[int]
    start: int
    end: int


class BucketedDecoder:
    """Right only for a model that `takes_tiles`."""

    skips_ahead = True

    def __init__(self, model: Any) -> None:
        self._model, self.pages = model, Pages()

    def logits(self, sequences: Mapping[Hashable, list[int]]) -> torch.Tensor:
        claims = {key: self.pages.claim(key, ids) for key, ids in sequences.items()}
        width = _cheapest_width([len(sequences[key]) - known for key, (known, _) in claims.items()])
        tiles = []
        for key, ids in sorted(sequences.items(), key=lambda item: len(item[1])):
            known, pages = claims[key]
            # Cut from the end, so that the last token is in the last column.
            ends = reversed(range(len(ids), known, -width))
            tiles += [_Tile(key, ids, pages, max(known, end - width), end) for end in ends]
        found: dict[Hashable, torch.Tensor] = {}
        try:
            for batch in _batches(tiles, width):
                found.update(zip((t.key for t in batch), self._forward(batch, width), strict=False))
        except BaseException:
            for key in sequences:  # Their pages are only partly written.
                self.forget(key)
            raise
        return torch.stack([found[key] for key in sequences])

    def _forward(self, tiles: Sequence[_Tile], width: int) -> torch.Tensor:
        config, device = self._model.config, self._model.device
        rows, reach = _bucket(len(tiles)), _keys_for(max(tile.end for tile in tiles)) // PAGE
        spare = rows - len(tiles)
        ids = [[0] * (width - t.end + t.start) + t.ids[t.start : t.end] for t in tiles]
        table = [(tile.pages + [SCRATCH] * reach)[:reach] for tile in tiles]
        spans = [(tile.start, tile.end) for tile in tiles] + [(0, 0)] * spare
        this_pass = _Pass.of(
            self.pages,
            torch.tensor(table + [[SCRATCH] * reach] * spare, device=device),
            torch.tensor(spans, device=device),
            width,
        )
        own, config._attn_implementation = config._attn_implementation, _BUCKETED
        try:
            output = self._model(
                input_ids=torch.tensor(ids + [[0] * width] * spare, device=device),
                position_ids=this_pass.positions,
                use_cache=False,
                logits_to_keep=1,
                bucketed_pass=this_pass,
            )
        finally:
            config._attn_implementation = own
        if this_pass.layers_done < config.get_text_config().num_hidden_layers:
            raise NotImplementedError("Some layers mix tokens in another way than by attention.")
        return output.logits[:, -1]

    def forget(self, key: Hashable) -> None:
        self.pages.release(key)


def _bucket(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _keys_for(length: int) -> int:
    return max(_FEWEST_KEYS, _bucket(length))


def _cheapest_width(counts: Sequence[int]) -> int:
    """For sequences that have these numbers of new tokens."""
    return min(_WIDTHS, key=lambda w: sum(-(-n // w) for n in counts) * (w + _COST_OF_A_TILE))


def _batches(tiles: Sequence[_Tile], width: int) -> Iterator[list[_Tile]]:
    """In order, each within the limits on memory."""
    batch, keys = list[_Tile](), 0
    for tile in tiles:
        keys, rows = max(keys, _keys_for(tile.end)), _bucket(len(batch) + 1)
        if batch and (rows * width > _TOKENS_AT_ONCE or rows * keys > _KEYS_AT_ONCE):
            yield batch
            batch, keys = [], _keys_for(tile.end)
        batch.append(tile)
    yield batch


@dataclass
class _Pass:
    """What the layers of one forward pass share."""

    pages: Pages
    table: torch.Tensor
    """Each row's pages."""
    positions: torch.Tensor
    slots: torch.Tensor
    """Where each token's key and value are stored."""
    layers_done: int = 0
    masks: dict[tuple[int | None, int], torch.Tensor] = field(default_factory=dict)

    @staticmethod
    def of(pages: Pages, table: torch.Tensor, spans: torch.Tensor, width: int) -> "_Pass":
        """Padding takes position 0, so that it has a key to read, and is stored out of the way."""
        positions = spans[:, 1:] + torch.arange(-width, 0, device=spans.device)
        is_real = positions >= spans[:, :1]
        positions = positions * is_real
        slots = table.gather(1, positions // PAGE) * PAGE + positions % PAGE
        return _Pass(pages, table, positions, slots.where(is_real, SCRATCH * PAGE).flatten())

    def mask(self, window: int | None, group: int, dtype: torch.dtype) -> torch.Tensor:
        if (window, group) not in self.masks:
            keys = torch.arange(self.table.shape[1] * PAGE, device=self.table.device)
            asking = self.positions.repeat(1, group)[:, None, :, None]
            is_hidden = keys > asking
            if window:
                is_hidden |= keys <= asking - window
            zeros = torch.zeros_like(is_hidden, dtype=dtype)
            self.masks[window, group] = zeros.masked_fill_(is_hidden, _HIDDEN)
        return self.masks[window, group]


def _bucketed_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: "torch.Tensor | None",
    *,
    bucketed_pass: _Pass,
    scaling: float | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    this_pass, (rows, heads, width, size) = bucketed_pass, query.shape
    window = window_of(module, attention_mask, options)
    # Under autocast, rotary embeddings leave the queries and keys in fp32.
    query, key = query.to(value.dtype), key.to(value.dtype)
    keys, values = (
        this_pass.pages.write_and_read(
            (this_pass.layers_done, kind), new, this_pass.slots, this_pass.table
        )
        for kind, new in enumerate((key, value))
    )
    this_pass.layers_done += 1
    # Heads that share keys ask as one longer row, so that the keys need no copy for each.
    group = heads // key.shape[1]
    output = scaled_dot_product_attention(
        query.reshape(rows, -1, group * width, size),
        keys,
        values,
        this_pass.mask(window, group, value.dtype),
        scale=scaling,
    )
    return output.reshape(rows, heads, width, -1).transpose(1, 2).contiguous(), None


def window_of(module: Any, mask: Any, options: Mapping[str, Any]) -> int | None:
    """How far back the layer looks. It raises if the layer is more than causal attention."""
    config, window = module.config, options.get("sliding_window")
    if kinds := getattr(config, "layer_types", None):
        kind = kinds[module.layer_idx]
    else:
        kind = "sliding_attention" if getattr(config, "sliding_window", None) else "full_attention"
    extras = [name for name in options if torch.is_tensor(options[name]) and name != "position_ids"]
    expected = "sliding_attention" if window else "full_attention"
    if kind != expected or mask is not None or extras or options.get("softcap"):
        raise NotImplementedError("This layer needs the model's own attention.")
    return window


AttentionInterface.register(_BUCKETED, _bucketed_attention)


@torch.no_grad()
def takes_tiles(model: Any) -> bool:
    """Architectures differ, so try it against the model's own attention, over two turns."""
    config = model.config.get_text_config()
    rope = str(getattr(config, "rope_parameters", None))
    if "dynamic" in rope or "longrope" in rope:  # The angles of old keys change as a chat grows.
        return False
    if getattr(model, "_is_stateful", False):  # It has recurrent layers beside its attention.
        return False
    draws = torch.randint(config.vocab_size, (3, 20), generator=torch.Generator().manual_seed(0))
    decoder = BucketedDecoder(model)
    try:
        decoder.logits({n: ids[: 17 + n] for n, ids in enumerate(draws.tolist())})
        found = decoder.logits(dict(enumerate(draws.tolist()))).float()
    except Exception:
        return False
    wanted = model(draws.to(model.device), use_cache=False).logits[:, -1].float()
    error = ((found - wanted).std(-1) / wanted.std(-1)).median()
    # In bf16, rounding alone gives a pretrained model about 0.03.
    return bool(error < (1e-3 if decoder.pages.dtype == torch.float32 else 0.2))
