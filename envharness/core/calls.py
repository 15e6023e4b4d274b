"""The one-line form of a tool call: `name(key=<JSON>, ...)`."""

import ast
import json
import re
from typing import Any

_CALL = re.compile(r"\s*([A-Za-z_][\w.-]*)\((.*)\)\s*", re.DOTALL)
_KEY = re.compile(r'\s*(?:([A-Za-z_]\w*)|("(?:[^"\\]|\\.)*"))\s*=\s*')
_SEPARATOR = re.compile(r"\s*(?:,\s*|\Z)")
_PLAIN_KEY = re.compile(r"[A-Za-z_]\w*")
_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
_decode = json.JSONDecoder().raw_decode


def format_call(name: str, args: dict[str, Any]) -> str:
    if not args:
        return name
    pairs = (
        f"{key if _PLAIN_KEY.fullmatch(str(key)) else _encode(key)}={_encode(value)}"
        for key, value in args.items()
    )
    return f"{name}({', '.join(pairs)})"


def parse_call(text: str) -> tuple[str, dict[str, Any]] | None:
    """The name and arguments that `text` spells, in JSON or Python literals, or None."""
    if "(" not in text or not (call := _CALL.fullmatch(text)):
        return None
    for read in (_json_arguments, _python_arguments):
        try:
            return call[1], read(call[2].strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def _json_arguments(text: str) -> dict[str, Any]:
    if text.startswith("{"):
        return dict(json.loads(text))
    args, position = {}, 0
    while position < len(text):
        if not (key := _KEY.match(text, position)):
            raise ValueError("expected key=")
        args[key[1] or json.loads(key[2])], position = _decode(text, key.end())
        if not (separator := _SEPARATOR.match(text, position)):
            raise ValueError("expected a comma")
        position = separator.end()
    return args


def _python_arguments(text: str) -> dict[str, Any]:
    call = ast.parse(f"f({text})", mode="eval").body
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
        raise ValueError("expected keywords only")
    if any(keyword.arg is None for keyword in call.keywords):
        raise ValueError("expected no ** arguments")
    args = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    return dict(json.loads(json.dumps(args)))
