"""The mirror's stack file, which a second run replaces only if nobody has edited it."""

from pathlib import Path

from envharness.core.errors import InputError
from envharness.core.folders import STACKS
from envharness.core.records import Record
from envharness.layers.spec import StackSpec
from envharness.layers.stack import STACK_FILE, read_stack, write_stack
from envharness.rollouts.journal import Journal, read_results


class _Written(Record):
    fingerprint: str


class StackFile:
    def __init__(self, folder: Path, journal: Journal) -> None:
        self._journal = journal
        self.path = folder / STACKS / "mirror.yaml"
        STACK_FILE.check(self.path)
        ours = {written.fingerprint for written in read_results(folder, _Written)}
        if self.path.exists() and read_stack(self.path).fingerprint() not in ours:
            raise InputError(
                f"Will not overwrite {self.path}, which has been edited. Choose another --out."
            )

    def write(self, stack: StackSpec) -> None:
        self._journal.record_result(_Written(fingerprint=stack.fingerprint()))
        write_stack(stack, self.path)
