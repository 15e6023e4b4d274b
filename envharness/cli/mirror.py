"""Prints the result of `mirror`."""

import envharness as eh
from envharness.cli.command import Command
from envharness.cli.text import ROWS_SHOWN, notes, one_line, spending, table, wrapped
from envharness.core.text import counted
from envharness.rigger.mirror.history import BURST_FACTS
from envharness.rigger.mirror.result import Difference, Explained, MirroredFault, MirrorResult

_DIFFERENCES_SHOWN = 3


class MirrorCommand(Command[MirrorResult]):
    function = eh.mirror

    def summary(self, result: MirrorResult) -> list[str]:
        lines = [f"Read {counted(result.episodes, 'episode')}, and replayed {result.replayed:,}."]
        if result.faults:
            rows = [("tool", "rate", "takes effect", "reply")]
            lines += ["", *table(rows + [_row(fault) for fault in result.faults[:ROWS_SHOWN]])]
            if unshown := len(result.faults[ROWS_SHOWN:]):
                lines.append(f"  {unshown} more are in the stack, and in --json.")
        elif result.replayed and not (result.wording or result.remaining or result.designs):
            lines.append("The logs match the clean env, so there is nothing to mirror.")
        elif not any(design.kept for design in result.designs):
            lines.append("The logs show no fault that the env lacks.")
        if result.wording:
            lines += ["", "Other wording:"]
            lines += table(
                [
                    (", ".join(rule.tools), repr(rule.old), _becomes(rule.rate), repr(rule.new))
                    for rule in result.wording[:ROWS_SHOWN]
                ]
            )
        for number, design in enumerate(result.designs, 1):
            label = f"Rules {number}, {'kept' if design.kept else 'dropped'}: "
            lines += ["", *wrapped(f"{design.rationale} {design.verdict}", "  ", label)]
        lines += _explained(result.explained)
        for difference in result.remaining[:_DIFFERENCES_SHOWN]:
            lines += _difference(difference)
        if result.remaining and "designer" not in self.given:
            lines.append("With --designer MODEL, a model writes Rules for what remains.")
        lines += ["", *notes(result.caveats)]
        if result.usage.tokens:
            lines.append(f"Designer: {spending(result.usage)}.")
        if result.stopped:
            lines.append(f"Stopped early: {result.stopped}")
        stack = self.with_imports(result.stack)
        return [*lines, f"Play it: envrigger run --stack {stack} --agent AGENT --out DIR"]

    def has_failed(self, result: MirrorResult) -> bool:
        return bool(result.stopped)


def _becomes(rate: float) -> str:
    return "becomes" if rate == 1 else f"{rate:.0%} become"


def _row(fault: MirroredFault) -> tuple[str, str, str, str]:
    facts = {name for case in fault.cases for name in case.when}
    rate = f"{fault.rate:.1%} of {fault.calls:,}"
    if facts:
        rate += f", by {'burst' if facts <= set(BURST_FACTS) else ', '.join(sorted(facts))}"
    effect = f"{fault.takes_effect:.0%}" if fault.effect_evidence or fault.takes_effect else "-"
    kind = "" if fault.kind == "error" else f"({fault.kind}) "
    return fault.tool, rate, effect, kind + fault.template


def _explained(counts: Explained) -> list[str]:
    rows = [
        (f"{total:,} {name}", f"{clean / total:.1%}", f"{mirrored / total:.1%}")
        for name, total, clean, mirrored in (
            ("replies", counts.replies, counts.replies_clean, counts.replies_mirrored),
            ("whole episodes", counts.episodes, counts.episodes_clean, counts.episodes_mirrored),
        )
        if total
    ]
    return ["", *table([("explained", "clean env", "mirror"), *rows])] if rows else []


def _difference(difference: Difference) -> list[str]:
    where = f"a call of {one_line(difference.tool, 40)}" if difference.tool else "the outcome"
    return [
        "",
        f"Unexplained in {counted(difference.count, 'episode')}: {where}, as in "
        f"{one_line(difference.episode, 120)}, step {difference.step}:",
        *([f"  > {one_line(difference.action, 92)}"] if difference.action else []),
        f"  log: {one_line(difference.logged, 92)}",
        f"  env: {one_line(difference.replayed, 92)}",
    ]


mirror = MirrorCommand.for_cyclopts()
