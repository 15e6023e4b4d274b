"""Samples replies through a vLLM engine, from the distribution that `Sampler` draws from."""

from collections.abc import Hashable, Sequence
from typing import Any

from envharness.models.local.sampling import Draft, Request, Sample
from envharness.models.local.tokens import ChatTokenizer
from envharness.models.local.vllm.engine import Engine


class VllmSampler:
    """Choices need no logits processor, whose interface differs between vLLM's model runners.

    Where they branch, it asks for one token among those allowed. Tokens that they force join the
    next prompt, whose start is in the prefix cache. Free text is then one request.
    """

    def __init__(self, engine: Engine, tokenizer: ChatTokenizer, temperature: float) -> None:
        self._engine, self._tokenizer, self._temperature = engine, tokenizer, temperature
        # A config may name an end token that its model lacks, which vLLM refuses.
        self._stops = sorted(token for token in tokenizer.stops if 0 <= token < engine.vocabulary)

    def sample(self, requests: Sequence[Request]) -> list[Sample]:
        drafts = [Draft(request, self._tokenizer.is_finished) for request in requests]
        while True:
            for draft in drafts:
                draft.add_what_is_forced()
            if not (unfinished := [draft for draft in drafts if not draft.is_done]):
                return [draft.sample for draft in drafts]
            # Free text takes longest, so it waits until all can write theirs together.
            self._extend([draft for draft in unfinished if draft.allowed] or unfinished)

    def _extend(self, drafts: list[Draft]) -> None:
        prompts = [draft.sample.prompt + draft.sample.tokens for draft in drafts]
        replies = self._engine.generate(prompts, [self._settings(draft) for draft in drafts])
        for draft, (tokens, logprobs) in zip(drafts, replies, strict=True):
            for token, logprob in zip(tokens, logprobs, strict=True):
                if not draft.is_done:  # vLLM writes past a turn that ends in words.
                    draft.add(token, logprob)

    def _settings(self, draft: Draft) -> dict[str, Any]:
        request = draft.request
        shared = {"temperature": self._temperature, "seed": request.rng.getrandbits(63)}
        if draft.allowed:
            return shared | {"max_tokens": 1, "allowed_token_ids": draft.allowed}
        room = request.max_tokens - len(draft.sample.tokens)
        return shared | {"max_tokens": room, "stop_token_ids": self._stops}

    def forget(self, key: Hashable) -> None:
        """vLLM drops the prefixes that were used least lately, as it needs room."""
