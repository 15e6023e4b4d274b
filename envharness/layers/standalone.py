"""The source of a hand-written Rules class, in a form that runs on its own in a sandbox."""

import ast
import builtins
import inspect
import linecache
import symtable
import sys
import textwrap
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from envharness.core.errors import InputError
from envharness.layers.rules import Rules
from envharness.layers.source import PREDEFINED

_FIX = "Move it into the class, pass it as a parameter, or use Rules.from_source."
# Annotations are never evaluated then, so the names in them need not exist in the sandbox.
_LAZY_ANNOTATIONS = "from __future__ import annotations"


def standalone_source(cls: type[Rules]) -> str:
    """The class and its Rules parents, after imports of the standard modules that they use."""
    classes = [parent for parent in reversed(cls.__mro__) if parent not in Rules.__mro__]
    defined = {own.__name__ for own in classes}
    imports: set[str] = set()
    sources = [_class_source(own) for own in classes]
    for own, source in zip(classes, sources, strict=True):
        scope = _scope_of(own)
        for name in set(_global_names(f"{_LAZY_ANNOTATIONS}\n{source}")) - defined:
            imports.update(_import_lines(own, name, scope))
        if any(getattr(method, "__annotations__", None) for method in _methods(own)):
            imports.add(_LAZY_ANNOTATIONS)
    header = "\n".join(sorted(imports, key=lambda line: (line != _LAZY_ANNOTATIONS, line)))
    return "\n\n\n".join(filter(None, [header, *(source.rstrip() for source in sources)])) + "\n"


def _methods(cls: type) -> list[FunctionType]:
    members = (getattr(member, "__func__", member) for member in vars(cls).values())
    return [inspect.unwrap(member) for member in members if inspect.isfunction(member)]


def _class_source(cls: type) -> str:
    """Found through a method's own lines, which works in notebooks and for reused class names."""
    for method in _methods(cls):
        code = method.__code__
        text = "".join(linecache.getlines(code.co_filename, method.__globals__))
        try:
            nodes = list(ast.walk(ast.parse(text)))
        except SyntaxError:
            continue
        for node in nodes:
            if isinstance(node, ast.ClassDef) and node.name == cls.__name__:
                start = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
                if start <= code.co_firstlineno <= (node.end_lineno or 0):
                    return _dedented(text.split("\n")[start - 1 : node.end_lineno], node)
    try:
        return textwrap.dedent(inspect.getsource(cls))
    except (OSError, TypeError):
        raise InputError(
            f"Cannot save {cls.__name__}: Python did not keep its source. Define it in a file or a "
            "notebook cell, or use Rules.from_source."
        ) from None


def _dedented(lines: list[str], node: ast.ClassDef) -> str:
    source = textwrap.dedent("\n".join(lines))
    try:
        if ast.dump(ast.parse(source).body[0]) == ast.dump(node):
            return source
    except SyntaxError:
        pass
    return ast.unparse(node)  # Dedenting changed a multi-line string.


def _scope_of(cls: type) -> dict[str, Any]:
    module = sys.modules.get(cls.__module__)
    scope = dict(vars(module)) if module else {}
    for method in _methods(cls):
        scope |= method.__globals__
        scope |= inspect.getclosurevars(method).nonlocals
    return scope


def _global_names(source: str) -> Iterator[str]:
    pending = [symtable.symtable(source, "<rules>", "exec")]
    while pending:
        table = pending.pop()
        pending += table.get_children()
        for symbol in table.get_symbols():
            if symbol.is_global() and symbol.is_referenced():
                yield symbol.get_name()


def _import_lines(cls: type, name: str, scope: dict[str, Any]) -> list[str]:
    if name not in scope and name in ("eh", "envharness"):  # Imported inside a function.
        return [f"import envharness as {name}"]
    if name not in scope and (name in PREDEFINED or hasattr(builtins, name)):
        return []
    value = scope.get(name)
    if value is PREDEFINED.get(name, ...):
        return []
    if isinstance(value, ModuleType) and _is_in_sandbox(value.__name__):
        return [f"import {value.__name__}" + (f" as {name}" if value.__name__ != name else "")]
    home, own_name = getattr(value, "__module__", None), getattr(value, "__name__", "")
    if home and _is_in_sandbox(home) and getattr(sys.modules[home], own_name, None) is value:
        return [f"from {home} import {own_name}" + (f" as {name}" if own_name != name else "")]
    raise InputError(
        f"Cannot save {cls.__name__}: its source does not stand alone, since it uses {name!r} from "
        f"outside the class. {_FIX}"
    )


def _is_in_sandbox(module: str) -> bool:
    return module.split(".")[0] in {"envharness", *sys.stdlib_module_names}
