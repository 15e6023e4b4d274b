"""Prints the results of `rig`, `check` and `view`."""

import sys
import webbrowser
from collections.abc import Sequence
from pathlib import Path

import envharness as eh
from envharness.cli.command import Command, ShellOptions
from envharness.cli.text import ROWS_SHOWN, notes, spending, table, wrapped
from envharness.core.text import counted, shortened
from envharness.rigger.estimate import Estimate
from envharness.rigger.gates.problems import CheckResult
from envharness.rigger.records import Profile
from envharness.rigger.rig import RigResult
from envharness.rigger.view import ViewResult


class RigCommand(Command[RigResult]):
    function = eh.rig

    def summary(self, result: RigResult) -> list[str]:
        if result.estimate:
            return estimated(result.estimate, counted(result.tasks, "task"))
        lines = rigged_tasks(result)
        for role, usage in result.usage.items():
            if usage.tokens:
                lines.append(f"{role.title()}: {spending(usage)}.")
        lines += notes(result.caveats)
        for task, reason in list(result.unfinished.items())[:3]:
            lines += wrapped(
                f"Unfinished: {task}: {reason} The same command tries again.", "  ", ""
            )
        if result.stopped:
            lines.append(f"Stopped early: {result.stopped}")
        out = self.with_imports(result.out)
        if result.stacks:
            lines.append(f"Play the stacks: envrigger run --stack {out} --agent AGENT --out DIR")
        return [*lines, f"See every attempt: envrigger view {out}"]

    def has_failed(self, result: RigResult) -> bool:
        return bool(result.stopped or result.unfinished)


class CheckCommand(Command[CheckResult]):
    function = eh.check

    def summary(self, result: CheckResult) -> list[str]:
        if not result.ok:
            return [
                line
                for problem in result.problems
                for line in wrapped(f"{problem.gate}: {problem.message}", "  ", "Rejected by ")
            ]
        witness = result.witness
        proof = (
            f" A {witness.found_by} witness wins in {len(witness.actions)} steps."
            if witness
            else ""
        )
        return [f"All gates pass, on {counted(len(result.tasks), 'task')}.{proof}"]

    def has_failed(self, result: CheckResult) -> bool:
        return not result.ok


class ViewShellOptions(ShellOptions):
    browser: bool = True
    """Open the page, if this is a terminal."""


class ViewCommand(Command[ViewResult]):
    function = eh.view
    shell_options = ViewShellOptions

    def summary(self, result: ViewResult) -> list[str]:
        return [f"Report: {result.report}"]

    def afterwards(self, result: ViewResult) -> None:
        assert isinstance(self.shell, ViewShellOptions)
        if self.shell.browser and not self.shell.as_json and sys.stdout.isatty():
            webbrowser.open(Path(result.report).resolve().as_uri())


def rigged_tasks(result: RigResult) -> list[str]:
    lines = []
    for finding in result.findings:
        doubt = "" if finding.confident else " (on little evidence)"
        lines += wrapped(f"Weakness{doubt}: {finding.mode}. {finding.summary}", "  ", "")
    if not result.findings:
        lines.append("The plain tasks showed no weakness.")
    if result.profile:
        lines += ["", *_profile(result.profile)]
    if result.profile and not result.results and not (result.stopped or result.unfinished):
        return lines
    rows: list[Sequence[object]] = [("task", "original", "rigged", "layers")]
    for task in result.results[:ROWS_SHOWN]:
        won, without = task.accepted, "none needed" if task.already_in_band else "none accepted"
        outcome = (won.rate_text(), won.proposal) if won else ("-", without)
        rows.append((shortened(task.task, 40), task.original_text(), *outcome))
    if result.results:
        lines += ["", *table(rows)]
    if len(result.results) > ROWS_SHOWN:
        lines.append(f"  and {len(result.results) - ROWS_SHOWN} more")
    lines += [
        "",
        f"Accepted a stack for {result.accepted} of {counted(result.tasks, 'task')}, in "
        f"{counted(result.episodes, 'episode')} ({counted(result.errors, 'error')}).",
    ]
    if result.predicted:
        measured = result.accepted - result.predicted
        lines.append(f"Measured against the plain task: {measured}. Predicted: {result.predicted}.")
    if result.already_in_band:
        lines.append(
            f"Already in the band, with no layer: {counted(result.already_in_band, 'task')}."
        )
    rejections = ", ".join(f"{count} {reason}" for reason, count in result.rejections.items())
    return lines + wrapped(f"Candidates rejected: {rejections or 'none'}.")


def _profile(profile: Profile) -> list[str]:
    lines = [f"Probed on {counted(len(profile.tasks), 'task')}, where it wins {profile.plain}."]
    rows: list[Sequence[object]] = [("breaks it", "at strength", "it then wins", "how")]
    for probe in profile.probes:
        if probe.breaks:
            point = max(probe.points, key=lambda point: point.rate.rollouts)
            how = probe.mode or ("cut short" if probe.only_cuts_short else "no named cause")
            rows.append((probe.component, f"{point.strength:g}", point.rate, shortened(how, 40)))
    harmless = ", ".join(probe.component for probe in profile.probes if not probe.breaks)
    lines += table(rows) if len(rows) > 1 else []
    return lines + (wrapped(f"No harm was seen from: {harmless}.") if harmless else [])


def estimated(estimate: Estimate, subject: str) -> list[str]:
    lines = [f"Nothing was played or paid for. For {subject}:"]
    for label, episodes, usage in (
        ("Likely", estimate.likely_episodes, estimate.likely),
        ("At most about", estimate.most_episodes, estimate.most),
    ):
        lines.append(f"{label} {counted(episodes, 'episode')}.")
        lines += [f"  {role}: {spending(used)}" for role, used in usage.items()]
    return lines + (wrapped(estimate.method) if estimate.likely else ["No model is used."])


rig = RigCommand.for_cyclopts()
check = CheckCommand.for_cyclopts()
view = ViewCommand.for_cyclopts()
