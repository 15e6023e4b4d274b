"""The command's table. Each command parses its flags, calls one public function, and prints."""

import io
import sys

import typer

from envharness.cli import (
    ecosystems,
    evolve,
    experiment,
    installation,
    playing,
    reading,
    rigging,
    skills,
    training,
)

app = typer.Typer(
    help="Diagnose an agent, and rig its environment against its weaknesses.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    playing.demo,
    playing.run,
    reading.diagnose,
    rigging.rig,
    rigging.check,
    reading.view,
    playing.verify,
    experiment.experiment,
    evolve.evolve,
    ecosystems.serve,
    installation.data,
    installation.doctor,
):
    app.command()(command)
app.command("import")(ecosystems.import_)
app.add_typer(ecosystems.export, name="export")
app.add_typer(skills.app, name="skills")
app.add_typer(training.app, name="train")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A console may not be UTF-8.
    app(prog_name="envrigger")
