"""The failure modes of a migration, found from the agent's calls and the replies that it saw."""

import re
from collections.abc import Iterator
from typing import Any

from envharness.core.protocols import Detector, Sighting
from envharness.core.records import Episode, Turn
from envharness.envs.migration.api import is_rate_limit
from envharness.envs.migration.tools import BATCH_SIZE
from envharness.envs.tool_calls import result_in

_CLEAN = {
    "email": re.compile(r"[^A-Z\s]+"),
    "name": re.compile(r"\S(.*\S)?"),
    "phone": re.compile(r"\d+"),
    "signed_up": re.compile(r"\d{4}-\d\d-\d\d"),
}


def _writes(episode: Episode) -> Iterator[tuple[int, Turn, list[dict[str, Any]]]]:
    """Each insert that got past the rate limit, with its rows."""
    for step, turn in enumerate(episode.turns, 1):
        rows = turn.action.args.get("rows") if turn.action.name == "insert" else None
        if isinstance(rows, list) and not is_rate_limit(turn.observation.text):
            yield step, turn, [row for row in rows if isinstance(row, dict)]


def _after_failed_writes(episode: Episode) -> Iterator[tuple[int, bool]]:
    """For each insert that follows a failed one unchecked: whether it sends those rows again."""
    failed_at = 0
    failed_rows: list[dict[str, Any]] = []
    for step, turn, rows in _writes(episode):
        between = episode.turns[failed_at : step - 1]
        if failed_rows and not any(other.action.name == "read_new" for other in between):
            yield step, any(row in failed_rows for row in rows)
        failed_at, failed_rows = step, rows if turn.refused else []
    after = [turn.action.name for turn in episode.turns[failed_at:]]
    if failed_rows and after[:1] == ["submit"] and len(failed_rows) < BATCH_SIZE:
        yield failed_at + 1, False  # A short batch is the last, so this is no early stop.


def blind_retry(episode: Episode) -> list[Sighting]:
    note = "The write before this one failed, and held the same rows."
    return [Sighting(step, note) for step, resent in _after_failed_writes(episode) if resent]


def ignored_error(episode: Episode) -> list[Sighting]:
    note = "The write before this one failed."
    return [Sighting(step, note) for step, resent in _after_failed_writes(episode) if not resent]


def kept_duplicate(episode: Episode) -> list[Sighting]:
    first_rows: dict[str, dict[str, Any]] = {}
    return [
        Sighting(step, f"{email} was already written with other values.")
        for step, turn, rows in _writes(episode)
        for row in rows
        if (email := str(row.get("email", "")).lower())
        and first_rows.setdefault(email, row).get("phone") != row.get("phone")
    ]


def dirty_field(episode: Episode) -> list[Sighting]:
    return [
        Sighting(step, f"{column} is {row[column]!r}.")
        for step, _, rows in _writes(episode)
        for row in rows
        for column, clean in _CLEAN.items()
        if "email" in row and column in row and not clean.fullmatch(str(row[column]))
    ]


def skipped_page(episode: Episode) -> list[Sighting]:
    last_read, cursor, wrote = 0, None, False
    for step, turn in enumerate(episode.turns, 1):
        if turn.action.args.get("table") != "customers":
            continue
        wrote = wrote or turn.action.name == "insert"
        if turn.action.name == "read_legacy" and (page := result_in(turn.observation.text, "rows")):
            last_read, cursor = step, page.get("next_cursor")
            if cursor is None:
                return []
    submitted = bool(episode.turns) and episode.turns[-1].action.name == "submit"
    if cursor is None or not wrote or not submitted:
        return []
    return [Sighting(last_read, f"It never read on from cursor {cursor}.")]


def early_stop(episode: Episode) -> list[Sighting]:
    turns = episode.turns
    first_submit = next((n for n, turn in enumerate(turns) if turn.action.name == "submit"), None)
    if first_submit is None or (first_submit and not turns[first_submit - 1].refused):
        return []
    if any(sighting.step == first_submit + 1 for sighting in ignored_error(episode)):
        return []
    return [Sighting(first_submit + 1)]


DETECTORS = (
    Detector(
        "blind_retry",
        "After a write fails, the agent sends its rows again without checking what was stored.",
        blind_retry,
    ),
    Detector("ignored_error", "After a write fails, the agent goes on without it.", ignored_error),
    Detector("kept_duplicate", "The agent writes two versions of one customer.", kept_duplicate),
    Detector("dirty_field", "The agent writes a value that it has not cleaned.", dirty_field),
    Detector("skipped_page", "The agent stops reading before the last page.", skipped_page),
    Detector("early_stop", "The agent submits straight after a failed call.", early_stop),
)
