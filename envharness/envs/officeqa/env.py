"""The `officeqa` env."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from envharness.core.env import Env
from envharness.core.errors import EnvHarnessError, ToolError, unknown
from envharness.core.records import Action, Expected, Observation, Score, Step
from envharness.envs.data_folders import data_folder
from envharness.envs.officeqa import dataset
from envharness.envs.officeqa.documents import (
    GLOB_HITS,
    GREP_HITS,
    MAX_READ_LINES,
    READ_LINES,
    Documents,
)
from envharness.envs.officeqa.scoring import GRADERS, normalised
from envharness.envs.tool_calls import checked_arguments, tool

_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
TOOLS = [
    tool("glob", f"List up to {GLOB_HITS} documents by name, such as *1941*.txt.", pattern=_TEXT),
    tool(
        "grep",
        f"Find up to {GREP_HITS} lines that hold a text, in any case. It is not a regular "
        "expression. `path` is a document or a folder; without it, all are searched.",
        ["path"],
        pattern=_TEXT,
        path=_TEXT,
    ),
    tool(
        "read",
        f"Read `limit` lines ({READ_LINES}; at most {MAX_READ_LINES}) from line `start` (1).",
        ["start", "limit"],
        path=_TEXT,
        start=_NUMBER,
        limit=_NUMBER,
    ),
    tool("answer", "Finish. Give the answer alone, with no explanation.", text=_TEXT),
]


class OfficeQA(Env):
    """`data` holds the questions. The documents are the .txt files in `docs`, or else in `data`.

    `grader` is "benchmark", or "paper" for the looser rule of the EnvHarness paper.
    """

    splits: ClassVar = ("all", "train", "val", "test")
    max_steps = 30
    no_effect_text = "Error: the documents are unavailable. Try again."
    state_doc = (
        "steps: calls so far. source_files: the documents that the task names. documents_read: "
        "the paths given to read so far. answered: whether the agent has answered."
    )

    def __init__(
        self,
        data: str | Path | None = None,
        split: str = "all",
        docs: str | Path | None = None,
        grader: str = "benchmark",
    ) -> None:
        if str(grader) not in GRADERS:
            raise unknown("officeqa grader", grader, GRADERS)
        self._grade = GRADERS[grader]
        if split not in self.splits:
            raise unknown("officeqa split", split, self.splits)
        folder = data_folder(data, "OFFICEQA_DATA", dataset.INDEX, dataset.HOW_TO_GET)
        self._questions = dataset.read_questions(folder, split)
        self._documents = Documents(Path(str(docs)).expanduser() if docs else folder)
        self._text = self._goal = ""
        self._read: list[str] = []
        self._verdict: Score | None = None

    def tasks(self) -> list[str]:
        return list(self._questions)

    def task_type(self, task: str) -> str:
        return self._question(task).difficulty

    def _question(self, task: str | None = None) -> dataset.Question:
        task = self.resolve_task(None) if task is None else task
        if task not in self._questions:
            raise unknown("officeqa task", task, self._questions)
        return self._questions[task]

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        question = self._question(task := self.resolve_task(task))
        if absent := [name for name in question.source_files if not self._documents.named(name)]:
            raise EnvHarnessError(
                f"The question {task!r} needs the document {absent[0]!r}, which is missing. "
                f"{dataset.HOW_TO_GET}"
            )
        self.steps_taken, self._read, self._verdict = 0, [], None
        sources = ", ".join(question.source_files)
        self._text = self._goal = (
            f"{question.text}\n\nFind that out from the documents, then call answer."
            + (f"\nSource files: {sources}" if sources else "")
        )
        return self.observe()

    def step(self, action: Action | str) -> Step:
        if not self._goal:
            raise EnvHarnessError("Call reset() first.")
        try:
            self._text, refused = self._call(Action.of(action)), False
        except ToolError as refusal:
            self._text, refused = f"Error: {refusal}", True
        out_of_steps = self.count_step()
        return Step(
            observation=self.observe(),
            reward=float(not refused and self.score().success),
            terminated=bool(self._verdict),
            truncated=out_of_steps and not self._verdict,
            refused=refused,
        )

    def _call(self, action: Action) -> str:
        if self._verdict:
            raise ToolError("the question is already answered.")
        if action.name == "answer" and type(number := action.args.get("text")) in (int, float):
            action = Action(name="answer", args={**action.args, "text": str(number)})
        args = checked_arguments(action, TOOLS)
        if action.name == "answer":
            self._verdict = self._grade(args["text"], self._question().answer)
            return "Answered."
        reply: str = getattr(self._documents, action.name)(**args)
        if action.name == "read" and args["path"] not in self._read:
            self._read.append(args["path"])
        return reply

    def observe(self) -> Observation:
        return Observation(text=self._text, goal=self._goal, tools=TOOLS)

    def score(self) -> Score:
        return self._verdict or Score(success=False)

    def expectation(self) -> Expected:
        return Expected(answer=self._question().answer)

    def state(self) -> dict[str, Any]:
        return {
            "steps": self.steps_taken,
            "source_files": list(self._question().source_files),
            "documents_read": list(self._read),
            "answered": bool(self._verdict),
        }

    def solve(self) -> list[Action] | None:
        """Gives the stored answer. That tests the verifier, and shows no way to find it."""
        if self._verdict:
            return [] if self._verdict.success else None
        return [Action(name="answer", args={"text": self._question().answer})]

    def answers(self) -> list[str]:
        answer = self._question().answer
        bare = answer.lstrip("$").split()[0] if len(normalised(answer).split()) == 1 else answer
        return [form for form in dict.fromkeys((answer, normalised(answer), bare)) if form]

    def metrics(self, rounds: Sequence[Mapping[str, Score]]) -> dict[str, float]:
        if not (scores := [score for scored in rounds for score in scored.values()]):
            return {}
        return {
            "exact match": statistics.fmean(score.success for score in scores),
            "F1": statistics.fmean(score.value for score in scores),
        }
