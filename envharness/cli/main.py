"""The table of commands. Each is imported only when it is used, so that `--help` starts quickly."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from cyclopts import App, CycloptsError, Parameter

if TYPE_CHECKING:
    from envharness.cli.command import Command

_GROUPS = {
    "skills": "Learn skills from episodes, and keep and search a bank of them.",
    "train": "Train a model to play, by SFT and then GRPO.",
    "export": "Package stacks for another tool.",
}
# Each command's words, its module in this folder and its name there, and its line in `--help`.
COMMANDS = (
    ("demo", "installation:demo", "Run the whole loop offline, with a scripted agent."),
    (
        "diagnose",
        "diagnosis:diagnose",
        "Rank the failure modes in runs, or in another tool's logs.",
    ),
    ("compare", "diagnosis:compare", "Say whether a fix worked, from an old log and a new one."),
    ("view", "rigger:view", "Write one page of findings and episodes."),
    ("run", "rollouts:run", "Play an agent on an env or on stacks."),
    ("mirror", "mirror:mirror", "Give an env the faults that production logs show."),
    ("rig", "rigger:rig", "Design layers against an agent's weakness."),
    ("check", "rigger:check", "Run the gates on a stack."),
    ("verify", "rollouts:verify", "Replay a run on the official engine."),
    ("skills induce", "skills:induce", "Write skills from successes and failures."),
    ("skills import", "skills:import_jsonl", "Add the text of another tool's bank."),
    ("skills list", "skills:read", "Show a bank's skills."),
    ("skills retrieve", "skills:retrieve", "Show the skills that a task would be given."),
    ("skills deduplicate", "skills:deduplicate", "Merge skills that repeat each other."),
    ("skills embed", "skills:embed", "Change a bank's embedding model."),
    ("train sft", "training:sft", "Train on a teacher's successful episodes."),
    ("train grpo", "training:grpo", "Train by multi-turn GRPO."),
    ("train check", "training:check", "Test the trainer on this machine's GPU."),
    ("evolve", "evolution:evolve", "Rig, train, evaluate and audit, in rounds."),
    ("experiment", "experiments:experiment", "Measure whether skills from rigged envs help."),
    ("serve", "integrations:serve", "Serve stacks to OpenEnv or MCP clients."),
    ("export verifiers", "integrations:verifiers", "Write stacks as a verifiers environment."),
    ("import", "integrations:import_reference", "Import the EnvHarness reference's files."),
    ("data", "installation:data", "Download an env's data."),
    ("doctor", "installation:doctor", "List what is installed and usable."),
)


def _version() -> str:
    from importlib.metadata import version

    return version("envharness")


def _app() -> App:
    root = App(
        name="envrigger",
        help="Diagnose an agent, and rig its environment against its weaknesses.",
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(allow_repeating=True, json_list=False, json_dict=False),
        result_action="return_value",
    )
    for place, (words, target, summary) in enumerate(COMMANDS):
        group, _, name = words.rpartition(" ")
        if group and group not in root:
            root.command(App(name=group, help=_GROUPS[group], sort_key=place))
        parent = root[group] if group else root
        parent.command(f"envharness.cli.{target}", name=name, help=summary, sort_key=place)
    return root


app = _app()


def parse(arguments: Sequence[str]) -> "Command[Any] | None":
    """The command that a line asks for. None if it asks for help, which is then printed."""
    command: Command[Any] | None = app(arguments, exit_on_error=False, print_error=False)
    return command


def execute(arguments: Sequence[str], once_parsed: Callable[[], None] = lambda: None) -> int:
    """Carry out one command line, and give its exit status."""
    try:
        command = parse(arguments)
    except CycloptsError as error:
        from envharness.core.masking.mask import masked
        from envharness.core.text import printable

        print(f"envrigger: {printable(masked(str(error)))} See --help.", file=sys.stderr)
        return 2
    once_parsed()
    return 0 if command is None else command.execute()


def _start_collecting() -> None:
    """Our imports make many objects and no garbage, so the collector is kept from scanning them."""
    gc.freeze()
    gc.enable()


def main() -> None:
    gc.disable()  # Until `_start_collecting`.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A console may not be UTF-8.
    try:
        status = execute(sys.argv[1:], once_parsed=_start_collecting)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    _leave_hung_agents(status)
    sys.exit(status)


def _leave_hung_agents(status: int) -> None:
    """Python would wait for ever for a pool of threads that such an agent is stuck in."""
    threads = sys.modules.get("envharness.agents.threads")
    if threads and threads.has_hung_agent():
        from envharness.core.processes import exit_at_once

        atexit._run_exitfuncs()
        sys.stderr.flush()
        exit_at_once(status)
