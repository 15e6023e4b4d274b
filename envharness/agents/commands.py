"""Finds the command in a model's reply."""

import json
import re
from typing import Any

from envharness.core.calls import parse_call
from envharness.core.records import MESSAGE, Action, Observation
from envharness.models.reasoning import without_reasoning

_TAGGED = re.compile(r"<action>(.*?)(?:</action>|\Z)", re.DOTALL | re.IGNORECASE)
_ANSWERED = re.compile(r"<answer>(.*?)</answer>", re.DOTALL | re.IGNORECASE)
_WRITTEN_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_LABEL = re.compile(
    r"^[ \t*#>_-]*(?:next |final )?(?:action|act|command)[ \t#]*\d*[ \t*_]*(?::[ \t*]*|\r?\n)",
    re.MULTILINE | re.IGNORECASE,
)
_LABEL_AFTER_A_THOUGHT = re.compile(r"(?<=\s)Action(?: \d+)?: ")
_LIST_MARK = re.compile(r"^(?:[>$-]|\d+[.)]) +")
_KEYS_OF_A_WRAPPED_COMMAND = {"action", "thought", "reasoning"}
# A word after the fence names a language only if the line ends there.
_FENCED = re.compile(r"(```+|~~~+)(?:[\w+-]*[ \t]*\r?\n(?!\s*\1))?(.*?)(?:\1|\Z)", re.DOTALL)


def read_command(reply: str, commands: list[str] | None) -> Action:
    """The command in a reply: tagged, labelled `Action:`, in a code fence, or else its last line.

    Case, quotes and a full stop are forgiven. A near miss is not: that would play for the agent.
    """
    command = _command_in(without_reasoning(reply), commands or [])
    if "\n" not in command:
        command = command.removeprefix("> ").removeprefix("$ ")
    wrapped = _json_object(command)
    if isinstance(wrapped.get("action"), str) and wrapped.keys() <= _KEYS_OF_A_WRAPPED_COMMAND:
        command = wrapped["action"]
    if command.count("`") == 2 and command.startswith("`") and command.endswith(("`", "`.")):
        command = command.split("`")[1]
    return Action(text=_listed(command, commands or []) or command)


def read_words(reply: str, seen: Observation) -> Action:
    """A reply that holds no tool call. Where the env takes messages it is one, unless tagged."""
    said = without_reasoning(reply).strip()
    if not seen.on_message or _TAGGED.search(said):
        return read_command(reply, seen.commands)
    if not said or "<tool_call>" in said:
        return Action(text="")  # A garbled call is for the env to refuse, and not for the user.
    call = parse_call(said)
    if call and call[0] in (MESSAGE, *(tool.name for tool in seen.tools)):
        return Action(text=said)
    return Action.say(said)


def written_calls(reply: str) -> list[Action]:
    """Tool calls that a server with no parser for them has left in the text."""
    calls = map(_json_object, _WRITTEN_CALL.findall(without_reasoning(reply)))
    return [
        Action(name=call["name"], args=call.get("arguments", {}))
        for call in calls
        if isinstance(call.get("name"), str) and isinstance(call.get("arguments", {}), dict)
    ]


def _json_object(text: str) -> dict[str, Any]:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _command_in(answer: str, commands: list[str]) -> str:
    if tagged := _TAGGED.search(answer) or _ANSWERED.search(answer):
        inside = tagged[1].strip()
        fenced = _FENCED.fullmatch(inside)
        return fenced[2].strip() if fenced else inside
    # The first label counts: a model that goes on has made up the observations in between.
    if label := _LABEL.search(answer) or _LABEL_AFTER_A_THOUGHT.search(answer):
        rest = answer[label.end() :].strip()
        if fenced := _FENCED.match(rest):
            return fenced[2].strip()
        return rest.partition("\n")[0].strip().removesuffix("```").strip()
    last_line = answer.rpartition("\n")[2].strip()
    blocks = [block[2].strip() for block in _FENCED.finditer(answer) if block[2].strip()]
    return blocks[-1] if blocks and not _listed(last_line, commands) else last_line


def _listed(command: str, commands: list[str]) -> str | None:
    lines = [line.strip() for line in command.splitlines() if not line.lstrip().startswith("# ")]
    tidied = _LIST_MARK.sub("", "\n".join(lines)).strip("`'\"*. ").casefold()
    return next((listed for listed in commands if listed.casefold() == tidied), None)
