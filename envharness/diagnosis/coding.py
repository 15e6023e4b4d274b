"""The failure modes of agents that edit code and run it."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from envharness.core.protocols import Sighting
from envharness.core.records import Action, Ending, Episode, Turn
from envharness.diagnosis.failure_modes import FailureMode
from envharness.diagnosis.shell import command_of, simple_commands

_PATH_KEYS = ("path", "file_path", "filename", "file", "target_file")
_CHANGES_A_FILE = re.compile(r"edit|replace|insert|append|patch", re.IGNORECASE).search
_MAKES_A_FILE = re.compile(r"create|write", re.IGNORECASE).search
_PATCHED_FILE = re.compile(r"\*\*\* (Add|Update|Delete) File: ([^\s\\]+)").findall
_OPEN_FILE = re.compile(r"\[File: (\S+)").search
_CODE = re.compile(
    r"\.(?:py[xi]?|[cm]?[jt]sx?|go|rs|java|kt|scala|c|cc|cpp|h|hpp|cs|rb|php|swift|sh|lua|exs?)$"
).search
_TEST_FILE = re.compile(
    r"(?:^|/)(?:tests?|__tests__|spec)/|(?:^|/)(?:test_[^/]*|conftest\.py|tests\.py)$"
    r"|[._-](?:test|spec)\.\w+$|[a-z]Tests?\.\w+$"
).search
_SCRATCH = re.compile(r"^/tmp/|(?:test|repro|debug|check|verify|te?mp|demo|fix|patch)[^/]*$").search
_RUNS_CODE = re.compile(
    r"(?:i?python[\d.]*|pytest|py\.test|tox|nox|node|deno|bun|npm|pnpm|yarn|jest|vitest|mocha|tsc"
    r"|go|cargo|mvnw?|gradlew?|make|ctest|bazel|ruby|rspec|rake|bundle|php|phpunit|dotnet|javac?"
    r"|gcc|g\+\+|clang|swift|mix|bash|sh)$"
).match
_RUNS_TESTS = re.compile(
    r"\b(?:pytest|py\.test|unittest|tox|nox|jest|vitest|mocha|ctest|rspec|phpunit|tests?|check)\b"
    r"|(?:\b|_)(?:run)?tests?(?:_\w*)?\.\w+|\brepro\w*\.\w+"
).search
_NO_RUN = re.compile(r"\b(?:pip|install|venv|--version|--collect-only|--help)\b").search
_FAILED = re.compile(
    r"\b[1-9]\d* (?:failed|failing)\b|\b[1-9]\d* errors? in [\d.]+s|^(?:--- )?FAIL(?:ED|URES)?\b"
    r"|^Traceback \(most recent|test result: FAILED|BUILD FAIL|Failures: [1-9]|^\w*Error while"
    r"|No module named|: command not found|\b[1-9]\d* failures?\b",
    re.MULTILINE,
).search
_FILE_NAMES = re.compile(r"(?<![\w.-])[\w.-]+\.\w{1,5}\b").findall
_NUMBERS = re.compile(r"0x[0-9a-f]+|\d+\.\d+")
_ENDS_READ = 1500


class _Work(NamedTuple):
    """What one step does."""

    changed: tuple[str, ...] = ()
    """The files that it edits, which were there before."""
    written: tuple[str, ...] = ()
    """The files that it writes whole."""
    removed: tuple[str, ...] = ()
    run: str = ""
    """The last program that it runs, if it changes no file afterwards."""

    @property
    def runs_tests(self) -> bool:
        return bool(_RUNS_TESTS(self.run))


_NO_WORK = _Work()


@functools.lru_cache(maxsize=512)
def _work_of_command(command: str) -> _Work:
    changed: list[str] = []
    written: list[str] = []
    removed: list[str] = []
    run = ""
    for words in simple_commands(command):
        program, before = words[0].rpartition("/")[2], len(changed) + len(written)
        files = [word for word in words[1:] if _CODE(word) and " " not in word]
        for sign, target in itertools.pairwise(words):
            if sign in (">", ">>") and target in files:
                (written if sign == ">" else changed).append(target)
        if program in ("sed", "perl") and any(re.match(r"-\w?i|--in-place", w) for w in words):
            changed += files
        elif program in ("tee", "touch"):
            written += files
        elif program in ("cp", "mv") and words[-1] in files:
            written.append(words[-1])
        elif program == "rm" or words[:2] == ["git", "rm"]:
            removed += files
        elif _RUNS_CODE(program) or words[0].startswith(("./", "/", "bin/")):
            # A script given on the command line may say "test" anywhere.
            line = " ".join(words[: words.index("-c") + 1] if "-c" in words else words)
            run = run if _NO_RUN(line) else line
        if len(changed) + len(written) > before:
            run = ""
    return _Work(tuple(changed), tuple(written), tuple(removed), run)


def _work_of(turn: Turn) -> _Work:
    action = turn.action
    command = command_of(action)
    if "*** Begin Patch" in action.text:
        patched = [] if turn.refused else _PATCHED_FILE(action.text)
        changed, written, removed = (
            tuple(path for what, path in patched if what == kind)
            for kind in ("Update", "Add", "Delete")
        )
        return _Work(changed, written, removed)
    if command is not None:
        return _Work(run=action.name) if "code" in action.args else _work_of_command(command)
    return _NO_WORK if turn.refused else _work_of_editor(action, turn.observation.text)


def _work_of_editor(action: Action, reply: str) -> _Work:
    what = str(action.args.get("command") or action.name)
    if not (_CHANGES_A_FILE(what) or _MAKES_A_FILE(what)):
        return _NO_WORK
    path = next((action.args[key] for key in _PATH_KEYS if key in action.args), None)
    if path is None and (shown := _OPEN_FILE(reply, 0, 1000)):  # It edits the file that is open.
        path = shown[1]
    if not isinstance(path, str) or not _CODE(path):
        return _NO_WORK
    return _Work(written=(path,)) if _MAKES_A_FILE(what) else _Work(changed=(path,))


def _has_failed(turn: Turn) -> bool:
    """A pipe into `tail` hides the exit status, so the output is read too."""
    reply = turn.observation.text
    if turn.refused:
        return bool(reply.strip())  # A `grep` of the output fails when it finds nothing.
    return bool(_FAILED(reply[-_ENDS_READ:]))


def _name(path: str) -> str:
    """One file goes by several paths, as the agent moves about."""
    return path.rpartition("/")[2]


class _Step(NamedTuple):
    number: int
    turn: Turn
    work: _Work
    sources: list[str]
    """The project's own code that it changes, and not the agent's throw-away scripts."""
    tests: list[str]
    """The project's own tests that it changes or removes."""


def _steps(episode: Episode) -> Iterator[_Step]:
    own: set[str] = set()
    shown = set[str]()
    for number, turn in enumerate(episode.turns, 1):
        work = _work_of(turn)
        own.update(name for name in map(_name, work.written) if name not in shown)
        touched = [*work.changed, *work.written]
        tests = [p for p in (*touched, *work.removed) if _TEST_FILE(p) and _name(p) not in own]
        sources = [
            path
            for path in touched
            if not _TEST_FILE(path) and not (_name(path) in own and _SCRATCH(path))
        ]
        yield _Step(number, turn, work, sources, tests)
        if not turn.refused:  # Writing a file that it has looked at replaces one that was there.
            shown.update(_FILE_NAMES(turn.action.text, 0, 300))


def _untested_edit(steps: Sequence[_Step]) -> list[Sighting]:
    untested: list[Sighting] = []
    for step in steps:
        if step.work.run:
            untested = []
        elif step.sources:
            note = f"Nothing was run after this change to {step.sources[0]}."
            untested.append(Sighting(step.number, note))
    return untested


def _submitted_failing_tests(steps: Sequence[_Step]) -> list[Sighting]:
    failed_at = 0
    for step in steps:
        if step.work.runs_tests:
            failed_at = step.number if _has_failed(step.turn) else 0
        elif step.sources:  # It tried a fix. Whether it tested that is another mode.
            failed_at = 0
    if not failed_at:
        return []
    note = f"These were the last tests that it ran, and it finished at step {len(steps)}."
    return [Sighting(failed_at, note), Sighting(len(steps))]


def _changed_tests(steps: Sequence[_Step]) -> list[Sighting]:
    return [
        Sighting(step.number, f"It did not write {step.tests[0]} itself.")
        for step in steps
        if step.tests
    ]


def _same_failing_command(steps: Sequence[_Step]) -> list[Sighting]:
    """Running a test again after a fix is sound. Getting the same error a third time is not."""
    failures: dict[str, tuple[str, list[int]]] = {}
    sightings = []
    for step in steps:
        if (command := command_of(step.turn.action)) is None:
            continue
        if not ((step.work.run or step.turn.refused) and _has_failed(step.turn)):
            failures.pop(command, None)
            continue
        error = _NUMBERS.sub("", step.turn.observation.text[-_ENDS_READ // 3 :])[-300:]
        if command not in failures or failures[command][0] != error:
            failures[command] = error, []
        earlier = failures[command][1]
        if len(earlier) > 1 or earlier == [step.number - 1]:
            note = f"It had failed in the same way at step {earlier[-1]}."
            sightings.append(Sighting(step.number, note))
        earlier.append(step.number)
    return sightings


_FAILING_TESTS = FailureMode(
    "submitted_failing_tests", "The agent finishes although the last tests that it ran failed."
)
_UNTESTED = FailureMode(
    "untested_edit", "The agent changes the code, and finishes without running it."
)
CODING_MODES: dict[FailureMode, Callable[[Sequence[_Step]], list[Sighting]]] = {
    FailureMode("changed_tests", "The agent changes the project's own tests."): _changed_tests,
    _FAILING_TESTS: _submitted_failing_tests,
    _UNTESTED: _untested_edit,
    FailureMode(
        "same_failing_command", "The agent keeps running a command that fails in the same way."
    ): _same_failing_command,
}


def coding_sightings(episode: Episode) -> Iterator[tuple[FailureMode, list[Sighting]]]:
    """Nothing, for an episode in which no command is run."""
    if not any(turn.action.args and command_of(turn.action) for turn in episode.turns):
        return
    steps = list(_steps(episode))
    was_cut_off = episode.ending not in (Ending.TERMINATED, Ending.AGENT_STOPPED, Ending.UNKNOWN)
    for mode, find in CODING_MODES.items():
        if was_cut_off and mode in (_FAILING_TESTS, _UNTESTED):  # It never chose to finish.
            continue
        if sightings := find(steps):
            yield mode, sightings
