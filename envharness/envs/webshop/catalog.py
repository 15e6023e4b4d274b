"""The products, their prices, the goals and the search, which all envs of a process share."""

import functools
import hashlib
import importlib.util
import logging
import threading
from typing import Any

from envharness.core.errors import missing_extra
from envharness.envs.webshop.data import DataFiles
from envharness.envs.webshop.goals import draw_prices_and_goals
from envharness.envs.webshop.products import read_products

_USUAL_GOALS = "2d0fcce87745dbf6"
"""The fingerprint of the 6,910 goals."""
_EXTRA_MODULES = ("bm25s", "rapidfuzz", "regex", "Stemmer")
_log = logging.getLogger(__name__)
_loading = threading.Lock()


class Catalog:
    def __init__(self, files: DataFiles) -> None:
        from envharness.envs.webshop.search import SearchIndex  # It needs the extra.

        self.files = files
        self.products = read_products(files)
        self.prices, self.goals = draw_prices_and_goals(self.products)
        self.numbers = {goal.request.lower(): number for number, goal in enumerate(self.goals)}
        """A goal's number, by its instruction less the price."""
        # The rollouts of a task mostly search for the same words.
        self.search = functools.lru_cache(maxsize=4096)(SearchIndex(self.products).search)

    @property
    def fingerprint(self) -> str:
        text = "\n".join(f"{goal.product.asin} {goal.instruction}" for goal in self.goals)
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]

    def __reduce__(self) -> tuple[Any, ...]:
        return load_catalog, (self.files,)


def require_extra() -> None:
    if not all(map(importlib.util.find_spec, _EXTRA_MODULES)):
        raise missing_extra("The webshop env", "webshop")


def load_catalog(files: DataFiles) -> Catalog:
    """Read once, until a file changes."""
    stamps = tuple((status.st_mtime_ns, status.st_size) for status in (f.stat() for f in files))
    with _loading:  # A run's threads all start at once.
        return _load(files, stamps)


@functools.lru_cache(maxsize=2)
def _load(files: DataFiles, stamps: object) -> Catalog:
    catalog = Catalog(files)
    if catalog.fingerprint != _USUAL_GOALS:
        _log.warning(
            "The files in %s do not give WebShop's usual 6,910 goals in their usual order. Task "
            "ids and scores will not be comparable with anyone else's.",
            files.products.parent,
        )
    return catalog
