"""An agent on a local model: its turns as token requests, and `hf:PATH`, which plays them."""

import functools
import random
import threading
from typing import Any

from envharness.agents.card import Card
from envharness.agents.conversation import Conversation
from envharness.core.records import Observation, Reply, Usage
from envharness.models.local.loading import best_device, load_model, load_tokenizer
from envharness.models.local.sampling import Request, Sample, Sampler
from envharness.models.local.sharing import SharedSampler
from envharness.models.local.tokens import ChatTokenizer

_model_lock, _tokenizer_lock = threading.Lock(), threading.Lock()


def prompt_ids(conversation: Conversation, tokenizer: ChatTokenizer) -> list[int]:
    limit = conversation.style.max_tokens
    while len(ids := tokenizer.prompt(conversation.messages())) > limit:
        if not conversation.forget_oldest():
            return ids[: limit // 2] + ids[-(limit // 2) :]
    return ids


def _choices(conversation: Conversation, tokenizer: ChatTokenizer) -> list[tuple[int, ...]] | None:
    """Everything that the observation offers. Arguments are left free."""
    style, observation = conversation.style, conversation.observation
    if not (observation.commands or observation.tools):
        return None
    starts = [tool.name for tool in observation.tools]
    if observation.workspace and not starts:
        starts = [f"{verb} [" for verb in observation.workspace.verbs]
    return [
        *(tokenizer.reply(style.reply_for(command)) for command in observation.commands or ()),
        *(tokenizer.start(style.reply_start(start)) for start in starts),
    ]


class Speaker:
    """One episode's side of the talk with a sampler, which may serve many speakers at once."""

    def __init__(self, card: Card, tokenizer: ChatTokenizer, seed: int) -> None:
        self._card, self._tokenizer, self._rng = card, tokenizer, random.Random(seed)
        self.conversation = Conversation(card.prompt)

    def request(self, observation: Observation) -> Request:
        conversation, card = self.conversation, self._card
        conversation.see(observation)
        choices = _choices(conversation, self._tokenizer) if card.constrain else None
        prompt = prompt_ids(conversation, self._tokenizer)
        return Request(conversation, prompt, self._rng, card.prompt.max_reply_tokens, choices)

    def reply(self, sample: Sample) -> Reply:
        text = self._tokenizer.text(sample.tokens)
        action = self._card.prompt.action_in(text, self.conversation.observation)
        self.conversation.say(text, action)
        usage = Usage(input_tokens=len(sample.prompt), output_tokens=len(sample.tokens))
        return Reply(
            action=action, text=text, usage=usage, token_ids=sample.tokens, logprobs=sample.logprobs
        )


@functools.lru_cache(maxsize=1)
def loaded(name: str, fingerprint: str) -> tuple[Any, ChatTokenizer]:
    """Once a process."""
    return load_model(name).to(best_device()).eval(), ChatTokenizer(load_tokenizer(name))


@functools.lru_cache(maxsize=2)
def _sampler(name: str, fingerprint: str, temperature: float) -> SharedSampler:
    model, tokenizer = loaded(name, fingerprint)
    return SharedSampler(Sampler(model, tokenizer.end, temperature), _model_lock)


def unload() -> None:
    """Frees the memory of the model that agents last played, for a trainer."""
    _sampler.cache_clear()
    loaded.cache_clear()


class LocalAgent:
    def __init__(
        self, name: str, fingerprint: str, card: Card, temperature: float, seed: int
    ) -> None:
        with _model_lock:
            self._sampler = _sampler(name, fingerprint, temperature)
            self._speaker = Speaker(card, loaded(name, fingerprint)[1], seed)

    def act(self, observation: Observation) -> Reply:
        with _tokenizer_lock:
            request = self._speaker.request(observation)
        sample = self._sampler.sample(request)
        with _tokenizer_lock:
            return self._speaker.reply(sample)

    def __del__(self) -> None:
        if speaker := vars(self).get("_speaker"):
            self._sampler.forget(speaker.conversation)
