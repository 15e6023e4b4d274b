"""Many stacks as one env, whose tasks are theirs."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from envharness.core.env import Env, Layer, layers_of
from envharness.core.errors import InputError, RulesError, unknown
from envharness.core.records import Action, Observation, Score, Step
from envharness.core.registry import EnvFactory, adopt, import_path, known_factory, mark_made
from envharness.core.text import counted
from envharness.layers.spec import EnvSpec, StackSpec

TaskTable = Mapping[str, tuple[StackSpec, str]]
"""For each task id, the stack to play and the task to give it."""


def task_table(specs: Mapping[str, StackSpec]) -> TaskTable:
    """A lone stack keeps its task ids. Among several, an id is `NAME`, or `NAME/TASK`."""
    table = {}
    with _BaseEnvs() as bases:
        for name, spec in specs.items():
            if spec.task is not None:
                table[name if len(specs) > 1 else spec.task] = (spec, spec.task)
                continue
            try:
                tasks = bases.of(spec).tasks()
            except InputError as error:
                raise InputError(f"In the stack {name}: {error}") from None
            prefix = f"{name}/" if len(specs) > 1 else ""
            table |= {prefix + task: (spec, task) for task in tasks}
    if not table:
        raise InputError("These stacks have no tasks.")
    return PortableTable(table)


class PortableTable(TaskTable):
    """Its pickle brings the user's envs and layers, which another process may not know by name."""

    def __init__(self, table: TaskTable) -> None:
        self._table = table

    def __getitem__(self, task: str) -> tuple[StackSpec, str]:
        return self._table[task]

    def __iter__(self) -> Iterator[str]:
        return iter(self._table)

    def __len__(self) -> int:
        return len(self._table)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Nothing in it can change.

    def __reduce__(self) -> tuple[Any, ...]:
        stacks = distinct_stacks(self)
        names = {part.env.name for stack in stacks for part in stack.parts()}
        envs = {name: factory for name in names if (factory := known_factory(name))}
        layers = {name: cls for stack in stacks for name, cls in stack.layer_classes().items()}
        return _unpickled_table, (dict(self), envs, layers)


def _unpickled_table(
    table: TaskTable, envs: dict[str, EnvFactory], layers: dict[str, type[Layer]]
) -> PortableTable:
    adopt(envs, layers)
    return PortableTable(table)


def distinct_stacks(table: TaskTable) -> list[StackSpec]:
    """Each once, however many tasks it has."""
    return list({id(spec): spec for spec, _ in table.values()}.values())


class StackSet(Layer):
    """Holds only the stack that is being played, so a folder of any size costs one sandbox.

    It is a layer around that stack, so `unwrapped` is the base env in play. A step limit that is
    set on it holds for every stack.
    """

    _selected_task: str | None = None  # Its ids are its own, and not those of the env below.

    def __init__(self, table: TaskTable, step_cap: int | None = None) -> None:
        self.table = table if isinstance(table, PortableTable) else PortableTable(table)
        self.step_cap = step_cap
        self._spec: StackSpec | None = None
        self._stack: Env | None = None
        self._is_running = False
        self._bases = _BaseEnvs()
        # So that a twin or a worker builds the whole set, and not the one stack that is open.
        mark_made(self, import_path(StackSet), self.init_arguments())

    @property
    def inner(self) -> Env:  # type: ignore[override]
        if self._stack is None:
            return self._open(self._selected_task or next(iter(self.table)))
        return self._stack

    @property
    def max_steps(self) -> int:
        return self.inner.max_steps

    @max_steps.setter
    def max_steps(self, limit: int) -> None:
        self.step_cap = self.inner.max_steps = limit
        if self._made_as and self._made_as[0] == import_path(StackSet):
            mark_made(self, import_path(StackSet), self.init_arguments())

    def tasks(self) -> list[str]:
        return list(self.table)

    def task_type(self, task: str) -> str:
        spec, own_task = self._entry(task)
        if self._spec and self._stack is not None and spec.env == self._spec.env:
            return layers_of(self._stack)[0].task_type(own_task)
        return self._bases.of(spec).task_type(own_task)

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        if task is not None:
            self._entry(task)  # An unknown id must not become the selected one.
        task, self._is_running = self.resolve_task(task), False
        seen = self._open(task).reset(self._entry(task)[1], seed=seed)
        self._is_running = True
        return seen

    def step(self, action: Action | str) -> Step:
        return self._playing().step(action)

    def observe(self) -> Observation:
        return self._playing().observe()

    def score(self) -> Score:
        self._playing()
        return super().score()

    def state(self) -> dict[str, Any]:
        self._playing()
        return super().state()

    def init_arguments(self) -> dict[str, Any]:
        return {"table": self.table, "step_cap": self.step_cap}

    def close(self) -> None:
        with self._bases:
            self._close_stack()

    def _entry(self, task: str) -> tuple[StackSpec, str]:
        if task not in self.table:
            raise unknown("task", task, self.table)
        return self.table[task]

    def _playing(self) -> Env:
        if not self._is_running:
            raise InputError("No episode is running. Call reset() first.")
        return self.inner

    def _open(self, task: str) -> Env:
        spec = self._entry(task)[0]
        if self._stack is not None and spec is self._spec:
            return self._stack
        base = self._take_base() if self._can_keep_base(spec) else None
        self._close_stack()
        try:
            on_base = spec if base is None else spec.model_copy(update={"env": _Built(base)})
            self._stack, self._spec = on_base.build(), spec
        except (InputError, RulesError) as error:
            raise type(error)(f"In the stack of the task {task}: {error}") from None
        if self.step_cap:
            self._stack.max_steps = self.step_cap
        return self._stack

    def _can_keep_base(self, wanted: StackSpec) -> bool:
        """An env may take long to build. Other kinds of layer may leave their mark on it."""
        if self._stack is None or (held := self._spec) is None:
            return False
        is_same_env = held.env == wanted.env and held.max_steps == wanted.max_steps
        layers = [*held.layers, *wanted.layers]
        return is_same_env and all(layer.kind in ("setup", "rules") for layer in layers)

    def _take_base(self) -> Env:
        """Out of the open stack, so that closing that closes only its layers."""
        base, layers = layers_of(self.inner)
        if layers:
            layers[0].inner = _Nothing()  # type: ignore[assignment]
        else:
            self._stack = None
        return base

    def _close_stack(self) -> None:
        stack, self._stack, self._is_running = self._stack, None, False
        if stack is not None:
            stack.close()

    def __repr__(self) -> str:
        """A run knows by the digest whether it is resumed with the same stacks."""
        prints = {id(spec): spec.fingerprint() for spec in distinct_stacks(self.table)}
        played = [(task, prints[id(spec)], own) for task, (spec, own) in self.table.items()]
        digest = hashlib.blake2b(repr((played, self.step_cap)).encode(), digest_size=6).hexdigest()
        return f"StackSet({counted(len(self.table), 'task')}, {digest})"


class _Built(NamedTuple):
    """Stands for an `EnvSpec` whose env is there already."""

    env: Env

    def build(self) -> Env:
        return self.env


class _Nothing:
    """What a layer wraps once its env has been taken away."""

    def close(self) -> None:
        pass


class _BaseEnvs:
    """One env for each description, to be asked about its tasks."""

    def __init__(self) -> None:
        self._built: list[tuple[EnvSpec, Env]] = []

    def of(self, stack: StackSpec) -> Env:
        for spec, env in self._built:
            if spec == stack.env:
                return env
        self._built.append((stack.env, stack.env.build()))
        return self._built[-1][1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        while self._built:
            self._built.pop()[1].close()

    def __reduce__(self) -> tuple[Callable[[], "_BaseEnvs"], tuple[()]]:
        return _BaseEnvs, ()
