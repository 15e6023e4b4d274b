"""The shop's search: BM25, with the settings that WebShop's Lucene index has."""

from collections import Counter
from collections.abc import Sequence

import bm25s
import numpy as np
from numpy.typing import NDArray

from envharness.envs.webshop.products import Product
from envharness.envs.webshop.terms import terms_of

MOST_RESULTS = 50
_K1, _B = 0.9, 0.4
_EXACT_LENGTHS = 24
_BITS_OF_A_LENGTH = 4


def indexed_text(product: Product) -> str:
    """Of the features, WebShop indexes only the first."""
    options = (f"{name}: {', '.join(values)}" for name, values in product.options.items())
    parts = (product.title, product.description, *product.features[:1], ", and ".join(options))
    return " ".join(parts).lower()


class SearchIndex:
    def __init__(self, products: Sequence[Product]) -> None:
        # Lucene's ties go to the lower ASIN, and a stable sort keeps this order.
        self._products = sorted(products, key=lambda product: product.asin)
        documents = [terms_of(indexed_text(product)) for product in self._products]
        self._ranker = bm25s.BM25(k1=_K1, b=_B, method="lucene", dtype="float64")
        self._ranker.index(documents, create_empty_token=False, show_progress=False)
        _round_lengths(self._ranker, documents)

    def search(self, query: str) -> tuple[Product, ...]:
        """The best products, first to last. Each has at least one of the query's terms."""
        if not (terms := self._ranker.get_tokens_ids(terms_of(query))):
            return ()
        # At Lucene's precision, so that what ties there ties here.
        scores = self._ranker.get_scores_from_ids(terms).astype(np.float32)
        last_place = min(MOST_RESULTS, len(scores))
        least = np.partition(scores, -last_place)[-last_place]
        best = np.flatnonzero(scores >= least if least else scores)
        ranked = best[np.argsort(-scores[best], kind="stable")[:MOST_RESULTS]]
        return tuple(map(self._products.__getitem__, ranked.tolist()))


def _round_lengths(ranker: bm25s.BM25, documents: Sequence[Sequence[str]]) -> None:
    """Lucene keeps a document's length in one byte. That changes the order of close results."""
    matrix, counts = ranker.scores, [Counter(document) for document in documents]
    terms = sorted(ranker.vocab_dict, key=ranker.vocab_dict.get)
    term_of_entry = np.repeat(np.arange(len(terms)), np.diff(matrix["indptr"])).tolist()
    entries = zip(matrix["indices"].tolist(), term_of_entry, strict=True)
    frequency = np.array([counts[document][terms[term]] for document, term in entries])
    lengths = [len(document) for document in documents]

    def divisor(of_lengths: list[int]) -> NDArray[np.float64]:
        relative = np.array(of_lengths)[matrix["indices"]] / np.mean(lengths)
        return np.asarray(frequency + _K1 * (1 - _B + _B * relative))

    matrix["data"] *= divisor(lengths) / divisor([_as_stored(length) for length in lengths])


def _as_stored(length: int) -> int:
    rest = max(length - _EXACT_LENGTHS, 0)
    dropped = max(rest.bit_length() - _BITS_OF_A_LENGTH, 0)
    return length - rest % (1 << dropped)
