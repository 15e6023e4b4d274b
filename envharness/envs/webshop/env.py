"""`WebShop`: the env, and what it offers to the rest of envharness."""

from __future__ import annotations

import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from envharness.core.env import Env
from envharness.core.errors import InputError, unknown
from envharness.core.protocols import Agent, Component, Detector
from envharness.core.records import Action, Episode, Grading, Observation, Score, Step
from envharness.envs.webshop import site, solver
from envharness.envs.webshop.actions import click, read_command, search
from envharness.envs.webshop.agent import ScriptedAgent
from envharness.envs.webshop.belief import WebShopBelief
from envharness.envs.webshop.catalog import load_catalog, require_extra
from envharness.envs.webshop.data import HOW_TO_GET, find_files
from envharness.envs.webshop.detectors import DETECTORS
from envharness.envs.webshop.flaws import FLAWS, FlawedAgent
from envharness.envs.webshop.goals import Goal
from envharness.envs.webshop.instruction import read_instruction
from envharness.envs.webshop.pages import Place
from envharness.envs.webshop.products import Product
from envharness.envs.webshop.reward import Verdict, judge, reasons
from envharness.envs.webshop.trace import instruction_of, is_webshop

_TEST_GOALS = 500
SPLITS = {"train": slice(_TEST_GOALS, None), "test": slice(_TEST_GOALS), "all": slice(None)}
_PREFIX = "goal-"
_TASK_ID = re.compile(rf"{_PREFIX}(0|[1-9][0-9]{{0,8}})")
_HOW_TO_PLAY = (
    "You are shopping in an online store. Buy the product that best fits the instruction, with the "
    "options that it asks for and within its price. `search[words]` searches for any words that "
    "you choose. `click[name]` clicks a button, a product's code or an option. A product's page "
    "does not show which options you have clicked. `click[buy now]` ends the task."
)


class _Snapshot(NamedTuple):
    task: str
    goal: Goal
    visit: site.Visit
    steps_taken: int


class WebShop(Env):
    """WebShop's 1,000 products. `data` is the folder of its files, by default $WEBSHOP_DATA."""

    splits: ClassVar[tuple[str, ...]] = tuple(SPLITS)
    flaws: ClassVar[Mapping[str, str]] = FLAWS
    no_effect_text = "Invalid action!"
    state_doc = """\
instruction: the task's sentence.
price_limit: the most that it allows, in dollars, or null.
asked_options: the options that it names, such as {"color": "red"}.
page: "search", "results", "product", "description", "features", "reviews" or "receipt".
query: the words of the search that led here. Empty on the search page.
page_number: of the results, from 1. On the search page it is 0.
listed: the products on that page of the results, each with `asin`, `title` and `prices` \
(one, or the ends of a range).
product: the product that is open, with those keys and `options` (the values of each), or null.
chosen: the options that have been clicked, by name.
steps: the steps that the agent has taken."""

    def __init__(
        self, split: str = "train", data: str | Path | None = None, only_winnable: bool = False
    ) -> None:
        if not isinstance(split, str) or split not in SPLITS:
            raise unknown("WebShop split", split, SPLITS)
        if not isinstance(only_winnable, bool):
            raise InputError(f"only_winnable must be true or false, not {only_winnable!r}.")
        require_extra()
        self.split, self.only_winnable = split, only_winnable
        self._catalog = load_catalog(find_files(data))
        self._numbers = range(len(self._catalog.goals))[SPLITS[split]]
        self._goal: Goal | None = None
        self._visit = site.Visit()

    def tasks(self) -> list[str]:
        left_out = solver.unwinnable(self._catalog) if self.only_winnable else ()
        return [f"{_PREFIX}{number}" for number in self._numbers if number not in left_out]

    def task_type(self, task: str) -> str:
        return self._goal_of(task).product.category

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        """The shop holds no chance, so `seed` changes nothing."""
        task = self.resolve_task(task)
        goal = self._goal_of(task)
        if _number_of(task) not in self._numbers:
            other = "test" if self.split == "train" else "train"
            raise InputError(
                f"The task {task!r} is in the split {other!r}, not {self.split!r}. "
                f"Build the env with split={other!r}."
            )
        self.restore(_Snapshot(task, goal, site.Visit(), 0))
        return self.observe()

    def step(self, action: Action | str) -> Step:
        self._running()
        moved = site.after(self._visit, read_command(str(action)), self._catalog)
        self._visit = moved or self._visit
        verdict, out_of_steps = self._verdict(), self.count_step()
        return Step(
            observation=self.observe(),
            reward=verdict.reward if verdict and moved else 0.0,
            terminated=verdict is not None,
            truncated=out_of_steps and verdict is None,
            refused=moved is None,
            info={},
        )

    def observe(self) -> Observation:
        goal, visit, verdict = self._running(), self._visit, self._verdict()
        instruction = goal.instruction
        # Any words can be searched for. As in WebShop's own baseline, the list has the task's.
        commands = [search(goal.request)] if visit.place is Place.SEARCH else []
        return Observation(
            text=site.receipt_text(visit, verdict.reward)
            if verdict
            else site.page_text(visit, instruction),
            goal=instruction,
            commands=commands or list(map(click, site.clickable(visit))),
            tools=[],
            data={},
            system_prompt=_HOW_TO_PLAY,
        )

    def score(self) -> Score:
        reward = verdict.reward if (verdict := self._verdict()) else 0.0
        return Score(success=reward == 1, value=reward)

    def explain_score(self) -> Grading:
        if (verdict := self._verdict()) is None:
            return Grading(reason="Nothing was bought.")
        return Grading(reason=reasons(verdict, dict(self._visit.chosen)))

    def metrics(self, rounds: Sequence[Mapping[str, Score]]) -> dict[str, float]:
        values = [score.value for scores in rounds for score in scores.values()]
        return {"mean_score": statistics.fmean(values)} if values else {}

    def state(self) -> dict[str, Any]:
        goal, visit = self._running(), self._visit
        product = visit.product and _as_shown(visit.product) | {
            "options": {name: list(values) for name, values in visit.product.options.items()}
        }
        return {
            "instruction": goal.instruction,
            "price_limit": goal.price_limit,
            "asked_options": dict(goal.options),
            "page": visit.place.value,
            "query": visit.query,
            "page_number": visit.page,
            "listed": list(map(_as_shown, visit.listed)),
            "product": product,
            "chosen": dict(visit.chosen),
            "steps": self.steps_taken,
        }

    def __repr__(self) -> str:
        return f"WebShop(split={self.split!r}{', only_winnable=True' * self.only_winnable})"

    def solve(self) -> list[Action] | None:
        goal = self._running()
        if self._visit.place is Place.RECEIPT:
            return [] if self.score().success else None
        plan = solver.solve(self._catalog, goal, self._visit)
        return None if plan is None else [Action(text=action) for action in plan]

    def answers(self) -> list[str]:
        """The code of each product that can win."""
        return [product.asin for product in solver.winners(self._catalog, self._running())]

    def snapshot(self) -> object:
        return _Snapshot(self.resolve_task(None), self._running(), self._visit, self.steps_taken)

    def restore(self, snapshot: Any) -> None:
        if not isinstance(snapshot, _Snapshot):
            raise InputError("restore() takes what WebShop.snapshot() returned.")
        task, self._goal, self._visit, self.steps_taken = snapshot
        self.resolve_task(task)

    def start_replay(self, episode: Episode) -> bool:
        """By the instruction, with the log's own price limit: WebShop draws those anew each run."""
        logged = read_instruction(instruction_of(episode))
        number = self._catalog.numbers.get(logged.request.lower())
        if number is not None:
            goal = self._catalog.goals[number]._replace(price_limit=logged.price_limit)
            self.restore(_Snapshot(f"{_PREFIX}{number}", goal, site.Visit(), 0))
        return number is not None

    def translate(self, action: Action, observation: Observation) -> Action:
        return action

    def scripted_agent(self, seed: int, flaws: Mapping[str, float]) -> Agent:
        return FlawedAgent(seed, flaws) if flaws else ScriptedAgent()

    @classmethod
    def belief_parser(cls) -> WebShopBelief:
        return WebShopBelief()

    @classmethod
    def recognises(cls, episode: Episode) -> bool:
        return is_webshop(episode)

    @classmethod
    def detectors(cls) -> Sequence[Detector]:
        return DETECTORS

    @classmethod
    def components(cls) -> Sequence[Component]:
        from envharness.envs.webshop.components import COMPONENTS

        return COMPONENTS

    @classmethod
    def download(
        cls,
        folder: Path | None = None,
        url: str | None = None,
        progress: Callable[[int, int | None], None] | None = None,
    ) -> Path:
        """Checks the files if they are there, and otherwise says how to get them."""
        if url:
            raise InputError(f"WebShop's files cannot be fetched from a mirror. {HOW_TO_GET}")
        files = find_files(folder)
        require_extra()
        return load_catalog(files).files.products.parent

    def _goal_of(self, task: str) -> Goal:
        goals = self._catalog.goals
        if (number := _number_of(task)) not in range(len(goals)):
            raise InputError(
                f"Unknown WebShop task {task!r:.80}. The ids go from {_PREFIX}0 to "
                f"{_PREFIX}{len(goals) - 1}."
            )
        return goals[number]

    def _running(self) -> Goal:
        if self._goal is None:
            raise InputError("No WebShop episode is running. Call reset() first.")
        return self._goal

    def _verdict(self) -> Verdict | None:
        place, product = self._visit.place, self._visit.product
        if place is not Place.RECEIPT or product is None:
            return None
        chosen = [value for _, value in self._visit.chosen]
        return judge(self._running(), product, self._catalog.prices[product.asin], chosen)


def _number_of(task: object) -> int:
    """-1 for what is not a task's id."""
    found = _TASK_ID.fullmatch(task) if isinstance(task, str) else None
    return int(found[1]) if found else -1


def _as_shown(product: Product) -> dict[str, Any]:
    return {"asin": product.asin, "title": product.title, "prices": list(product.prices)}
