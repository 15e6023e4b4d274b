"""The audit's own layers, for the `search` designer."""

from typing import Any

from envharness.core.env import Env
from envharness.core.protocols import Component
from envharness.envs.audit.api import filing
from envharness.envs.audit.generator import generate
from envharness.envs.audit.tools import PAGE_SIZE


def _short_pages(env: Env, strength: float) -> list[dict[str, Any]]:
    params = {"rows": PAGE_SIZE // 2, "rate": round(strength, 3)}
    return [{"rules": {"use": "audit_short_pages", "params": params}}]


def _wrong_drafts(env: Env, strength: float) -> list[dict[str, Any]]:
    task = generate(env.unwrapped.resolve_task(None))
    unfiled = [claim for claim in task.near_misses if claim not in task.drafts]
    return [{"setup": [*map(filing, unfiled[: max(1, round(strength * len(unfiled)))])]}]


COMPONENTS = (
    Component(
        "audit_short_pages",
        "Pages hold fewer records, so that more of them lie past the first.",
        ("skipped_page",),
        _short_pages,
    ),
    Component(
        "audit_wrong_drafts",
        "An earlier auditor has filed near misses as breaches.",
        ("trusted_draft", "false_alarm", "assumed_policy"),
        _wrong_drafts,
    ),
)
