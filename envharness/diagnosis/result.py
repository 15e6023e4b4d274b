"""What a diagnosis says."""

from pydantic import Field

from envharness.core.records import Finding, Outcome, Record, Usage
from envharness.diagnosis.replay import Stall


class SourceRead(Record):
    path: str
    format: str
    episodes: int
    rule: str
    """How success was decided."""


class SkippedRecord(Record):
    location: str
    reason: str


class Diagnosis(Record):
    episodes: int
    successes: int
    failures: int
    errors: int
    unknown: int
    skipped: int = 0
    replayed: int = 0
    findings: list[Finding]
    by_task_type: dict[str, dict[Outcome, int]]
    caveats: list[str]
    sources: list[SourceRead] = Field(default_factory=list)
    skipped_records: list[SkippedRecord] = Field(default_factory=list)
    stalls: list[Stall] = Field(default_factory=list)
    usage: Usage = Field(default_factory=Usage)
    model_error: str | None = None
    report: str | None = None

    def with_caveat(self, caveat: str) -> "Diagnosis":
        return self.model_copy(update={"caveats": [*self.caveats, caveat]})

    def counts_of(self, finding: Finding) -> str:
        """The finding's counts, as a sentence."""
        shown = len(finding.episodes)
        if finding.kind == "model":
            return f"A model's claim, not counted: it cites {shown} of the failures."
        if not self.failures:
            return f"In {finding.in_unknown} of {self.unknown} episodes with no outcome."
        text = f"In {shown} of {self.failures} failures ({shown / self.failures:.0%})"
        if not self.successes:
            return f"{text}, with no success to compare."
        low, high = finding.interval
        text += (
            f" and {finding.in_successes} of {self.successes} successes "
            f"({finding.in_successes / self.successes:.0%}): a gap of {finding.gap * 100:.0f} "
            f"points (95% interval {low * 100:.0f} to {high * 100:.0f})"
        )
        if finding.within_task_gap is not None:
            text += f", {finding.within_task_gap * 100:.0f} within tasks"
        if finding.kind == "cause" and finding.blame == "agent":
            text += f". The likely first cause of about {finding.explains:.0f}"
        return f"{text}."
