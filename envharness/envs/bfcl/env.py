"""The `bfcl` env."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, ClassVar

from envharness.core.calls import parse_call
from envharness.core.errors import InputError, unknown
from envharness.core.messages import as_meant
from envharness.core.records import Action, Episode, Grading, Observation, Score, Step, Tool
from envharness.core.tool_env.env import ToolEnv
from envharness.core.users import ScriptedUser
from envharness.envs.bfcl.checker import grading_of, verdict
from envharness.envs.bfcl.package import require_package
from envharness.envs.bfcl.solver import as_actions, winning_plan
from envharness.envs.bfcl.tasks import CATEGORIES, Task, all_tasks, task_id
from envharness.envs.bfcl.world import World


class Bfcl(ToolEnv):
    """A user makes one request after another. A message from the agent ends each turn.

    Args:
        split: `test` has every fifth problem, `train` the others, and `all` the leaderboard's 800.
        calls_per_turn: The call of a turn that ends the episode. BFCL stops at the 21st reply.
    """

    splits: ClassVar = ("train", "test", "all")
    no_effect_text = "Error during execution: the service is unavailable. Try again."
    state_doc = (
        "turn: which of the user's requests this is, from 0. calls_in_turn: how many calls it has "
        "had. objects: for each class behind the tools, such as TicketAPI, its attributes now."
    )

    def __init__(self, split: str = "train", calls_per_turn: int = 21) -> None:
        if split not in self.splits:
            raise unknown("bfcl split", split, self.splits)
        if type(calls_per_turn) is not int or calls_per_turn < 1:
            raise InputError(f"calls_per_turn is a whole number from 1, not {calls_per_turn!r}.")
        require_package()
        self.split, self.calls_per_turn = split, calls_per_turn
        self.max_steps = max(
            sum(self._limit(due) + 1 for due in task.ground_truth) for task in all_tasks().values()
        )
        self._unlisted: list[Tool] = []

    # The tasks.

    def tasks(self) -> list[str]:
        return [task.id for task in all_tasks().values() if self.split in ("all", _split_of(task))]

    def task_type(self, task: str) -> str:
        if (found := all_tasks().get(task)) is None:
            raise unknown("bfcl task", task, self.tasks())
        if self.split not in ("all", split := _split_of(found)):
            raise InputError(f"{task} is in the {split} split. Choose that split, or all.")
        return f"multi_turn_{found.category}"

    def cases(self, task: str) -> list[str]:
        return [task_id(category, all_tasks()[task].problem) for category in CATEGORIES]

    # An episode.

    def start(self, task: str, seed: int) -> ScriptedUser:
        self._task = all_tasks()[task]
        self._world = World(self._task)
        self._calls: list[list[Action]] = [[] for _ in self._task.requests]
        self._user = ScriptedUser(self._task.requests)
        return self._user

    @property
    def _turn(self) -> int:
        return len(self._task.requests) - 1 - len(self._user.lines_left)

    def list_tools(self) -> list[Tool]:
        return self._task.tools[self._turn] + self._unlisted

    def call_tool(self, name: str, arguments: dict[str, Any]) -> str:
        self._calls[self._turn].append(call := Action(name=name, args=arguments))
        text, self._failed = self._world.run(call)
        if not self._calls_left():
            self.end_episode()
        return text

    def step(self, action: Action | str) -> Step:
        """Where BFCL's loop differs from a `ToolEnv`'s, this follows BFCL."""
        action = as_meant(Action.of(action), self.observe())
        self._failed = not _is_readable(action)
        if self._failed:  # A reply that cannot be read ends the turn.
            action = Action.say(action.text)
        if action.message is None:  # Any call is tried, even one of a function that is held out.
            self._unlisted = [Tool(name=action.name)]
        try:
            step = super().step(action)
        finally:
            self._unlisted = []
        refused = step.refused or self._failed  # An error keeps BFCL's wording.
        return step.model_copy(update={"observation": self.observe(), "refused": refused})

    def _limit(self, due: list[Action]) -> int:
        """A turn that needs more calls than the limit is won in BFCL by several in one reply."""
        return self.calls_per_turn + (len(due) if len(due) >= self.calls_per_turn else 0)

    def _calls_left(self) -> int:
        return self._limit(self._task.ground_truth[self._turn]) - len(self._calls[self._turn])

    def state(self) -> dict[str, Any]:
        calls = len(self._calls[self._turn])
        return {"turn": self._turn, "calls_in_turn": calls, "objects": self._world.state()}

    # The verdict.

    def score(self) -> Score:
        return Score(success=verdict(self._task, self._calls[: self._turn + 1])["valid"])

    def explain_score(self) -> Grading:
        return grading_of(verdict(self._task, self._calls[: self._turn + 1]))

    def metrics(self, rounds: Sequence[Mapping[str, Score]]) -> dict[str, float]:
        """Each category's accuracy. `overall` is their plain mean, once all four were played."""
        scores = [(all_tasks()[task], score) for each in rounds for task, score in each.items()]
        figures = {}
        for category in CATEGORIES:
            if wins := [score.success for task, score in scores if task.category == category]:
                figures[category] = fmean(wins)
        if len(figures) == len(CATEGORIES):
            figures["overall"] = fmean(figures.values())
        return figures

    def expected_calls(self, task: str) -> list[Action]:
        return as_actions(self._task.ground_truth)

    def solve(self) -> list[Action] | None:
        if len(self.agent_messages()) == len(self._task.requests) or not self._calls_left():
            return [] if self.score().success else None
        return winning_plan(self._task, self._calls[: self._turn + 1], self._calls_left())

    # BFCL's own logs.

    def start_replay(self, episode: Episode) -> bool:
        if episode.task not in all_tasks():
            return False
        split, self.split = self.split, "all"
        try:
            self.reset(episode.task)
        finally:
            self.split = split
        return True

    def translate(self, action: Action, observation: Observation) -> Action:
        return action


def _split_of(task: Task) -> str:
    """Problems are numbered domain by domain, so this takes as many from each."""
    return "test" if task.problem % 5 == 4 else "train"


def _is_readable(action: Action) -> bool:
    is_bare_name = action.text.strip() == action.name and "(" not in action.name
    return bool(action.name and (action.args or is_bare_name or parse_call(action.text)))
