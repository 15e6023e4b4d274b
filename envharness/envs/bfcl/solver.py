"""A plan from the ground truth, which the checker has passed."""

from envharness.core.records import Action
from envharness.core.tool_env.solver import CLOSING_MESSAGE
from envharness.envs.bfcl.checker import verdict
from envharness.envs.bfcl.tasks import Task


def as_actions(turns: list[list[Action]]) -> list[Action]:
    """A message ends each turn."""
    return [action for calls in turns for action in (*calls, CLOSING_MESSAGE)]


def winning_plan(task: Task, played: list[list[Action]], calls_left: int) -> list[Action] | None:
    """None if no rest of the ground truth wins. It does not try to undo a wrong call.

    `played` ends with the present turn, which has room for `calls_left` more calls.
    """
    *earlier, made = played
    due, *later = task.ground_truth[len(earlier) :]
    for rest in _ways_to_finish(due, made):
        # The call that reaches the limit ends the episode, which only the last turn can afford.
        fits = len(rest) < calls_left or (len(rest) == calls_left and not later)
        if fits and verdict(task, [*earlier, made + rest, *later])["valid"]:
            return as_actions([rest, *later]) if len(rest) < calls_left else rest
    return None


def _ways_to_finish(due: list[Action], made: list[Action]) -> list[list[Action]]:
    not_made = list(due)
    for call in made:
        if same := [each for each in not_made if (each.name, each.args) == (call.name, call.args)]:
            not_made.remove(same[0])
    endings = [due[start:] for start in range(len(due) + 1) if due[start:] != not_made]
    if len(made) + len(not_made) == len(due):
        return [not_made, *endings]
    # One of the agent's other calls may be a due one, written in another way.
    return sorted([not_made, *endings], key=len)
