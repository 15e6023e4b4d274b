"""A chat model behind litellm, with usage and cost for every call."""

import json
from collections.abc import Sequence
from typing import Any, Protocol

from envharness.core.errors import ProviderError
from envharness.core.records import Record, Tool, Usage
from envharness.models.hosted import HostedModel

Message = dict[str, Any]

_CHARACTERS_PER_TOKEN = 4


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
    reasoning: str = ""
    """What litellm has taken out of `text`, or the provider has sent beside it."""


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


class ChatModel(HostedModel):
    def complete(
        self,
        messages: Sequence[Message],
        *,
        tools: Sequence[Tool] = (),
        schema: dict[str, Any] | None = None,
    ) -> Completion:
        request: dict[str, Any] = {"messages": list(messages)}
        if tools:
            request["tools"] = [{"type": "function", "function": t.model_dump()} for t in tools]
        if schema and self._takes_schemas():
            shape = {"name": "reply", "schema": schema}
            request["response_format"] = {"type": "json_schema", "json_schema": shape}
        response = self.send(
            self.litellm.completion,
            temperature=self.settings.temperature,
            max_tokens=self.settings.max_reply_tokens,
            drop_params=True,
            **request,
        )
        return self._completion(response, self._usage(request, response))

    def _takes_schemas(self) -> bool:
        return bool(self.litellm.supports_response_schema(self.name))

    def _completion(self, response: Any, usage: Usage) -> Completion:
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
        reasoning = getattr(choice.message, "reasoning_content", None) or ""
        return Completion(
            text=text, tool_calls=calls, usage=usage, cut_off=cut_off, reasoning=reasoning
        )

    def _usage(self, request: dict[str, Any], response: Any) -> Usage:
        counted = getattr(response, "usage", None)
        tokens = getattr(counted, "prompt_tokens", 0), getattr(counted, "completion_tokens", 0)
        if not any(tokens):  # Some servers count nothing, and no budget would then ever be spent.
            texts = json.dumps(request), "".join(_said(c.message) for c in response.choices)
            return self.priced(*(len(text) // _CHARACTERS_PER_TOKEN for text in texts))
        usage = self.priced(tokens[0] or 0, tokens[1] or 0)
        # litellm's own figure also knows about cached and reasoning tokens.
        exact = getattr(response, "_hidden_params", {}).get("response_cost")
        if exact and not self.settings.price:
            return usage.model_copy(update={"cost": exact, "unpriced_tokens": 0})
        return usage


def _said(message: Any) -> str:
    calls = (f"{call.function.name}{call.function.arguments}" for call in message.tool_calls or [])
    return "".join([message.content or "", *calls])
