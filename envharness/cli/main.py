"""The commands. Each parses its flags, calls one public function, and prints the result."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import envharness as eh
from envharness.cli import options as flag
from envharness.cli import summaries
from envharness.cli.console import perform
from envharness.cli.options import MODEL_DEFAULTS, env_options, pairs
from envharness.core.registry import import_named

app = typer.Typer(
    help="Diagnose an agent, and rig its environment against its weaknesses.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


@app.command()
def demo(out: flag.Out = "runs/demo", json: flag.Json = False) -> None:
    """Run the whole loop on the embedded env, offline, with a scripted agent."""
    perform(lambda progress: eh.demo(out, progress=progress), summaries.demo, json)


@app.command()
def run(
    agent: flag.Agent,
    out: flag.Out,
    env: Annotated[str | None, Argument(help="An env's name, or module:Class.")] = None,
    stack: Annotated[str | None, Option(help="A stack file, a folder of them, or a rig.")] = None,
    split: flag.Split = None,
    option: flag.EnvOptions = None,
    tasks: Annotated[int | None, Option(help="Play a sample of this many. Default: all.")] = None,
    rollouts: Annotated[int, Option(help="Episodes for each task.")] = 1,
    seed: flag.Seed = 0,
    max_steps: Annotated[int | None, Option(help="Default: the env's limit.")] = None,
    workers: flag.Workers = 1,
    concurrency: flag.Concurrency = 1,
    retry_errors: Annotated[
        bool, Option("--retry-errors", help="On resuming, play the errors again.")
    ] = False,
    api_base: flag.ApiBase = None,
    temperature: flag.Temperature = None,
    max_reply_tokens: flag.MaxReplyTokens = MODEL_DEFAULTS.max_reply_tokens,
    timeout: flag.Timeout = MODEL_DEFAULTS.timeout,
    retries: flag.Retries = MODEL_DEFAULTS.retries,
    rpm: flag.Rpm = None,
    price: flag.Price = None,
    max_cost: flag.MaxCost = None,
    max_tokens: flag.MaxTokens = None,
    imports: flag.Imports = None,
    json: flag.Json = False,
) -> None:
    """Play an agent on an env or on stacks, and store the episodes."""
    flags = locals()
    perform(
        lambda progress: eh.run(
            env,
            agent=agent,
            out=out,
            stack=stack,
            split=split,
            options=env_options(option),
            tasks=tasks,
            rollouts=rollouts,
            seed=seed,
            max_steps=max_steps,
            workers=workers,
            concurrency=concurrency,
            model_settings=flag.model_settings(flags),
            max_cost=max_cost,
            max_tokens=max_tokens,
            retry_errors=retry_errors,
            progress=progress,
        ),
        summaries.run,
        json,
        failed=lambda result: result.stopped or result.success_rate is None,
        imports=imports,
    )


@app.command()
def diagnose(
    paths: Annotated[list[str], Argument(help="Files, folders, globs, or - for standard input.")],
    env: Annotated[str | None, Option(help="Replay each episode on this env.")] = None,
    option: flag.EnvOptions = None,
    success: flag.Success = None,
    field: flag.Fields = None,
    html: Annotated[str | None, Option(metavar="FILE", help="Also write the report.")] = None,
    model: Annotated[str | None, Option(help="A litellm model that adds causes.")] = None,
    model_tokens: Annotated[int, Option(help="How much of the episodes it reads.")] = 16_000,
    api_base: flag.ApiBase = None,
    max_reply_tokens: flag.MaxReplyTokens = MODEL_DEFAULTS.max_reply_tokens,
    timeout: flag.Timeout = MODEL_DEFAULTS.timeout,
    retries: flag.Retries = MODEL_DEFAULTS.retries,
    imports: flag.Imports = None,
    json: flag.Json = False,
) -> None:
    """Rank the failure modes in runs, or in another tool's dumps. Needs no model."""
    flags = locals()
    perform(
        lambda progress: eh.diagnose(
            paths,
            env=env,
            options=env_options(option),
            success=success,
            fields=pairs("--field", field) or None,
            model=model,
            model_settings=flag.model_settings(flags),
            model_tokens=model_tokens,
            html=html,
            progress=progress,
        ),
        summaries.diagnosis,
        json,
        failed=lambda result: result.model_error,
        imports=imports,
    )


@app.command()
def rig(
    env: Annotated[str, Argument(help="An env's name, or module:Class.")],
    agent: flag.Agent,
    out: Annotated[
        str, Option(metavar="DIR", help="The output folder. The same command resumes it.")
    ] = "runs/rig",
    designer: Annotated[str, Option(help="search, or a litellm model.")] = "search",
    start_from: Annotated[
        str | None,
        Option("--from", metavar="PATH", help="A run or a dump, in place of a baseline."),
    ] = None,
    success: flag.Success = None,
    band: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="The success rate to aim for. Default: 0.3 0.7."),
    ] = None,
    length: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="Aim for a mean length instead."),
    ] = None,
    objective: Annotated[
        str | None, Option(metavar="MODULE:FUNCTION", help="Aim for your own objective instead.")
    ] = None,
    on_target: Annotated[
        bool, Option(help="Accept only stacks that a diagnosed mode decides.")
    ] = True,
    split: flag.Split = None,
    option: flag.EnvOptions = None,
    tasks: Annotated[int, Option(help="Rig a sample of this many.")] = 10,
    baseline_rollouts: Annotated[int, Option(help="For each task.")] = 8,
    max_attempts: Annotated[
        int | None, Option(help="For each task. Default: 12 for search, 5 for a model.")
    ] = None,
    max_rollouts: Annotated[
        int | None, Option(help="For each task's candidates. Default: three full tests.")
    ] = None,
    seed: flag.Seed = 0,
    sandbox: Annotated[str, Option(help="For a model's Rules: process or docker.")] = "process",
    workers: flag.Workers = 1,
    concurrency: flag.Concurrency = 1,
    api_base: flag.ApiBase = None,
    designer_api_base: Annotated[
        str | None, Option(metavar="URL", help="The designer's server. Default: --api-base.")
    ] = None,
    temperature: flag.Temperature = None,
    max_reply_tokens: flag.MaxReplyTokens = MODEL_DEFAULTS.max_reply_tokens,
    timeout: flag.Timeout = MODEL_DEFAULTS.timeout,
    retries: flag.Retries = MODEL_DEFAULTS.retries,
    rpm: flag.Rpm = None,
    price: flag.Price = None,
    max_cost: flag.MaxCost = None,
    max_tokens: flag.MaxTokens = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate the cost.")] = False,
    imports: flag.Imports = None,
    json: flag.Json = False,
) -> None:
    """Design layers against an agent's weakness, and keep those that pass."""
    flags = locals()
    perform(
        lambda progress: eh.rig(
            env,
            agent=agent,
            out=out,
            designer=designer,
            start_from=start_from,
            success=success,
            band=band,
            length=length,
            objective=import_named(objective) if objective else None,
            on_target=on_target,
            split=split,
            options=env_options(option),
            tasks=tasks,
            baseline_rollouts=baseline_rollouts,
            max_attempts=max_attempts,
            max_rollouts=max_rollouts,
            seed=seed,
            sandbox=sandbox,
            workers=workers,
            concurrency=concurrency,
            model_settings=flag.model_settings(flags),
            designer_settings=flag.model_settings(
                {**flags, "api_base": designer_api_base or api_base}
            ),
            max_cost=max_cost,
            max_tokens=max_tokens,
            dry_run=dry_run,
            progress=progress,
        ),
        summaries.rig,
        json,
        failed=lambda result: result.stopped or result.unfinished,
        imports=imports,
    )


@app.command()
def check(
    stack: Annotated[str, Argument(help="A stack file.")],
    agent: Annotated[
        str | None, Option(help="An agent to try, if nothing else proves the stack solvable.")
    ] = None,
    api_base: flag.ApiBase = None,
    save_to: Annotated[
        str | None, Option(metavar="FILE", help="If it passes, save it here with its witness.")
    ] = None,
    imports: flag.Imports = None,
    json: flag.Json = False,
) -> None:
    """Run the gates on a stack: it must load, be solvable, and give nothing away."""
    settings = eh.ModelSettings(api_base=api_base)
    perform(
        lambda _: eh.check(stack, agent=agent, model_settings=settings, save_to=save_to),
        summaries.check,
        json,
        failed=lambda result: not result.ok,
        imports=imports,
    )


@app.command()
def view(
    path: Annotated[str, Argument(help="A dump, a run or a rig.")],
    out: Annotated[str | None, Option(metavar="FILE", help="Default: report.html.")] = None,
    success: flag.Success = None,
    field: flag.Fields = None,
    browser: Annotated[bool, Option(help="Open the page, if this is a terminal.")] = True,
    imports: flag.Imports = None,
    json: flag.Json = False,
) -> None:
    """Write one self-contained page of findings and episodes."""
    result = perform(
        lambda progress: eh.view(
            path,
            out=out,
            success=success,
            fields=pairs("--field", field) or None,
            progress=progress,
        ),
        lambda result: [f"Report: {result.report}"],
        json,
        imports=imports,
    )
    if browser and not json and sys.stdout.isatty():
        typer.launch(Path(result.report).resolve().as_uri())


@app.command()
def verify(
    run: Annotated[str, Argument(help="A run folder.")],
    limit: Annotated[int | None, Option(help="Replay only the first so many episodes.")] = None,
    imports: flag.Imports = None,
    json: flag.Json = False,
) -> None:
    """Replay a run on the official engine, and report any difference."""
    perform(
        lambda progress: eh.verify(run, limit=limit, progress=progress),
        summaries.verification,
        json,
        failed=lambda result: not result.ok,
        imports=imports,
    )


@app.command()
def data(
    env: Annotated[str, Argument(help="The env whose data to fetch.")],
    folder: Annotated[
        str | None, Option("--out", metavar="DIR", help="Default: where the env looks.")
    ] = None,
    url: Annotated[str | None, Option(help="A mirror of the official download.")] = None,
    json: flag.Json = False,
) -> None:
    """Download and unpack an env's data."""
    perform(
        lambda progress: eh.download_data(env, folder=folder, url=url, progress=progress),
        lambda result: [f"The data for {result.env} is in {result.folder}."],
        json,
    )


@app.command()
def doctor(json: flag.Json = False) -> None:
    """List what is installed and usable, and the sandbox level in force."""
    perform(lambda _: eh.doctor(), summaries.doctor, json)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A console may not be UTF-8.
    app(prog_name="envrigger")
