"""`envrigger experiment`."""

from typing import Annotated

from typer import Argument, Option

import envharness as eh
from envharness.cli import options as flag
from envharness.cli import skill_summaries
from envharness.cli.console import perform


def experiment(
    file: Annotated[str, Argument(help="A protocol file.")],
    out: Annotated[
        str | None,
        Option(metavar="DIR", help="The output folder, which resumes. Default: runs/NAME."),
    ] = None,
    agent: Annotated[
        list[str] | None, Option(help="An agent, in place of the file's. Repeatable.")
    ] = None,
    api_base: flag.ApiBase = None,
    workers: flag.Workers = None,
    concurrency: flag.Concurrency = 1,
    executor: flag.Executor = "local",
    ray_address: flag.RayAddress = None,
    max_cost: flag.MaxCost = None,
    max_tokens: flag.MaxTokens = None,
    retry_errors: Annotated[
        bool, Option("--retry-errors", help="On resuming, play evaluation's errors again.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only check it, and estimate.")] = False,
    imports: flag.Imports = None,
    json: flag.Json = False,
) -> None:
    """Compare no skills, skills from original envs, and skills from rigged ones."""
    perform(
        lambda progress: eh.experiment(
            file,
            out=out,
            agents=agent,
            api_base=api_base,
            workers=workers,
            concurrency=concurrency,
            executor=executor,
            ray_address=ray_address,
            max_cost=max_cost,
            max_tokens=max_tokens,
            retry_errors=retry_errors,
            dry_run=dry_run,
            progress=progress,
        ),
        skill_summaries.experiment,
        json,
        failed=lambda result: result.stopped,
        imports=imports,
    )
