"""Reads BFCL's tasks, with their tools and ground truths, out of its package."""

import ast
import functools
import importlib
import inspect
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envharness.core.records import Action, Tool
from envharness.envs.bfcl.package import constants, data_folder

CATEGORIES = ("base", "miss_func", "miss_param", "long_context")
_LANGUAGE_HINT = " Note that the provided function is in Python 3 syntax."


@dataclass(frozen=True)
class Task:
    id: str
    category: str
    problem: int
    """Each problem is posed once in each category."""
    entry: dict[str, Any]
    """As BFCL's file has it."""
    requests: list[str]
    """What the user says in each turn."""
    tools: list[list[Tool]]
    """Those on offer in each turn."""
    ground_truth: list[list[Action]]
    """The calls of each turn."""

    def __deepcopy__(self, memo: object) -> "Task":
        return self  # Nothing changes a task, so snapshots share it.


def task_id(category: str, problem: int) -> str:
    return f"multi_turn_{category}_{problem}"


@functools.cache
def all_tasks() -> dict[str, Task]:
    tasks = {}
    for category in CATEGORIES:
        name = f"BFCL_v4_multi_turn_{category}.json"
        answers = {row["id"]: row for row in _rows(data_folder() / "possible_answer" / name)}
        for entry in _rows(data_folder() / name):
            tasks[entry["id"]] = _task(category, entry, answers[entry["id"]]["ground_truth"])
    return tasks


def _rows(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def _task(category: str, entry: dict[str, Any], answer: list[list[str]]) -> Task:
    # The turn in which held-out functions appear has no words of its own.
    new_functions = constants("default_prompts").DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC
    classes = tuple(entry["involved_classes"])
    return Task(
        id=entry["id"],
        category=category,
        problem=int(entry["id"].rpartition("_")[2]),
        entry=entry,
        requests=[turn[0]["content"] if turn else new_functions for turn in entry["question"]],
        tools=_tools_by_turn(entry),
        ground_truth=[[_action(call, classes) for call in turn] for turn in answer],
    )


def _tools_by_turn(entry: dict[str, Any]) -> list[list[Tool]]:
    held_out = entry.get("missed_function", {})
    tools = {tool.name: tool for name in entry["involved_classes"] for tool in _tools_of(name)}
    late = {name: tools.pop(name) for names in held_out.values() for name in names}
    offered, by_turn = list(tools.values()), []
    for turn in range(len(entry["question"])):
        offered = offered + [_without_hint(late[name]) for name in held_out.get(str(turn), [])]
        by_turn.append(offered)
    return by_turn


def _without_hint(tool: Tool) -> Tool:
    """BFCL adds its hint only to the functions that a task starts with."""
    return tool.model_copy(update={"description": tool.description.removesuffix(_LANGUAGE_HINT)})


@functools.cache
def _tools_of(class_name: str) -> list[Tool]:
    file = constants("executable_backend_config").MULTI_TURN_FUNC_DOC_FILE_MAPPING[class_name]
    return [
        Tool(
            name=doc["name"],
            description=doc["description"] + _LANGUAGE_HINT,
            parameters=_json_schema(doc["parameters"]),
        )
        for doc in _rows(data_folder() / "multi_turn_func_doc" / file)
    ]


def _json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """BFCL names types as Python does. This is what it makes of them for OpenAI's models."""
    converted = schema | {"type": constants("type_mappings").GORILLA_TO_OPENAPI[schema["type"]]}
    if schema["type"] == "float" and "description" in schema:
        converted["format"] = "float"
        converted["description"] += " This is a float type value."
    if "items" in schema:
        converted["items"] = _json_schema(schema["items"])
    if "properties" in schema:
        converted["properties"] = {k: _json_schema(v) for k, v in schema["properties"].items()}
    return converted


@functools.cache
def _action(source: str, classes: tuple[str, ...]) -> Action:
    """A ground truth is written in Python, and may give its arguments by position."""
    call: Any = ast.parse(source.strip(), mode="eval").body
    names = _argument_names(call.func.id, classes) if call.args else []
    nodes = dict(zip(names, call.args, strict=False)) | {k.arg: k.value for k in call.keywords}
    return Action(name=call.func.id, args={k: ast.literal_eval(v) for k, v in nodes.items()})


def _argument_names(function: str, classes: tuple[str, ...]) -> list[str]:
    """From the method itself, since its documentation may list them in another order."""
    modules = constants("executable_backend_config").CLASS_FILE_PATH_MAPPING
    owners = (getattr(importlib.import_module(modules[name]), name) for name in classes)
    method = next(getattr(owner, function) for owner in owners if hasattr(owner, function))
    return list(inspect.signature(method).parameters)[1:]
