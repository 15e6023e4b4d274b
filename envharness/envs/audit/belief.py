"""An audit's Belief: the rules, the findings with their evidence, and what is still unread."""

import re
from collections.abc import Sequence

from envharness.core.belief import BeliefParser, Fact
from envharness.core.records import Action, Observation
from envharness.envs.audit.papers import Papers
from envharness.envs.audit.records import Rule

FOUND_AT = "found at"
_VENDOR = re.compile(r"\bV-\d+", re.IGNORECASE)
_RECORD = re.compile(r"\b(?:INV|JE)-\d+", re.IGNORECASE)


class AuditBelief(BeliefParser):
    """Its facts never say which records are breaches: finding that out is the task."""

    def __init__(self) -> None:
        self._papers = Papers()
        self._filing_in_doubt = False

    def update(self, action: Action | None, observation: Observation) -> None:
        answered = self._papers.read(observation)
        if action and action.name == ("list_findings" if answered else "file_finding"):
            self._filing_in_doubt = not answered

    def facts(self) -> Sequence[Fact]:
        papers, facts = self._papers, []
        if self._filing_in_doubt:
            facts.append(Fact("a failed filing", "may have been stored: list the findings"))
        if papers.breaches_stated is not None:
            known = f"known to be on file: {len(papers.findings)}"
            facts.append(Fact("findings", f"{known}, for {papers.breaches_stated} breaches"))
        facts += [
            Fact(f"finding {n}", f"is {c.rule} at {c.vendor}, citing {', '.join(c.evidence)}")
            for n, c in papers.findings.items()
        ]
        facts += [
            Fact(f"{vendor} {table}", f"are unread from cursor {cursor}")
            for (table, vendor), cursor in papers.cursors.items()
            if cursor is not None
        ]
        if left := [vendor for vendor in papers.vendors if not papers.has_read(vendor)]:
            facts.append(Fact("vendors", f"not yet read in full: {', '.join(left)}"))
        facts += [Fact(f"rule {rule}", f"says: {text}") for rule, text in papers.rules.items()]
        for vendor, invoices in papers.invoices.items():
            facts += [
                Fact(
                    f"invoice {i.id}",
                    f"of {vendor} is for ${i.amount} to {i.account}, dated {i.date}, approved by "
                    f"the {i.approved_by}",
                )
                for i in invoices.values()
            ]
        for vendor, entries in papers.entries.items():
            facts += [
                Fact(
                    f"entry {e.id}",
                    f"of {vendor} pays ${e.amount} to {e.account} for {e.invoice} on {e.date}",
                )
                for e in entries.values()
            ]
        return facts

    def confirms(self, subgoal: str) -> bool | None:
        papers, words = self._papers, subgoal.lower().replace("_", " ")
        vendors = {vendor.upper() for vendor in _VENDOR.findall(subgoal)}
        if "submit" in words:
            return papers.submitted
        if "withdraw" in words:
            return None
        if re.search(r"\b(file|report)\b", words):
            return self._is_filed(words, vendors)
        if vendors:
            asked = [
                t for t, word in (("invoices", "invoice"), ("entries", "ledger")) if word in words
            ]
            tables = asked or ["invoices", "entries"]
            return all(papers.cursors.get((t, v), 0) is None for t in tables for v in vendors)
        if re.search(r"\blist\b.*vendors", words):
            return bool(papers.vendors)
        if re.search(r"vendor|invoices|ledger", words):
            return bool(papers.vendors) and all(map(papers.has_read, papers.vendors))
        return papers.policy is not None if re.search(r"polic|\brules\b", words) else None

    def _is_filed(self, words: str, vendors: set[str]) -> bool:
        rules = {rule for rule in Rule if rule.replace("_", " ") in words}
        records = {record.upper() for record in _RECORD.findall(words)}
        claims = set(self._papers.findings.values())
        if not (rules or vendors or records):
            needed = self._papers.breaches_stated if re.search("findings|each|every", words) else 1
            return len(claims) >= (needed or 1)
        claims = {c for c in claims if c.rule in (rules or Rule) and records <= set(c.evidence)}
        return bool(claims) and vendors <= {claim.vendor for claim in claims}

    def next_subgoal(self) -> str | None:
        papers = self._papers
        if papers.submitted:
            return None
        if papers.policy is None:
            return "read the policies"
        if not papers.vendors:
            return "list the vendors"
        is_short = len(papers.findings) < (papers.breaches_stated or 0)
        return "file the findings" if is_short else "submit"

    def lessons(self) -> Sequence[Fact]:
        """Only findings that the records bear out, so that a false alarm is not passed on."""
        claims = dict.fromkeys(self._papers.findings.values())
        return [
            Fact(claim.rule.value, f"{FOUND_AT} {claim.vendor}")
            for claim in claims
            if self._papers.supports(claim)
        ]
