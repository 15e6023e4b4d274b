import datetime
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import envharness as eh
from envharness.envs.spreadsheetbench.ranges import parse_ranges
from envharness.envs.spreadsheetbench.verifier import comparable, difference

LAST_ROW = 1 << 20


@pytest.mark.parametrize(
    ("position", "expected"),
    [
        ("Sheet1'!A1:F14", [("Sheet1", 1, 14, 1, 6)]),
        ("A:G", [(None, 1, LAST_ROW, 1, 7)]),
        ("'Sheet1'!BD2:308", [("Sheet1", 2, 308, 56, 56)]),
        ("'b2b, sez, de'!A5:V10", [("b2b, sez, de", 5, 10, 1, 22)]),
        ("'CS!'B1:B8,'S!'B1:B8'", [("CS", 1, 8, 2, 2), ("S", 1, 8, 2, 2)]),
        ("'99250!A1:F9'", [("99250", 1, 9, 1, 6)]),
        ("\xa0'It''s'!$C$2", [("It's", 2, 2, 3, 3)]),
        ("D1, D5", [(None, 1, 1, 4, 4), (None, 5, 5, 4, 4)]),
    ],
)
def test_ranges(position, expected):
    found = parse_ranges(position)
    assert [(s, r[0], r[-1], c[0], c[-1]) for s, r, c in found] == expected


@given(st.text("AB10:,!'$ ", max_size=12))
def test_any_position_names_cells_or_is_refused(position):
    try:
        assert all(cells.rows and cells.columns for cells in parse_ranges(position))
    except ValueError as error:
        assert "not a list of ranges" in str(error)


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (1.004, "1", True),
        (1.006, 1, False),
        (True, 1, True),
        (datetime.datetime(2024, 1, 1, 9), 45292, True),
        (datetime.datetime(2024, 1, 1), "2024-01-01", False),
        (datetime.time(9, 30, 15), "09:30", True),
        ("Yes", "yes", False),
        ("nan", "nan", True),
        (0, None, False),
    ],
)
def test_the_published_comparison(one, other, is_same):
    assert (comparable(one) == comparable(other)) is is_same


def test_both_layouts_load_and_every_range_is_read(verified, three_cases):
    one, three = (eh.make("spreadsheetbench", data=data) for data in (verified, three_cases))
    assert (len(one.tasks()), len(three.tasks())) == (400, 90)
    assert one.tasks()[0] == "13-1" and three.tasks()[:3] == ["110-2#1", "110-2#2", "110-2#3"]
    for case in [*one._cases.values(), *three._cases.values()]:
        assert parse_ranges(case.row.answer_position)
    train, test = (eh.make("spreadsheetbench", data=verified, split=s) for s in ("train", "test"))
    assert len(train.tasks()) == 100 and train.tasks() + test.tasks() == one.tasks()


# An answer sheet that is not the first, a sheet that LibreOffice renames, odd ranges, odd names.
@pytest.mark.parametrize("task", "13-1 22-47 262-17 283-32 130-9 302-1 32023 42930".split())
def test_the_golden_file_passes_and_the_input_fails(verified, task):
    case = eh.make("spreadsheetbench", data=verified)._cases[task]
    assert difference(case, case.golden.read_bytes()) is None
    assert difference(case, case.input.read_bytes())


def test_a_misnamed_sheet_is_the_only_one(three_cases):
    case = eh.make("spreadsheetbench", data=three_cases)._cases["CF_25745#1"]
    assert difference(case, case.golden.read_bytes()) is None


def test_a_held_out_list_is_the_test_split(sums):
    (sums / "held_out_idx.txt").write_text("3\r\n4\r\n5\r\n\r\n", "utf-8-sig")
    assert eh.make("spreadsheetbench", data=sums, split="test").tasks() == ["b#1", "b#2", "b#3"]
    (sums / "held_out_idx.txt").write_text("6")
    with pytest.raises(eh.InputError, match="among the 6 cases"):
        eh.make("spreadsheetbench", data=sums, split="test")


def test_what_is_missing_is_named_with_its_fix(sums, monkeypatch):
    def refused(message, **options):
        with pytest.raises(eh.InputError, match=message):
            eh.make("spreadsheetbench", **options)

    monkeypatch.delenv("SPREADSHEETBENCH_DATA", raising=False)
    refused("Download .*SPREADSHEETBENCH_DATA")
    refused("has no dataset.json", data=sums / "spreadsheet")
    refused("leaves none for the test split", data=sums, split="test")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "which", lambda name: None)
        refused("apt install libreoffice-calc", data=sums)
    with monkeypatch.context() as patch:
        patch.setattr("envharness.sandbox.runtime.python_folders", lambda: [str(sums.parent)])
        refused("Move the data", data=sums)
    (sums / "spreadsheet/b/2_b_answer.xlsx").unlink()
    refused("task 'b'.*Unpack the data again", data=sums)
    (sums / "dataset.json").write_text(json.dumps([{"id": 1}]))
    refused("row 1, at instruction", data=sums)
    (sums / "dataset.json").write_text("[{")
    refused("not valid JSON", data=sums)
