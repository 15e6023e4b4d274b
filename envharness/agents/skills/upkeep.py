"""Keeps a bank embedded, and free of near duplicates."""

from collections.abc import Collection

import numpy as np

from envharness.agents.skills.bank import Bank
from envharness.agents.skills.records import LEXICAL
from envharness.agents.skills.spaces import missing_vectors, space_of
from envharness.core.errors import InputError
from envharness.models.embeddings import LOCAL, embedder
from envharness.models.settings import ModelSettings

DUPLICATE_SIMILARITY = 0.9
_SHARE_NEEDED_UNDER_ONE_TITLE = 2 / 3


def is_hosted(embedding: str) -> bool:
    return embedding != LEXICAL and not embedding.startswith(LOCAL)


def check_loads(embedding: str | None, settings: ModelSettings | None) -> None:
    """Refuse an unknown model, or a local one that is not there. It costs nothing."""
    if (
        embedding
        and embedding != LEXICAL
        and not (model := embedder(embedding, settings)).is_hosted
    ):
        model.embed(["Does it load?"])


def embed(bank: Bank, embedding: str | None, settings: ModelSettings | None) -> None:
    """Give every skill a vector from `embedding`, or from the model that the bank names.

    The bank changes its model only once all are there. Until then, finished batches are kept.
    """
    contents = bank.read(embedding)
    if contents.embedding != LEXICAL:
        model = embedder(contents.embedding, settings)
        for vectors, usage in missing_vectors(contents, model):
            bank.store_vectors(contents.embedding, vectors, usage)
    if embedding:
        bank.name_embedding(embedding)


def remove_duplicates(
    bank: Bank,
    settings: ModelSettings | None,
    similarity: float = DUPLICATE_SIMILARITY,
    among: Collection[str] | None = None,
) -> int:
    """Merge each skill, or each of the ids `among`, into the older one that it repeats."""
    if not 0 < similarity <= 1:
        raise InputError(f"--similarity must be above 0 and at most 1, not {similarity:g}.")
    contents = bank.read()
    space, ids = space_of(contents, settings, rarity=False), [s.id for s in contents.skills]
    numbers: dict[str, int] = {}
    titles = np.array(
        [numbers.setdefault(s.title.casefold(), len(numbers)) for s in contents.skills]
    )
    is_kept, kept_for = np.ones(len(ids), dtype=bool), {}
    for index in range(1, len(ids)):
        if among is not None and ids[index] not in among:
            continue
        needed = similarity * np.where(titles == titles[index], _SHARE_NEEDED_UNDER_ONE_TITLE, 1)
        margins = np.where(is_kept, space.to_skill(index) - needed, -1)[:index]
        if margins.max() >= -1e-6:
            is_kept[index], kept_for[ids[index]] = False, ids[int(margins.argmax())]
    return bank.merge(kept_for) if kept_for else 0
