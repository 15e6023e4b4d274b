"""Prints the results of the `train` commands."""

import os
import shlex

import envharness as eh
from envharness.cli.command import Command, Result
from envharness.cli.text import notes
from envharness.core.text import counted
from envharness.training.check import TrainerCheck
from envharness.training.commands import GrpoResult, SftResult

_FORMAT_OF_MEAN = {
    "success": ".1%",
    "reward": ".2f",
    "env_steps": ".1f",
    "meta_actions": ".2f",
    "tokens": ".0f",
}


class LaunchedCommand(Command[Result]):
    def is_silent(self) -> bool:
        """Of the processes that `accelerate launch` starts, only the first speaks."""
        return os.environ.get("RANK", "0") != "0"


class SftCommand(LaunchedCommand[SftResult]):
    function = eh.train_sft

    def summary(self, result: SftResult) -> list[str]:
        lines = [
            f"Learnt from {counted(result.episodes, 'successful episode')} "
            f"({result.tokens:,} tokens), and left out {counted(result.failures, 'failure')} and "
            f"{counted(result.errors, 'error')}."
        ]
        if means := result.meta_actions:
            calls = ", ".join(f"{verb} {mean:.1f}" for verb, mean in sorted(means.items()))
            lines.append(f"Meta-actions in an episode: {sum(means.values()):.1f} ({calls}).")
        lines.append(
            f"{result.parameters:,} parameters, {counted(result.steps, 'step')}, "
            f"{result.seconds:.0f} s. "
            f"The loss went from {result.first_loss:.3f} to {result.last_loss:.3f}."
        )
        if result.usage.cost:
            lines.append(f"The teacher and annotator cost ${result.usage.cost:.2f}.")
        return [
            *lines,
            *notes(result.caveats),
            f"Next: envrigger train grpo ENV --model {shlex.quote(result.model)} --out DIR",
        ]


class GrpoCommand(LaunchedCommand[GrpoResult]):
    function = eh.train_grpo

    def summary(self, result: GrpoResult) -> list[str]:
        lines = [
            f"{counted(result.updates, 'update')}, {counted(result.episodes, 'episode')} "
            f"({counted(result.errors, 'error')}), {result.seconds:.0f} s, of which the env took "
            f"{result.env_share:.1%}.",
            f"  {'on training tasks':18}{'first':>8}{'last':>8}",
        ]
        if result.first and result.last:
            for name, form in _FORMAT_OF_MEAN.items():
                first, last = result.first[name], result.last[name]
                lines.append(f"  {name.replace('_', ' '):18}{first:8{form}}{last:8{form}}")
        if result.usage.cost:
            lines.append(f"The consolidator cost ${result.usage.cost:.2f}.")
        return [
            *lines,
            f"Plots: {', '.join(result.plots)}",
            *notes(result.caveats),
            f"Next: envrigger run ENV --agent {shlex.quote('hf:' + result.model)} --out DIR",
        ]


class TrainerCheckCommand(Command[TrainerCheck]):
    function = eh.check_trainer

    def summary(self, result: TrainerCheck) -> list[str]:
        return [
            f"{result.device}, {result.precision}, {result.seconds:.0f} s",
            *(f"  {'ok  ' if t.ok else 'FAIL'}  {t.name}: {t.detail}" for t in result.tests),
            *([] if result.tested_vllm else ["vLLM is not installed, so it was not tested."]),
        ]

    def has_failed(self, result: TrainerCheck) -> bool:
        return not result.ok


sft = SftCommand.for_cyclopts()
grpo = GrpoCommand.for_cyclopts()
check = TrainerCheckCommand.for_cyclopts()
