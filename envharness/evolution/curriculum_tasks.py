"""The tasks of a curriculum: a rig's stacks with the tasks that they came from, or an env's own."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from envharness.core.documents import validated
from envharness.core.errors import InputError
from envharness.core.files import read_text
from envharness.core.folders import RIG
from envharness.evolution.weights import component_of
from envharness.layers.spec import StackSpec
from envharness.layers.stack_set import PortableTable, StackSet, TaskTable, distinct_stacks
from envharness.rollouts.lineups import Source, is_env_name, tasks_of

ORIGINAL_PREFIX = "original/"
_MAX_MANIFEST_BYTES = 64 << 20


class Tasks(NamedTuple):
    table: TaskTable
    kin: dict[str, str | None]
    """For each task, what it has in common with others. None for an original task."""


def curriculum_tasks(
    source: Source, original: Source | bool | None, tasks: Sequence[str] | None
) -> Tasks:
    table = tasks_of(source, tasks)
    first, *others = distinct_stacks(table)
    kin: dict[str, str | None]
    if others or first.rigged:
        kin = {task: component_of(stack) for task, (stack, _) in table.items()}
    else:
        with StackSet(table) as env:
            kin = {task: env.task_type(task) for task in table}
    originals = {
        ORIGINAL_PREFIX + task: entry for task, entry in _original_tasks(source, original).items()
    }
    return Tasks(PortableTable({**table, **originals}), kin | dict.fromkeys(originals))


def _original_tasks(source: Source, original: Source | bool | None) -> TaskTable:
    if original is False:
        return {}
    if original is not None and original is not True:
        return tasks_of(original)
    is_path = isinstance(source, Path) or (isinstance(source, str) and not is_env_name(source))
    if is_path and RIG.is_at(folder := Path(str(source))):
        return _tasks_of_rig(folder / RIG.manifest)
    if original:
        raise InputError(
            "Only a rig's folder records its original tasks. Give the env itself as `original`."
        )
    return {}


def _tasks_of_rig(manifest: Path) -> TaskTable:
    """Only those that it was given, since the env's others may be held out."""
    text = read_text(manifest, _MAX_MANIFEST_BYTES)
    try:
        config = json.loads(text)["config"]
        written = {key: value for key, value in config["base"].items() if key != "version"}
        tasks = [str(task) for task in config["tasks"]]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"{manifest} does not say which env and tasks were rigged. Give the env as `original`, "
            "or pass original=False."
        ) from None
    base = validated(StackSpec, written, str(manifest))
    return {task: (base, task) for task in tasks}
