"""The decoder that serves any model, through the model's own cache."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch

from envharness.core.progress import tell_once


class PaddedDecoder:
    """For any model. It keeps its cache while sequences grow by one token, so within a turn."""

    skips_ahead = False

    def __init__(self, model: Any) -> None:
        self._model = model
        self._rows: dict[Hashable, tuple[int, list[int]]] = {}
        self._cache: Any = None
        self._mask: Any = None
        if model.device.type == "cuda":
            tell_once(
                "This model cannot keep its cache, so each turn reads its whole prompt again."
            )
        kinds = set(getattr(model.config, "layer_types", None) or ())
        # Such a model, like Mamba, multiplies its new tokens by the whole mask.
        self._is_recurrent = kinds == {"linear_attention"}

    def logits(self, sequences: Mapping[Hashable, list[int]]) -> torch.Tensor:
        device = self._model.device
        if all(k in self._rows and self._rows[k][1] == ids[:-1] for k, ids in sequences.items()):
            # A finished sequence rides along, since not every kind of cache can drop a row.
            new = torch.zeros(len(self._mask), 1, dtype=torch.long)
            rows = [self._rows[key][0] for key in sequences]
            new[rows, 0] = torch.tensor([ids[-1] for ids in sequences.values()])
            self._mask = torch.cat([self._mask, torch.ones_like(self._mask[:, :1])], dim=1)
        else:
            width, rows = max(map(len, sequences.values())), list(range(len(sequences)))
            new = torch.tensor([[0] * (width - len(ids)) + ids for ids in sequences.values()])
            lengths = torch.tensor([len(ids) for ids in sequences.values()], device=device)
            self._mask = (torch.arange(width, 0, -1, device=device) <= lengths[:, None]).long()
            self._cache = None
        self._rows = {
            k: (row, ids[:]) for row, (k, ids) in zip(rows, sequences.items(), strict=True)
        }
        output = self._model(
            input_ids=new.to(device),
            attention_mask=self._mask[:, -new.shape[1] :] if self._is_recurrent else self._mask,
            position_ids=(self._mask.cumsum(1) - 1).clamp(min=0)[:, -new.shape[1] :],
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self._cache = output.cache
        return output.logits[rows, -1]

    def forget(self, key: Hashable) -> None:
        self._rows.pop(key, None)
