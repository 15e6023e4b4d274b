"""What a command is to play: its stacks, each with its tasks."""

import os
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envharness.agents.spec import AgentSpec
from envharness.core.adapter import as_env
from envharness.core.env import Env, base_envs
from envharness.core.errors import InputError, RulesError, unknown
from envharness.core.registry import env_factory, env_name, env_names, is_known, register
from envharness.layers.live import identity_of, live_spec
from envharness.layers.spec import EnvSpec, StackSpec
from envharness.layers.stack import read_stacks, read_stacks_to_play, spec_of
from envharness.layers.stack_set import PortableTable, StackSet, TaskTable, task_table
from envharness.rollouts.jobs import Shared, StackToPlay
from envharness.rollouts.sampling import choose_tasks, screened_tasks
from envharness.workspace.layer import has_workspace

Source = str | Path | Env
"""An env's name, module:Class, a stack file, a folder of them, a rig, or a live env."""


@dataclass(frozen=True)
class Lineup:
    """A stack, its tasks, and how `run.json` describes it."""

    stack: Shared[StackToPlay]
    tasks: list[str]
    description: dict[str, Any]
    notes: list[str]
    """They name the tasks that its env left out."""
    has_workspace_layer: bool


def named_env(name: str, split: str | None, options: Mapping[str, Any] | None) -> StackSpec:
    factory = env_factory(name)  # The user named it, so running it is their wish.
    if not is_known(name):
        register(name, factory)
    return with_options(StackSpec(env=EnvSpec(name=name)), split, options)


def with_options(
    spec: StackSpec, split: str | None, options: Mapping[str, Any] | None
) -> StackSpec:
    merged = {**spec.env.options, **(options or {}), **({"split": split} if split else {})}
    return spec.model_copy(
        update={"env": EnvSpec.model_validate({**merged, "name": spec.env.name})}
    )


def base_stack(env: str | Env, split: str | None, options: Mapping[str, Any] | None) -> StackSpec:
    """The stack that layers are to be added to."""
    if isinstance(env, str):
        return named_env(env, split, options)
    if split or options:
        raise InputError("`split` and `options` go with an env's name, not with a live env.")
    return spec_of(as_env(env)).model_copy(update={"task": None})


def stacks_of(source: Source) -> dict[str, StackSpec]:
    """The stacks that `source` stands for. Those of a live env may not be plain data."""
    if isinstance(source, str) and is_env_name(source):
        return {"stack": named_env(source, None, None)}
    if isinstance(source, str) and not os.path.lexists(source):
        raise InputError(
            f"There is no file or folder {source!r}, and no env of that name. Give a stack file, "
            f"a rig, module:Class, or one of {', '.join(env_names())}."
        )
    if isinstance(source, str | Path):
        return read_stacks_to_play(Path(source))
    env = as_env(source)
    if isinstance(env, StackSet) and env.step_cap is None:
        pinned = {name: {"task": task} for name, (_, task) in env.table.items()}
        return {name: env.table[name][0].model_copy(update=pinned[name]) for name in pinned}
    spec = live_spec(env)
    # An env remembers its last task. Only layers, such as a Setup, can tie it to that one.
    return {"stack": spec if spec.layers else spec.model_copy(update={"task": None})}


def is_env_name(text: str) -> bool:
    return text in env_names() or (":" in text and not os.path.lexists(text))


def tasks_of(source: Source, tasks: Sequence[str] | None = None) -> TaskTable:
    """Those that a trainer may play: all of them, or the named ones."""
    if isinstance(tasks, str | int):
        raise InputError(f"`tasks` is a list of task ids, not {tasks!r}.")
    stacks = stacks_of(source)
    first, *others = stacks.values()
    if first.task is None and not others:
        with first.build() as env:
            chosen = choose_tasks(env, tasks, seed=0)
        table: TaskTable = {task: (first, task) for task in chosen}
    else:
        table = task_table(stacks)
        for task in tasks or ():
            if task not in table:
                raise unknown("task", task, table)
        table = table if tasks is None else {task: table[task] for task in tasks}
    if not table:
        raise InputError("The list of tasks is empty. Name some, or leave it out.")
    return PortableTable(table)


def stacks_to_play(
    env: str | Env | None,
    stack: str | Path | None,
    split: str | None,
    options: Mapping[str, Any] | None,
    tasks: int | Sequence[str] | None,
    seed: int,
) -> Mapping[str, StackSpec | Env]:
    if isinstance(env, str):
        return {"": named_env(env, split, options)}
    if stack is None:
        if split or options:
            raise InputError("`split` and `options` go with an env's name, not with a live env.")
        return {"": as_env(env)}
    specs = read_stacks(Path(stack))
    if isinstance(tasks, int) and all(spec.task for spec in specs.values()):
        chosen = random.Random(seed).sample(sorted(specs), min(tasks, len(specs)))
        specs = {name: specs[name] for name in sorted(chosen)}
    return {name: with_options(spec, split, options) for name, spec in specs.items()}


def line_up(
    name: str,
    source: StackSpec | Env,
    agent: AgentSpec,
    tasks: int | Sequence[str] | None,
    seed: int,
    max_steps: int | None,
) -> Lineup:
    if isinstance(source, Env):
        live = live_spec(source)
        build, pinned = live.build, None if tasks else live.task
        base, description = env_name(base_envs(source)[0]), identity_of(source, live)
    else:
        build, pinned = source.builder(), source.task
        base, description = source.env.name, source.bare().data()
    try:
        with build() as built:
            agent.check(built)
            has_own_workspace = has_workspace(built)
            chosen, notes = screened_tasks(built, [pinned] if pinned else tasks, seed)
    except (InputError, RulesError) as error:
        raise InputError(f"In the stack {name}: {error}" if name else str(error)) from None
    if pinned and tasks is not None and not isinstance(tasks, int) and pinned not in tasks:
        chosen = []
    return Lineup(
        Shared(StackToPlay(build, base, name, max_steps)),
        chosen,
        description,
        notes,
        has_own_workspace,
    )
