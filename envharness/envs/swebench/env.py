"""The `swebench` env."""

import importlib.util
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from envharness.core.belief import BeliefParser
from envharness.core.env import Env
from envharness.core.errors import EnvHarnessError, InputError, ToolError, missing_extra, unknown
from envharness.core.records import Action, Grading, Observation, Score, Step
from envharness.envs.swebench.belief import RepositoryBelief
from envharness.envs.swebench.grading import Grade, Grader
from envharness.envs.swebench.instances import SPLITS, Instance, changed_files, load_instances
from envharness.envs.swebench.recipes import apply_command, completed
from envharness.envs.swebench.tools import TOOLS, statement

# testbed.py imports Docker's client, which is slow to load, and every diagnosis imports every env.
if TYPE_CHECKING:
    from envharness.envs.swebench.testbed import Testbed

MAX_COMMAND_BYTES = 100_000
MAX_OUTPUT_BYTES = 10_000
MAX_PATCH_BYTES = 8 << 20
_SHORTEST_ANSWER = 20
_PRINT_CHECKSUM = "git ls-files -zco --exclude-standard | sort -z | xargs -0 cksum -- 2>&1 | cksum"


class SweBench(Env):
    """The seed changes nothing. An episode's container starts with its first command.

    `image` is a name in which `{instance_id}` is filled in, or a mapping from ids to names.
    """

    splits: ClassVar = SPLITS
    max_steps = 250
    no_effect_text = "Error: the command could not be started. Try again."
    state_doc = (
        "repo: the repository's name. steps: calls so far. exit_code: that of the last command, or "
        "null. submitted: whether the agent has submitted."
    )

    def __init__(
        self,
        data: str | Path | None = None,
        split: str | None = None,
        image: str | Mapping[str, str] | None = None,
        pull: bool = True,
        hints: bool = False,
        command_seconds: float = 60,
        grading_seconds: float = 1800,
        grading_online: bool = False,
    ) -> None:
        if not importlib.util.find_spec("swebench"):
            raise missing_extra("SWE-bench", "swebench")
        _check_options(
            image,
            {"pull": pull, "hints": hints, "grading_online": grading_online},
            {"command_seconds": command_seconds, "grading_seconds": grading_seconds},
        )
        self._instances = load_instances(data, split)
        self._image, self._pull, self._hints = image, pull, hints
        self._command_seconds, self._grading = command_seconds, (grading_seconds, grading_online)
        self._graders: dict[str, Grader] = {}
        self._grader: Grader | None = None
        self._testbed: Testbed | None = None
        self._start = self._goal = self._text = ""
        self._exit_code: int | None = None
        self._submitted: bytes | None = None
        self._grade: Grade | None = None

    def tasks(self) -> list[str]:
        return list(self._instances)

    def task_type(self, task: str) -> str:
        if task not in self._instances:
            raise unknown("swebench task", task, self._instances)
        return self._instances[task].repo

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        self.task_type(task := self.resolve_task(task))
        self.close()
        self._grader = self._exit_code = self._submitted = self._grade = None
        instance = completed(self._instances[task])
        from envharness.envs.swebench.testbed import ensure_image

        ensure_image(image := self._image_of(instance), self._pull)
        self._grader = self._graders.setdefault(task, Grader(instance, image, *self._grading))
        self.steps_taken = 0
        self._goal = self._text = statement(instance, self._hints)
        return self.observe()

    def _image_of(self, instance: Instance) -> str:
        named = self._image
        name = named.get(instance.instance_id) if isinstance(named, Mapping) else named
        return (name or instance.official_image).replace(
            "{instance_id}", instance.instance_id.lower()
        )

    @property
    def _live(self) -> Grader:
        if self._grader is None:
            raise EnvHarnessError("Call reset() first.")
        return self._grader

    def step(self, action: Action | str) -> Step:
        action, image, was_over = Action.of(action), self._live.image, self._submitted is not None
        try:
            if was_over:
                raise ToolError("you have already submitted.")
            if action.name == "bash":
                self._text = self._bash(image, _command_of(action))
                refused = self._exit_code != 0
            elif action.name == "submit" and not action.args:
                self._submitted, self._text, refused = self._patch(), "Submitted.", False
                self.close()
            else:
                raise ToolError('the tools are bash(command="...") and submit.')
        except ToolError as refusal:
            self._text, refused = f"Error: {refusal}", True
        is_over, out_of_steps = self._submitted is not None, self.count_step()
        return Step(
            observation=self.observe(),
            reward=float(not was_over and self.score().success),
            terminated=is_over,
            truncated=out_of_steps and not is_over,
            refused=refused,
        )

    def _bash(self, image: str, command: str) -> str:
        if self._testbed is None:
            from envharness.envs.swebench.testbed import Testbed

            testbed = Testbed(image)
            self._start, self._testbed = testbed.snapshot(), testbed
        done = self._testbed.run(command, self._command_seconds, MAX_OUTPUT_BYTES)
        self._exit_code = done.status
        stopped = f"Error: the command was stopped after {self._command_seconds:g} s."
        return f"{stopped if done.timed_out else f'Exit code {done.status}.'}\n{done.text}".rstrip()

    def _patch(self) -> bytes:
        if self._testbed is None:
            return b""
        done = self._testbed.diff(self._start, MAX_PATCH_BYTES)
        if done.status:
            raise ToolError(f"git cannot list your changes. Repair it first. {done.text[-500:]}")
        if done.skipped:
            raise ToolError(f"your changes exceed {MAX_PATCH_BYTES:,} bytes. Remove large files.")
        return done.head + done.tail

    def observe(self) -> Observation:
        return Observation(text=self._text, goal=self._goal, tools=TOOLS)

    def score(self) -> Score:
        """Success is a submitted patch that resolves the instance."""
        if self._submitted is not None and self._grade is None:
            self._grade = self._live.verdict(self._submitted)
        return Score(success=bool(self._grade and self._grade.resolved))

    def explain_score(self) -> Grading:
        return self._grade.grading if self._grade else Grading(reason="The agent did not submit.")

    def state(self) -> dict[str, Any]:
        return {
            "repo": self._live.instance.repo,
            "steps": self.steps_taken,
            "exit_code": self._exit_code,
            "submitted": self._submitted is not None,
        }

    def close(self) -> None:
        testbed, self._testbed = self._testbed, None
        if testbed:
            testbed.close()

    def solve(self) -> list[Action] | None:
        """Undoes any other change, applies the reference patch, and submits."""
        if self._submitted is not None:
            return [] if self.score().success else None
        gold = self._live.instance.patch
        try:
            present = self._patch().decode()
        except (ToolError, UnicodeError) as error:
            raise EnvHarnessError(f"The solver cannot undo the changes: {error}") from None
        if self._testbed and set(changed_files(present)) == set(changed_files(gold)):
            is_applied = not self._testbed.run(apply_command(gold, "-R", "--check"), 60, 2).status
            if is_applied and _edits(present) == _edits(gold):
                return [Action(name="submit")]
        commands = [*([apply_command(present, "-R")] if present else []), apply_command(gold)]
        return [Action(name="bash", args={"command": "\n".join(commands)}), Action(name="submit")]

    def inspection(self) -> Action:
        return Action(name="bash", args={"command": _PRINT_CHECKSUM})

    def answers(self) -> list[str]:
        """The reference patch's longer new lines, and the tests that it makes pass."""
        instance = self._live.instance
        lines = instance.patch.split("\n")
        old = {line[1:].strip() for line in lines if line.startswith(("-", " "))}
        new = [line[1:].strip() for line in lines if line[:1] == "+" and line[:4] != "+++ "]
        telling = [line for line in new if len(line) >= _SHORTEST_ANSWER and line not in old]
        return [*telling, *instance.FAIL_TO_PASS]

    @classmethod
    def belief_parser(cls) -> BeliefParser:
        return RepositoryBelief()


def _edits(patch: str) -> dict[str, int]:
    """Each line's net count, which is the same however a diff aligns its hunks."""
    net: dict[str, int] = {}
    for line in patch.split("\n"):
        if line[:1] in ("+", "-") and line[:4] not in ("+++ ", "--- "):
            net[line[1:]] = net.get(line[1:], 0) + (1 if line[0] == "+" else -1)
    return {line: count for line, count in net.items() if count}


def _command_of(action: Action) -> str:
    command = action.args.get("command")
    if not isinstance(command, str) or len(action.args) > 1:
        raise ToolError('bash takes one string: bash(command="...").')
    encoded = command.encode(errors="replace")
    if b"\0" in encoded or len(encoded) > MAX_COMMAND_BYTES:
        raise ToolError(f"a command has at most {MAX_COMMAND_BYTES:,} bytes, and no null byte.")
    return encoded.decode()


def _check_options(image: object, switches: dict[str, Any], limits: dict[str, Any]) -> None:
    names = image.values() if isinstance(image, Mapping) else [image or ""]
    if not all(isinstance(n, str) and "{" not in n.replace("{instance_id}", "") for n in names):
        raise InputError(
            "The option `image` is a name such as mine:{instance_id}, or a mapping from instance "
            f"ids to names, not {image!r}."
        )
    for name, value in switches.items():
        if not isinstance(value, bool):
            raise InputError(f"The option `{name}` is true or false, not {value!r}.")
    for name, value in limits.items():
        if not isinstance(value, int | float) or not 0 < value < math.inf:
            raise InputError(f"The option `{name}` is a number above 0, not {value!r}.")
