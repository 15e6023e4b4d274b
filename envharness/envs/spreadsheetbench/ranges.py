"""Reads `answer_position`, whose quotes stand wherever its authors put them."""

import re
from typing import NamedTuple

_LAST_ROW, _LAST_COLUMN = 1 << 20, 1 << 14
_CORNER = r"\$?([A-Za-z]{1,3})?\$?([1-9]\d{0,6})?"
_CELLS = re.compile(rf"{_CORNER}(?:\s*:\s*{_CORNER})?")
_AROUND = "'\" \t\n\xa0"


class CellRange(NamedTuple):
    sheet: str | None
    rows: range
    columns: range
    """Both count from 1."""


def parse_ranges(position: str) -> list[CellRange]:
    """Raises `ValueError` for what names no cells."""
    ranges, unread = [], ""
    for piece in position.replace("\uff1a", ":").split(","):
        sheet, mark, cells = (text := unread + piece).rpartition("!")
        # A sheet's name may hold commas, so a piece that is no range starts the next one.
        area = None if unread and not mark else _area(cells.strip(_AROUND))
        if area:
            ranges.append(CellRange(sheet.strip(_AROUND).replace("''", "'") or None, *area))
        unread = "" if area or not text.strip(_AROUND) else text + ","
    if unread or not ranges:
        raise ValueError(f"{position[:200]!r} is not a list of ranges such as 'Sheet1'!A1:C9")
    return ranges


def _area(cells: str) -> tuple[range, range] | None:
    if not (found := _CELLS.fullmatch(cells)):
        return None
    left, top, right, bottom = found.groups()
    is_whole = (left and top) if ":" not in cells else ((left or top) and (right or bottom))
    if not is_whole:
        return None
    if ":" not in cells:
        bottom = top
    rows = sorted((int(top or 1), int(bottom or _LAST_ROW)))
    # `BD2:308` stays in its column, and `2:5` takes every column.
    columns = sorted(
        (_number(left or "A"), _number(right or left) if right or left else _LAST_COLUMN)
    )
    return range(rows[0], rows[1] + 1), range(columns[0], columns[1] + 1)


def _number(column: str) -> int:
    number = 0
    for letter in column.upper():
        number = number * 26 + ord(letter) - ord("A") + 1
    return number
