"""Which calls each group of faults could have struck, and which it did."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal

from envharness.core.records import MESSAGE
from envharness.rigger.mirror.alignment import Alignment
from envharness.rigger.mirror.grouping import Group, outlines_of
from envharness.rigger.mirror.history import History
from envharness.rigger.mirror.logs import Log
from envharness.rigger.mirror.rates import TOOL, Trial
from envharness.rigger.mirror.replaying import Answer
from envharness.rigger.mirror.survey import Vocabulary
from envharness.rigger.mirror.templates import EARLIER
from envharness.rigger.mirror.texts import agrees, outline

_TELLING = 3.0
"""Where so many strikes were to be expected, to see none says something."""


class Exposure:
    """The calls on which one group of faults would have shown."""

    def __init__(
        self,
        name: str,
        group: Group,
        logs: Sequence[Log],
        alignments: Mapping[Log, Alignment],
        vocabulary: Vocabulary,
    ) -> None:
        self.name, self.group = name, group
        self._alignments, self._vocabulary = alignments, vocabulary
        self._outlines = outlines_of(group)
        self.struck = {(strike.log, strike.step) for strike in group.strikes}
        self.hits = Counter(strike.said.action.name for strike in group.strikes)
        self.tools = set(self.hits)
        self.only: Literal["accepted", "refused"] | None = None
        self.only = self._kind_of_call(logs)
        self.exposed = {call for call in _calls(logs) if self._would_show(*call)}
        self.calls = Counter(log.shown[step].action.name for log, step in self.exposed)

    def _answer(self, log: Log, step: int) -> Answer | None:
        found = self._alignments.get(log)
        return found.answers.get(step) if found and step < found.reach else None

    def _kind_of_call(self, logs: Sequence[Log]) -> Literal["accepted", "refused"] | None:
        calls, hits = Counter[bool](), Counter[bool]()
        for log, step in _calls(logs):
            if log.action(step).name in self.tools and (answer := self._answer(log, step)):
                calls[answer.refused] += 1
                hits[answer.refused] += (log, step) in self.struck
        for name, refused in (("accepted", False), ("refused", True)):
            expected = calls[not refused] * hits[refused] / max(calls[refused], 1)
            if expected >= _TELLING and hits[not refused] <= 0.05 * min(expected, hits[refused]):
                return "accepted" if name == "accepted" else "refused"
        return None

    def _would_show(self, log: Log, step: int) -> bool:
        action, answer = log.action(step), self._answer(log, step)
        if answer is None:
            found = self._alignments.get(log)
            was_silent = found and step < found.reach and step in found.silent
            if (self.group.needs_replay and not was_silent) or self.only == "refused":
                return False
            is_spared = self.only and self._vocabulary.is_refusal(action, log.reply(step))
            return (log, step) in self.struck or not is_spared
        if (log, step) in self.struck:
            return True
        if self.only == ("accepted" if answer.refused else "refused"):
            return False
        if not self.group.needs_replay:
            return True
        expected = self._vocabulary.expected(action, answer)
        if self.group.message == EARLIER:
            odd = self._alignments[log].past.odd
            earlier = [n for n in range(step) if log.action(n) == action and n not in odd]
            return bool(earlier) and not agrees(expected, log.reply(earlier[-1]))
        is_too_short = self.group.cut_at and len(expected) <= self.group.cut_at
        return not is_too_short and outline(expected, action) not in self._outlines

    def widen(self, offered: Collection[str]) -> set[str]:
        """A fault that strikes most tools is taken to strike those that the logs hardly call."""
        rate = self.hits.total() / max(sum(self.calls[tool] for tool in self.hits), 1)
        others = {*offered} - self.tools - {MESSAGE}
        spared = {tool for tool in others if rate * self.calls[tool] >= _TELLING / 2}
        if len(self.tools) < max(2, 1.5 * len(spared)) or self.group.needs_replay:
            return set()
        self.tools |= others - spared
        return others - spared


def _calls(logs: Sequence[Log]) -> Iterator[tuple[Log, int]]:
    return ((log, step) for log in logs for step in range(log.answered))


def trials_of(exposures: Sequence[Exposure], logs: Sequence[Log]) -> dict[str, list[Trial]]:
    """Faults are tried in order, so a call that one struck is no trial for those after it."""
    tools = {exposure.name: exposure.tools for exposure in exposures}
    trials: dict[str, list[Trial]] = {name: [] for name in tools}
    for log in logs:
        history = History(tools)
        for step, (action, _) in enumerate(log.shown[: log.answered]):
            struck_by = None
            for exposure in exposures:
                is_struck = (log, step) in exposure.struck
                if action.name in exposure.tools and (log, step) in exposure.exposed:
                    facts = history.facts(action, exposure.name) | {TOOL: action.name}
                    trials[exposure.name].append(Trial(facts, is_struck))
                if is_struck:
                    struck_by = exposure.name
                    break
            if struck_by or action.message is None:
                history.add(action, struck_by)
    return trials
