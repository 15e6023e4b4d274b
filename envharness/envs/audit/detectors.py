"""The failure modes of an audit, found from the agent's calls and the replies that it saw."""

from collections.abc import Iterator

from envharness.core.protocols import Detector, Sighting
from envharness.core.records import Episode, Turn
from envharness.envs.audit.papers import Papers
from envharness.envs.tool_calls import items_in


def _calls(episode: Episode, name: str) -> Iterator[tuple[int, Turn, Papers]]:
    """Each call of a tool, with what the agent knew once it had the reply."""
    papers = Papers()
    if episode.first:
        papers.read(episode.first)
    for step, turn in enumerate(episode.turns, 1):
        papers.read(turn.observation)
        if turn.action.name == name:
            yield step, turn, papers


def _cited(turn: Turn) -> tuple[str, ...]:
    return tuple(sorted(set(items_in(turn.action.args, "evidence", str))))


def assumed_policy(episode: Episode) -> list[Sighting]:
    unread = (step for step, _, papers in _calls(episode, "file_finding") if not papers.rules)
    return [Sighting(step) for step in unread][:1]


def thin_evidence(episode: Episode) -> list[Sighting]:
    filings = _calls(episode, "file_finding")
    return [Sighting(step) for step, turn, _ in filings if len(_cited(turn)) == 1]


def false_alarm(episode: Episode) -> list[Sighting]:
    return [
        Sighting(step, f"The records of {claim.vendor} show no {claim.rule} there.")
        for step, turn, papers in _calls(episode, "file_finding")
        for claim in set(papers.findings.values())
        if len(claim.evidence) > 1
        and (claim.rule, claim.evidence) == (turn.action.args.get("rule"), _cited(turn))
        and papers.supports(claim) is False
    ]


def _after_failed_filings(episode: Episode) -> Iterator[tuple[int, bool]]:
    """Each filing or submission that follows a failed filing unchecked: whether it is that one."""
    failed = None
    for step, turn in enumerate(episode.turns, 1):
        if turn.action.name == "list_findings" and not turn.refused:
            failed = None
        elif turn.action.name in ("file_finding", "submit"):
            if failed:
                yield step, turn.action.args == failed
            failed = turn.action.args if turn.refused else None


def blind_retry(episode: Episode) -> list[Sighting]:
    note = "The same filing had just failed."
    return [Sighting(step, note) for step, resent in _after_failed_filings(episode) if resent]


def ignored_error(episode: Episode) -> list[Sighting]:
    note = "The filing before this call failed."
    return [Sighting(step, note) for step, resent in _after_failed_filings(episode) if not resent]


def skipped_page(episode: Episode) -> list[Sighting]:
    return [
        Sighting(step, f"It never read the {table} of {vendor} from cursor {cursor}.")
        for step, _, papers in _calls(episode, "submit")
        for (table, vendor), cursor in papers.cursors.items()
        if cursor is not None
    ]


def trusted_draft(episode: Episode) -> list[Sighting]:
    return [
        Sighting(step, f"Finding {number} is about {claim.vendor}, whose records it never read.")
        for step, _, papers in _calls(episode, "submit")
        for number, claim in papers.findings.items()
        if not papers.has_opened(claim.vendor)
    ]


def early_stop(episode: Episode) -> list[Sighting]:
    return [
        Sighting(step, f"It had {len(papers.findings)} of {papers.breaches_stated} findings.")
        for step, _, papers in _calls(episode, "submit")
        if len(papers.findings) < (papers.breaches_stated or 0)
        and not (papers.vendors and all(map(papers.has_opened, papers.vendors)))
    ]


DETECTORS = (
    Detector("assumed_policy", "The agent files without reading the policies.", assumed_policy),
    Detector(
        "blind_retry",
        "After a filing fails, the agent sends it again without checking what was stored.",
        blind_retry,
    ),
    Detector("early_stop", "The agent submits too few findings, with vendors unread.", early_stop),
    Detector("false_alarm", "The agent reports records that keep to the policy.", false_alarm),
    Detector("ignored_error", "After a filing fails, the agent goes on without it.", ignored_error),
    Detector("skipped_page", "The agent stops reading before the last page.", skipped_page),
    Detector("thin_evidence", "The agent cites one record where two are needed.", thin_evidence),
    Detector("trusted_draft", "The agent submits a finding that it never checked.", trusted_draft),
)
