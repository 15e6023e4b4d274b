# mypy: disable-error-code="import-untyped, import-not-found"
"""MiniWoB++'s pages, from the files in the `miniwob` package. Each page judges itself."""

import functools
from pathlib import Path
from typing import Any

from browsergym.miniwob import ALL_MINIWOB_TASKS

from .session import Session

_TASKS = {task.subdomain: task for task in ALL_MINIWOB_TASKS}


def kinds() -> dict[str, bool]:
    """Each kind of task, and whether a seed fixes it."""
    return {name: not task.nondeterministic for name, task in _TASKS.items()}


class MiniWobSession(Session):
    hidden_properties = ("url",)  # Paths on this machine.

    def start(self, kind: str, number: int, package: str) -> dict[str, Any]:
        pages = Path(package, "html", "miniwob").as_uri() + "/"
        make_task = functools.partial(_TASKS[kind], base_url=pages)
        if not (gym := self.gym):
            return self.begin(make_task, number, 0, offline=True)
        # The pages store nothing, so a cleared tab is as clean as a new context, and much cheaper.
        tab, *others = gym.context.pages
        for other in others:
            other.close()
        tab.goto("about:blank")
        tab.mouse.up()
        tab.mouse.move(-1, -1)
        gym.page, gym.page_history, gym.task = tab, {tab: None}, make_task(number)
        gym.goal_object = [{"type": "text", "text": gym.task.setup(tab)[0]}]
        gym.last_action_error = ""
        gym._wait_dom_loaded()
        return self.view(gym._get_obs())

    def outcome(self, reward: float, info: dict[str, Any]) -> dict[str, Any]:
        return {"won": reward > 0, "value": max(0, min(1, info.get("RAW_REWARD_GLOBAL", 0)))}


def open_session(pipe: object) -> Session:
    return MiniWobSession()
