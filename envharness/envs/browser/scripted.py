"""A script that plays MiniWoB++'s simple forms, from the task statement and the tree alone."""

import ast
import contextlib
import itertools
import random
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from envharness.core.errors import EnvHarnessError
from envharness.core.records import Action, Observation
from envharness.layers.link import HANDOFF_NOTICE

FLAWS = {
    "ignored_error": "After an action fails, goes on as if it had worked.",
    "early_stop": "After an action fails, submits the form as it is.",
}
_NODE = re.compile(r"""\t*(?:\[(\w+)\] )?(\w+)(?: ('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"))?(.*)""")


class Node(NamedTuple):
    bid: str
    role: str
    name: str
    rest: str


def nodes_in(text: str) -> list[Node]:
    nodes = []
    for found in filter(None, map(_NODE.fullmatch, text.split("\n"))):
        try:
            name = ast.literal_eval(found[3]) if found[3] else ""
        except (ValueError, SyntaxError):
            continue
        nodes.append(Node(found[1] or "", found[2], name, found[4]))
    return nodes


def _click(nodes: list[Node], role: str, name: str | None = None) -> Action:
    bid = [n.bid for n in nodes if n.role == role and name in (None, n.name)][0]  # noqa: RUF015
    return Action(name="click", args={"bid": bid})


def _press_button(nodes: list[Node], name: str) -> Iterator[Action]:
    yield _click(nodes, "button", name)


def _follow_link(nodes: list[Node], text: str) -> Iterator[Action]:
    links = [n._replace(name=inside.name) for n, inside in itertools.pairwise(nodes)]
    yield _click([link for link in links if "clickable" in link.rest], "generic", text)


def _type(nodes: list[Node], *values: str) -> Iterator[Action]:
    fields = [node for node in nodes if node.role == "textbox"]
    for field, value in zip(fields, itertools.cycle(values)):
        yield Action(name="fill", args={"bid": field.bid, "value": value})
    yield _click(nodes, "button")


def _tick(nodes: list[Node], names: str) -> Iterator[Action]:
    for node in nodes:
        if node.role in ("checkbox", "radio") and node.name in names.split(", "):
            yield Action(name="click", args={"bid": node.bid})
    yield _click(nodes, "button")


def _choose(nodes: list[Node], option: str) -> Iterator[Action]:
    bid = _click(nodes, "combobox").args["bid"]
    yield Action(name="select_option", args={"bid": bid, "options": [option]})
    yield _click(nodes, "button")


_TICKING = r"Select (.+) and click Submit\."
KINDS: dict[str, tuple[str, Callable[..., Iterator[Action]]]] = {
    "choose-list": (r"Select (.+) from the list and click Submit\.", _choose),
    "click-button": (r'Click on the "(.+)" button\.', _press_button),
    "click-checkboxes": (_TICKING, _tick),
    "click-link": (r'Click on the link "(.+)"\.', _follow_link),
    "click-option": (_TICKING, _tick),
    "enter-password": (
        r'Enter the password "(.+)" into both text fields and press submit\.',
        _type,
    ),
    "enter-text": (r'Enter "(.+)" into the text field and press Submit\.', _type),
    "login-user": (r'Enter the username "(.+)" and the password "(.+)" into .* login\.', _type),
}


def _plan(observation: Observation) -> list[Action]:
    for pattern, steps in KINDS.values():
        if asked := re.fullmatch(pattern, observation.goal):
            with contextlib.suppress(IndexError):  # The page lacks what that kind has.
                return list(steps(nodes_in(observation.text), *asked.groups()))
    raise EnvHarnessError(
        f"The scripted agent cannot play {observation.goal!r}. Give the option kinds=scripted."
    )


class FormFiller:
    """After an error it looks at the page again, since the action may have worked all the same."""

    def __init__(self, seed: int, flaws: Mapping[str, float]) -> None:
        self._rng, self._flaws = random.Random(seed), flaws
        self._todo: list[Action] = []
        self._sent: Action | None = None
        self._is_checking = False

    def act(self, observation: Observation) -> Action:
        failed = "RootWebArea" not in observation.text or observation.text.startswith("Error")
        if self._sent is None or HANDOFF_NOTICE in observation.text:
            page = observation.text.rpartition(HANDOFF_NOTICE)[2].rpartition("RootWebArea")[2]
            self._todo = _plan(observation.model_copy(update={"text": page}))
            self._todo = [a for a in self._todo if not _is_ticked(a, page)]
            self._is_checking = False
        elif self._is_checking:
            self._is_checking = failed
            if not failed and not _is_ticked(self._sent, observation.text):
                self._todo.insert(0, self._sent)
        elif failed and self._todo and self._slips("early_stop"):
            self._todo = self._todo[-1:]
        elif failed:
            self._is_checking = not (self._todo and self._slips("ignored_error"))
        if self._is_checking or not self._todo:
            return Action(name="noop")
        self._sent = self._todo.pop(0)
        return self._sent

    def _slips(self, flaw: str) -> bool:
        return self._rng.random() < self._flaws.get(flaw, 0)


def _is_ticked(action: Action, page: str) -> bool:
    return any(n.bid == action.args["bid"] and "checked='true'" in n.rest for n in nodes_in(page))
