"""Our envs as an agent loop of verl. A YAML file names it to verl, which imports it."""

# verl is installed apart, so its classes have no types here.
# mypy: disable-error-code="import-not-found, misc"

import asyncio
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput
from verl.experimental.agent_loop.tool_parser import ToolParser
from verl.tools.schemas import OpenAIFunctionToolSchema

from envharness.core.errors import EnvHarnessError, InputError
from envharness.integrations.chat_episode import (
    ChatEpisode,
    EnvThread,
    ends_a_turn,
    metrics_of,
    reward_of,
)
from envharness.integrations.task_source import named_source
from envharness.models.completions import Message, ToolCall

__all__ = ["EpisodeLoop"]


@dataclass
class _Rollout:
    """A chat and its tokens so far. The sampled tokens are never changed."""

    messages: list[Message]
    tools: list[dict[str, Any]]
    tokens: list[int]
    mask: list[int] = field(default_factory=list)
    """For each token after the prompt, 1 if the model wrote it."""
    logprobs: list[float] | None = None
    routed_experts: Any = None
    server_fields: dict[str, Any] = field(default_factory=dict)
    generating_seconds: float = 0.0
    request_id: str = field(default_factory=lambda: uuid.uuid4().hex)


class EpisodeLoop(AgentLoopBase):
    """Plays a row of `task_rows`, with the model's own chat template and verl's parser for it.

    Args:
        env: An env's name, module:Class, a stack file, a rig, or a curriculum's file.
        imports: Modules that define the envs and layers that stacks name.
    """

    def __init__(self, *args: Any, env: str, imports: Sequence[str] = (), **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self._plan = named_source(env, (imports,) if isinstance(imports, str) else tuple(imports))
        form = self.rollout_config.multi_turn.format
        self._parser = ToolParser.get_tool_parser(form, self.tokenizer)

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> AgentLoopOutput:
        """An error is raised, so that verl leaves this rollout out and trains on the others."""
        info, thread, started = row.get("extra_info") or {}, EnvThread(), time.perf_counter()
        # verl gives the rollouts of a group one uid, and a new one in each epoch.
        task, seed = await asyncio.to_thread(self._plan.of_row, info, row.get("uid"))
        try:
            chat = await thread.wait_for(thread.begin, self._plan.table, task, seed)
            rollout = await self._opening(chat)
            while not chat.episode:
                if not await self._take_turn(rollout, chat, thread, sampling_params):
                    break
            episode = await thread.wait_for(chat.finish, is_cut_off=True)
        finally:
            thread.close()
        if episode.error:
            raise EnvHarnessError(f"The episode {episode.id} is an error: {episode.error.message}")
        await asyncio.to_thread(self._plan.report_row, info, episode)
        start, limit = len(rollout.tokens) - len(rollout.mask), self.rollout_config.response_length
        experts, generating = rollout.routed_experts, rollout.generating_seconds
        return AgentLoopOutput(
            prompt_ids=rollout.tokens[:start],
            response_ids=rollout.tokens[start : start + limit],
            response_mask=rollout.mask[:limit],
            response_logprobs=rollout.logprobs[:limit] if rollout.logprobs else None,
            routed_experts=None if experts is None else experts[: start + limit],
            multi_modal_data={},
            reward_score=reward_of(episode),
            num_turns=len(rollout.messages) - 1,
            metrics={
                "generate_sequences": generating,
                "tool_calls": time.perf_counter() - started - generating,
            },
            extra_fields={**rollout.server_fields, "reward_extra_info": metrics_of(episode)},
        )

    async def _opening(self, chat: ChatEpisode) -> _Rollout:
        messages, tools = chat.opening(), chat.tools()
        tokens = await self.ct_build_initial_tokens(messages, tools=tools or None)
        if len(tokens) >= (limit := self.rollout_config.prompt_length):
            raise InputError(  # verl has cut its start off, and with it the tools.
                f"The env's prompt and tools do not fit in {limit} tokens. Raise "
                "data.max_prompt_length."
            )
        return _Rollout(messages, tools, tokens)

    async def _take_turn(
        self, rollout: _Rollout, chat: ChatEpisode, thread: EnvThread, sampling: dict[str, Any]
    ) -> bool:
        """Whether there was room for it. A reply that was cut off is not played."""
        limit = self.rollout_config.response_length
        reply = await self._generate(rollout, sampling)
        stops = self._parser.stop_token_ids
        is_whole = reply and (reply[-1] in stops or ends_a_turn(self.tokenizer, reply[-1]))
        if not is_whole or len(rollout.mask) > limit:
            return False
        text, calls = await self._read(reply, chat.tools())
        rollout.messages.append(_assistant_message(text, calls))
        answers = await thread.wait_for(chat.answer, text, calls)
        if chat.episode:
            return True
        for answer, call in zip(answers, calls, strict=False):
            answer["name"] = call.name  # Some templates show it.
        merged, mask, logprobs = await self.ct_merge_context_msg(
            rollout.messages,
            [*rollout.messages, *answers],
            rollout.tokens,
            rollout.mask,
            rollout.logprobs,
            tools=rollout.tools or None,
        )
        if len(mask) >= limit:
            return False
        rollout.messages += answers
        rollout.tokens, rollout.mask, rollout.logprobs = merged.token_ids, mask, logprobs
        return True

    async def _generate(self, rollout: _Rollout, sampling: dict[str, Any]) -> list[int]:
        if stops := self._parser.stop_token_ids:
            asked = sampling.get("stop_token_ids") or []
            sampling = {**sampling, "stop_token_ids": sorted({*asked, *stops})}
        started = time.perf_counter()
        output = await self.server_manager.generate(
            request_id=rollout.request_id, prompt_ids=rollout.tokens, sampling_params=sampling
        )
        rollout.generating_seconds += time.perf_counter() - started
        if output.stop_reason == "aborted":
            raise EnvHarnessError("The model's server aborted the request.")
        # verl judges how stale a rollout is by the first and the last weights that wrote it.
        rollout.server_fields = output.extra_fields | rollout.server_fields
        if newest := output.extra_fields.get("max_global_steps"):
            rollout.server_fields["max_global_steps"] = newest
        if output.routed_experts is not None:
            rollout.routed_experts = output.routed_experts
        merged, rollout.mask, rollout.logprobs = await self.ct_merge_assistant_token(
            rollout.tokens,
            output.token_ids,
            rollout.mask,
            rollout.logprobs or ([] if output.log_probs else None),
            assistant_logprobs=output.log_probs or None,
        )
        rollout.tokens = merged.token_ids
        return list(output.token_ids)

    async def _read(
        self, reply: list[int], tools: list[dict[str, Any]]
    ) -> tuple[str, list[ToolCall]]:
        text, found = await self._parser.extract_tool_calls(reply, list(map(_for_parser, tools)))
        calls = [
            ToolCall(id=call.tool_call_id or f"call_{n}", name=call.name, arguments=call.arguments)
            for n, call in enumerate(found)
        ]
        if not calls and "<tool_call>" in (written := self.tokenizer.decode(reply)):
            text = written  # A parser drops a garbled call, which the env must get to refuse.
        return text.removesuffix(self.tokenizer.decode(reply[-1:])), calls


def _assistant_message(text: str, calls: Sequence[ToolCall]) -> Message:
    message: Message = {"role": "assistant", "content": text}
    for call in calls:
        function = {"name": call.name, "arguments": call.parsed_arguments() or {}}
        entry = {"type": "function", "id": call.id, "function": function}
        message.setdefault("tool_calls", []).append(entry)
    return message


def _for_parser(tool: dict[str, Any]) -> OpenAIFunctionToolSchema:
    """verl's parsers take only schemas in which each argument names a type."""
    function = tool["function"]
    arguments = function["parameters"].get("properties", {})
    properties = {name: {"type": _type_of(schema)} for name, schema in arguments.items()}
    parameters = {"type": "object", "properties": properties}
    return OpenAIFunctionToolSchema(type="function", function=function | {"parameters": parameters})


def _type_of(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "string"
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        kinds = list(map(_type_of, choices))
    else:
        named = schema.get("type", "object" if "$ref" in schema else "string")
        kinds = named if isinstance(named, list) else [named]
    return next((kind for kind in kinds if kind != "null"), "string")
