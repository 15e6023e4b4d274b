"""What the browser envs share: a driver, tool calls, and the accessibility tree as text."""

from abc import abstractmethod
from typing import Any, ClassVar

from envharness.core.env import Env
from envharness.core.errors import EnvHarnessError, InputError, ToolError, unknown
from envharness.core.records import Action, Observation, Step, Tool
from envharness.core.text import shortened
from envharness.envs.browser.process import Driver, driver_python, package_folder
from envharness.envs.browser.tools import read_call

MAX_TREE = 200_000
Page = dict[str, Any]
"""The driver's reply to a reset or an action."""


class BrowserEnv(Env):
    """The browser starts at the first reset, and stays until `close`."""

    benchmark: ClassVar[str]
    tools: ClassVar[list[Tool]]
    no_effect_text = "Error: the page did not respond. Try again."
    state_doc = "steps: calls so far. tabs: how many are open. over: whether the episode has ended."

    def __init__(self) -> None:
        self._package = package_folder(driver_python(), self.benchmark)
        self._running: Driver | None = None
        self._page: Page | None = None
        self._goal = self._text = ""
        self._over = False

    @abstractmethod
    def _start(self, task: str) -> Page: ...

    def _prepare(self, driver: Driver) -> None:
        """Once for each driver."""
        driver.launch()

    def _act(self, name: str, args: dict[str, Any]) -> Page:
        for key, value in args.items():
            if key.endswith("bid") and f"[{value}] " not in self._live["tree"]:
                raise ToolError(f"the page shows no element with the id {value!r}.")
        return dict(self._driver.call("act", name=name, args=args))

    def _shown(self, page: Page) -> str:
        return shortened(page["tree"], MAX_TREE)

    @property
    def _driver(self) -> Driver:
        if self._running is None or not self._running.close.alive:
            raise EnvHarnessError("The browser is closed. Call reset().")
        return self._running

    @property
    def _live(self) -> Page:
        if self._page is None:
            raise EnvHarnessError("Call reset() first.")
        return self._page

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        self.task_type(task := self.resolve_task(task))
        self._page = None
        if self._running is None or not self._running.close.alive:
            self._running = Driver(self.benchmark)
            try:
                self._prepare(self._running)
            except BaseException:
                self.close()
                raise
        self._page = self._start(task)
        self.steps_taken, self._over = 0, False
        self._goal = self._page["goal"]
        self._text = f"Task: {self._goal}\n\n{self._shown(self._page)}"
        return self.observe()

    def step(self, action: Action | str) -> Step:
        page, was_over = self._live, self._over
        try:
            if was_over:
                raise ToolError("the episode is over.")
            page = self._page = self._act(*read_call(Action.of(action), self.tools))
            failure, self._over = page["failure"], page["done"]
        except ToolError as refusal:
            failure = str(refusal)
        self._text = (f"Error: {shortened(failure, 400)}\n\n" if failure else "") + self._shown(
            page
        )
        out_of_steps = self.count_step()
        return Step(
            observation=self.observe(),
            reward=float(self._over and not was_over and self.score().success),
            terminated=self._over,
            truncated=out_of_steps and not self._over,
            refused=bool(failure),
        )

    def observe(self) -> Observation:
        return Observation(text=self._text, goal=self._goal, tools=self.tools)

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps_taken, "tabs": len(self._live["urls"]), "over": self._over}

    def close(self) -> None:
        driver, self._running = self._running, None
        if driver:
            driver.close()


def chosen_names(kind: str, given: object, known: list[str]) -> list[str]:
    """An option that is a list of names, or names with commas between them."""
    names = given.split(",") if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not names:
        raise InputError(f"Name each {kind} in a list, or with commas between them, not {given!r}.")
    names = list(dict.fromkeys(str(name).strip() for name in names))
    if strange := [name for name in names if name not in known]:
        raise unknown(kind, strange[0], known)
    return names
