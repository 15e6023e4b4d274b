"""The `webarena` env."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from envharness.core.errors import InputError, ToolError, unknown
from envharness.core.records import Expected, Observation, Score
from envharness.envs.browser.configs import (
    SITES,
    SPLITS,
    Config,
    load_configs,
    origin,
    site_addresses,
    web_address,
)
from envharness.envs.browser.env import BrowserEnv, Page, chosen_names
from envharness.envs.browser.process import BrowserError, Driver, driver_python
from envharness.envs.browser.tools import PAGE_TOOLS, SITE_TOOLS
from envharness.envs.browser.turns import SiteTurn
from envharness.models.chat import ChatModel
from envharness.models.reasoning import without_reasoning
from envharness.models.settings import DEFAULT_MODEL, ModelSettings

_RESTORE_SECONDS = 1800
_SHORTEST_ANSWER = 4


class WebArena(BrowserEnv):
    """The seed changes nothing. A task that changes a site is played only with a `reset_url`."""

    benchmark = "webarena"
    tools = PAGE_TOOLS + SITE_TOOLS
    splits: ClassVar = SPLITS
    max_steps = 30
    state_doc = BrowserEnv.state_doc + " url: the address of the active tab."

    def __init__(
        self,
        split: str = "train",
        sites: Mapping[str, str] | None = None,
        only: str | Sequence[str] | None = None,
        judge: str | None = None,
        judge_api_base: str | None = None,
        reset_url: str | None = None,
        wait_seconds: float = 1.5,
        read_only: bool = False,
        judge_price: tuple[float, float] | None = None,
    ) -> None:
        if split not in self.splits:
            raise unknown("webarena split", split, self.splits)
        if not isinstance(wait_seconds, int | float) or not 0 <= wait_seconds <= 60:
            raise InputError(f"The option `wait_seconds` is from 0 to 60, not {wait_seconds!r}.")
        if not isinstance(read_only, bool):
            raise InputError(f"The option `read_only` is true or false, not {read_only!r}.")
        super().__init__()
        hosted = set(SITES if only is None else chosen_names("WebArena site", only, list(SITES)))
        self._configs = {
            task: config
            for task, config in load_configs(self._package).items()
            if split in ("all", config.split) and hosted.issuperset(config.sites)
            if not (read_only and config.changes_a_site)
        }
        needed = {site for config in self._configs.values() for site in config.sites}
        self._sites = site_addresses(sites, needed)
        reset_url = reset_url or os.environ.get("WA_FULL_RESET")
        self._reset_url = reset_url and web_address("the reset service", reset_url)
        self._turn = SiteTurn(self._reset_url) if self._reset_url else None
        self._judge = DEFAULT_MODEL if judge == "default" else judge
        self._judge_settings = ModelSettings(
            api_base=judge_api_base and web_address("the judge", judge_api_base),
            api_base_is_from_a_file=True,  # An env's options travel in stacks, protocols and runs.
            temperature=0,
            price=judge_price,
        )
        self.split, self._wait_seconds = split, wait_seconds
        self._sites_are_fresh = False
        self._answer: str | None = None
        self._score: Score | None = None

    def tasks(self) -> list[str]:
        return list(self._configs)

    def task_type(self, task: str) -> str:
        if task not in self._configs:
            if other := load_configs(self._package).get(task):
                raise InputError(
                    f"{task} is in the {other.split} split, and needs {', '.join(other.sites)}. "
                    "Change the option `split`, `only` or `read_only`."
                )
            raise InputError(f"There is no task {task!r}. They are webarena.0 to webarena.811.")
        return "+".join(self._configs[task].sites)

    def why_left_out(self, task: str) -> None:
        """None is: a rate over only some of the tasks is for the user to ask for."""
        self._refuse_lasting_change(task)

    def _refuse_lasting_change(self, task: str) -> None:
        if self._configs[task].changes_a_site and not self._reset_url:
            raise InputError(
                f"{task} changes a site, so later episodes would find its work already done. Give "
                "the option `reset_url`, or keep to the other tasks with read_only=true."
            )

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        self.task_type(task := self.resolve_task(task))
        self._refuse_lasting_change(task)
        return super().reset(task, seed)

    @property
    def _config(self) -> Config:
        return self._configs[self.resolve_task(None)]

    def _prepare(self, driver: Driver) -> None:
        driver.launch(pause=self._wait_seconds * 2 / 3)  # Divided as BrowserGym divides its 1.5 s.
        driver.call("configure", sites=self._sites)

    def _start(self, task: str) -> Page:
        """A task that cannot be judged is not played, or only some of its endings would count."""
        config, self._answer, self._score = self._configs[task], None, None
        if config.needs_judge and not self._judge:
            raise BrowserError(
                f"An LLM judges the answer to {task}. Name one with the option `judge`, such as "
                f"{DEFAULT_MODEL}."
            )
        if config.needs_tokenizer and not self._driver.call("has_tokenizer"):
            raise BrowserError(
                f"The evaluator of {task} needs NLTK's tokenizer data. Fetch it with: "
                f"{driver_python()} -m nltk.downloader punkt_tab"
            )
        if self._turn and not (self._turn.take() and self._sites_are_fresh):
            self._driver.call("restore_sites", url=self._reset_url, seconds=_RESTORE_SECONDS)
            self._sites_are_fresh = True
        self._require_up(config.sites)
        return dict(self._driver.call("start", number=config.number, delay=self._wait_seconds / 3))

    def _require_up(self, sites: list[str]) -> None:
        if site := self._driver.call("site_down", sites=sites):
            raise BrowserError(
                f"The site {site} is down at {self._sites[site]}. Start it, or correct "
                f"WA_{site.upper()} or the option `sites`."
            )

    def _act(self, name: str, args: dict[str, Any]) -> Page:
        self._score = None
        if name in ("send_msg_to_user", "report_infeasible"):
            self._answer = args.get("text", "N/A")
            return self._live | {"done": True, "failure": ""}
        if name == "goto" and origin(args["url"]) not in map(origin, self._sites.values()):
            raise ToolError(f"only these sites can be opened: {', '.join(self._sites.values())}")
        self._keep_turn()
        self._sites_are_fresh = False
        page = super()._act(name, args)
        if page["done"] or "net::ERR_" in page["failure"]:
            self._require_up(self._config.sites)
        if page["done"]:
            self._score = Score(success=False)
            return page | {"tree": "You have left the task's sites, which ends the task."}
        return page

    def _keep_turn(self) -> None:
        if self._turn and not self._turn.take():
            self._sites_are_fresh = False
            if self._config.changes_a_site:
                raise BrowserError(
                    "Another episode has reset the sites since this one began. Play one at a "
                    "time: in training, --set grpo.generation_batch=1."
                )

    def _shown(self, page: Page) -> str:
        tabs = [
            f"Tab {index}{' (active)' if index == page['tab'] else ''}: {title!r} at {url}"
            for index, (title, url) in enumerate(zip(page["titles"], page["urls"], strict=True))
        ]
        return "\n".join([*tabs, "", super()._shown(page)])

    def score(self) -> Score:
        """WebArena's evaluators, on the sites as they are now and on any answer."""
        if self._score is None:
            self._score = Score(success=self._evaluate())
        if self._turn:
            self._turn.give_back()
        return self._score

    def _evaluate(self) -> bool:
        self._live  # noqa: B018
        self._keep_turn()
        answer = self._answer or ""
        has_chance = answer.strip() or not self._config.needs_answer
        if has_chance and self._driver.call("evaluate", answer=answer, judge=self._ask_judge) >= 1:
            return True
        self._require_up(self._config.sites)  # The evaluators take an error page for a wrong one.
        return False

    def _ask_judge(self, messages: list[dict[str, str]]) -> str:
        reply = ChatModel(str(self._judge), self._judge_settings).complete(messages)
        verdict = without_reasoning(reply.text)
        words = (
            ("same", "different") if messages[-1]["content"].startswith("task:") else ("correct",)
        )
        if not any(word in verdict.lower() for word in words):
            raise BrowserError(f"The judge {self._judge} gave no verdict. Choose a stronger one.")
        return verdict

    def expectation(self) -> Expected | None:
        """The reference answer. A task that is checked on a page has none."""
        values = self._config.references.values()
        parts = [part for value in values for part in ([value] if type(value) is str else value)]
        return Expected(answer=", ".join(parts)) if parts else None

    def state(self) -> dict[str, Any]:
        return super().state() | {"url": self._live["urls"][self._live["tab"]]}

    def close(self) -> None:
        super().close()
        if self._turn:
            self._turn.give_back()

    def answers(self) -> list[str]:
        """The reference answers and addresses, apart from those short enough to occur by chance."""
        config = self._config
        found = (config.rules["reference_url"] or "").split(" |OR| ")
        for value in config.references.values():
            found += value if isinstance(value, list) else [value]
        for site, url in self._sites.items():
            found = [answer.replace(f"__{site.upper()}__", url) for answer in found]
        return [answer for answer in found if len(answer) >= _SHORTEST_ANSWER]
