"""Matching another tool's episode to a game, and to that game's wording."""

import re
from collections.abc import Iterator
from pathlib import Path

from envharness.core.records import Episode
from envharness.envs.alfworld.data import SPLITS, game_path, list_tasks
from envharness.envs.alfworld.game import Game
from envharness.envs.alfworld.text import Dialect, dialect_of, read_command, read_report

_TASK = re.compile(
    r"((?:pick|look)_[a-z_]{1,40}(?:-[A-Za-z]{1,40}){3}-\d{1,4})(?:[/\\_-]+(trial_T\d{8}_\d{6}_\d{1,9}))?"
)


def named_games(root: Path, episode: Episode) -> Iterator[tuple[str, Path]]:
    """The games that an episode may be of: one if it names a trial, else all of its task folder."""
    folder, trial = _task_name(episode)
    if not folder:
        return
    for split in SPLITS:
        for task in [f"{folder}/{trial}"] if trial else list_tasks(root / split, folder):
            if path := game_path(root / split, task):
                yield task, path


def _task_name(episode: Episode) -> tuple[str, str | None]:
    match = _TASK.search(episode.task) or _TASK.search(episode.id)
    return (match[1], match[2]) if match else ("", None)


def fit(episode: Episode, game: Game) -> int:
    """Trials of a task differ in where things start: first looks that agree, less the rest."""
    first_looks: dict[str, tuple[str, ...]] = {}
    for turn in episode.turns:
        for place, contents, _ in read_report(turn.observation.text).views:
            if contents is not None:
                first_looks.setdefault(place, contents)
    start = game.start.links["inreceptacle"]
    return sum(1 if seen == start.get(place, ()) else -1 for place, seen in first_looks.items())


def logged_dialect(episode: Episode) -> Dialect | None:
    """The dialect of the game that an episode was played on, if the episode shows it."""
    arrives = False
    for turn in episode.turns:
        report = read_report(turn.observation.text)
        if report.dialect:
            return report.dialect
        if turn.observation.commands and "help" in turn.observation.commands:
            return Dialect.MOVE
        if report.views and turn.action.text.startswith("go to "):
            if not report.done:  # Old logs cut "You arrive at loc 12." from the reply.
                return Dialect.PUT
            arrives = True
    return Dialect.MOVE if arrives else None


def translate(command: str, reply: str, logged: Dialect | None, wanted: Dialect) -> str:
    """`command` as the game in `wanted` must hear it to answer as the logged game did."""
    used, read = dialect_of(command), read_command(command)
    if used is None or read is None:
        return command
    report = read_report(reply)
    if report.nothing_happens and used is not logged:
        wanted = Dialect.PUT if wanted is Dialect.MOVE else Dialect.MOVE
    return wanted.format(read.thing, read.place)
