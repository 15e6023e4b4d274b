"""Envs by name: ours, those that users register, and those that other packages install."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from envharness.core.adapter import as_env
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
    signature = inspect.signature(factory)
    try:
        signature.bind(**options)
    except TypeError as error:
        if extra := sorted(options.keys() - signature.parameters.keys()):
            raise unknown(f"{name} option", extra[0], signature.parameters) from None
        raise InputError(f"Cannot build the env {name!r}: {error}.") from None
    env = as_env(factory(**options))
    vars(env)["_made_as"] = (name, options)
    return env


def env_spec(env: Env) -> dict[str, Any]:
    """The name and options that build a base env again."""
    if made := vars(env).get("_made_as"):
        return {"name": made[0], **made[1]}
    cls = type(env)
    path = f"{cls.__module__}:{cls.__qualname__}"
    names = [name for name, factory in _registered.items() if factory is cls]
    names += [name for name, target in _installed().items() if target == path]
    args, kwargs = env._built_with
    positional = dict(zip(inspect.signature(cls).parameters, args, strict=False))
    return {"name": names[0] if names else path, **positional, **kwargs}


def is_known(name: str) -> bool:
    """Whether building `name` runs only code that the user has installed or imported as an env."""
    module, colon, attribute = name.partition(":")
    if not colon or name in _registered:
        return True
    found = vars(sys.modules[module]).get(attribute) if module in sys.modules else None
    return isinstance(found, type) and issubclass(found, Env)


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
