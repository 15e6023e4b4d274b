# mypy: disable-error-code="import-untyped, import-not-found"
"""WebArena's logins and start pages, from BrowserGym, and its own evaluators."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import nltk
import requests

from .serve import Pipe
from .session import Session

nltk.download = lambda *args, **kwargs: False  # Importing BrowserGym's WebArena would fetch data.

from browsergym.webarena.instance import ENV_VARS, WebArenaInstance  # noqa: E402
from browsergym.webarena.task import GenericWebArenaTask  # noqa: E402

_UNSET = "todo"
"""BrowserGym's word for a site that has no address."""


class WebArenaSession(Session):
    def __init__(self, pipe: Pipe) -> None:
        super().__init__()
        self._pipe = pipe
        self._sites: dict[str, str] = {}

    def configure(self, sites: dict[str, str]) -> None:
        """WebArena reads the addresses once, as it is imported."""
        self._sites = sites
        os.environ.update({f"WA_{key}": sites.get(key.lower(), _UNSET) for key in ENV_VARS})
        WebArenaInstance()
        from webarena.evaluation_harness import helper_functions

        helper_functions.generate_from_openai_chat_completion = lambda messages, **_: (
            self._pipe.ask_judge(messages)
        )

    def has_tokenizer(self) -> bool:
        try:
            nltk.word_tokenize("0")
        except LookupError:
            return False
        return True

    def site_down(self, sites: list[str]) -> str | None:
        for site in sites:
            try:
                status = requests.get(self._sites[site], timeout=60).status_code
            except requests.RequestException:
                return site
            if status >= 500:
                return site
        return None

    def restore_sites(self, url: str) -> None:
        os.environ["WA_FULL_RESET"] = url
        WebArenaInstance().full_reset()

    def start(self, number: int, delay: float) -> dict[str, Any]:
        def make_task(seed: int) -> Any:
            task = GenericWebArenaTask(seed, task_id=number)
            task.validate = self._check_tabs
            return task

        try:
            return self.begin(make_task, 0, delay)
        finally:
            if self.gym and (written := getattr(self.gym.task, "config_file", None)):
                Path(written).unlink()  # It holds the answers, and would be left in /tmp.

    def _check_tabs(self, page: Any, messages: object) -> tuple[float, bool, str, dict[str, Any]]:
        """BrowserGym's own check would also run the evaluators, and so the judge, at each step."""
        allowed = {"", "newtab", *(urlsplit(url).netloc for url in self._sites.values())}
        has_left = any(urlsplit(tab.url).netloc not in allowed for tab in page.context.pages)
        return 0, has_left, "", {}

    def evaluate(self, answer: str) -> float:
        """Unlike BrowserGym, it does not take an evaluator's failed assertion for a score of 0."""
        from webarena.evaluation_harness.helper_functions import PseudoPage

        task, page = self.gym.task, self.gym.page
        if "__last_url__" in str(task.config["eval"]):
            # The evaluator pastes the address into Python source, between single quotes.
            page = PseudoPage(page, page.url.replace("'", "%27").replace("\\", "%5C"))
        with self._tabs_kept(), self._config_file() as path:
            return float(task.evaluator([{}, {"answer": answer}], path, page, None))

    @contextlib.contextmanager
    def _config_file(self) -> Iterator[str]:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "task.json")).write_text(json.dumps(self.gym.task.config))
            yield str(path)

    @contextlib.contextmanager
    def _tabs_kept(self) -> Iterator[None]:
        gym = self.gym
        active, history, tabs = gym.page, gym.page_history.copy(), list(gym.context.pages)
        try:
            yield
        finally:
            for tab in set(gym.context.pages).difference(tabs):
                tab.close()
            gym.page, gym.page_history = active, history


def open_session(pipe: Pipe) -> Session:
    return WebArenaSession(pipe)
