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
from envharness.layers.rules import Rules
