"""Reads a `_Rules` class, without running it, for what will not work here."""

import ast
import difflib
from collections.abc import Iterator

from envharness.core.errors import InputError

HOOKS = ("filter_action", "modify_transition", "filter_observation")
MAX_CODE_CHARS = 200_000
_DECIDE_THE_REWARD = {"evaluate", "step_reward"}
_BYPASS_THE_HOOKS = {"reset", "step", "observe", "get_env_state"}
_ENV_ALONE = "Only the env decides the reward and who won."


def unsupported(code: str) -> list[str]:
    """What would be ignored. Code that cannot load at all raises."""
    if len(code) > MAX_CODE_CHARS:
        raise InputError(f"Its Rules are over the limit of {MAX_CODE_CHARS:,} characters.")
    try:
        tree = ast.parse(code)
    except SyntaxError as error:
        raise InputError(f"Its Rules do not compile: {error.msg} (line {error.lineno}).") from None
    except (ValueError, RecursionError, MemoryError):
        raise InputError("Its Rules do not compile.") from None
    classes = [n for n in tree.body if isinstance(n, ast.ClassDef) and n.name == "_Rules"]
    used = {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and not _is_super(node.value)
    }
    methods = (n for cls in classes for n in cls.body if isinstance(n, ast.FunctionDef))
    found = [message for method in methods if (message := _about_method(method, used))]
    return [*found, *dict.fromkeys(_reward_edits(tree))]


def _is_super(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "super"


def _about_method(method: ast.FunctionDef, used: set[str]) -> str | None:
    name, where = method.name, f"_Rules.{method.name} (line {method.lineno})"
    if name in _DECIDE_THE_REWARD:
        return f"{where} tries to change the reward. {_ENV_ALONE}"
    if name in _BYPASS_THE_HOOKS:
        return f"{where} replaces a method of the env. Only these run: {', '.join(HOOKS)}."
    if name in HOOKS or name in used or name.startswith("_"):
        return None
    if "reward" in name:
        return (
            f"{where} is a hook that no longer exists, and tries to change the reward. {_ENV_ALONE}"
        )
    nearest = difflib.get_close_matches(name, HOOKS, 1, 0.75)
    hint = f"Did you mean {nearest[0]}?" if nearest else f"The hooks are {', '.join(HOOKS)}."
    return f"{where} is a hook that no longer exists, or never did: nothing calls it. {hint}"


def _reward_edits(tree: ast.Module) -> Iterator[str]:
    """Those that are plain to see. The adapter catches the rest as they happen."""
    for node in ast.walk(tree):
        values: list[ast.expr] = []
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "EnvResponse":
            values = [keyword.value for keyword in node.keywords if keyword.arg == "reward"]
        elif (
            isinstance(node, ast.keyword)
            and node.arg == "update"
            and isinstance(node.value, ast.Dict)
        ):
            pairs = zip(node.value.keys, node.value.values, strict=True)
            values = [value for key, value in pairs if getattr(key, "value", None) == "reward"]
        elif (isinstance(node, ast.Assign) and any(map(_is_reward, node.targets))) or (
            isinstance(node, ast.AugAssign) and _is_reward(node.target)
        ):
            values = [node.value]
        for value in values:
            # A plain 0 is how Rules fake a step that had no effect, whose reward is 0 already.
            is_number = isinstance(value, ast.Constant) and bool(value.value)
            if is_number or isinstance(value, ast.BinOp | ast.UnaryOp):
                yield f"Line {value.lineno} of the Rules tries to change the reward. {_ENV_ALONE}"


def _is_reward(target: ast.expr) -> bool:
    return (
        isinstance(target, ast.Attribute)
        and target.attr == "reward"
        and getattr(target.value, "id", "") != "self"
    )
