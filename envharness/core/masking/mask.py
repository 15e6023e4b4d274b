"""Replaces the secrets in a text, or anywhere in a record or in JSON data."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from envharness.core.masking.by_context import names_a_secret, secrets_by_context
from envharness.core.masking.by_neighbour import pairs_in, secret_entries, secrets_by_neighbour
from envharness.core.masking.by_shape import keys_by_shape
from envharness.core.masking.scanning import Span, through_colours
from envharness.core.masking.values import looks_random
from envharness.core.records import Episode
from envharness.core.secrets import HIDDEN, environment_secrets
from envharness.core.text import shortened

T = TypeVar("T")
_BETWEEN_TEXTS = "\0\n"
_MOST_FOLLOWED = 100


def masked(value: T) -> T:
    """A text, a record or JSON data, without its secrets. Mask first, and shorten after."""
    mask = _Mask(_texts_in(value))
    return cast(T, mask.over(value)) if mask.is_needed else value


def excerpt(text: str, length: int = 240) -> str:
    return shortened(masked(text), length)


def masked_episode(episode: Episode) -> Episode:
    """As `masked`, but quick for an episode that says nothing secret, as most do."""
    mask = _Mask(_said_in(episode))
    if not mask.is_needed:
        return episode
    return cast(Episode, mask.over(episode)).model_copy(update={"id": episode.id})


def holds_a_key(value: Any) -> bool:
    """One of a known shape, or from the environment. Unlike a password, it is hardly a prop."""
    text = _BETWEEN_TEXTS.join(_texts_in(value))
    return any(keys_by_shape(text)) or bool(_own_secrets_in(text))


class _Mask:
    """For texts that belong together.

    A secret that one of them gives away is also hidden where another repeats it. Different secrets
    get different marks, so that an agent which tries several does not seem to repeat itself.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        whole = _BETWEEN_TEXTS.join(texts)
        found = dict.fromkeys(whole[start:end] for start, end in _spans(whole))
        own = _own_secrets_in(whole)
        self._followed = [*own, *[s for s in found if looks_random(s)][:_MOST_FOLLOWED]]
        self._marks: dict[str, str] = {}
        self._done: dict[str, str] = {}
        self.is_needed = bool(found or own)

    def over(self, value: Any) -> Any:
        if type(value) is str:  # Not an enum's member, which must stay one.
            return self._text(value)
        if isinstance(value, BaseModel):
            return value.model_copy(update={name: self.over(field) for name, field in value})
        if isinstance(value, dict):
            named = secret_entries(value)
            return {
                self.over(key): self._mark(item) if key in named else self._entry(key, item)
                for key, item in value.items()
            }
        if type(value) is list or type(value) is tuple:
            return type(value)(map(self.over, value))
        return value

    def _entry(self, key: Any, value: Any) -> Any:
        is_named = isinstance(key, str) and isinstance(value, str) and names_a_secret(key, value)
        return self._mark(value) if is_named else self.over(value)

    def _text(self, text: str) -> str:
        if text not in self._done:
            repeats = (
                match.span()
                for secret in self._followed
                if secret in text
                for match in re.finditer(re.escape(secret), text)
            )
            parts, place = [], 0
            for start, end in _merged([*_spans(text), *repeats]):
                parts += [text[place:start], self._mark(text[start:end])]
                place = end
            self._done[text] = "".join([*parts, text[place:]])
        return self._done[text]

    def _mark(self, secret: str) -> str:
        number = len(self._marks) + 1
        return self._marks.setdefault(secret, f"[hidden-{number}]" if self._marks else HIDDEN)


def _own_secrets_in(text: str) -> list[str]:
    """A variable such as KEY_FOLDER may only say where secrets are."""
    present = (secret for secret in environment_secrets() if secret in text)
    return [s for s in present if not (os.path.isabs(s) and os.path.lexists(s))]  # noqa: PTH117


def _spans(text: str) -> list[Span]:
    return [*keys_by_shape(text), *through_colours(_announced, text)]


def _announced(text: str) -> Iterator[Span]:
    yield from secrets_by_context(text)
    yield from secrets_by_neighbour(text)


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, BaseModel):
        for _, field in value:
            yield from _texts_in(field)
    elif isinstance(value, dict):
        yield from (pair for _, pair in pairs_in(value))
        for key, item in value.items():
            yield f"{key}='{item}'" if isinstance(item, str) else str(key)
            yield from _texts_in(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)


def _said_in(episode: Episode) -> list[str]:
    """All that a finding, a page or a transcript can quote."""
    texts = [episode.task, episode.error.message if episode.error else ""]
    texts.append(episode.policy)
    if expected := episode.expected:
        texts += [expected.answer, *expected.told]
        texts += [action.text for action in expected.actions or []]
    if grading := episode.grading:
        texts.append(grading.reason)
        texts += [text for each in grading.criteria for text in (each.name, each.reason)]
    if episode.first:
        texts += [episode.first.goal, episode.first.text, episode.first.system_prompt]
    if episode.env_first:
        texts.append(episode.env_first.text)
    for turn in episode.turns:
        texts += [turn.action.text, turn.observation.text, turn.thought]
        if turn.reply:
            texts.append(turn.reply.text)
        if turn.intervention:
            executed, original = turn.executed, turn.env_observation
            texts += [executed.text if executed else "", original.text if original else ""]
    return list(dict.fromkeys(texts))
