"""Chats and replies as token ids."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from envharness.models.chat import Message


class ChatTokenizer:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.end: int = tokenizer.eos_token_id
        added = (token for token in tokenizer.added_tokens_decoder.values() if token.special)
        specials = {*tokenizer.all_special_tokens, *(token.content for token in added)}
        self._special = re.compile("|".join(map(re.escape, sorted(specials))))
        self._boundary = re.compile(f"(?={re.escape(tokenizer.eos_token)})")
        self._defused = functools.lru_cache(maxsize=50_000)(self._without_controls)
        self._ids = functools.lru_cache(maxsize=50_000)(self._encode)

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        plain = [{**message, "content": self._defused(message["content"])} for message in messages]
        text = self.tokenizer.apply_chat_template(
            plain, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        # No token spans an end token, so a growing chat's earlier turns come from the cache.
        return [token for part in self._boundary.split(text) for token in self._ids(part)]

    def start(self, text: str) -> tuple[int, ...]:
        return self._ids(self._defused(text))

    def reply(self, text: str) -> tuple[int, ...]:
        return (*self.start(text), self.end)

    def text(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), skip_special_tokens=True)).strip()

    def _encode(self, text: str) -> tuple[int, ...]:
        storable = text.encode(errors="replace").decode()
        return tuple(self.tokenizer.encode(storable, add_special_tokens=False, verbose=False))

    def _without_controls(self, text: str) -> str:
        """An observation that spells a control token must not end its turn."""
        return self._special.sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)
