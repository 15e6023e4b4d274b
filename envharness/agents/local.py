"""An agent on a local model: its turns as token requests, and `hf:PATH`, which plays them."""

import functools
import math
import random
import sys
import threading
from typing import Any

from envharness.agents.card import Card
from envharness.agents.conversation import CUT_OFF, Conversation
from envharness.core.errors import ContextFull, ProviderError
from envharness.core.records import MESSAGE, Action, Observation, Reply, Usage
from envharness.models.local.loading import best_device, load_model, load_tokenizer
from envharness.models.local.sampling import Request, Sample, Sampler
from envharness.models.local.sharing import SharedSampler
from envharness.models.local.tokens import ChatTokenizer
from envharness.models.reasoning import has_unfinished_reasoning

_model_lock, _tokenizer_lock = threading.Lock(), threading.Lock()


def prompt_ids(conversation: Conversation, tokenizer: ChatTokenizer) -> list[int]:
    """Within the style's `max_tokens`, which may be more than the model's context holds."""
    style, context = conversation.style, tokenizer.context
    limit = style.max_tokens
    if context and limit <= context:  # A limit that is meant to fit must leave room to reply.
        limit = min(limit, max(context - style.max_reply_tokens, context // 2))
    while True:
        ids = tokenizer.prompt(conversation.messages(), keep_replies=style.keep_replies)
        if len(ids) <= limit:
            return ids
        if not conversation.forget_oldest():
            return ids[: limit // 2] + ids[-(limit // 2) :]


def _choices(conversation: Conversation, tokenizer: ChatTokenizer) -> list[tuple[int, ...]] | None:
    """Everything that the observation offers. Arguments are left free."""
    style, observation = conversation.style, conversation.observation
    if not (observation.commands or observation.tools):
        return None
    starts = [tool.name for tool in observation.tools]
    if observation.workspace and not starts:
        starts = [f"{verb} [" for verb in observation.workspace.verbs]
    if observation.on_message:
        starts.append(MESSAGE)
    return [
        *(tokenizer.reply(style.reply_for(command)) for command in observation.commands or ()),
        *(tokenizer.start(style.reply_start(start)) for start in starts),
    ]


class Speaker:
    """One episode's side of the talk with a sampler, which may serve many speakers at once.

    Both its methods raise `ContextFull`. `reply_limit` takes the place of the card's.
    """

    def __init__(
        self, card: Card, tokenizer: ChatTokenizer, seed: int, reply_limit: int | None = None
    ) -> None:
        self._card, self._tokenizer, self._rng = card, tokenizer, random.Random(seed)
        self._reply_limit = reply_limit or card.prompt.max_reply_tokens
        self.conversation = Conversation(card.prompt)

    def request(self, observation: Observation) -> Request:
        conversation = self.conversation
        conversation.see(observation)
        choices = _choices(conversation, self._tokenizer) if self._card.constrain else None
        prompt = prompt_ids(conversation, self._tokenizer)
        room = self._room_after(prompt)
        if room < max(map(len, choices or ()), default=1):
            raise self._context_full(Usage())
        return Request(conversation, prompt, self._rng, min(room, self._reply_limit), choices)

    def reply(self, sample: Sample) -> Reply:
        """One that was cut off, or ends inside its reasoning, has an empty action."""
        usage = Usage(input_tokens=len(sample.prompt), output_tokens=len(sample.tokens))
        is_finished = self._tokenizer.is_finished(sample.tokens)
        if not is_finished and self._room_after(sample.prompt) < self._reply_limit:
            raise self._context_full(usage)
        text, action = self._tokenizer.text(sample.tokens), Action(text="")
        if is_finished and not has_unfinished_reasoning(text):
            action = self._card.prompt.action_in(text, self.conversation.observation)
        self.conversation.say(text, action)
        return Reply(
            action=action,
            text=text,
            usage=usage,
            finish_reason="stop" if is_finished else CUT_OFF,
            token_ids=sample.tokens,
            logprobs=sample.logprobs,
        )

    def sample_of(self, action: Action, request: Request, *, is_taught: bool) -> Sample:
        """As if the model had chosen `action`. Nothing sampled it, so it has no probabilities."""
        style = self._card.prompt
        tokens = list(self._tokenizer.reply(style.reply_for(action.text)))
        allowed = [None if is_taught else [token] for token in tokens]
        verb = self._tokenizer.start(style.reply_start(action.name))
        arguments = range(len(verb), len(tokens))
        return Sample(request.prompt, tokens, [math.nan] * len(tokens), allowed, arguments)

    def _room_after(self, prompt: list[int]) -> int:
        return (self._tokenizer.context or sys.maxsize) - len(prompt)

    def _context_full(self, usage: Usage) -> ContextFull:
        size = self._tokenizer.context
        return ContextFull(f"The chat has outgrown the model's context of {size} tokens.", usage)


@functools.lru_cache(maxsize=1)
def loaded(name: str, fingerprint: str) -> tuple[Any, ChatTokenizer]:
    """Once a process."""
    model = load_model(name).to(best_device()).eval()
    return model, ChatTokenizer.of(model, load_tokenizer(name))


@functools.lru_cache(maxsize=2)
def _sampler(name: str, fingerprint: str, temperature: float) -> SharedSampler:
    model, tokenizer = loaded(name, fingerprint)
    return SharedSampler(Sampler(model, tokenizer.is_finished, temperature), _model_lock)


def unload() -> None:
    """Frees the memory of the model that agents last played, for a trainer."""
    _sampler.cache_clear()
    loaded.cache_clear()


class LocalAgent:
    """With no `reply_limit`, it keeps to the card's, and a longer reply costs it a turn.

    A `reply_limit` is ours and not the policy's, so a reply that it cuts off is an error.
    """

    def __init__(
        self,
        name: str,
        fingerprint: str,
        card: Card,
        reply_limit: int | None,
        temperature: float,
        seed: int,
    ) -> None:
        self._reply_limit = reply_limit
        with _model_lock:
            self._sampler = _sampler(name, fingerprint, temperature)
            self._speaker = Speaker(card, loaded(name, fingerprint)[1], seed, reply_limit)

    @property
    def system_prompt(self) -> str:
        return self._speaker.conversation.system_prompt

    def act(self, observation: Observation) -> Reply:
        with _tokenizer_lock:
            request = self._speaker.request(observation)
        sample = self._sampler.sample(request)
        with _tokenizer_lock:
            reply = self._speaker.reply(sample)
        if reply.finish_reason == CUT_OFF and self._reply_limit:
            raise ProviderError(
                f"The model had not finished its reply after {self._reply_limit} tokens. Raise "
                "--max-reply-tokens, and add --retry-errors.",
                reply.usage,
                was_reply=True,
            )
        return reply

    def __del__(self) -> None:
        if speaker := vars(self).get("_speaker"):
            self._sampler.forget(speaker.conversation)
