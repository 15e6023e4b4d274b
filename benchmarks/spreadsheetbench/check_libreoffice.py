"""Lists the golden workbooks whose answer LibreOffice changes from the one that Excel saved.

    python benchmarks/spreadsheetbench/check_libreoffice.py DATA

Those, and every tenth other, are also converted by a new `soffice`, which must agree with the
warm one.
"""

import sys
from pathlib import Path

from envharness.envs.spreadsheetbench.dataset import read_cases
from envharness.envs.spreadsheetbench.libreoffice import find_program, recalculated_cold
from envharness.envs.spreadsheetbench.verifier import comparable, expected_cells
from envharness.envs.spreadsheetbench.workbooks import filled_cells, opened, sheets_by_name


def differences(workbook, golden, expected):
    with opened(workbook) as book:
        for cells, wanted in expected:
            found = filled_cells(sheets_by_name(book, golden)[cells.sheet], cells)
            for place in sorted(found.keys() | wanted.keys()):
                if comparable(found.get(place)) != comparable(wanted.get(place)):
                    yield found.get(place), wanted.get(place)


def main(data):
    changed = converted = disagreed = 0
    for number, (task, case) in enumerate(read_cases(Path(data), "all").items()):
        golden, expected = case.golden.read_bytes(), expected_cells(case)
        if cells := list(differences(golden, golden, expected)):
            changed += 1
            print(f"{task}: {len(cells)} cells, such as {cells[0][0]!r} to {cells[0][1]!r}")
        if cells or number % 10 == 0:
            converted += 1
            cold = recalculated_cold(find_program(), golden)
            if cells := list(differences(cold, golden, expected)):
                disagreed += 1
                print(f"{task}: a new soffice gives {cells[0][0]!r}, not {cells[0][1]!r}")
    print(f"{changed} changed. The two ways disagree on {disagreed} of {converted}.")


if __name__ == "__main__":
    main(sys.argv[1])
