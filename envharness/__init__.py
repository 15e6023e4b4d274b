"""Turn a static agent environment into one that teaches."""

import importlib
from typing import TYPE_CHECKING, Any

from envharness.core.adapter import as_env
from envharness.core.env import Env, Layer
from envharness.core.errors import (
    EnvHarnessError,
    InputError,
    ProviderError,
    RulesError,
    SandboxError,
    SetupError,
)
from envharness.core.records import (
    Action,
    Blocked,
    Episode,
    Finding,
    Observation,
    Reply,
    Score,
    Step,
    Tool,
    Usage,
)
from envharness.core.registry import make, register
from envharness.layers.link import Link
from envharness.layers.rules import Rules
from envharness.layers.setup import Setup

if TYPE_CHECKING:
    from envharness.layers.stack import load, save
    from envharness.rollouts.loop import play, play_async

# Imported on first use, so that `import envharness` stays quick, in a sandbox too.
_LAZY = {
    "load": "layers.stack",
    "play": "rollouts.loop",
    "play_async": "rollouts.loop",
    "save": "layers.stack",
}

__all__ = [
    "Action",
    "Blocked",
    "Env",
    "EnvHarnessError",
    "Episode",
    "Finding",
    "InputError",
    "Layer",
    "Link",
    "Observation",
    "ProviderError",
    "Reply",
    "Rules",
    "RulesError",
    "SandboxError",
    "Score",
    "Setup",
    "SetupError",
    "Step",
    "Tool",
    "Usage",
    "as_env",
    "load",
    "make",
    "play",
    "play_async",
    "register",
    "save",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'envharness' has no attribute {name!r}")
    return getattr(importlib.import_module(f"envharness.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
