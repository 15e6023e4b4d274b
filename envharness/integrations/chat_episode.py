"""An episode as a chat with tool calls, which another trainer drives. Its adapters share this."""

import asyncio
import json
import logging
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from envharness.agents.commands import read_words, written_calls
from envharness.agents.prompting import observation_text
from envharness.core.errors import AgentStopped, ContextFull
from envharness.core.records import MESSAGE, Action, Episode, Observation, Tool
from envharness.core.templates import render
from envharness.layers.stack_set import StackSet, TaskTable
from envharness.models.completions import Message, ToolCall
from envharness.rollouts.loop import episode_loop

T = TypeVar("T")
OVER = "The episode is over."
_log = logging.getLogger(__name__)


def _tool_of_one_text(name: str, description: str, argument: str) -> Tool:
    properties = {argument: {"type": "string"}}
    parameters = {"type": "object", "properties": properties, "required": [argument]}
    return Tool(name=name, description=description, parameters=parameters)


STEP_TOOL = _tool_of_one_text("step", "Give the environment one command.", "command")
RESPOND_TOOL = _tool_of_one_text(MESSAGE, "Say something to the user, and get their reply.", "text")


class ChatEpisode:
    """Turns a model's replies into steps of the one episode loop, and observations into messages.

    It has an env of its own, which is closed as soon as the episode is over.
    """

    def __init__(
        self, table: TaskTable, task: str, seed: int, *, responds_by_tool: bool = False
    ) -> None:
        """`responds_by_tool` is for a trainer whose rollout ends at the first plain message."""
        self.episode: Episode | None = None
        """Set once it is over."""
        self.has_new_tools = False
        """Whether the env has offered a tool that it did not offer at the start."""
        self._responds_by_tool = responds_by_tool
        self._seen = Observation(text=OVER)
        env = StackSet(table)
        self._loop = episode_loop(env, task, seed)
        self.close = weakref.finalize(self, env.close)
        """Gives the episode up. It is also called if a trainer drops the episode halfway."""
        self._advance(lambda: next(self._loop))
        self._first = self._seen

    def opening(self) -> list[Message]:
        """The system message, and the first user message."""
        first = self._first
        shown = first.model_copy(update={"tools": self._tools_for(first)})
        system = render("agents/prompts/system.j2", opening=shown, skills=[])
        if RESPOND_TOOL in shown.tools:
            system += (
                f"\nSend each message to the user with the tool {MESSAGE}, which returns their "
                "reply. A plain message is your last."
            )
        text = observation_text(first, "" if first.goal in first.text else first.goal)
        return [{"role": "system", "content": system.strip()}, {"role": "user", "content": text}]

    def tools(self) -> list[dict[str, Any]]:
        """Those on offer now, in OpenAI's form."""
        return [_schema_of(tool) for tool in self._tools_for(self._seen)]

    def answer(self, text: str, calls: Sequence[ToolCall] = ()) -> list[Message]:
        """Play a whole reply of the model's, and give the messages that follow it."""
        if calls:
            return [
                {"role": "tool", "tool_call_id": call.id, "content": self.play(_action_of(call))}
                for call in calls
            ]
        actions = written_calls(text) or [read_words(text, self._seen)]
        return [{"role": "user", "content": "\n\n".join(map(self.play, actions))}]

    def play(self, action: Action) -> str:
        """Take one step, and give what the model is to read."""
        if self.episode:
            return OVER
        before, command = self._seen, action.args.get("command")
        is_step = action.name == STEP_TOOL.name and STEP_TOOL in self._tools_for(before)
        if is_step:
            action = Action(text=command if isinstance(command, str) else "")
        self._advance(lambda: self._loop.send(action))
        if self.episode is None:
            return self._news(before, self._seen)
        last = self.episode.turns[-1:] if not self.episode.error else []
        return "\n\n".join([*(turn.observation.text for turn in last), OVER]).strip()

    def finish(self, *, is_cut_off: bool = False) -> Episode:
        """The episode, scored as played if the model has stopped or has run out of room."""
        while self.episode is None:  # After a Link's first task, the loop offers the next.
            reason = ContextFull("The trainer's limit on tokens.") if is_cut_off else AgentStopped()
            self._advance(lambda: self._loop.throw(reason))  # noqa: B023
        return self.episode

    def _advance(self, resume: Callable[[], Observation]) -> None:
        try:
            self._seen = resume()
        except StopIteration as finished:
            self.episode = episode = finished.value
            if episode.error:
                _log.warning("The episode %s is an error: %s", episode.id, episode.error.message)
            self.close()
        except BaseException:
            self.close()
            raise

    def _tools_for(self, seen: Observation) -> list[Tool]:
        added = []
        if seen.commands or not (seen.tools or seen.on_message):
            added.append(STEP_TOOL)
        if self._responds_by_tool and seen.on_message == "reply":
            added.append(RESPOND_TOOL)
        own_names = {tool.name for tool in seen.tools}
        return [*seen.tools, *(tool for tool in added if tool.name not in own_names)]

    def _news(self, before: Observation, seen: Observation) -> str:
        """A trainer cannot edit the chat's opening, so what has changed since is told here."""
        is_new_goal = seen.goal != before.goal and seen.goal not in seen.text
        parts = [observation_text(seen, seen.goal if is_new_goal else "") or "(no output)"]
        if seen.system_prompt not in ("", before.system_prompt):
            parts.append(seen.system_prompt)
        known = {tool.name for tool in self._tools_for(before)}
        if new := [tool for tool in self._tools_for(seen) if tool.name not in known]:
            first_names = {tool.name for tool in self._tools_for(self._first)}
            self.has_new_tools |= any(tool.name not in first_names for tool in new)
            schemas = "\n".join(json.dumps(_schema_of(tool), ensure_ascii=False) for tool in new)
            parts.append(f"You can now call these tools:\n{schemas}")
        return "\n\n".join(parts)


def _schema_of(tool: Tool) -> dict[str, Any]:
    return {"type": "function", "function": tool.model_dump()}


def _action_of(call: ToolCall) -> Action:
    if (arguments := call.parsed_arguments()) is None:
        return Action(name=call.name, text=f"{call.name}({call.arguments})")  # It will be refused.
    return Action(name=call.name, args=arguments)


def reward_of(episode: Episode) -> float | None:
    """1 or 0 by the verifier. An error has none."""
    return float(episode.score.success) if episode.score and not episode.error else None


def metrics_of(episode: Episode) -> dict[str, float]:
    return {
        "score": episode.score.value if episode.score else 0.0,
        "steps": len(episode.turns),
        "refused": sum(turn.refused for turn in episode.turns),
    }


def ends_a_turn(tokenizer: Any, token: int) -> bool:
    """A reply that ends in any other token was cut off."""
    added = tokenizer.added_tokens_decoder.get(token)
    return token == tokenizer.eos_token_id or bool(added and added.special)


class EnvThread:
    """Runs one episode's calls. An env may block, and may hold what only one thread can use."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="envharness-episode")
        self._chat: ChatEpisode | None = None

    def begin(self, table: TaskTable, task: str, seed: int) -> ChatEpisode:
        """Pass this to `call` or `wait_for`. The episode is closed with the thread."""
        self._chat = ChatEpisode(table, task, seed)
        return self._chat

    def call(self, function: Callable[..., T], *args: Any, **keywords: Any) -> T:
        return self._thread.submit(function, *args, **keywords).result()

    async def wait_for(self, function: Callable[..., T], *args: Any, **keywords: Any) -> T:
        return await asyncio.wrap_future(self._thread.submit(function, *args, **keywords))

    def close(self) -> None:
        """It does not wait, so a rollout that is cancelled in a slow step ends at once."""
        self._thread.submit(lambda: self._chat and self._chat.close())
        self._thread.shutdown(wait=False)
