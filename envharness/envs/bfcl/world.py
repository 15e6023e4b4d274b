"""Carries out calls on BFCL's own classes, with the results that its executor gives.

That executor is not used, since it passes calls to `eval` and keeps every object in its globals.
"""

import ast
import contextlib
import copy
import decimal
import importlib
import inspect
import json
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from envharness.core.records import Action
from envharness.core.tool_env.state import attributes
from envharness.envs.bfcl.package import MULTI_TURN, constants, private_copy
from envharness.envs.bfcl.tasks import Task

_MOST_DIGITS = 10_000
"""With no limit, one call such as `power(10, 10**10)` would hang the whole process."""
_LISTED_FROM_A_SET = re.compile(
    r"(Invalid travel class\. Must be one of \{|Invalid fields for update: )(.*?)(\}?)", re.DOTALL
)


class Result(NamedTuple):
    text: str
    is_error: bool


def new_classes(task: Task) -> dict[str, type]:
    """The task's classes, as a process that has just started has them.

    They write to their modules' constants, to their own default arguments and to mpmath's
    precision. So each episode gets copies of all three.
    """
    modules = constants("executable_backend_config").CLASS_FILE_PATH_MAPPING
    padding = vars(importlib.import_module(f"{MULTI_TURN}.func_source_code.long_context"))
    classes = {}
    for name in task.entry["involved_classes"]:
        module = private_copy(modules[name])
        if task.category == "long_context":
            module |= {k: copy.deepcopy(padding[k]) for k in module if k.isupper() and k in padding}
        if "mpmath" in module:
            context = module["mpmath"].MPContext()
            module["mpmath"] = SimpleNamespace(mp=context, log=context.log)
        classes[name] = module[name]
    return classes


class World:
    """One object of each of a task's classes, such as a file system and a ticket desk."""

    def __init__(self, task: Task, classes: dict[str, type] | None = None) -> None:
        self._task = task
        self._calls: list[Action] = []
        self.objects = {name: cls() for name, cls in (classes or new_classes(task)).items()}
        self._methods: dict[str, Callable[..., Any]] = {}
        for name, instance in self.objects.items():
            if name not in constants("executable_backend_config").STATELESS_CLASSES:
                scenario = copy.deepcopy(task.entry["initial_config"].get(name, {}))
                instance._load_scenario(scenario, long_context=task.category == "long_context")
            methods = inspect.getmembers(instance, inspect.ismethod)
            self._methods |= {key: method for key, method in methods if not key.startswith("_")}

    def run(self, call: Action) -> Result:
        self._calls.append(call)
        try:
            if call.name not in self._methods:
                raise NameError(f"name {call.name!r} is not defined")
            arguments = _as_bfcl_reads(call.args)
            _check_size(call.name, arguments)
            with decimal.localcontext(decimal.Context()):  # `square_root` sets its precision.
                value = _in_fixed_order(self._methods[call.name](**arguments))
            return Result(_as_text(value), _is_error(value))
        except Exception as error:
            return Result(f"Error during execution: {error}", True)

    def state(self) -> dict[str, Any]:
        """Each object's public attributes. Of the file system, the present folder's listing."""
        state = {}
        for name, instance in self.objects.items():
            if name == "GorillaFileSystem":
                state[name] = instance.pwd() | instance.ls(a=True)
            else:
                public = [key for key in vars(instance) if not key.startswith("_")]
                state[name] = attributes(instance, public)
        return state

    def __deepcopy__(self, memo: object) -> "World":
        """A copy of the objects alone would share their classes, which hold state too."""
        twin = World(self._task)
        for call in self._calls:
            twin.run(call)
        return twin


def _as_bfcl_reads(arguments: dict[str, Any]) -> dict[str, Any]:
    """BFCL rewrites a call's source, and so drops a space before a bracket even inside a text."""
    rewrite = importlib.import_module(f"{MULTI_TURN}.multi_turn_utils")._process_method_calls
    try:
        return dict(ast.literal_eval(rewrite(repr(arguments), {})))
    except (ValueError, SyntaxError):
        raise ValueError("the arguments are not JSON data") from None


def _check_size(function: str, arguments: dict[str, Any]) -> None:
    digits = [arguments.get("precision"), arguments.get("decimal_places")]
    base, exponent = arguments.get("base"), arguments.get("exponent")
    if function == "power" and isinstance(base, int) and isinstance(exponent, int):
        digits.append(max(exponent, 0) * max(base.bit_length() - 1, 0) // 4)
    for count in digits:
        with contextlib.suppress(TypeError, ValueError):  # The method says what is wrong with it.
            if abs(int(count)) > _MOST_DIGITS:  # type: ignore[arg-type]
                raise OverflowError(f"that takes more than {_MOST_DIGITS} digits")


def _in_fixed_order(value: Any) -> Any:
    """Two errors list a set, whose order differs between processes. An episode must replay."""
    error = value.get("error") if isinstance(value, dict) else None
    if isinstance(error, str) and (parts := _LISTED_FROM_A_SET.fullmatch(error)):
        return value | {"error": parts[1] + ", ".join(sorted(parts[2].split(", "))) + parts[3]}
    return value


def _as_text(value: Any) -> str:
    if type(value) is dict:
        with contextlib.suppress(TypeError, ValueError):
            return json.dumps(value)
    return str(value)


def _is_error(value: Any) -> bool:
    if isinstance(value, list) and len(value) == 1:  # Two methods put their error in a list.
        return _is_error(value[0]) or str(value[0]).startswith("Error: ")
    return isinstance(value, dict) and "error" in value
