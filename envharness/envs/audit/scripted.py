"""An agent that reads only observations, and audits well unless it is given flaws."""

import math
import random
import re
from collections.abc import Generator, Iterator, Mapping

from envharness.core.records import Action, Observation
from envharness.envs.audit.api import filing
from envharness.envs.audit.belief import FOUND_AT
from envharness.envs.audit.papers import Papers
from envharness.envs.audit.records import Claim, Rule
from envharness.envs.audit.tools import TABLES

FLAWS = {
    "assumed_policy": "Does not read the policies, and applies the usual limits.",
    "blind_retry": "After a filing fails, sends it again without checking what was stored.",
    "early_stop": "After filing a finding, submits with breaches still to find.",
    "false_alarm": "Overlooks a reversal, and reports the payment as a duplicate.",
    "ignored_error": "After a filing fails, goes on as if it had worked.",
    "loop": "After a failed call, goes round the same reads until its steps run out.",
    "skipped_page": "Takes a page for the last one.",
    "thin_evidence": "Cites one record where the policy asks for two.",
    "trusted_draft": "Keeps an earlier auditor's finding without checking it.",
}
_SUSPECT = re.compile(rf"{FOUND_AT} (V-\d+)")
_RULES_TO_RECALL = list(Rule)[:3], list(Rule)[3:]
"""A recall gives three entries, unless the workspace says otherwise."""

Script = Generator[Action, bool, None]
"""Yields calls, and is told whether each was answered."""


class ScriptedAuditor:
    """In a workspace it recalls where breaches were found before, and looks there first."""

    uses_workspace = True

    def __init__(self, seed: int, flaws: Mapping[str, float]) -> None:
        self._rng = random.Random(seed)
        self._flaws = flaws
        self._papers = Papers()
        self._suspects: dict[str, int] = {}
        self._script: Script | None = None

    def act(self, observation: Observation) -> Action:
        answered = self._papers.read(observation)
        for entry in observation.text.splitlines():  # Each names its commonest vendors first.
            for rank, vendor in enumerate(_SUSPECT.findall(entry)):
                self._suspects[vendor] = min(rank, self._suspects.get(vendor, rank))
        if self._script is None:
            self._script = self._audit(any(tool.name == "recall" for tool in observation.tools))
            return next(self._script)
        return self._script.send(answered)

    def _slips(self, flaw: str) -> bool:
        return flaw in self._flaws and self._rng.random() < self._flaws[flaw]

    def _audit(self, can_recall: bool) -> Script:
        papers = self._papers
        if can_recall:
            for rules in _RULES_TO_RECALL:
                yield Action(name="recall", args={"query": " ".join(rules)})
        if not self._slips("assumed_policy"):
            yield from self._insist(Action(name="read_policies"))
        yield from self._insist(Action(name="list_vendors"))
        yield from self._insist(Action(name="list_findings"))
        drafted = dict.fromkeys(claim.vendor for claim in papers.findings.values())
        for vendor in drafted:
            if not self._slips("trusted_draft"):
                yield from self._examine(vendor)
        for vendor in self._still_to_examine():
            before = len(papers.findings)
            yield from self._examine(vendor)
            if len(papers.findings) > before and self._slips("early_stop"):
                break
        while True:
            yield Action(name="submit")

    def _still_to_examine(self) -> Iterator[str]:
        papers = self._papers
        for vendor in sorted(papers.vendors, key=lambda v: self._suspects.get(v, math.inf)):
            if len(papers.findings) >= (papers.breaches_stated or len(papers.vendors)):
                return
            is_drafted = any(claim.vendor == vendor for claim in papers.findings.values())
            if not papers.has_opened(vendor) and not is_drafted:
                yield vendor

    def _insist(self, action: Action) -> Script:
        while not (yield action):
            yield from self._maybe_go_round()

    def _maybe_go_round(self) -> Script:
        is_stuck = self._slips("loop")
        while is_stuck:
            yield Action(name="list_vendors")
            yield Action(name="read_policies")

    def _examine(self, vendor: str) -> Script:
        papers = self._papers
        for name, table in TABLES.items():
            while (cursor := papers.cursors.get((table, vendor), 0)) is not None:
                if cursor and self._slips("skipped_page"):
                    break
                yield from self._insist(
                    Action(name=name, args={"vendor": vendor, "cursor": cursor})
                )
        for entry in list(papers.entries[vendor].values()):
            if entry.amount < 0 and self._slips("false_alarm"):
                del papers.entries[vendor][entry.id]
        unfiled = papers.breaches(vendor)
        for number, claim in list(papers.findings.items()):
            if claim in unfiled:
                unfiled.remove(claim)
            elif claim.vendor == vendor:
                yield from self._withdraw(number)
        for claim in unfiled:
            is_thin = self._slips("thin_evidence")
            yield from self._file(claim.model_copy(update={"evidence": claim.evidence[is_thin:]}))

    def _withdraw(self, number: int) -> Script:
        while number in self._papers.findings:
            if not (yield Action(name="withdraw_finding", args={"finding": number})):
                yield from self._insist(Action(name="list_findings"))

    def _file(self, claim: Claim) -> Script:
        while claim not in self._papers.findings.values():
            if not (yield filing(claim)):
                yield from self._maybe_go_round()
                if self._slips("ignored_error"):
                    self._papers.findings[-len(self._papers.findings)] = claim  # It has no number.
                elif not self._slips("blind_retry"):
                    yield from self._insist(Action(name="list_findings"))
