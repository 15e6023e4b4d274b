"""The rows of `dataset.json`, and the files of each, in both published layouts."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from envharness.core.documents import validated
from envharness.core.errors import InputError
from envharness.core.files import read_text

INDEX, HELD_OUT = "dataset.json", "held_out_idx.txt"
TRAINING_ROWS = 100
HOW_TO_GET = (
    "Download spreadsheetbench_verified_400.tar.gz, or the archive of all 912 tasks, from the data "
    "folder of https://github.com/RUCKBReasoning/SpreadsheetBench, and unpack it."
)
_MAX_INDEX_BYTES = 64 << 20
# The id in a name is sometimes wrong, and a name may have stray spaces or a doubled suffix.
_FILE = re.compile(r"(?:(\d+)_)?(?:.*_)?(init|initial|input|golden|answer)[ .]*(?:\.xlsx)+", re.I)


class Row(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    id: str
    instruction: str
    instruction_type: str = ""
    answer_position: str
    answer_sheet: str | None = None
    spreadsheet_path: str | None = None
    exclude: str | bool | None = None


@dataclass(frozen=True)
class Case:
    """One input of a row, with its answer. Each is a task."""

    row: Row
    input: Path
    golden: Path


def read_cases(folder: Path, split: str) -> dict[str, Case]:
    """By task id: the row's own, or `<id>#<case>` if it has several cases."""
    rows = _read_rows(folder / INDEX)
    if split == "test" and (folder / HELD_OUT).is_file():
        return _held_out(folder / HELD_OUT, _cases_of(rows, folder))
    chosen = {"all": rows, "train": rows[:TRAINING_ROWS], "test": rows[TRAINING_ROWS:]}[split]
    if not chosen:
        raise InputError(
            f"{folder / INDEX} has {len(rows)} rows, which leaves none for the {split} split: the "
            f"first {TRAINING_ROWS} are for training. Use the split `all`."
        )
    return _cases_of(chosen, folder)


def _read_rows(path: Path) -> list[Row]:
    try:
        listed = json.loads(read_text(path, _MAX_INDEX_BYTES))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. {HOW_TO_GET}") from None
    if not isinstance(listed, list) or not listed:
        raise InputError(f"{path} is not a list of tasks. {HOW_TO_GET}")
    rows: dict[str, Row] = {}
    for number, fields in enumerate(listed, 1):
        row = validated(Row, fields, f"{path}, row {number}")
        if rows.setdefault(row.id, row) is not row:
            raise InputError(f"{path}, row {number}: the id {row.id!r} is used twice. Remove one.")
    return list(rows.values())


def _cases_of(rows: list[Row], root: Path) -> dict[str, Case]:
    cases = {}
    for row in rows:
        folder = root / (row.spreadsheet_path or f"spreadsheet/{row.id}")
        inputs: dict[int, Path] = {}
        goldens: dict[int, Path] = {}
        for path in sorted(folder.glob("[!.~]*")):
            if name := _FILE.fullmatch(path.name):
                files = inputs if name[2].lower().startswith("in") else goldens
                files[int(name[1] or 1)] = path
        if not inputs or inputs.keys() != goldens.keys():
            raise InputError(
                f"{folder} must hold an input and an answer for each case of the task {row.id!r}, "
                f"such as 1_{row.id}_input.xlsx and 1_{row.id}_answer.xlsx. Unpack the data again."
            )
        for number in sorted(inputs):
            task = row.id if len(inputs) == 1 else f"{row.id}#{number}"
            cases[task] = Case(row, inputs[number], goldens[number])
    return cases


def _held_out(path: Path, cases: dict[str, Case]) -> dict[str, Case]:
    tasks, words = list(cases), read_text(path, _MAX_INDEX_BYTES).replace(",", " ").split()
    for word in words or [""]:
        if not re.fullmatch(r"[0-9]{1,9}", word) or int(word) >= len(tasks):
            raise InputError(
                f"{path} holds {word[:40]!r}. It must list places among the {len(tasks)} cases of "
                f"{INDEX}, counted from 0."
            )
    return {tasks[int(word)]: cases[tasks[int(word)]] for word in words}
