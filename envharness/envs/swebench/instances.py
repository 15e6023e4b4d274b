"""SWE-bench's rows, in either format, and the files and splits that hold them."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from envharness.core.documents import validated
from envharness.core.errors import InputError, describe, missing_extra, unknown
from envharness.core.files import read_text

DATA_VARIABLE = "SWEBENCH_DATA"
SPLITS = ("train", "test", "verified")
MAX_BYTES = 512 << 20
_SUFFIXES = (".jsonl", ".json", ".parquet")
_HOW_TO_GET = (
    f"Set {DATA_VARIABLE}, or the option `data`, to a file of instances, or to a folder with "
    "lite.jsonl and verified.jsonl. To make those, run in Python: "
    'datasets.load_dataset("SWE-bench/SWE-bench_Lite", split="test").to_json("lite.jsonl"), '
    "and the same for SWE-bench_Verified."
)
_CHANGED_FILE = re.compile(r'^diff --git "?a/(.+?)"? "?b/(.+?)"?\r?$', re.MULTILINE)


class Instance(BaseModel):
    """The last four fields are only in rows of the newer format."""

    model_config = ConfigDict(frozen=True, extra="ignore")

    instance_id: str = Field(pattern=r"^\w[\w.-]*$")
    repo: str
    version: str = ""
    problem_statement: str
    hints_text: str = ""
    patch: str = Field(repr=False)
    test_patch: str = Field(repr=False)
    FAIL_TO_PASS: list[str] = Field(min_length=1, repr=False)
    PASS_TO_PASS: list[str] = Field(repr=False)
    image: str = ""
    eval_script: str = Field(default="", repr=False)
    log_parser: str = ""
    eval_type: str = "pass_and_fail"

    @field_validator("FAIL_TO_PASS", "PASS_TO_PASS", mode="before")
    @classmethod
    def _decoded(cls, tests: Any) -> Any:
        return json.loads(tests) if isinstance(tests, str) else tests

    @property
    def official_image(self) -> str:
        name = self.instance_id.lower().replace("__", "_1776_")
        return self.image or f"swebench/sweb.eval.x86_64.{name}:latest"


def changed_files(patch: str) -> list[str]:
    """In the patch's order. A renamed file counts under both names."""
    return list(dict.fromkeys(path for pair in _CHANGED_FILE.findall(patch) for path in pair))


def load_instances(data: str | Path | None, split: str | None) -> dict[str, Instance]:
    if not (given := data or os.environ.get(DATA_VARIABLE)):
        raise InputError(f"SWE-bench has no data. {_HOW_TO_GET}")
    if not (path := Path(str(given)).expanduser()).exists():
        raise InputError(f"{path} does not exist. {_HOW_TO_GET}")
    if split is not None and split not in SPLITS:
        raise unknown("swebench split", split, SPLITS)
    files = [path] if not path.is_dir() else sorted(filter(_is_data, path.iterdir()))
    if len(files) == 1 and split is None:
        return read_instances(files[0])
    if not path.is_dir():
        raise InputError(f"{path} is one file, which has no splits. Name no split. {_HOW_TO_GET}")

    def named(stem: str) -> dict[str, Instance]:
        if not (found := [file for file in files if file.stem.lower() == stem]):
            raise InputError(f"{path} has no {stem}.jsonl, .json or .parquet. {_HOW_TO_GET}")
        return read_instances(found[0])

    if split in (None, "train"):
        return named("lite")
    trained = named("lite") if split == "test" else {}
    return {name: row for name, row in named("verified").items() if name not in trained}


def _is_data(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")


def read_instances(path: Path) -> dict[str, Instance]:
    instances: dict[str, Instance] = {}
    for place, row in _rows(path):
        if isinstance(row, dict):  # A table writes null for what a row lacks.
            row = {key: value for key, value in row.items() if value is not None}
        instance = validated(Instance, row, f"{path}, {place}")
        if instances.setdefault(instance.instance_id, instance) != instance:
            raise InputError(
                f"{path}, {place}: {instance.instance_id} appears twice, with different contents. "
                "Remove one."
            )
    if not instances:
        raise InputError(f"{path} holds no instances. {_HOW_TO_GET}")
    return instances


def _rows(path: Path) -> Iterator[tuple[str, Any]]:
    if path.suffix.lower() == ".parquet":
        yield from ((f"row {n}", row) for n, row in enumerate(_parquet_rows(path), 1))
        return
    text, decoder = read_text(path, MAX_BYTES), json.JSONDecoder()
    position = number = 0
    while start := re.compile(r"[^\s\ufeff]").search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path} is not JSON or JSON Lines ({error}). Export the instances again."
            ) from None
        for row in value if isinstance(value, list) else [value]:
            yield f"row {(number := number + 1)}", row


def _parquet_rows(path: Path) -> list[Any]:
    try:
        from pyarrow import parquet
    except ImportError:
        raise missing_extra("A Parquet file", "swebench") from None
    try:
        return list(parquet.read_table(path).to_pylist())
    except Exception as error:
        raise InputError(f"Cannot read {path} as Parquet: {describe(error)}") from None
