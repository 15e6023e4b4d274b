"""What an agent has learnt of a repository: the files seen and edited, and the tests run."""

import re
from collections.abc import Iterator, Sequence

from envharness.core.belief import BeliefParser, Fact
from envharness.core.records import Action, Observation
from envharness.envs.swebench.shell import Effects, effects_of, paths_in

_REPOSITORY = re.compile(r"The repository (\S+) is in /testbed")
_EXIT = re.compile(r"^Exit code (\d{1,3})\.$", re.MULTILINE)
_SEARCH_HIT = re.compile(r"^(?:/testbed/|\./)?([\w./-]{1,200}\.\w{1,5})(?::|$)", re.MULTILINE)
_RESULTS = (
    re.compile(r"(?P<status>PASSED|FAILED|ERROR) (?P<test>\S+::\S+)"),
    re.compile(r"(?P<test>\S+::\S+) (?P<status>PASSED|FAILED|ERROR)\b"),
    re.compile(r"(?P<test>test\w* \([\w.]+\)) \.\.\. (?P<status>ok|FAIL|ERROR)$"),
    re.compile(r"(?P<status>FAIL|ERROR): (?P<test>test\w* \([\w.]+\))"),
    re.compile(r"(?P<test>test_\w+) (?P<status>ok|F|E)(?: +\[\w+\])?$"),
    re.compile(r"_+ \S+\.py:(?P<test>test_\w+) (?P<status>_)+$"),
)
_PASSING = ("PASSED", "ok")
_LONGEST_LINE = 400
_MOST_HITS = 10
_NOT_A_RUN = (126, 127)
_EDIT_WORDS = re.compile(r"\b(edit|fix|change|patch|modify|update|write|add|create)\b")
_READ_WORDS = re.compile(r"\b(read|open|view|inspect|look|examine|find|locate)\b")
_TEST_WORDS = re.compile(r"\btests?\b")


class RepositoryBelief(BeliefParser):
    """It believes a command only when the reply has its exit code."""

    def __init__(self) -> None:
        self._repository = ""
        self._files: dict[str, str] = {}
        self._tests: dict[str, bool] = {}
        self._runs: dict[str, bool] = {}
        self._stale: set[str] = set()
        """The runs and tests that came before the last edit."""
        self._failed_in: dict[str, list[str]] = {}
        self._runner = ""

    def update(self, action: Action | None, observation: Observation) -> None:
        if action is None:
            named = _REPOSITORY.search(f"{observation.goal}\n{observation.text}")
            self._repository = named[1] if named else ""
            return
        command = action.args.get("command")
        if action.name != "bash" or not isinstance(command, str):
            return
        if not (ended := _EXIT.search(observation.text)):
            return
        status, output = int(ended[1]), observation.text[ended.end() :]
        effects = effects_of(command)
        results = dict(_results(output)) if effects.test_run else {}
        # Tests that ran show that what came before them did too.
        if status == 0 or results:
            self._note_files(effects, output)
        if effects.test_run and status not in _NOT_A_RUN:
            self._runs.pop(effects.test_run, None)
            self._runs[effects.test_run] = status == 0 and all(results.values())
            if self._runs[effects.test_run]:  # A quiet run names only its failures.
                results = dict.fromkeys(self._failed_in.pop(effects.test_run, ()), True) | results
            else:
                self._failed_in[effects.test_run] = [t for t, ok in results.items() if not ok]
            self._tests |= results
            self._stale -= {effects.test_run, *results}
            self._runner = effects.runner if results or status == 0 else self._runner

    def _note_files(self, effects: Effects, output: str) -> None:
        for path in _SEARCH_HIT.findall(output)[:_MOST_HITS] if effects.searches else ():
            self._files.setdefault(path, "turned up in a search")
        for path in effects.read:
            if self._files.get(path) != "was edited":
                self._files[path] = "was read"
        self._files |= dict.fromkeys(effects.edited, "was edited")
        if effects.edited:
            self._stale = {*self._runs, *self._tests}

    def facts(self) -> Sequence[Fact]:
        def outcome(name: str, passed: bool) -> str:
            when = " before the last edit" if name in self._stale else ""
            return ("passed" if passed else "failed") + when

        def files(state: str) -> list[Fact]:
            return [Fact(path, state) for path, held in self._files.items() if held == state]

        tests = [(ok, Fact(test, outcome(test, ok))) for test, ok in self._tests.items()]
        return [
            *files("was edited"),
            *(Fact(f"`{run}`", outcome(run, ok)) for run, ok in reversed(self._runs.items())),
            *(fact for ok, fact in tests if not ok),
            *files("was read"),
            *files("turned up in a search"),
            *(fact for ok, fact in tests if ok),
        ]

    def confirms(self, subgoal: str) -> bool | None:
        named = paths_in(subgoal)
        words = " ".join(word for word in subgoal.lower().split() if not paths_in(word))
        if _TEST_WORDS.search(words) and re.search(r"\bpass", words):
            fresh = [ok for run, ok in self._runs.items() if run not in self._stale]
            return bool(fresh) and all(fresh)
        if re.search(r"\b(re-?)?run\b", words) and (_TEST_WORDS.search(words) or named):
            runs = [run for run in self._runs if all(path in run for path in named)]
            return bool(runs) if runs or _TEST_WORDS.search(words) else None
        if _READ_WORDS.search(words) and named:
            found = ("turned up in a search",) if re.search(r"\b(find|locate)\b", words) else ()
            return all(self._is(path, "was read", "was edited", *found) for path in named)
        if _EDIT_WORDS.search(words) and named:
            return all(self._is(path, "was edited") for path in named)
        return None

    def _is(self, name: str, *states: str) -> bool:
        return any(f"/{p}".endswith(f"/{name}") and s in states for p, s in self._files.items())

    def next_subgoal(self) -> str | None:
        states = set(self._files.values())
        if "was edited" not in states:
            return "edit the source" if "was read" in states else "read the code at fault"
        return "submit" if self.confirms("tests pass") else "make the tests pass"

    def lessons(self) -> Sequence[Fact]:
        if not (self._repository and self._runner):
            return ()
        return [Fact(self._repository, f"runs its tests with `{self._runner}`")]


def _results(output: str) -> Iterator[tuple[str, bool]]:
    for line in output.split("\n"):
        matches = (pattern.match(line[:_LONGEST_LINE].strip()) for pattern in _RESULTS)
        if found := next(filter(None, matches), None):
            yield found["test"], found["status"] in _PASSING
