"""A model behind litellm: our own pacing and retries, and the price of its tokens."""

import functools
import importlib
import os
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from envharness.core.errors import InputError, ProviderError
from envharness.core.records import Usage
from envharness.core.secrets import without_secrets
from envharness.models.pacing import backoff, retry_after, shared_pacer
from envharness.models.settings import ModelSettings

_FIXES = {
    401: "Set the provider's API key in the environment, such as OPENAI_API_KEY.",
    403: "Check that the API key may use this model.",
    404: "Check the model's name, and --api-base if you gave one.",
}


_importing = threading.Lock()


def _load_litellm() -> Any:
    with _importing:
        return _litellm()


@functools.cache
def _litellm() -> Any:
    # Without these, importing it fetches prices on a thread, and reads .env files.
    os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    # pydantic warns of litellm's own types, which is nothing that a user can act on.
    warnings.filterwarnings("ignore", message="Items? .* the `ReadOnly` qualifier")
    import litellm

    litellm.suppress_debug_info = True
    # litellm's clients take httpx's default of 100 connections, and it has no setting for that.
    importlib.import_module("httpx._config").DEFAULT_LIMITS.max_connections = None
    return litellm


class HostedModel:
    """Safe to share between threads. A wrong key or name is an `InputError`, raised at once."""

    def __init__(self, name: str, settings: ModelSettings | None = None) -> None:
        self.name, self.settings = name, settings or ModelSettings()
        self.litellm = _load_litellm()
        try:
            self.litellm.get_llm_provider(name, api_base=self.settings.api_base)
        except Exception:
            raise InputError(
                f"litellm does not know the model {name!r}. Write provider/model, such as "
                "openai/gpt-4.1-mini; for a local server, openai/NAME with --api-base."
            ) from None
        self._pacer = shared_pacer(name, self.settings.api_base, self.settings.requests_per_minute)

    def send(self, endpoint: Callable[..., Any], **request: Any) -> Any:
        """Calls a litellm function, in its turn, and again after a fault that may pass."""
        settings = self.settings
        is_local = settings.api_base and self.name.startswith("openai/")
        if is_local and not os.environ.get("OPENAI_API_KEY"):
            request["api_key"] = "none"  # The client insists on one.
        request, attempt = _encodable(request), 0
        while True:
            self._pacer.wait_turn()
            try:
                return endpoint(
                    model=self.name,
                    api_base=settings.api_base,
                    timeout=settings.timeout,
                    num_retries=0,
                    max_retries=0,
                    **request,
                )
            except Exception as error:
                self._wait_or_raise(error, attempt)
            attempt += 1

    def _wait_or_raise(self, error: Exception, attempt: int) -> None:
        status = getattr(error, "status_code", None) or 500
        detail = without_secrets(str(error)).split("Traceback (most recent")[0][:400].strip()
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

    def priced(self, input_tokens: int, output_tokens: int) -> Usage:
        """What so many tokens cost. Where no price is known, they are counted as unpriced."""
        counts = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        if price := self.settings.price:
            return Usage(**counts, cost=(input_tokens * price[0] + output_tokens * price[1]) / 1e6)
        try:
            cost = sum(self.litellm.cost_per_token(self.name, input_tokens, output_tokens))
        except Exception:
            cost = 0.0
        return Usage(**counts, cost=cost, unpriced_tokens=0 if cost else sum(counts.values()))


def _encodable(value: Any) -> Any:
    """A copy without lone surrogates, one of which would make every try of a request fail."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {key: _encodable(item) for key, item in value.items()}
    return [_encodable(item) for item in value] if isinstance(value, list) else value


def _headers_of(error: Exception) -> Mapping[str, str]:
    response = getattr(error, "response", None)
    return (
        getattr(error, "litellm_response_headers", None) or getattr(response, "headers", {}) or {}
    )
