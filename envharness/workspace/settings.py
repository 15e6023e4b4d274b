"""How a workspace is set up."""

from enum import StrEnum
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer

from envharness.core.records import Record
from envharness.models.settings import ModelSettings


class Mode(StrEnum):
    INLINE = "inline"
    """The agent asks, with meta-actions."""
    ALWAYS_ON = "always_on"
    """There are no meta-actions, and everything is shown at every step."""
    OFF = "off"


def _spelt_freely(mode: Any) -> Any:
    if mode is False:  # YAML reads `off` so.
        return Mode.OFF
    return mode.strip().lower().replace("-", "_").replace(" ", "_") if type(mode) is str else mode


WrittenMode = Annotated[Mode, BeforeValidator(_spelt_freely), PlainSerializer(str)]


class WorkspaceSpec(Record):
    """What a file may say. Nothing here calls a model or writes to a bank."""

    mode: WrittenMode = Mode.INLINE
    belief: bool = True
    progress: bool = True
    experience: bool = True
    charge: bool = True
    """Whether meta-actions spend the step budget."""
    bank: str | None = None
    top_k: int = Field(default=3, ge=1, le=100)

    @property
    def verbs(self) -> list[str]:
        """The meta-actions on offer."""
        parts = {
            "track": self.belief,
            "commit": self.progress,
            "recall": self.experience,
            "note": self.experience,
        }
        return [verb for verb, is_on in parts.items() if is_on and self.mode is Mode.INLINE]

    def data(self) -> dict[str, Any]:
        """As a stack file holds it."""
        return self.model_dump(mode="json", include=set(WorkspaceSpec.model_fields))


def _by_mode(value: Any) -> Any:
    return {"mode": value} if isinstance(value, str) or value is False else value


WrittenWorkspace = Annotated[WorkspaceSpec, BeforeValidator(_by_mode)]
"""Its settings, or only its mode."""


class WorkspaceSettings(WorkspaceSpec):
    learn: bool = False
    """Write to the bank. Otherwise it is frozen."""
    consolidate_every: int = Field(default=16, ge=1)
    write_every: int = Field(default=1, ge=1)
    """Above 1, quick episodes wait less for the disk, and a kill may lose the last few."""
    extractor: str | None = None
    """A model that keeps Belief, in place of the env's parser."""
    consolidator: str | None = None
    """A model that edits Experience, in place of the rules."""
    model_settings: ModelSettings = Field(default_factory=ModelSettings)
