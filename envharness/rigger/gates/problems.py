"""What the gates report."""

from enum import StrEnum
from typing import Literal

from envharness.core.errors import EnvHarnessError
from envharness.core.records import Fault, Record
from envharness.layers.spec import Witness


class Gate(StrEnum):
    LOADS = "loads"
    SETUP = "setup"
    UNSOLVED = "unsolved"
    SOLVABLE = "solvable"
    SHORTCUT = "shortcut"
    FAIR = "fair"
    DETERMINISTIC = "deterministic"
    CHANGES = "changes"
    REVIEW = "review"


class Problem(Record):
    gate: Gate
    message: str


class CheckResult(Record):
    ok: bool
    problems: list[Problem]
    solvable: Literal["proven", "not_proven", "impossible"]
    witness: Witness | None = None
    tasks: list[str]
    """The tasks that were checked: the stack's own, or a sample if it names none."""
    episodes: int
    """How many the gates played, with agents that cost nothing."""


class Rejected(Exception):
    """A problem after which the other gates have nothing to work with."""

    def __init__(self, gate: Gate, message: str) -> None:
        self.problem = Problem(gate=gate, message=message)


class GatesCouldNotRun(EnvHarnessError):
    """The env or the sandbox broke, so nothing is known about the stack."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(f"The gates could not run: {fault.source}: {fault.message}")
        self.fault = fault


class LayersBreakTheEnv(GatesCouldNotRun):
    """It does not break without them, so they can be rejected and the work can go on."""
