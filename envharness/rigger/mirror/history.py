"""The facts about a call that a fault's rate may depend on.

Fitting and playing both get them here, so that a rate means the same in both.
"""

from collections import Counter
from collections.abc import Collection, Mapping

from envharness.core.records import Action

Facts = dict[str, float | str]

BURST_FACTS = ("burst", "faults_in_a_row", "tool_burst", "same_call_burst", "burst_age")
_OTHER_FACTS = ("struck", "quiet", "call", "tool_call", "same_call", "previous")
_OF_THE_ACTION = ("arg:", "size:", "word:")
_LONGEST_VALUE = 40


def check_fact(name: str) -> None:
    if name not in (*BURST_FACTS, *_OTHER_FACTS) and not name.startswith(_OF_THE_ACTION):
        known = ", ".join([*BURST_FACTS, *_OTHER_FACTS, "arg:NAME", "size:NAME", "word:N"])
        raise ValueError(f"there is no fact {name!r}. The facts are: {known}")


class History:
    """One episode's calls so far. It is told which tools each group of faults can strike."""

    def __init__(self, tools_by_group: Mapping[str, Collection[str]]) -> None:
        self._tools_by_group = tools_by_group
        self.faults_in_a_row = 0
        self._calls, self._previous = 0, ""
        self._calls_of_tool, self._calls_of_text = Counter[str](), Counter[str]()
        self._struck, self._burst = Counter[str](), Counter[str]()
        self._tool_burst = Counter[tuple[str, str]]()
        self._same_call_burst = Counter[tuple[str, str]]()
        self._burst_began, self._last_struck = Counter[str](), Counter[str]()

    def add(self, action: Action, struck_by: str | None) -> None:
        self._calls += 1
        self._previous = action.name
        self._calls_of_tool[action.name] += 1
        self._calls_of_text[action.text] += 1
        self.faults_in_a_row = 0 if struck_by is None else self.faults_in_a_row + 1
        for group, tools in self._tools_by_group.items():
            if group == struck_by:
                if not self._burst[group]:
                    self._burst_began[group] = self._calls
                self._last_struck[group] = self._calls
                self._struck[group] += 1
                self._burst[group] += 1
                self._tool_burst[group, action.name] += 1
                self._same_call_burst[group, action.text] += 1
            elif action.name in tools:
                self._burst[group] = 0
                self._tool_burst[group, action.name] = 0
                self._same_call_burst[group, action.text] = 0

    def facts(self, action: Action, group: str) -> Facts:
        """About `action`, if it is the next call."""
        number = self._calls + 1
        return {
            "burst": self._burst[group],
            "faults_in_a_row": self.faults_in_a_row,
            "tool_burst": self._tool_burst[group, action.name],
            "same_call_burst": self._same_call_burst[group, action.text],
            "burst_age": number - self._burst_began[group] if self._burst[group] else 0,
            "struck": self._struck[group],
            "quiet": self._calls - self._last_struck[group],
            "call": number,
            "tool_call": self._calls_of_tool[action.name] + 1,
            "same_call": self._calls_of_text[action.text] + 1,
            "previous": self._previous,
            **_facts_of(action),
        }


def _facts_of(action: Action) -> Facts:
    facts: Facts = {}
    if not action.args:
        for number, word in enumerate(action.text.split()[1:6], 2):
            facts[f"word:{number}"] = word
    for name, value in action.args.items():
        if type(value) in (int, float):
            facts[f"arg:{name}"] = value
        elif isinstance(value, list):
            facts[f"size:{name}"] = len(value)
        elif isinstance(value, str | bool) and len(str(value)) <= _LONGEST_VALUE:
            facts[f"arg:{name}"] = str(value)
    return facts
