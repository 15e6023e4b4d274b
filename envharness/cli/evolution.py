"""Prints the result of `evolve`."""

import shlex

import envharness as eh
from envharness.cli.command import Command
from envharness.cli.text import notes, spending, table, wrapped
from envharness.core.text import counted
from envharness.evolution.production import Production
from envharness.evolution.results import EvolveResult, Round


class EvolveCommand(Command[EvolveResult]):
    function = eh.evolve

    def summary(self, result: EvolveResult) -> list[str]:
        lines = _from_logs(result.production) if result.production else []
        if result.rounds:
            header = ("round", "episodes", *result.rounds[0].scores, "stacks", "audit")
            lines += [*table([header, *map(_row, result.rounds)]), ""]
        for name, gain in result.rounds[-1].gains.items() if result.rounds else ():
            if gain.success.value is not None and gain.success.interval:
                low, high = (100 * end for end in gain.success.interval)
                lines.append(
                    f"On {name}: {100 * gain.success.value:+z.1f} points since round 0 "
                    f"(95% interval {low:+z.1f} to {high:+z.1f})."
                )
        lines += _curriculum(result.rounds[-1]) if result.rounds else []
        for change in ("shrank", "grew", "appeared"):
            if modes := [trend.mode for trend in result.modes if trend.change == change]:
                lines += wrapped(f"Failure modes that {change}: {', '.join(modes)}.")
        for each in result.rounds:
            if each.is_flagged and each.audit:
                cue = "".join(f" The commonest cue: {cue!r}" for cue in each.audit.cues[:1])
                lines += wrapped(f"Round {each.round} is flagged. {each.audit.explanation}{cue}")
        if result.cost:
            total = result.total
            played = counted(total.episodes, "episode")
            lines.append(f"With evaluation and audits: {played}, {total.seconds:,.0f} s.")
            if total.usage.tokens:
                lines.append(f"Models: {spending(total.usage)}.")
        lines += notes(result.caveats)
        if result.stopped:
            lines.append(f"Stopped. {result.stopped}")
        if result.report:
            lines.append(f"Report: {result.report}")
        if result.model:
            lines.append(f"Play it with --agent {shlex.quote('hf:' + result.model)}")
        if result.bank:
            lines.append(f"Play it with --bank {shlex.quote(result.bank)}")
        return lines

    def has_failed(self, result: EvolveResult) -> bool:
        return bool(result.stopped)


def _from_logs(production: Production) -> list[str]:
    lines = []
    if judged := production.successes + production.failures:
        causes = ", ".join(finding.mode for finding in production.findings)
        won = f"{production.successes / judged:.1%} ({production.successes}/{judged})"
        lines += wrapped(f"In the logs the agent won {won}." + f" Causes: {causes}." * bool(causes))
    if production.faults or production.rewordings:
        faults = counted(len(production.faults), "fault")
        lines.append(f"Mirrored: {faults} and {counted(production.rewordings, 'rewording')}.")
    if production.rules:
        lines += wrapped(f"A model wrote Rules: {production.rules}")
    return lines and [*lines, ""]


def _curriculum(last: Round) -> list[str]:
    lines = []
    if dials := ", ".join(f"{name} {level:+}" for name, level in last.dials.items()):
        lines += wrapped(f"Dials that moved, in levels: {dials}.")
    if last.restarts:
        learnt, steps = map(sum, zip(*last.restarts, strict=True))
        wins = counted(len(last.restarts), "win")
        lines.append(f"Restarts: it now plays {learnt} of the {steps} steps of {wins} by itself.")
    return lines


def _row(each: Round) -> tuple[str, ...]:
    rates = (
        f"{s.success.value or 0:.1%} ({s.successes}/{s.successes + s.failures}, "
        f"{counted(s.errors, 'error')})"
        for s in each.scores.values()
    )
    stacks = each.stacks
    added = sum(stacks.added.values())
    return (
        str(each.round),
        f"{each.spent:,}",
        *rates,
        f"{added} new, {stacks.retired} retired" if added or stacks.retired or stacks.live else "",
        each.audit.verdict.replace("_", " ") if each.audit else "",
    )


evolve = EvolveCommand.for_cyclopts()
