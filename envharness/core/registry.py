"""Envs by name: ours, those that users register, and those that other packages install."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from envharness.core.adapter import REQUIRED_METHODS, as_env
from envharness.core.env import Env
from envharness.core.errors import InputError, describe, unknown

ENTRY_POINT_GROUP = "envharness.envs"
EnvFactory = Callable[..., Any]

_registered: dict[str, EnvFactory] = {}


def register(name: str, factory: EnvFactory) -> None:
    """Let `make`, and so stack files, build `factory(**options)` under `name`."""
    _registered[name] = factory


@functools.cache
def _installed() -> dict[str, str]:
    """Entry points, ours among them, as "module:attribute"."""
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}


def env_names() -> list[str]:
    return sorted({*_installed(), *_registered})


def env_factory(name: str) -> EnvFactory:
    """What builds the env `name`: a registered name, or "module:Class"."""
    if name in _registered:
        return _registered[name]
    if name in _installed() or ":" in name:
        return import_named(_installed().get(name, name))
    raise unknown("env", name, env_names())


def make(name: str, **options: Any) -> Env:
    """Build an env by name."""
    factory = env_factory(name)
    if missing := sorted(getattr(factory, "__abstractmethods__", ())):
        raise InputError(f"Cannot build the env {name!r}: it must define {', '.join(missing)}.")
    signature = _signature(factory)
    try:
        signature.bind(**options)
    except TypeError as error:
        if extra := sorted(options.keys() - signature.parameters.keys()):
            raise unknown(f"{name} option", extra[0], signature.parameters) from None
        raise InputError(f"Cannot build the env {name!r}: {error}.") from None
    env = as_env(factory(**options))
    vars(env)["_made_as"] = (name, options)
    return env


def _signature(factory: EnvFactory) -> inspect.Signature:
    """Of an `Env`, that of its `__init__`, since its `__new__` takes anything."""
    if not (isinstance(factory, type) and issubclass(factory, Env)):
        return inspect.signature(factory)
    if factory.__init__ is object.__init__:
        return inspect.Signature()
    return inspect.signature(functools.partial(factory.__init__, None))


def env_name(env: Env) -> str:
    """The name that `make` knows a base env by."""
    if made := vars(env).get("_made_as"):
        return str(made[0])
    cls = type(env)
    path = f"{cls.__module__}:{cls.__qualname__}"
    names = [name for name, factory in _registered.items() if factory is cls]
    names += [name for name, target in _installed().items() if target == path]
    return names[0] if names else path


def env_spec(env: Env) -> dict[str, Any]:
    """The name and options that build a base env again."""
    if made := vars(env).get("_made_as"):
        return {"name": made[0], **made[1]}
    args, kwargs = env._built_with
    parameters = _signature(type(env)).parameters.values()
    keywords = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    if len(args) > len(keywords):
        raise InputError(f"Cannot save {env!r}: pass its arguments by keyword.")
    options = dict(zip(keywords, args, strict=False)) | kwargs
    if "name" in options:
        raise InputError(
            f"Cannot save {env!r}: in a stack file, `name` is the env's. Rename that argument."
        )
    return {"name": env_name(env), **options}


def is_known(name: str) -> bool:
    """Whether building `name` runs only code that the user has installed or imported as an env."""
    module, colon, attribute = name.partition(":")
    if not colon or name in _registered:
        return True
    found = vars(sys.modules[module]).get(attribute) if module in sys.modules else None
    return isinstance(found, type) and all(hasattr(found, method) for method in REQUIRED_METHODS)


def known_factory(name: str) -> EnvFactory | None:
    """For a name from a file or a dump, which must never make us import a module of its choice."""
    try:
        return env_factory(name) if is_known(name) else None
    except InputError:
        return None


def import_named(path: str) -> EnvFactory:
    """The class or function that "module:attribute" names."""
    module, _, attribute = path.partition(":")
    found: Any = import_module(module)
    for name in attribute.split("."):
        found = getattr(found, name, None)
    if not callable(found):
        raise InputError(f"{module} has no class or function {attribute!r}. Write module:Name.")
    return found  # type: ignore[no-any-return]


def import_module(module: str) -> ModuleType:
    _look_in_current_folder(module)
    try:
        return importlib.import_module(module)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot import {module!r}: {describe(error)}. Name a module that is installed or in "
            "the current folder, without .py."
        ) from error


def _look_in_current_folder(module: str) -> None:
    """A console script, unlike `python`, does not have the current folder on its path."""
    here, top = Path.cwd(), module.split(".")[0]
    is_here = top and ((here / f"{top}.py").is_file() or (here / top).is_dir())
    if is_here and top not in sys.modules and str(here) not in sys.path:
        sys.path.append(str(here))
