"""Reads what was trained under version 1 of the recipes, whose defaults were the paper's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from envharness.rollouts.folder import read_config

VERSION_KEY = "recipe_version"
"""In a folder's config since version 2."""

_SINCE_ADDED = {"grpo.thrift": None, "grpo.replace_after": 0}
_PAPERS = {"grpo.normalise": True, "grpo.needs_a_win": False, "grpo.average": "tokens"}
_TINYS = {
    "grpo.temperature": 1.0,
    "grpo.minibatches": 2,
    "grpo.reward.diversity": 1.0,
    "grpo.reward.meta_action_price": 0.3,
    "grpo.kl": 0.03,
    **_SINCE_ADDED,
}


def stored_settings(manifest: Path, section: str | None = None) -> dict[str, Any] | None:
    """If a folder was begun under version 1: its values of the keys whose defaults have changed.

    `section` is the part of the folder's config that holds its recipe.
    """
    config = read_config(manifest) if manifest.is_file() else {}
    recipe = config.get(section, {}) if section else config
    if not recipe or VERSION_KEY in recipe:
        return None
    found = {key: _at(recipe, key) for key in (*_PAPERS, *_TINYS)}
    lacked = {"prompt.keep_replies": False, **_SINCE_ADDED}
    return lacked | {key: value for key, value in found.items() if value is not None}


def renewed_defaults(stored: Mapping[str, Any], tiny: Mapping[str, Any]) -> dict[str, Any]:
    """Settings that give today's defaults to a model's version 1 recipe, for a new run.

    That recipe spells out every key, so a value that was only a default looks like a choice.
    `tiny` is that recipe as it is today, which keeps the general defaults for the paper's keys.
    """
    if _at(stored, "grpo.kl_estimator") == "log_ratio":  # The recipe that restates the paper.
        return {}
    untouched = [
        defaults
        for defaults in (_PAPERS, _TINYS)
        if all(_at(stored, key) == value for key, value in defaults.items())
    ]
    return {key: _at(tiny, key) for defaults in untouched for key in defaults}


def _at(data: Any, dotted_key: str) -> Any:
    for name in dotted_key.split("."):
        data = data.get(name) if isinstance(data, Mapping) else None
    return data
