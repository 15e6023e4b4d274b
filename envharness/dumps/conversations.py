"""Turning a conversation into turns: each action, and what the agent was told next."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from envharness.core.records import Action, Tool, Turn
from envharness.dumps.drafts import Draft
from envharness.dumps.messages import Call, Message, Role
from envharness.dumps.prompts import opening, stated_goal, unwrap
from envharness.dumps.replies import Syntax, bare_command, parse_reply, split_thinking, tidy_thought
from envharness.dumps.turns import NO_ACTION, call, joined, respond, turn
from envharness.dumps.values import as_text

_CALLS_AWAITED = 64
_SUBMITS = re.compile(r"\s*echo ['\"]?(?:COMPLETE_TASK_AND_SUBMIT|MINI_SWE_AGENT)_FINAL_OUTPUT")
_COMMAND = re.compile(r"(?:> ?)?`?[a-z][^\n]{0,120}(?<![.!?:])|> ?[^\n]+|think:.*", re.DOTALL)
_ACKNOWLEDGEMENT = re.compile(r"(?:OK|Ok|Okay|Sure|Understood)\b[^\n]{0,120}")
_FORMAT_ERROR = re.compile(r"Tool call error|No tool calls found|Please always provide EXACTLY")


@dataclass(slots=True)
class _Open:
    """A turn that may still be waiting for its result."""

    action: Action
    thought: str
    id: str = ""
    failed: bool | None = None
    text: str | None = None


def converse(
    messages: Iterable[Message],
    tools: list[Tool] | None = None,
    goal: str = "",
    shell_only: bool = False,
) -> Draft:
    """`shell_only` is for agents whose every reply must hold a command."""
    everything = _without_examples(list(messages))
    spoken = [message for message in everything if message.role is not Role.SYSTEM]
    _find_actions(spoken, bool(tools), shell_only)
    start, steps = _pair(spoken)
    if not start and not goal:
        goal = stated_goal(joined(*(m.text for m in everything if m.role is Role.SYSTEM)))
    return Draft(first=opening(start, goal, tools), turns=[_close(step) for step in steps])


def _without_examples(messages: list[Message]) -> list[Message]:
    start = 0
    for index, message in enumerate(messages):
        if message.example:
            start = index + 1
        elif message.role is Role.AGENT:
            return messages[start:]
    # No reply is left after them, so the marks were loss masks and not demonstrations.
    return messages


def _find_actions(messages: list[Message], has_tools: bool, shell_only: bool) -> None:
    """Gives each reply in plain text its calls. What plain text means depends on the others."""
    replies = [m for m in messages if m.role is Role.AGENT]
    plain = [m for m in replies if not m.calls and (m.text or not m.thought)]
    if not plain:
        return
    if any(m.calls for m in replies):
        for message in plain:
            _settle(message, None if shell_only else respond)
        return
    shell_only = shell_only or any(
        m.text.startswith("<returncode>") or "```mswea_bash_command" in m.text for m in messages
    )
    parsed = [parse_reply(m.text, shell_only) for m in plain]
    found = [each.syntax for each in parsed if each]
    if set(found) == {Syntax.LABEL} and 2 * len(found) < len(plain):
        parsed, found = [None] * len(plain), []
    strict = shell_only or (bool(found) and Syntax.CALL not in found)
    bare = not found and not strict and not has_tools and _are_commands(plain, messages)
    if (strict or bare) and parsed[0] is None and _acknowledges(plain[0], messages):
        del messages[:2], plain[0], parsed[0]
    for message, each in zip(plain, parsed, strict=True):
        if each:
            message.calls = [Call(*action) for action in each.actions]
            message.thought, message.text = joined(message.thought, each.thought), ""
        elif bare:
            _settle(message, bare_command)
        else:
            concludes = message is messages[-1] and Syntax.ACTION not in found
            _settle(message, None if strict and not concludes else respond)


def _settle(message: Message, make: Callable[[str], Action] | None) -> None:
    thinking, text = split_thinking(message.text)
    if make is None or not text:
        message.calls = [Call(NO_ACTION, malformed=True)]
    else:
        message.calls, message.text = [Call(make(text), malformed=False)], thinking


def _are_commands(replies: list[Message], messages: list[Message]) -> bool:
    commands = sum(bool(_COMMAND.fullmatch(split_thinking(m.text)[1])) for m in replies)
    if any("Your task is to:" in message.text for message in messages[:3]):
        return commands > 0
    return len(replies) > 1 and 2 * commands > len(replies)


def _acknowledges(reply: Message, messages: list[Message]) -> bool:
    """Fine-tuning sets open with the rules, an "OK", and only then the task."""
    opens = len(messages) > 3 and messages[1] is reply
    return opens and bool(_ACKNOWLEDGEMENT.fullmatch(reply.text.strip()))


def _pair(messages: list[Message]) -> tuple[str, list[_Open]]:
    start, thought = "", ""
    steps: list[_Open] = []
    waiting: list[_Open] = []
    for index, message in enumerate(messages):
        if message.role is Role.AGENT:
            if index == 0 and _greets(messages):
                continue
            if message.thought or message.text:
                thought = joined(thought, message.thought, tidy_thought(message.text))
            if waiting and messages[index - 1].role is not Role.AGENT:
                waiting = [step for step in waiting[-_CALLS_AWAITED:] if step.id]
            for action, malformed, identity in message.calls:
                step = _Open(action, thought, identity, malformed or None)
                waiting.append(step)
                if action.name == "think":
                    said = action.args.values() or [action.text[len("think") :].strip(":[] ")]
                    thought = joined(thought, *map(as_text, said))
                    continue
                if steps and _is_aside(steps[-1], messages[index - 1]):
                    aside = steps.pop()
                    waiting = [other for other in waiting if other is not aside]
                    step.thought = joined(aside.thought, aside.action.args["text"], thought)
                steps.append(step)
                thought = ""
        elif not steps and not waiting:
            if message.role is Role.USER:
                start = joined(start, message.text)
        else:
            _answer(message, steps, waiting)
    return start, steps


def _greets(messages: list[Message]) -> bool:
    """A stock greeting before the user has said anything is not the agent's doing."""
    calls = messages[0].calls
    responds = len(calls) == 1 and calls[0].action.name == "respond"
    return responds and len(messages) > 2 and messages[1].role is Role.USER


def _is_aside(step: _Open, previous: Message) -> bool:
    """Text that a call follows at once is logged as its own message, but only leads up to it."""
    leads = step.action.name == "respond" and step.text is None and "text" in step.action.args
    return leads and previous.role is Role.AGENT


def _answer(message: Message, steps: list[_Open], waiting: list[_Open]) -> None:
    if message.role is Role.TOOL and waiting:
        index = next((i for i, step in enumerate(waiting) if step.id == message.answers), None)
        step = waiting.pop(index or 0)
    elif waiting and (not steps or steps[-1].text is None or waiting[-1].action.name == "think"):
        step = waiting.pop()
    elif _FORMAT_ERROR.match(message.text):  # The reply at fault was not logged.
        steps.append(step := _Open(NO_ACTION, ""))
    elif steps:
        step = steps[-1]
    else:
        return
    step.text = message.text if not step.text else joined(step.text, message.text)
    step.failed = step.failed or message.failed


def _close(step: _Open) -> Turn:
    action = step.action
    if action.name == "respond":
        return turn(action, (step.text or "").strip(), step.thought, False)
    line = action.args.get("command")
    if isinstance(line, str) and _SUBMITS.match(line):
        action = call("submit", action.args)
    text, commands, failed = unwrap(step.text or "")
    return turn(action, text, step.thought, step.failed or failed, 0.0, commands)
