"""Finds the `bfcl-eval` package, and loads the few modules of it that need none of its pins."""

import functools
import importlib
import importlib.util
from importlib import metadata
from pathlib import Path
from types import CodeType
from typing import Any

from envharness.core.errors import InputError

VERSION = "2026.3.23"
"""Releases differ in their tasks and classes, so an episode replays only on the same one."""
INSTALL = f"pip install --no-deps bfcl-eval=={VERSION} mpmath==1.3.0"
MULTI_TURN = "bfcl_eval.eval_checker.multi_turn_eval"


def require_package() -> None:
    if not all(map(importlib.util.find_spec, ("bfcl_eval", "mpmath"))):
        raise InputError(f"The bfcl env needs BFCL's package. Install it with: {INSTALL}")
    if (found := metadata.version("bfcl-eval")) != VERSION:
        raise InputError(f"The bfcl env needs bfcl-eval {VERSION}, not {found}. Run: {INSTALL}")


def constants(name: str) -> Any:
    """Not for `eval_config`, which makes folders beside the package when it is imported."""
    return importlib.import_module(f"bfcl_eval.constants.{name}")


def data_folder() -> Path:
    return Path(importlib.import_module("bfcl_eval").__path__[0]) / "data"


def private_copy(module: str) -> dict[str, Any]:
    """The globals of a new run of a module. Changing them changes nothing for anyone else."""
    namespace: dict[str, Any] = {"__name__": module}
    exec(_code_of(module), namespace)
    return namespace


@functools.cache
def _code_of(module: str) -> CodeType:
    spec: Any = importlib.util.find_spec(module)
    code: CodeType = spec.loader.get_code(module)
    return code
