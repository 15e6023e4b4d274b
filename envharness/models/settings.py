"""How to call a model."""

from typing import Annotated

from pydantic import Field

from envharness.core.records import Record

_Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class ModelSettings(Record):
    """Keys are not among these: litellm reads them from the provider's environment variable."""

    api_base: str | None = None
    temperature: float | None = Field(default=None, ge=0)
    """None: the provider's default."""
    max_reply_tokens: int = Field(default=2048, ge=1)
    history: int = Field(default=100, ge=1)
    """How many of its latest exchanges an agent is shown, after the task's opening."""
    timeout: float = Field(default=120.0, gt=0, allow_inf_nan=False)
    retries: int = Field(default=4, ge=0)
    """After a 429, a 5xx, a time-out or a lost connection. Nothing else is retried."""
    requests_per_minute: float | None = Field(default=None, gt=0)
    price: tuple[_Dollars, _Dollars] | None = None
    """US dollars for a million input and a million output tokens, in place of litellm's table."""

    def behaviour(self) -> dict[str, object]:
        """The settings that change what a model says, and so belong in a run's config."""
        return self.model_dump(include={"temperature", "max_reply_tokens"})
