"""The questions, and the lists of them that make the splits."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from envharness.core.errors import InputError
from envharness.core.files import read_text

INDEX, SPLITS = "officeqa_full.csv", "officeqa_id_split"
HOW_TO_GET = (
    "OfficeQA is gated: ask its authors for access at "
    f"https://huggingface.co/datasets/databricks/officeqa, and download {INDEX} and the parsed "
    ".txt documents into one folder."
)
_MAX_BYTES = 64 << 20
_NEEDED = ("uid", "question", "answer")


class Question(NamedTuple):
    text: str
    answer: str
    source_files: list[str]
    difficulty: str


def read_questions(folder: Path, split: str) -> dict[str, Question]:
    """By uid."""
    questions: dict[str, Question] = {}
    path = folder / INDEX
    for line, row in _rows(path):
        if empty := [column for column in _NEEDED if not row.get(column)]:
            raise InputError(f"{path}, line {line}: the {empty[0]} is empty. Fill it in.")
        if row["uid"] in questions:
            raise InputError(f"{path}, line {line}: the uid {row['uid']!r} is used twice.")
        files = [name.strip() for name in row.get("source_files", "").split("\n") if name.strip()]
        level = row.get("difficulty", "")
        questions[row["uid"]] = Question(row["question"], row["answer"], files, level)
    if not questions:
        raise InputError(f"{path} holds no questions. {HOW_TO_GET}")
    if split == "all":
        return questions
    uids = _uids(listed := folder / SPLITS / split / "items.json")
    if absent := [uid for uid in uids if uid not in questions]:
        raise InputError(f"{listed} lists the uid {absent[0]!r}, which is not in {INDEX}.")
    return {uid: questions[uid] for uid in uids}


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    text = read_text(path, _MAX_BYTES)
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader)
        header: list[str] = []
        try:
            for row in filter(any, rows):
                if not set(_NEEDED) <= set(header):  # A title may stand above the header.
                    header = [cell.lower().replace(" ", "_") for cell in row]
                elif any(row[len(header) :]):
                    raise csv.Error("there are more values than columns")
                else:
                    yield reader.line_num, dict(zip(header, row, strict=False))
        except csv.Error as error:
            raise InputError(
                f"{path}, line {reader.line_num}: {error}. Check its quotes."
            ) from None
        if set(_NEEDED) <= set(header):
            return
    raise InputError(f"{path} needs a header with the columns {', '.join(_NEEDED)}. {HOW_TO_GET}")


def _uids(path: Path) -> list[str]:
    shape = 'a JSON list of uids, or of objects such as {"uid": "UID0001"}'
    if not path.is_file():
        raise InputError(f"This split needs {path}: {shape}. Write it, or use the split `all`.")
    try:
        items = json.loads(read_text(path, _MAX_BYTES))
    except (json.JSONDecodeError, RecursionError):
        items = None
    items = items if isinstance(items, list) else []
    uids = [item.get("uid", item.get("id")) if isinstance(item, dict) else item for item in items]
    if not uids or not all(isinstance(uid, str | int) for uid in uids):
        raise InputError(f"{path} must be {shape}.")
    return [str(uid).strip() for uid in uids]
