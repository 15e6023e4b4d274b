"""BFCL's verdict on an episode's calls, from its own checker."""

from typing import Any

from envharness.core.records import Action, Criterion, Grading
from envharness.envs.bfcl.package import MULTI_TURN, private_copy
from envharness.envs.bfcl.tasks import Task
from envharness.envs.bfcl.world import World, new_classes

_DETAIL_CHARACTERS = 2000


def verdict(task: Task, turns: list[list[Action]]) -> dict[str, Any]:
    """`turns` holds the calls of each turn that was begun. The key `valid` says who won.

    BFCL's runner imports an irrelevance check too, but never applies it. So neither does this.
    """
    if len(turns) < len(task.ground_truth):
        return {
            "valid": False,
            "error_type": "multi_turn:force_terminated",
            "error_message": f"The episode ended after {len(turns)} of {len(task.requests)} turns.",
        }
    return verdict_so_far(task, turns)


def verdict_so_far(task: Task, turns: list[list[Action]]) -> dict[str, Any]:
    """The checker plays the agent's calls and the ground truth side by side, from the start."""
    classes = new_classes(task)
    worlds: dict[str, World] = {}

    def execute(func_call_list: list[Action], model_name: str, **_: Any) -> tuple[list[str], Any]:
        if model_name not in worlds:
            worlds[model_name] = World(task, classes)
        world = worlds[model_name]
        return [world.run(call).text for call in func_call_list], world.objects

    checker = private_copy(f"{MULTI_TURN}.multi_turn_checker")
    checker["execute_multi_turn_func_call"] = execute
    steps = [[[call] for call in turn] for turn in turns]
    ground_truth = task.ground_truth[: len(turns)]
    return dict(checker["multi_turn_checker"](steps, ground_truth, task.entry, "", "agent"))


def grading_of(found: dict[str, Any]) -> Grading:
    """A verdict in the checker's words, as they stand in a diagnosis of BFCL's own logs."""
    if found["valid"]:
        return Grading(reason="Every turn passed BFCL's checks of the state and of the results.")
    details = found.get("details", {})
    lines = [found["error_type"], found["error_message"]]
    if missing := details.get("missing_items"):
        lines.append(f"Missing results: {str(missing)[:_DETAIL_CHARACTERS]}")
    criteria = [
        Criterion(kind="state", name=name, passed=False, reason=_both_sides(sides))
        for name, sides in details.get("differences", {}).items()
    ]
    return Grading(reason="\n".join(lines), criteria=criteria)


def _both_sides(sides: dict[str, Any]) -> str:
    room = _DETAIL_CHARACTERS // 2
    return "\n".join(f"{side}: {str(value)[:room]}" for side, value in sides.items())
