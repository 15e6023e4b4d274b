"""An agent that asks a chat model, for text commands and for tool calls."""

import json
import re
from collections.abc import Sequence

from envharness.agents.skills import begins_task
from envharness.bank.records import Skill
from envharness.core.records import Action, Observation, Reply
from envharness.core.templates import render
from envharness.models.chat import Completion, Message, Model, ToolCall

_TAGGED = re.compile(r"<action>(.*?)(?:</action>|\Z)", re.DOTALL | re.IGNORECASE)
_LABELLED = re.compile(r"^[\s*]*(?:action|command)[\s*]*:[\s*]*(.+)$", re.MULTILINE | re.IGNORECASE)
_THINKING = re.compile(r"<think>.*?</think>", re.DOTALL | re.IGNORECASE)


class ChatAgent:
    """Keeps the opening message and the last `history` exchanges. A new task starts a new chat."""

    def __init__(self, model: Model, *, history: int = 100) -> None:
        self._model, self._history = model, history
        self._opening: Observation | None = None
        self._seen: list[Observation] = []
        self._replies: list[Message] = []
        self._skills: list[str] = []

    def read_skills(self, skills: Sequence[Skill]) -> None:
        """Each becomes one line of JSON, in which nothing can close the prompt's tags."""
        texts = (skill.model_dump_json(include={"title", "when", "content"}) for skill in skills)
        self._skills = [text.replace("<", "\\u003c") for text in texts]

    def act(self, observation: Observation) -> Reply:
        if begins_task(self._opening, observation):
            self._opening, self._seen, self._replies = observation, [], []
        self._seen.append(observation)
        completion = self._model.complete(self._messages(), tools=observation.tools)
        action, message = self._read(completion, observation)
        self._replies.append(message)
        thought = completion.reasoning and f"<think>{completion.reasoning}</think>"
        return Reply(action=action, text=thought + completion.text, usage=completion.usage)

    def _messages(self) -> list[Message]:
        uses_tools = bool(self._seen[0].tools)
        system = render("agents/prompts/system.j2", uses_tools=uses_tools, skills=self._skills)
        messages = [{"role": "system", "content": system}, self._message(0)]
        for turn in range(max(0, len(self._replies) - self._history), len(self._replies)):
            messages += [self._replies[turn], self._message(turn + 1)]
        return messages

    def _message(self, turn: int) -> Message:
        seen = self._seen[turn]
        if turn < len(self._seen) - 1:  # Old command lists are long, and no longer true.
            seen = seen.model_copy(update={"commands": None})
        goal = seen.goal if turn == 0 and seen.goal not in seen.text else ""
        content = render("agents/prompts/turn.j2", goal=goal, observation=seen)
        if turn and (calls := self._replies[turn - 1].get("tool_calls")):
            return {"role": "tool", "tool_call_id": calls[0]["id"], "content": content}
        return {"role": "user", "content": content}

    def _read(self, completion: Completion, observation: Observation) -> tuple[Action, Message]:
        message: Message = {"role": "assistant", "content": completion.text}
        if not completion.tool_calls:
            return read_command(completion.text, observation.commands), message
        call = completion.tool_calls[0]  # One action a step: the chat keeps only the one that ran.
        action = _read_call(call)
        function = {"name": call.name, "arguments": json.dumps(action.args)}
        message["tool_calls"] = [{"id": call.id, "type": "function", "function": function}]
        return action, message


def _read_call(call: ToolCall) -> Action:
    try:
        args = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        args = None
    if isinstance(args, dict):
        return Action(name=call.name, args=args)
    return Action(name=call.name, text=f"{call.name}({call.arguments})")  # For the env to refuse.


def read_command(reply: str, commands: list[str] | None) -> Action:
    """The command in a reply: tagged, labelled `Action:`, or else its last line.

    Case, quotes and a full stop are forgiven. A near miss is not: that would play for the agent.
    """
    reply = _THINKING.sub("", reply).strip()
    found = _TAGGED.search(reply) or _LABELLED.search(reply)
    command = (found[1] if found else reply.rsplit("\n", 1)[-1]).strip().removeprefix("> ")
    tidied = command.removeprefix("- ").strip("`'\"*. ").casefold()
    return Action(text=next((c for c in commands or [] if c.casefold() == tidied), command))
