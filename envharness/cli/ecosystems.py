"""Commands that take stacks to other ecosystems, and bring them from the reference."""

import contextlib
import os
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from envharness.cli import options as flag
from envharness.cli.console import perform
from envharness.core.errors import InputError
from envharness.core.text import counted

if TYPE_CHECKING:
    from envharness.integrations.reference.importing import ImportResult

Stacks = Annotated[str, Argument(metavar="STACK", help="A stack file, a folder of them, or a rig.")]
export = typer.Typer(help="Package stacks for another tool.", no_args_is_help=True)


def serve(
    stacks: Stacks,
    host: Annotated[
        str, Option(help="Any but loopback needs a token, in $ENVHARNESS_OPENENV_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any free one.")] = 8000,
    max_sessions: Annotated[int, Option(help="How many clients may play at once.")] = 64,
    imports: flag.Imports = None,
    json: flag.Json = False,
) -> None:
    """Serve stacks to OpenEnv clients, until interrupted."""
    from envharness.integrations.serve import serve

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    server = perform(
        lambda _: serve(stacks, host=host, port=port, max_sessions=max_sessions),
        lambda server: [f"Serving {counted(server.tasks, 'task')} at {server.url}. Ctrl-C stops."],
        json,
        imports=imports,
    )
    with contextlib.suppress(KeyboardInterrupt), server:
        sys.stdout.flush()
        os.dup2(2, 1)  # An env that prints must not add to the result.
        server.wait()


@export.command()
def verifiers(
    stacks: Stacks,
    out: Annotated[str, Option(metavar="DIR", help="A new folder, or an earlier export.")],
    name: Annotated[str, Option(help="The package's name.")] = "rigged-stacks",
    imports: flag.Imports = None,
    json: flag.Json = False,
) -> None:
    """Write stacks as a verifiers environment."""
    from envharness.integrations.verifiers_export import export_verifiers

    perform(
        lambda _: export_verifiers(stacks, out=out, name=name, imports=imports or ()),
        lambda result: [
            f"Exported {counted(result.stacks, 'stack')}, with {counted(result.tasks, 'task')}.",
            "Where envharness is installed, and OpenEnv is not:",
            f"  pip install {shlex.quote(str(Path(result.out).absolute()))}",
            f"  vf-eval {result.name} -m MODEL --client.base-url URL --no-push",
        ],
        json,
    )


def import_(
    paths: Annotated[list[str], Argument(help="Checkpoints, their folders, or corpus files.")],
    out: Annotated[str, Option(metavar="DIR", help="The folder for the stacks.")],
    task: Annotated[
        list[str] | None,
        Option(metavar="SEED=ID", help="The task that a checkpoint's seed stands for. Repeatable."),
    ] = None,
    option: flag.EnvOptions = None,
    ignore_unsupported: Annotated[
        bool,
        Option(
            "--ignore-unsupported",
            help="Keep Rules without their obsolete hooks and reward changes.",
        ),
    ] = False,
    json: flag.Json = False,
) -> None:
    """Import the EnvHarness reference's checkpoints and corpus rows as stacks."""
    from envharness.integrations.reference.importing import import_reference

    perform(
        lambda progress: import_reference(
            paths,
            out=out,
            tasks=_tasks_by_seed(task),
            options=flag.env_options(option),
            ignore_unsupported=ignore_unsupported,
            progress=progress,
        ),
        lambda result: _import_summary(result, out),
        json,
        failed=lambda result: result.refused,
    )


def _tasks_by_seed(items: list[str] | None) -> dict[int, str]:
    try:
        return {int(seed): task for seed, task in flag.pairs("--task", items).items()}
    except ValueError:
        raise InputError("--task takes SEED=ID, where SEED is a whole number.") from None


def _import_summary(result: "ImportResult", out: str) -> list[str]:
    return [
        *(f"note     {note.origin}: {note.message}" for note in result.notes),
        *(f"refused  {refusal.origin}: {refusal.message}" for refusal in result.refused),
        f"{counted(len(result.stacks), 'stack')} in {out}; {len(result.refused)} refused.",
    ]
