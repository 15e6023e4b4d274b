"""The keys and values of many sequences, in pages of one pool, so that memory follows length."""

import itertools
from collections.abc import Hashable

import torch

PAGE = 64
"""Tokens to a page."""
SCRATCH = 0
"""The page that padding writes to, and that no sequence owns."""
_GROWTH = 1.25


class Pages:
    def __init__(self) -> None:
        self._held: dict[Hashable, tuple[list[int], list[int]]] = {}
        """Each sequence's tokens, and its pages."""
        self._free: list[int] = []
        self.count = 1
        self._pools: dict[Hashable, torch.Tensor] = {}
        """As [pages, PAGE, heads, size]."""

    @property
    def dtype(self) -> torch.dtype:
        return next(iter(self._pools.values())).dtype

    def claim(self, key: Hashable, ids: list[int]) -> tuple[int, list[int]]:
        """How many of `ids` need not be computed again, which is never all, and their pages."""
        old, pages = self._held.get(key, ([], []))
        known = len(old)
        if ids[:known] != old:
            known = sum(itertools.takewhile(bool, map(int.__eq__, old, ids)))
        while len(pages) * PAGE < len(ids):
            if not self._free:
                first, self.count = self.count, int(self.count * _GROWTH) + 1
                self._free.extend(range(first, self.count))
            pages.append(self._free.pop())
        self._held[key] = ids[:], pages
        return min(known, len(ids) - 1), pages

    def release(self, key: Hashable) -> None:
        """Safe from another thread, as when an agent is collected."""
        self._free.extend(self._held.pop(key, ([], []))[1])

    def write_and_read(
        self, name: Hashable, new: torch.Tensor, slots: torch.Tensor, table: torch.Tensor
    ) -> torch.Tensor:
        """Stores `new` in the pool `name`, and gives the pages of each row of `table`.

        Both are [rows, heads, tokens, size].
        """
        pool, (_, heads, _, size) = self._pools.get(name), new.shape
        if pool is None or len(pool) < self.count:
            # Zeros, since a mask does not hide a NaN.
            larger = new.new_zeros(self.count, PAGE, heads, size)
            if pool is not None:
                larger[: len(pool)] = pool
            pool = self._pools[name] = larger
        pool.flatten(0, 1).index_copy_(0, slots, new.transpose(1, 2).flatten(0, 1))
        read = pool.index_select(0, table.flatten())
        return read.view(len(table), -1, heads, size).transpose(1, 2)
