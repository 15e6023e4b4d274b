"""Reads the API's replies from their text, for the scripted agent and the detectors."""

import json
from typing import Any

from envharness.envs.migration.api import RATE_LIMITED

_decode = json.JSONDecoder().raw_decode


def result_in(text: str, key: str) -> dict[str, Any] | None:
    """The JSON result that starts with `key`, whatever a layer has put around it."""
    start = text.rfind(f'{{"{key}":')
    try:
        return _decode(text, start)[0] if start >= 0 else None
    except ValueError:
        return None


def is_rate_limit(text: str) -> bool:
    return RATE_LIMITED in text
