"""The `spreadsheetbench` env."""

import base64
import importlib.util
import re
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from envharness.core.env import Env
from envharness.core.errors import (
    EnvHarnessError,
    InputError,
    ToolError,
    describe,
    missing_extra,
    unknown,
)
from envharness.core.records import Action, Grading, Observation, Score, Step
from envharness.envs.data_folders import data_folder
from envharness.envs.spreadsheetbench import dataset, gradability, libreoffice, verifier, workbooks
from envharness.envs.tool_calls import checked_arguments, tool
from envharness.sandbox import pool, runtime
from envharness.sandbox.commands import ConfinedFolder
from envharness.sandbox.limits import check_timeout

INPUT, OUTPUT = "input.xlsx", "output.xlsx"
MAX_OUTPUT = 6000
TOOLS = [
    tool(
        "run_python",
        f"Run a Python program in the folder that holds {INPUT} and {OUTPUT}, and read what it "
        "prints. openpyxl is installed. Files last between calls, and variables do not.",
        code={"type": "string"},
    ),
    tool("submit", f"Finish. {OUTPUT} is then recalculated and checked."),
]
_MEMORY_MB = 2048
_MAX_ANSWERS, _SHORTEST_ANSWER = 200, 4
_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-f]+(?=>)")
_PRINT_CHECKSUM = """\
import pathlib, zipfile, zlib
found = []
for path in sorted(filter(pathlib.Path.is_file, pathlib.Path().rglob("*"))):
    if zipfile.is_zipfile(path):  # Its bytes and core.xml hold the time at which it was saved.
        parts = zipfile.ZipFile(path).infolist()
        content = sorted((p.filename, p.CRC) for p in parts if p.filename != "docProps/core.xml")
    else:
        content = zlib.crc32(path.read_bytes())
    found.append((str(path), content))
print(zlib.crc32(ascii(found).encode()))
"""


class SpreadsheetBench(Env):
    """`data` is the unpacked benchmark. `run_python` gets `timeout` seconds in `sandbox`.

    In Docker it runs in `image`, which must have `python3` and openpyxl.
    """

    splits: ClassVar = ("all", "train", "test")
    max_steps = 24
    no_effect_text = "Error: the call did not run. Try again."
    state_doc = (
        "steps: calls so far. instruction_type, answer_position: as the task states them. "
        "output_changed: whether output.xlsx differs from the input. last_exit_code: of the last "
        "program, or null. submitted: whether the agent has submitted."
    )

    def __init__(
        self,
        data: str | Path | None = None,
        split: str = "all",
        sandbox: str = "process",
        image: str | None = None,
        timeout: float = 60.0,
    ) -> None:
        if split not in self.splits:
            raise unknown("spreadsheetbench split", split, self.splits)
        pool.check_name(sandbox)
        check_timeout(timeout)
        if (sandbox == "docker") != bool(image):
            raise InputError("Give sandbox=docker and an image with python3 and openpyxl together.")
        if not importlib.util.find_spec("openpyxl"):
            raise missing_extra("SpreadsheetBench", "spreadsheetbench")
        folder = data_folder(data, "SPREADSHEETBENCH_DATA", dataset.INDEX, dataset.HOW_TO_GET)
        if sandbox == "process":
            _refuse_readable(folder)
        libreoffice.find_program()
        self._cases = dataset.read_cases(folder, split)
        self._sandbox, self._image, self._timeout = sandbox, image, timeout
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._folder: ConfinedFolder | None = None
        self._text = self._goal = ""
        self._input = b""
        self._exit_code: int | None = None
        self._verdict: Score | None = None
        self._difference: str | None = None

    def tasks(self) -> list[str]:
        return list(self._cases)

    def task_type(self, task: str) -> str:
        return self._case(task).row.instruction_type

    def cases(self, task: str) -> Sequence[str]:
        row = self._case(task).row
        return [other for other, case in self._cases.items() if case.row is row]

    def why_left_out(self, task: str) -> str | None:
        try:
            return self._why_ungradable(task)
        except (OSError, libreoffice.LibreOfficeError):
            return None  # That may pass, so its episodes are errors, which can be played again.

    def _why_ungradable(self, task: str) -> str | None:
        cases = [self._case(each) for each in self.cases(task)]
        return gradability.why_ungradable(self._case(task), cases)

    def _case(self, task: str | None = None) -> dataset.Case:
        task = self.resolve_task(None) if task is None else task
        if task not in self._cases:
            raise unknown("spreadsheetbench task", task, self._cases)
        return self._cases[task]

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        case = self._case(task := self.resolve_task(task))
        self.close()
        try:
            self._input = case.input.read_bytes()
            corner = workbooks.preview(self._input)
        except Exception as error:
            raise EnvHarnessError(
                f"Cannot read {case.input}: {describe(error)}. Unpack the data again."
            ) from error
        if reason := self._why_ungradable(task):
            raise EnvHarnessError(f"The task {task!r} cannot be graded, since {reason}.")
        self._scratch = tempfile.TemporaryDirectory(
            prefix="envharness-", ignore_cleanup_errors=True
        )
        for name in (INPUT, OUTPUT):
            Path(self._scratch.name, name).write_bytes(self._input)
        self._folder = ConfinedFolder(
            self._scratch.name, self._sandbox, memory_mb=_MEMORY_MB, base_image=self._image
        )
        self.steps_taken, self._exit_code, self._verdict = 0, None, None
        self._goal = _goal(case.row)
        size = f"{workbooks.PREVIEW_ROWS} rows and {workbooks.PREVIEW_COLUMNS} columns"
        self._text = f"{self._goal}\n\nThe first {size} of {INPUT}:\n{corner}"
        return self.observe()

    @property
    def _live(self) -> ConfinedFolder:
        if self._folder is None:
            raise EnvHarnessError("Call reset() first.")
        return self._folder

    def step(self, action: Action | str) -> Step:
        action, folder = Action.of(action), self._live
        try:
            if self._verdict:
                raise ToolError("the workbook is already submitted.")
            args = checked_arguments(action, TOOLS)
            refused = self._run(folder, **args) if action.name == "run_python" else self._submit()
        except ToolError as refusal:
            self._text, refused = f"Error: {refusal}", True
        out_of_steps = self.count_step()
        return Step(
            observation=self.observe(),
            reward=0.0 if refused else self.score().value,
            terminated=bool(self._verdict),
            truncated=out_of_steps and not self._verdict,
            refused=refused,
        )

    def _run(self, folder: ConfinedFolder, code: str) -> bool:
        """True if the program failed."""
        ran = folder.run(["python3", "-"], stdin=code, timeout=self._timeout, max_output=MAX_OUTPUT)
        # The folder's name and objects' addresses differ each time, and an episode must replay.
        lines = [_ADDRESS.sub("0", ran.output.replace(str(folder.folder), ".")).rstrip()]
        if ran.stopped_by:
            lines.append(f"Error: the program was stopped at its limit on {ran.stopped_by}.")
        elif ran.exit_code:
            lines.append(f"Error: the program exited with status {ran.exit_code}.")
        self._text = "\n".join(filter(None, lines)) or "The program printed nothing."
        self._exit_code = ran.exit_code
        return bool(ran.exit_code)

    def _submit(self) -> bool:
        self._difference = verifier.difference(self._case(), self._output())
        self._text, self._verdict = "Submitted.", Score(success=self._difference is None)
        return False

    def _output(self) -> bytes:
        try:
            return self._live.read_bytes(OUTPUT)
        except OSError:
            return b""

    def observe(self) -> Observation:
        return Observation(text=self._text, goal=self._goal, tools=TOOLS)

    def score(self) -> Score:
        return self._verdict or Score(success=False)

    def explain_score(self) -> Grading:
        if not self._verdict:
            return Grading(reason="The agent did not submit.")
        if self._difference:
            return Grading(reason=f"The workbook is wrong: {self._difference}.")
        return Grading(reason="Every cell at the answer position is right.")

    def state(self) -> dict[str, Any]:
        row = self._case().row
        return {
            "steps": self.steps_taken,
            "instruction_type": row.instruction_type,
            "answer_position": row.answer_position,
            "output_changed": self._output() != self._input,
            "last_exit_code": self._exit_code,
            "submitted": bool(self._verdict),
        }

    def close(self) -> None:
        if self._folder and self._scratch:
            self._folder.close()
            self._scratch.cleanup()
        self._folder = self._scratch = None

    def solve(self) -> list[Action] | None:
        """Writes the golden workbook. That tests the verifier, and shows no way to the answer."""
        if self._verdict:
            return [] if self._verdict.success else None
        golden = self._case().golden.read_bytes()
        packed = base64.b64encode(golden).decode()
        code = f"import base64\nopen({OUTPUT!r}, 'wb').write(base64.b64decode({packed!r}))"
        write = [] if self._output() == golden else [Action(name="run_python", args={"code": code})]
        return [*write, Action(name="submit")]

    def inspection(self) -> Action:
        return Action(name="run_python", args={"code": _PRINT_CHECKSUM})

    def metrics(self, rounds: Sequence[Mapping[str, Score]]) -> dict[str, float]:
        """Over the rows that have a score for every case. For pass@1, every case must pass."""
        rows = {self._case(task).row.id: task for scores in rounds for task in scores}
        groups = [self.cases(task) for task in rows.values()]
        rates = [
            statistics.fmean(scores[case].success for case in cases)
            for scores in rounds
            for cases in groups
            if all(case in scores for case in cases)
        ]
        if not rates:
            return {}
        passed = statistics.fmean(rate == 1 for rate in rates)
        return {"pass@1": passed, "mean score": statistics.fmean(rates)}

    def answers(self) -> list[str]:
        """Golden values that the input holds nowhere. Short ones would match by chance."""
        expected = verifier.expected_cells(self._case())
        values = dict.fromkeys(value for _, cells in expected for value in cells.values())
        given = workbooks.all_values(self._input)
        texts = (str(value) for value in values if value not in given)
        return [text for text in texts if len(text.strip()) >= _SHORTEST_ANSWER][:_MAX_ANSWERS]


def _goal(row: dataset.Row) -> str:
    sheet = f"\nAnswer sheet: {row.answer_sheet}" if row.answer_sheet else ""
    return (
        f"{row.instruction.strip()}\n\n"
        f"Make that change with Python. {OUTPUT} starts as a copy of {INPUT}: save the result "
        "there, then submit. The values at the answer position are checked, after formulas have "
        f"been recalculated.\nInstruction type: {row.instruction_type}\n"
        f"Answer position: {row.answer_position.strip()}{sheet}"
    )


def _refuse_readable(folder: Path) -> None:
    system = runtime.readable_by_commands() if sys.platform == "linux" else []
    for root in (*system, *map(Path, runtime.python_folders())):
        if folder.is_relative_to(root.resolve()):
            raise InputError(
                f"An agent's programs can read {root}, and so the answers in {folder}. Move the "
                "data elsewhere, such as to your home folder."
            )
