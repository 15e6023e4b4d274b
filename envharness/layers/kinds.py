"""How each kind of layer is written in a stack file.

A layer in a file is one key, its kind, with that kind's settings under it. Each class here is the
settings of one kind, and knows how to read, write, build and present it. Link's is in `spec.py`,
since it holds a stack.
"""

from __future__ import annotations

import functools
import inspect
import json
import typing
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    PlainSerializer,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from envharness.core.arguments import as_plain_data, check_keywords
from envharness.core.documents import validated
from envharness.core.env import Env, Layer, check_methods
from envharness.core.errors import EnvHarnessError, InputError, describe
from envharness.core.files import read_text
from envharness.core.masking.mask import excerpt
from envharness.core.records import Action, Record
from envharness.core.registry import import_path, layer_class, layer_name
from envharness.layers.library import ComponentRules, component_source
from envharness.layers.rules import Rules
from envharness.layers.setup import Setup
from envharness.layers.standalone import standalone_source
from envharness.workspace.layer import Workspace
from envharness.workspace.settings import WorkspaceSettings, WorkspaceSpec

if TYPE_CHECKING:
    from envharness.layers.spec import PartSpec

MAX_SOURCE_BYTES = 1 << 20
Describe = Callable[[Env], "PartSpec"]


def number_as_text(value: Any) -> Any:
    """YAML reads `task: 17` as a number."""
    return str(value) if type(value) is int else value


def _written_action(action: Action) -> Any:
    return action.text if Action(text=action.text) == action else vars(action)


WrittenAction = Annotated[Action, BeforeValidator(number_as_text), PlainSerializer(_written_action)]


class LayerSettings(Record):
    """All that other code may ask about a layer, so that none of it needs to know the kinds."""

    layer_class: ClassVar[type[Layer]] = Layer
    steers_play: ClassVar[bool] = False
    """Whether it can rewrite actions or add text, so that the gates must look for a shortcut."""
    always_changes_opening: ClassVar[bool] = False
    """Whether a different opening text says nothing about whether it had an effect."""
    advice_if_idle: ClassVar[str] = "Remove it."

    @classmethod
    def read(cls, kind: str, written: Any) -> Self:
        """From what a file holds under the key `kind`."""
        return validated(cls, written, kind)

    @classmethod
    def follow_paths(cls, written: Any, folder: Path) -> None:
        """Before `read`: resolve, in place, the paths that are relative to the stack file."""

    @classmethod
    def of_layer(cls, layer: Any, describe: Describe) -> LayerSettings:
        """Of a live layer. `describe` is for another env that it holds."""
        raise NotImplementedError

    def for_file(self) -> tuple[str | None, LayerSettings]:
        """As plain data, with the kind to write it under if that is another.

        Raises:
            InputError: A file cannot hold this layer.
        """
        return None, self

    def written(self, **dump_options: Any) -> Any:
        return self.model_dump(**dump_options)

    def wrap(self, env: Env) -> Env:
        raise NotImplementedError

    def linked_part(self) -> PartSpec | None:
        """The stack that it goes on to."""
        return None

    def classes(self) -> dict[str, type[Layer]]:
        """The user's classes that `wrap` looks up by name. A worker has to be sent them."""
        return {}

    def summary(self) -> str:
        """A few words, for a message or a heading."""
        raise NotImplementedError

    def listing(self) -> str:
        """Its code, actions or settings in full, for a reader."""
        return json.dumps(self.written(mode="json", exclude_defaults=True), indent=2)

    def own_text(self) -> str:
        """What its author wrote into it, in which the gates look for the task's answers."""
        return ""


def _shown(arguments: dict[str, Any]) -> str:
    return excerpt(", ".join(f"{key}={value}" for key, value in arguments.items()), 120)


# Setup


class SetupSpec(LayerSettings):
    layer_class = Setup
    always_changes_opening = True
    advice_if_idle = "Remove it, or use actions that change the env."

    actions: list[WrittenAction]
    visible: bool = False

    @classmethod
    def read(cls, kind: str, written: Any) -> Self:
        has_settings = isinstance(written, dict) and "actions" in written
        return super().read(kind, written if has_settings else {"actions": written})

    @classmethod
    def of_layer(cls, layer: Setup, describe: Describe) -> Self:
        return cls(actions=layer.actions, visible=layer.visible)

    def written(self, **dump_options: Any) -> Any:
        whole = super().written(**dump_options)
        return whole if self.visible else whole["actions"]

    def wrap(self, env: Env) -> Env:
        return Setup(env, self.actions, self.visible)

    def summary(self) -> str:
        return f"setup({len(self.actions)}{' visible' * self.visible} actions)"

    def listing(self) -> str:
        return "\n".join(action.text for action in self.actions)


# Rules


class RulesSpec(LayerSettings):
    layer_class = Rules
    steers_play = True
    advice_if_idle = "Remove it, or check its conditions against the env's real actions and state."

    source: str | None = None
    use: str | None = None
    params: dict[str, JsonValue] = Field(default_factory=dict)
    sandbox: Literal["process", "docker"] = "process"
    timeout: float = Field(default=5.0, gt=0, le=600)
    memory_mb: int = Field(default=512, ge=16, le=16384)

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.source is None) == (self.use is None):
            raise ValueError("give exactly one of source, file and use")
        return self

    @classmethod
    def follow_paths(cls, written: Any, folder: Path) -> None:
        if not isinstance(written, dict) or written.keys() & {"source", "use", "file"} != {"file"}:
            return
        file = folder / str(written.pop("file")).replace("\\", "/")
        if file.suffix.lower() != ".py" or not file.is_file():
            raise InputError(
                f"The stack's Rules file, {file}, is not a .py file that exists. Its path is "
                "relative to the stack file."
            )
        written["source"] = read_text(file, MAX_SOURCE_BYTES)

    @classmethod
    def of_layer(cls, layer: Rules, describe: Describe) -> LayerSettings:
        from envharness.layers.sandboxed import SandboxedRules  # Slow to import.

        if isinstance(layer, ComponentRules):
            return cls(use=layer.component, params=layer.params)
        if isinstance(layer, SandboxedRules):
            return cls(
                source=layer.source,
                params=layer.params,
                sandbox=layer.sandbox,  # type: ignore[arg-type]
                timeout=layer.timeout,
                memory_mb=layer.memory_mb,
            )
        positional, keywords = layer._hook_arguments()
        return _LiveRules(cls=type(layer), positional=positional, keywords=keywords)

    def wrap(self, env: Env) -> Env:
        if self.use is not None:
            return ComponentRules(env, self.use, self.params)
        return Rules.from_source(
            env,
            self.source or "",
            self.sandbox,
            params=self.params,
            timeout=self.timeout,
            memory_mb=self.memory_mb,
        )

    def summary(self) -> str:
        return f"{self.use or 'rules'}({_shown(self.params)})"

    def listing(self) -> str:
        if self.use is None:
            return self.source or ""
        try:
            return component_source(self.use)
        except InputError:
            return "(This version has no such component.)"

    def own_text(self) -> str:
        return f"{self.source} {json.dumps(self.params, ensure_ascii=False)}"


class _LiveRules(LayerSettings):
    """A user's Rules class, which runs in this process until it is saved as source."""

    cls: Any
    positional: tuple[Any, ...]
    keywords: dict[str, Any]

    def wrap(self, env: Env) -> Env:
        return self.cls(env, *self.positional, **self.keywords)  # type: ignore[no-any-return]

    def for_file(self) -> tuple[str | None, LayerSettings]:
        if self.positional:
            raise InputError(f"Cannot save {self.cls.__name__}: pass its parameters by keyword.")
        if layer_name(self.cls):
            return OwnLayerSpec.for_class(self.cls, self.keywords)
        source = "class R(Rules): ...\n" if self.cls is Rules else standalone_source(self.cls)
        params = as_plain_data(self.keywords, self.cls.__name__)
        return None, RulesSpec(source=source, params=params)


# Workspace


class WorkspaceLayerSpec(WorkspaceSpec, LayerSettings):
    layer_class = Workspace

    @classmethod
    def read(cls, kind: str, written: Any) -> Self:
        is_only_a_mode = isinstance(written, str) or written is False  # YAML reads `off` so.
        return super().read(kind, {"mode": written} if is_only_a_mode else written)

    @classmethod
    def follow_paths(cls, written: Any, folder: Path) -> None:
        if isinstance(written, dict) and isinstance(written.get("bank"), str):
            written["bank"] = str(folder.absolute() / written["bank"].replace("\\", "/"))

    @classmethod
    def of_layer(cls, layer: Workspace, describe: Describe) -> LayerSettings:
        return _LiveWorkspace(**dict(layer.settings))

    def wrap(self, env: Env) -> Env:
        return Workspace(env, **self.data())

    def summary(self) -> str:
        return f"workspace({self.mode})"


class _LiveWorkspace(WorkspaceSettings, LayerSettings):
    """It may learn and call models, which one from a file may not."""

    def wrap(self, env: Env) -> Env:
        return Workspace(env, **dict(self))

    def for_file(self) -> tuple[str | None, LayerSettings]:
        if self.learn or self.extractor:
            raise InputError(
                "Cannot save a Workspace that learns or has an extractor: a stack file never "
                "writes to a bank or calls a model. Save the stack under it, and use "
                "`envrigger run --workspace`."
            )
        bank = str(Path(self.bank).absolute()) if self.bank else self.bank
        return None, WorkspaceLayerSpec.model_validate({**self.data(), "bank": bank})


# Any layer of the user's own


class OwnLayerSpec(LayerSettings):
    """The class is looked up only to build it, so any stack can be read and shown."""

    steers_play = True
    advice_if_idle = RulesSpec.advice_if_idle

    name: str
    arguments: dict[str, JsonValue]

    @classmethod
    def read(cls, kind: str, written: Any) -> Self:
        if not isinstance(written, dict | None):
            layer_class(kind)  # The likelier mistake is a misspelt name.
            raise InputError(f"{kind}: Expected a mapping of its arguments, such as {{}}.")
        return super().read(kind, {"name": kind, "arguments": written or {}})

    @classmethod
    def for_class(cls, own: type[Layer], arguments: dict[str, Any]) -> tuple[str, Self]:
        name = layer_name(own) or import_path(own)
        try:
            is_found = layer_class(name) is own
        except InputError:
            is_found = False
        if not is_found:
            raise InputError(
                f"Cannot save the layer {own.__name__}: it has no name that a file could build it "
                f"by. Call envharness.register_layer(name, {own.__name__}), or define it at the "
                "top of a module."
            )
        spec = cls(name=name, arguments=as_plain_data(arguments, own.__name__))
        spec._keywords(own)
        return name, spec

    def written(self, **dump_options: Any) -> Any:
        return super().written(**dump_options)["arguments"]

    def wrap(self, env: Env) -> Env:
        own = layer_class(self.name)
        keywords = self._keywords(own)
        try:
            layer = own(env, **keywords)
        except EnvHarnessError:
            raise
        except Exception as error:
            raise InputError(f"Cannot build the layer {self.name!r}: {describe(error)}") from error
        check_methods(layer)
        return layer

    def _keywords(self, own: type[Layer]) -> dict[str, Any]:
        """A copy of the arguments, each of the type that `__init__` declares for it."""
        if issubclass(own, Workspace) and self.arguments.keys() - WorkspaceSpec.model_fields.keys():
            raise InputError(
                f"The layer {self.name!r} is a Workspace, so a stack file may give it only "
                f"{', '.join(WorkspaceSpec.model_fields)}."
            )
        try:
            init: Callable[..., None] = own.__init__
            signature = inspect.signature(functools.partial(init, None, None))
        except ValueError:
            raise InputError(f"{own.__name__}.__init__ must take the env first.") from None
        keywords = json.loads(json.dumps(self.arguments))
        check_keywords(signature, keywords, kind="layer", name=self.name, word="argument")
        for key, adapter in _declared_types(own).items():
            try:
                if keywords.get(key) is not None:
                    keywords[key] = adapter.validate_python(keywords[key])
            except ValidationError as error:
                problem = error.errors()[0]["msg"]
                raise InputError(f"The {self.name} argument {key!r}: {problem}.") from None
        return keywords  # type: ignore[no-any-return]

    def classes(self) -> dict[str, type[Layer]]:
        try:
            return {self.name: layer_class(self.name)}
        except InputError:
            return {}  # `wrap` will say what is missing.

    def summary(self) -> str:
        return f"{self.name}({_shown(self.arguments)})"

    def own_text(self) -> str:
        return json.dumps(self.arguments, ensure_ascii=False)


@functools.lru_cache(maxsize=64)
def _declared_types(own: type[Layer]) -> dict[str, TypeAdapter[Any]]:
    """Those of `__init__`'s annotations that pydantic can check."""
    try:
        hints = typing.get_type_hints(own.__init__)
    except (NameError, TypeError):
        return {}
    adapters = {}
    for name, hint in hints.items():
        if isinstance(hint, type) and issubclass(hint, Env):
            continue
        try:
            adapters[name] = TypeAdapter(hint)
        except PydanticUserError:
            continue
    return adapters
