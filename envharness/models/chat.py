"""A chat model behind litellm, with our own retries, and usage and cost for every call."""

import functools
import importlib
import os
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from envharness.core.errors import InputError, ProviderError
from envharness.core.records import Record, Tool, Usage
from envharness.core.secrets import without_secrets
from envharness.models.pacing import backoff, retry_after, shared_pacer
from envharness.models.settings import ModelSettings

Message = dict[str, Any]

_FIXES = {
    401: "Set the provider's API key in the environment, such as OPENAI_API_KEY.",
    403: "Check that the API key may use this model.",
    404: "Check the model's name, and --api-base if you gave one.",
}


class ToolCall(Record):
    id: str
    name: str
    arguments: str
    """As the model wrote them, which may not be JSON."""


class Completion(Record):
    text: str
    tool_calls: list[ToolCall]
    usage: Usage
    cut_off: bool


class Model(Protocol):
    name: str

    def complete(
        self,
        messages: Sequence[Message],
        *,
        tools: Sequence[Tool] = (),
        schema: dict[str, Any] | None = None,
    ) -> Completion:
        """A reply that is not empty. `schema` asks for JSON of that shape, but cannot ensure it."""


_importing = threading.Lock()


def load_litellm() -> Any:
    with _importing:
        return _litellm()


@functools.cache
def _litellm() -> Any:
    # Without these, importing it fetches prices on a thread, and reads .env files.
    os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    import litellm

    litellm.suppress_debug_info = True
    # litellm's clients take httpx's default of 100 connections, and it has no setting for that.
    importlib.import_module("httpx._config").DEFAULT_LIMITS.max_connections = None
    return litellm


class ChatModel:
    """Safe to share between threads. A wrong key or name is an `InputError`, raised at once."""

    def __init__(self, name: str, settings: ModelSettings | None = None) -> None:
        self.name, self.settings = name, settings or ModelSettings()
        self._litellm = load_litellm()
        try:
            self._litellm.get_llm_provider(name, api_base=self.settings.api_base)
        except Exception:
            raise InputError(
                f"litellm does not know the model {name!r}. Write provider/model, such as "
                "openai/gpt-4.1-mini; for a local server, openai/NAME with --api-base."
            ) from None
        self._pacer = shared_pacer(name, self.settings.api_base, self.settings.requests_per_minute)

    def complete(
        self,
        messages: Sequence[Message],
        *,
        tools: Sequence[Tool] = (),
        schema: dict[str, Any] | None = None,
    ) -> Completion:
        request: dict[str, Any] = {"messages": [dict(message) for message in messages]}
        if tools:
            request["tools"] = [{"type": "function", "function": t.model_dump()} for t in tools]
        if schema and self._takes_schemas():
            shape = {"name": "reply", "schema": schema}
            request["response_format"] = {"type": "json_schema", "json_schema": shape}
        return self._completion(self._send(request))

    def _takes_schemas(self) -> bool:
        return bool(self._litellm.supports_response_schema(self.name))

    def _send(self, request: dict[str, Any]) -> Any:
        settings = self.settings
        is_local = settings.api_base and self.name.startswith("openai/")
        if is_local and not os.environ.get("OPENAI_API_KEY"):
            request["api_key"] = "none"  # The client insists on one.
        attempt = 0
        while True:
            self._pacer.wait_turn()
            try:
                return self._litellm.completion(
                    model=self.name,
                    api_base=settings.api_base,
                    temperature=settings.temperature,
                    max_tokens=settings.max_reply_tokens,
                    timeout=settings.timeout,
                    num_retries=0,
                    max_retries=0,
                    drop_params=True,
                    **request,
                )
            except Exception as error:
                self._wait_or_raise(error, attempt)
            attempt += 1

    def _wait_or_raise(self, error: Exception, attempt: int) -> None:
        status = getattr(error, "status_code", None) or 500
        detail = without_secrets(str(error)).split("\nTraceback")[0][:400].strip()
        if "api_key" in detail.lower() and status == 500:
            status = 401  # The client found no key, and so never sent the request.
        if status in _FIXES:
            raise InputError(
                f"{self.name} refused the request: {detail} {_FIXES[status]}"
            ) from None
        if (status < 500 and status not in (408, 429)) or attempt >= self.settings.retries:
            tries = f" after {attempt + 1} tries" if attempt else ""
            raise ProviderError(f"{self.name} failed{tries}: {detail}") from None
        if (asked := retry_after(_headers_of(error))) is not None:
            self._pacer.pause(asked)
        else:
            time.sleep(backoff(attempt))

    def _completion(self, response: Any) -> Completion:
        usage = self._usage(response)
        if not response.choices:
            raise ProviderError(f"{self.name} returned no choices.", usage, was_reply=True)
        choice = response.choices[0]
        calls = [
            ToolCall(id=c.id or "call", name=c.function.name or "", arguments=c.function.arguments)
            for c in choice.message.tool_calls or []
        ]
        text, cut_off = choice.message.content or "", choice.finish_reason == "length"
        if not text.strip() and not calls:
            cause = "an empty reply."
            if cut_off:
                cause = (
                    f"nothing, having spent its {self.settings.max_reply_tokens} tokens "
                    "(finish_reason: length), perhaps on reasoning. Raise --max-reply-tokens."
                )
            raise ProviderError(f"{self.name} returned {cause}", usage, was_reply=True)
        return Completion(text=text, tool_calls=calls, usage=usage, cut_off=cut_off)

    def _usage(self, response: Any) -> Usage:
        counted = getattr(response, "usage", None)
        tokens = getattr(counted, "prompt_tokens", 0), getattr(counted, "completion_tokens", 0)
        usage = self.priced(tokens[0] or 0, tokens[1] or 0)
        # litellm's own figure also knows about cached and reasoning tokens.
        exact = getattr(response, "_hidden_params", {}).get("response_cost")
        if exact and not self.settings.price:
            return usage.model_copy(update={"cost": exact, "unpriced_tokens": 0})
        return usage

    def priced(self, input_tokens: int, output_tokens: int) -> Usage:
        """What so many tokens cost. Where no price is known, they are counted as unpriced."""
        counts = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        if price := self.settings.price:
            return Usage(**counts, cost=(input_tokens * price[0] + output_tokens * price[1]) / 1e6)
        try:
            cost = sum(self._litellm.cost_per_token(self.name, input_tokens, output_tokens))
        except Exception:
            cost = 0.0
        return Usage(**counts, cost=cost, unpriced_tokens=0 if cost else sum(counts.values()))


def _headers_of(error: Exception) -> Mapping[str, str]:
    response = getattr(error, "response", None)
    return (
        getattr(error, "litellm_response_headers", None) or getattr(response, "headers", {}) or {}
    )
