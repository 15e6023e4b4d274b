"""The `miniwob` env."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import ClassVar

from envharness.core.errors import InputError, unknown
from envharness.core.protocols import Agent
from envharness.core.records import Score
from envharness.envs.browser import scripted
from envharness.envs.browser.env import BrowserEnv, Page, chosen_names
from envharness.envs.browser.process import Driver, driver_python
from envharness.envs.browser.tools import PAGE_TOOLS

_NUMBERS = {"train": range(100), "test": range(100, 125)}


@functools.cache
def _kinds(python: str) -> dict[str, bool]:
    with contextlib.closing(Driver("miniwob")) as driver:
        return dict(driver.call("kinds"))


class MiniWob(BrowserEnv):
    """A task is a kind of page and the number that seeds it: `click-button/7`.

    The episode's seed changes nothing. `kinds="scripted"` means those that the script can play.
    """

    benchmark = "miniwob"
    tools = PAGE_TOOLS
    splits: ClassVar = tuple(_NUMBERS)
    flaws: ClassVar[Mapping[str, str]] = scripted.FLAWS
    max_steps = 15

    def __init__(self, split: str = "train", kinds: str | Sequence[str] | None = None) -> None:
        if split not in self.splits:
            raise unknown("miniwob split", split, self.splits)
        super().__init__()
        known = _kinds(driver_python())
        if kinds is None:
            kinds = [kind for kind, is_repeatable in known.items() if is_repeatable]
        named = list(scripted.KINDS) if kinds == "scripted" else kinds
        chosen = chosen_names("kind of miniwob task", named, list(known))
        self.split = split
        self._tasks = {f"{kind}/{number}": kind for kind in chosen for number in _NUMBERS[split]}

    def tasks(self) -> list[str]:
        return list(self._tasks)

    def task_type(self, task: str) -> str:
        if task not in self._tasks:
            numbers = _NUMBERS[self.split]
            raise InputError(
                f"{self!r} has no task {task!r}. A task is one of its `kinds` and a number from "
                f"{numbers[0]} to {numbers[-1]}, such as {next(iter(self._tasks))}."
            )
        return self._tasks[task]

    def _start(self, task: str) -> Page:
        kind, number = task.split("/")
        package = str(self._package)
        return dict(self._driver.call("start", kind=kind, number=int(number), package=package))

    def score(self) -> Score:
        """Success is a reward above 0, as in BrowserGym. `value` is that reward, with no clock."""
        return Score(success=self._live.get("won", False), value=self._live.get("value", 0))

    def scripted_agent(self, seed: int, flaws: Mapping[str, float]) -> Agent:
        return scripted.FormFiller(seed, flaws)
