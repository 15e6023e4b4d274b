# mypy: disable-error-code="import-untyped, import-not-found"
"""A BrowserGym episode, with its observations as text."""

import contextlib
from typing import Any

from browsergym.core.action.highlevel import HighLevelActionSet
from browsergym.core.env import BrowserEnv
from browsergym.utils.obs import IGNORED_AXTREE_PROPERTIES, flatten_axtree_to_str
from playwright.sync_api import Error as PlaywrightError

from .chromium import SETTLE, WarmChromium

# With BrowserGym's half second, a sound click fails on a busy machine.
_ACTIONS = HighLevelActionSet().python_includes.replace("timeout=500", "timeout=3000")
_NOISE = ("LineBreak", "InlineTextBox")  # A newer Chromium repeats each line of text in one.


class Session:
    hidden_properties: tuple[str, ...] = ()

    def __init__(self) -> None:
        self._chromium: WarmChromium | None = None
        self.gym: Any = None

    def launch(self, program: str | None, pause: float) -> None:
        self._chromium = WarmChromium(program, pause)

    def begin(self, task: Any, seed: int, delay: float, **context: Any) -> dict[str, Any]:
        if self.gym:
            self.gym.close()
        self.gym = BrowserEnv(
            task, action_mapping=None, pre_observation_delay=delay, pw_context_kwargs=context
        )
        wait_for_load = self.gym._wait_dom_loaded

        def settle() -> None:
            wait_for_load()
            with contextlib.suppress(PlaywrightError):  # The page may be on its way out.
                self.gym.page.evaluate(SETTLE)
            wait_for_load()

        self.gym._wait_dom_loaded = settle
        return self.view(self.gym.reset(seed=seed)[0])

    def act(self, name: str, args: dict[str, Any]) -> dict[str, Any]:
        """The env has checked `name` and `args` against its tools."""
        seen, reward, done, _, info = self.gym.step(f"{_ACTIONS}\n{name}(**{args!r})")
        return self.view(seen) | {"done": bool(done), **self.outcome(reward, info["task_info"])}

    def outcome(self, reward: float, info: dict[str, Any]) -> dict[str, Any]:
        """What the task's own check of a step adds to the reply."""
        return {}

    def view(self, seen: dict[str, Any]) -> dict[str, Any]:
        for node in seen["axtree_object"]["nodes"]:
            # A clickable span would be left out, as any generic node without a property is.
            extra = seen["extra_element_properties"].get(node.get("browsergym_id"), {})
            if extra.get("clickable") and node["role"]["value"] == "generic":
                mark = {"name": "clickable", "value": {"value": True}}
                node.setdefault("properties", []).append(mark)
        hidden = (*IGNORED_AXTREE_PROPERTIES, *self.hidden_properties)
        tree = flatten_axtree_to_str(
            seen["axtree_object"], ignored_roles=_NOISE, ignored_properties=hidden
        )
        return {
            "goal": seen["goal"],
            "tree": tree,
            "urls": seen["open_pages_urls"],
            "titles": seen["open_pages_titles"],
            "tab": int(seen["active_page_index"][0]),
            "failure": seen["last_action_error"].split("\n")[0],  # The rest is a timed call log.
        }

    def close(self) -> None:
        if self._chromium:
            self._chromium.quit()
