"""A stack as data: what a stack file holds, and how it becomes an env."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PrivateAttr,
    SerializationInfo,
    model_serializer,
    model_validator,
)

from envharness.core.env import Env, Layer, select_task
from envharness.core.errors import InputError
from envharness.core.records import Action, Record
from envharness.core.registry import EnvFactory, adopt, env_factory, is_known, make
from envharness.layers.kinds import (
    Describe,
    LayerSettings,
    OwnLayerSpec,
    RulesSpec,
    SetupSpec,
    WorkspaceLayerSpec,
    WrittenAction,
    number_as_text,
)
from envharness.layers.link import Link

STACK_VERSION = 1
MAX_LAYERS = 64


def _env_by_name(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


TaskId = Annotated[str, BeforeValidator(number_as_text)]
Layers = Annotated[
    list["LayerSpec"], BeforeValidator(lambda layers: layers or []), Field(max_length=MAX_LAYERS)
]


class EnvSpec(Record):
    """A base env: its name, and beside it the options for `make`."""

    model_config = ConfigDict(extra="allow")

    name: str

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    def build(self) -> Env:
        if not is_known(self.name) and self.name.startswith("__main__:"):
            raise InputError(
                f"The stack names the env {self.name!r}, which was defined in the script that "
                "saved it. Use it from that script. Or move the class to a module, and write that "
                "module's name in the stack file in place of __main__."
            )
        if not is_known(self.name):
            raise InputError(
                f"The stack names the env {self.name!r}, and a stack never imports code. If you "
                f"trust that module, import it first, or pass --import {self.name.split(':')[0]}. "
                "A function must also be registered, with envharness.register."
            )
        return make(self.name, **self.options)

    def for_file(self) -> EnvSpec:
        return self


class LayerSpec(Record):
    """One layer. It is read and written as `{kind: settings}`: `LayerSpec(setup=["look"])`."""

    kind: str
    settings: LayerSettings

    if TYPE_CHECKING:

        def __init__(self, **written: Any) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _read(cls, written: Any) -> Any:
        if isinstance(written, dict):
            # The records of a rig have had a null for each kind that the layer is not.
            written = {k: v for k, v in written.items() if not (k in KINDS and v is None)}
        if not isinstance(written, dict) or len(written) != 1:
            raise ValueError(
                f"a layer is a mapping with exactly one key: {', '.join(KINDS)}, or the name of "
                "a layer of your own"
            )
        [(kind, settings)] = written.items()
        if not isinstance(kind, str):
            raise ValueError(f"{kind!r} is not the name of a layer")
        if not isinstance(settings, LayerSettings):
            try:
                settings = KINDS.get(kind, OwnLayerSpec).read(kind, settings)
            except InputError as error:
                raise ValueError(str(error).removesuffix(".")) from None
        return {"kind": kind, "settings": settings}

    @model_serializer
    def _write(self, info: SerializationInfo) -> dict[str, Any]:
        options = {"exclude_defaults": info.exclude_defaults, "exclude_none": info.exclude_none}
        return {self.kind: self.settings.written(mode=info.mode, **options)}

    def wrap(self, env: Env) -> Env:
        return self.settings.wrap(env)

    def for_file(self) -> LayerSpec:
        kind, settings = self.settings.for_file()
        return LayerSpec(**{kind or self.kind: settings})

    def with_settings(self, settings: Any) -> LayerSpec:
        """A layer of the same kind."""
        return LayerSpec(**{self.kind: settings})

    def __str__(self) -> str:
        return self.settings.summary()

    # As in a file, a rig's result gives a layer's settings under its kind: `layer.rules.source`.

    @property
    def setup(self) -> list[Action] | None:
        return self.settings.actions if isinstance(self.settings, SetupSpec) else None

    @property
    def rules(self) -> RulesSpec | None:
        return self.settings if isinstance(self.settings, RulesSpec) else None

    @property
    def link(self) -> LinkSpec | None:
        return self.settings if isinstance(self.settings, LinkSpec) else None

    @property
    def workspace(self) -> WorkspaceLayerSpec | None:
        return self.settings if isinstance(self.settings, WorkspaceLayerSpec) else None


class PartSpec(Record):
    """An env, its task, and its layers, innermost first."""

    env: Annotated[EnvSpec, BeforeValidator(_env_by_name)]
    task: TaskId | None = None
    max_steps: int | None = Field(default=None, ge=1)
    """The base env's step limit, where it is not the env's own."""
    layers: Layers = Field(default_factory=list)

    def build(self) -> Env:
        env = base = self.env.build()
        try:
            select_task(base, self.task)
            self._limit(base)
            for layer in self.layers:
                env = layer.wrap(env)
            self._limit(base)  # A user's layer may have changed it, as it did before it was saved.
        except BaseException:
            env.close()
            raise
        return env

    def _limit(self, base: Env) -> None:
        if self.max_steps and self.max_steps != base.max_steps:
            base.max_steps = self.max_steps

    def parts(self) -> list[PartSpec]:
        """This part and every part that it links to, at any depth."""
        parts: list[PartSpec] = [self]
        for layer in self.layers:
            if linked := layer.settings.linked_part():
                parts += linked.parts()
        return parts

    def all_layers(self) -> list[LayerSpec]:
        """Of every part."""
        return [layer for part in self.parts() for layer in part.layers]

    def with_layers(self, layers: list[LayerSpec]) -> Self:
        return self.model_copy(update={"layers": layers})

    def with_each_env(self, change: Callable[[EnvSpec], EnvSpec]) -> Self:
        """With `change` applied to the base env of every part."""
        layers = []
        for layer in self.layers:
            linked = layer.settings.linked_part()
            layers.append(layer.with_settings(linked.with_each_env(change)) if linked else layer)
        return self.model_copy(update={"env": change(self.env), "layers": layers})

    def as_file_data(self) -> Self:
        """With nothing but plain data in it, and checked as a file's content is."""
        plain = {"env": self.env.for_file(), "layers": [layer.for_file() for layer in self.layers]}
        return self.model_validate(dict(self) | plain)


def follow_paths(part: Any, folder: Path) -> None:
    """In a part that has just been read from a file in `folder`, and is not validated yet."""
    layers = part.get("layers") if isinstance(part, dict) else None
    for layer in layers if isinstance(layers, list) else []:
        for kind, written in layer.items() if isinstance(layer, dict) else []:
            KINDS.get(kind, OwnLayerSpec).follow_paths(written, folder)


class LinkSpec(PartSpec, LayerSettings):
    layer_class = Link

    keep_going: bool = False
    _step_cap: int | None = PrivateAttr(default=None)
    """A limit that was set on a live Link as a whole. A file has no place for it."""

    @classmethod
    def follow_paths(cls, written: Any, folder: Path) -> None:
        follow_paths(written, folder)

    @classmethod
    def of_layer(cls, layer: Link, describe: Describe) -> Self:
        second: dict[str, Any] = dict(describe(layer.second)) | {"task": layer.second_task}
        spec = cls.model_construct(**second, keep_going=layer.keep_going)
        spec._step_cap = layer.step_cap
        return spec

    def for_file(self) -> tuple[None, Self]:
        return None, self.as_file_data()

    def wrap(self, env: Env) -> Env:
        link = Link(env, self.build(), self.task, keep_going=self.keep_going)
        link.step_cap = self._step_cap
        return link

    def linked_part(self) -> PartSpec:
        return self

    def summary(self) -> str:
        return f"link({self.env.name})"


KINDS: dict[str, type[LayerSettings]] = {
    "setup": SetupSpec,
    "rules": RulesSpec,
    "link": LinkSpec,
    "workspace": WorkspaceLayerSpec,
}
"""The kinds that have a layout of their own in a file. Any other is an `OwnLayerSpec`."""


class Witness(Record):
    """Actions that win the whole stack, played from `reset(task, seed)`."""

    task: TaskId
    seed: int = 0
    actions: list[WrittenAction]
    found_by: str = ""


class StackSpec(PartSpec):
    witness: Witness | None = None
    rigged: dict[str, JsonValue] | None = None
    """Why and on what evidence EnvRigger accepted it."""

    def data(self) -> dict[str, Any]:
        return {"version": STACK_VERSION, **self.model_dump(exclude_defaults=True)}

    def builder(self) -> Callable[[], Env]:
        """`build`, for a worker, which knows only the envs and layers that are installed."""
        names = {part.env.name for part in self.parts() if is_known(part.env.name)}
        envs = {name: env_factory(name) for name in names}
        return functools.partial(_build_in_worker, self, envs, self.layer_classes())

    def layer_classes(self) -> dict[str, type[Layer]]:
        """The user's own layers in it, by name."""
        found: dict[str, type[Layer]] = {}
        for layer in self.all_layers():
            found |= layer.settings.classes()
        return found

    def bare(self) -> StackSpec:
        """Only what is played."""
        return self.model_copy(update={"witness": None, "rigged": None})

    def fingerprint(self) -> str:
        """The same for two stacks that play the same."""
        played = self.bare().model_dump_json(exclude_defaults=True)
        return hashlib.blake2b(played.encode(), digest_size=6).hexdigest()

    def file_name(self) -> str:
        """Without a suffix: its task, for people, and then its fingerprint."""
        slug = re.sub(r"[^\w.-]+", "_", self.task or "", flags=re.ASCII).strip("._-")[:70]
        return f"{slug}-{self.fingerprint()}"


def _build_in_worker(
    spec: StackSpec, envs: dict[str, EnvFactory], layers: dict[str, type[Layer]]
) -> Env:
    adopt(envs, layers)
    return spec.build()
