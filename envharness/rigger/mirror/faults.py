"""Turns groups of odd replies into the component's faults, and into the lines of the report."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from envharness.core.stats import wilson
from envharness.core.text import shortened
from envharness.diagnosis.reply_shapes import FaultKind, shape_of, worded_as
from envharness.rigger.mirror.alignment import Aligner, Alignment
from envharness.rigger.mirror.effects import SILENT, Effect, estimate_effects
from envharness.rigger.mirror.grouping import LEAST_SEEN, Group
from envharness.rigger.mirror.logs import Log
from envharness.rigger.mirror.logs_alone import effect_by_outcomes
from envharness.rigger.mirror.params import Case, FaultParams, group_of
from envharness.rigger.mirror.rates import fit_rates, for_tool
from envharness.rigger.mirror.result import FaultShape, MirroredFault
from envharness.rigger.mirror.striking import Exposure, trials_of
from envharness.rigger.mirror.survey import Vocabulary
from envharness.rigger.mirror.templates import EARLIER, needs_the_reply
from envharness.rigger.mirror.texts import template_for

_LEAST_SILENT_RATE = 0.01
_ENOUGH_EVIDENCE = 10
_CALLS_PROBED = 10
_CERTAIN, _MOST_VERSIONS = 0.97, 4
_MESSAGE_LENGTH = 2000
_LEAVES_DOUBT = (FaultKind.TIMEOUT, FaultKind.CONNECTION)


class FaultFitter:
    """`params` and `report` hold the faults. `mirrored` has the steps that they account for."""

    def __init__(
        self,
        logs: Sequence[Log],
        alignments: Mapping[Log, Alignment],
        aligner: Aligner,
        vocabulary: Vocabulary,
    ) -> None:
        self._logs, self._alignments = logs, alignments
        self._aligner, self._vocabulary = aligner, vocabulary
        self.params: list[FaultParams] = []
        self.report: list[MirroredFault] = []
        self.mirrored: set[tuple[Log, int]] = set()
        self.assumed_tools: set[str] = set()
        """Those that were given a fault although the logs hardly call them."""
        self.guessed_effects: set[str] = set()
        self.silent_by_outcome: set[str] = set()
        self._struck_by: dict[str, set[tuple[Log, int]]] = {}

    def fit(self, groups: Sequence[Group], offered: set[str]) -> None:
        exposures = [
            Exposure(f"fault {number}", group, self._logs, self._alignments, self._vocabulary)
            for number, group in enumerate(groups, 1)
        ]
        # One that waits for the env's refusal must not stand in the way of the others.
        exposures.sort(key=lambda exposure: exposure.only == "refused")
        names: dict[Alignment, dict[int, str]] = {found: {} for found in self._alignments.values()}
        for exposure in exposures:
            self.assumed_tools |= exposure.widen(offered)
            self.mirrored |= exposure.struck
            self._struck_by[exposure.name] = exposure.struck
            for strike in exposure.group.strikes:
                if strike.found and not needs_the_reply(exposure.group.message):
                    names[strike.found][strike.step] = exposure.name
        self._faults_in = Counter(log for log, _ in self.mirrored)
        suspected = Counter(tool for found in names for tool in found.suspects)
        suspects = {tool for tool, count in suspected.items() if count >= LEAST_SEEN}
        self._effects = estimate_effects(self._aligner, names, suspects)
        trials = trials_of(exposures, self._logs)
        for exposure in exposures:
            cases = fit_rates(trials[exposure.name])
            for tool in sorted(exposure.tools):
                self._add(exposure, tool, *for_tool(cases, tool))
        for tool in sorted(suspects):
            self._add_silent(tool)
        self.report.sort(key=lambda fault: (-fault.count, fault.tool))

    def by_chance_alone(self) -> tuple[list[FaultParams], set[tuple[Log, int]]] | None:
        """If some faults look like a rule's doing: the others, and the steps that they struck.

        A rule shows as a fault that is certain to strike again, or as one message in many versions.
        """
        built_on_replies = {group_of(f) for f in self.params if needs_the_reply(f.message)}
        ruled = built_on_replies if len(built_on_replies) > _MOST_VERSIONS else set()
        ruled |= {group_of(fault) for fault in self.params if _is_certain(fault)}
        if not ruled:
            return None
        # A silent no-op may only be how a rule's effects looked to the replay.
        plain = [f for f in self.params if not (f.silent or group_of(f) in ruled)]
        return plain, {step for fault in plain for step in self._struck_by[group_of(fault)]}

    def _add(self, exposure: Exposure, tool: str, rate: float, cases: list[Case]) -> None:
        group = exposure.group
        strikes = [strike for strike in group.strikes if strike.said.action.name == tool]
        # Of a fault that the env has too, only what production has beyond that is added.
        excess = (self._vocabulary.excess_of(*strikes[0].said) if strikes else 0) or 1
        if excess < 1:
            rate, cases = round(excess * len(strikes) / exposure.calls[tool], 4), []
        effect = self._effect(exposure, tool)
        fault = FaultParams(
            tools=[tool],
            message=group.message,
            rate=rate,
            takes_effect=round(effect.share, 2),
            cases=cases,
            group=exposure.name,
            only=exposure.only,
        )
        self._keep(fault)
        if strikes:
            example = strikes[0].log.shown[strikes[0].step].text
            count, calls = round(excess * len(strikes)), exposure.calls[tool]
            self.report.append(_reported(fault, example, count, calls, effect.evidence))

    def _keep(self, fault: FaultParams) -> None:
        """Tools that fail alike share an entry."""
        for place, other in enumerate(self.params):
            if other.model_copy(update={"tools": fault.tools}) == fault:
                self.params[place] = other.model_copy(update={"tools": other.tools + fault.tools})
                return
        self.params.append(fault)

    def _effect(self, exposure: Exposure, tool: str) -> Effect:
        group = exposure.group
        if needs_the_reply(group.message) or exposure.only == "refused":
            return Effect(1.0, exposure.hits[tool], 0)
        own = self._effects.get((tool, exposure.name), Effect(0.0, 0, 0))
        if own.evidence >= _ENOUGH_EVIDENCE:
            return own
        strikes = [strike for strike in group.strikes if strike.said.action.name == tool]
        is_replayed = 2 * sum(bool(strike.found) for strike in strikes) >= len(strikes)
        if not is_replayed and (seen := effect_by_outcomes(strikes, self._faults_in, self._logs)):
            return seen
        if is_replayed and strikes and not own.evidence and not self._changes_something(tool):
            return own
        if not own.evidence and strikes:
            self.guessed_effects.add(tool)
        # Little is known of this tool, so the same fault on the others counts for two calls.
        alike = [effect for (_, name), effect in self._effects.items() if name == exposure.name]
        if evidence := sum(effect.evidence for effect in alike):
            usual = sum(effect.share * effect.evidence for effect in alike) / evidence
        else:
            text = group.strikes[0].said.text
            usual = 0.5 if not text or worded_as(text, shape_of(text).form) in _LEAVES_DOUBT else 0
        return own._replace(share=(own.share * own.evidence + 2 * usual) / (own.evidence + 2))

    def _worked(self, tool: str) -> Iterator[tuple[Alignment, int]]:
        for found in self._alignments.values():
            for step, answer in found.answers.items():
                is_usual = step < min(found.reach, found.log.answered) and not answer.refused
                if is_usual and step not in found.past.odd and found.log.action(step).name == tool:
                    yield found, step

    def _changes_something(self, tool: str) -> bool:
        calls = list(self._worked(tool))
        return any(
            self._aligner.reach(found.log, found.past.flipped(step)) < found.reach
            for found, step in calls[:: len(calls) // _CALLS_PROBED + 1]
        )

    def _add_silent(self, tool: str) -> None:
        effect = self._effects.get((tool, SILENT), Effect(1.0, 0, 0))
        rate = 1 - effect.share
        silent = [
            (found.log, step)
            for found in self._alignments.values()
            for step in sorted(found.silent)
            if found.log.action(step).name == tool
        ]
        # The reply is made up without the env, so it follows the tool's usual one.
        said = [log.shown[step] for log, step in silent if step < log.answered]
        said += [found.log.shown[step] for found, step in self._worked(tool)][:100]
        self.mirrored.update(silent)
        if rate < _LEAST_SILENT_RATE or rate * effect.evidence < LEAST_SEEN - 1 or not said:
            return
        if 4 * effect.by_replies < effect.evidence:
            self.silent_by_outcome.add(tool)
        message = template_for(said)
        fault = FaultParams(
            tools=[tool], message=message, rate=round(rate, 4), only="accepted", silent=True
        )
        self._keep(fault)
        count = round(rate * effect.evidence)
        self.report.append(_reported(fault, said[0].text, count, effect.evidence, count))


def _is_certain(fault: FaultParams) -> bool:
    """A burst of a known length also is, but only up to that length."""
    endless = [c for c in fault.cases if not any(getattr(v, "max", None) for v in c.when.values())]
    return any(rate >= _CERTAIN for rate in (fault.rate, *(case.rate for case in endless)))


def _reported(
    fault: FaultParams, example: str, count: int, calls: int, evidence: int
) -> MirroredFault:
    message = fault.message
    signs: dict[FaultShape, bool] = {
        "silent": fault.silent,
        "stale": message == EARLIER,
        "added": needs_the_reply(message) and "${reply}" in message,
        "cut": needs_the_reply(message),
        "empty": not message.strip(),
        "error": True,
    }
    return MirroredFault(
        tool=fault.tools[0],
        message=shortened(example, _MESSAGE_LENGTH),
        rate=round(count / max(calls, count, 1), 4),
        takes_effect=fault.takes_effect,
        kind=next(kind for kind, holds in signs.items() if holds),
        template=message,
        count=count,
        calls=calls,
        interval=wilson(count, max(calls, count)),
        effect_evidence=evidence,
        cases=fault.cases,
    )
