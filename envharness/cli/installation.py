"""Commands that look after the installation."""

from typing import Annotated

from typer import Argument, Option

import envharness as eh
from envharness.cli import options as flag
from envharness.cli import summaries
from envharness.cli.console import perform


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


def doctor(json: flag.Json = False) -> None:
    """List what is installed and usable, and the sandbox level in force."""
    perform(lambda _: eh.doctor(), summaries.doctor, json)
