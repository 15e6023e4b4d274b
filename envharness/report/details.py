"""What the page shows of one episode, as JSON data. The episode is masked already."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from envharness.core.masking.mask import masked
from envharness.core.records import Action, Episode, Expected, Grading, Observation, Turn
from envharness.core.text import printable
from envharness.report.blocks import Block, split_call, split_reply
from envharness.workspace.views import answered_verb, unadorned_turn

MAX_TEXT = 40_000
_sorted_json = json.JSONEncoder(sort_keys=True, default=str).encode


def shown_text(text: str) -> str:
    """A long text loses its middle, since a program's verdict comes at the end of its output."""
    if len(text) > MAX_TEXT:
        half, lost = MAX_TEXT // 2, len(text) - MAX_TEXT
        text = f"{text[:half]}\n[{lost:,} characters are left out here]\n{text[-half:]}"
    return printable(text)


def details_of(episode: Episode) -> dict[str, Any]:
    first, error = episode.first or Observation(text=""), episode.error
    details: dict[str, Any] = {
        "goal": shown_text(first.goal),
        "first": shown_text(first.text),
        "ending": episode.ending,
        "error": error and shown_text(f"{error.source}: {error.message}"),
        "source": shown_text(masked(episode.source)),
        "turns": [_turn(turn) for turn in episode.turns],
    }
    if episode.score and episode.score.value != float(episode.score.success):
        details["score"] = f"{episode.score.value:g}"
    if episode.expected:
        details["expected"] = _expected(episode.expected, episode.turns)
    if episode.grading:
        details["grading"] = _grading(episode.grading)
    return details


def _turn(turn: Turn) -> dict[str, Any]:
    message = turn.message
    if message is None:
        shown = _with_blocks("action", *split_call(turn.action.text))
        shown |= _with_blocks("reply", *split_reply(turn.observation.text))
    else:
        # Masking searched the action's text, which as a rule spells out the message.
        is_searched = turn.action.text.startswith("respond(text=")
        shown = {
            "message": shown_text(message if is_searched else masked(message)),
            "reply": shown_text(turn.observation.text),
        }
    thought = turn.thought or (turn.reply.text if turn.reply else "")
    if thought and thought != message:
        shown["thought"] = shown_text(thought)
    if turn.refused:
        shown["refused"] = True
    if answered_verb(turn.observation):
        shown["changes"] = ["The workspace answered this. The env never saw it."]
    elif turn.intervention and (played := unadorned_turn(turn)).intervention:
        shown["changes"] = [shown_text(change) for change in _changes(played)]
    return shown


def _with_blocks(key: str, text: str, blocks: list[Block]) -> dict[str, Any]:
    shown: dict[str, Any] = {key: shown_text(text)}
    if blocks:
        shown[f"{key}Blocks"] = [[shown_text(place), shown_text(code)] for place, code in blocks]
    return shown


def _changes(turn: Turn) -> list[str]:
    """What the layers did to this step, by the hook that can do it."""
    executed, original, shown = turn.executed, turn.env_observation, turn.observation
    if executed is None or original is None:
        return ["filter_action blocked this. The env never saw it."]
    changes = []
    if executed != turn.action:
        changes.append(f"filter_action rewrote this to: {executed.text}")
    if shown.goal and shown.goal != original.goal and shown.text.startswith(original.text):
        return [*changes, "A new task begins here."]
    edited = "modify_transition or filter_observation changed"
    if shown.text != original.text:
        changes.append(f"{edited} the text. The env said: {original.text}")
    if shown.commands != original.commands:
        before, after = set(original.commands or []), set(shown.commands or [])
        changes.append(
            f"{edited} the commands: {len(after - before)} added, {len(before - after)} removed."
        )
    fields = ("goal", "system_prompt", "tools", "data")
    others = [name for name in fields if getattr(shown, name) != getattr(original, name)]
    return changes + ([f"{edited} the {' and '.join(others)}."] if others else [])


def _expected(expected: Expected, turns: Sequence[Turn]) -> dict[str, Any]:
    actions = expected.actions
    return {
        "actions": None if actions is None else list(_expected_calls(actions, turns)),
        "told": [shown_text(text) for text in expected.told],
        "answer": shown_text(expected.answer),
    }


def _expected_calls(wanted: Sequence[Action], turns: Sequence[Turn]) -> Iterator[dict[str, Any]]:
    """Each with the step that made just that call, or 0. The findings judge the near misses."""
    steps_of: dict[str, list[int]] = defaultdict(list)
    tools = {action.name for action in wanted}
    for step, turn in reversed(list(enumerate(turns, 1))):
        if turn.action.name in tools and not turn.refused:
            steps_of[_in_one_order(turn.action)].append(step)
    for action in wanted:
        steps = steps_of[_in_one_order(action)]
        shown = _with_blocks("action", *split_call(action.text))
        yield shown | {"step": steps.pop() if steps else 0}


def _in_one_order(action: Action) -> str:
    """The same for two calls that list the same arguments differently."""
    return _sorted_json([action.name, action.args]) if action.args else action.text


def _grading(grading: Grading) -> dict[str, Any]:
    criteria = [
        {"name": shown_text(each.name), "passed": each.passed, "reason": shown_text(each.reason)}
        for each in sorted(grading.criteria, key=lambda each: each.passed)
    ]
    return {"reason": shown_text(grading.reason), "criteria": criteria}
