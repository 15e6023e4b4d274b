"""Our stacks as a verifiers environment, for its runner and prime-rl. An export imports this."""

# verifiers is not installed beside OpenEnv, so its classes have no types here.
# mypy: disable-error-code="import-not-found, misc"

import asyncio
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ClassVar

import openai
import verifiers.v1 as vf
from pydantic import Field
from verifiers.v1.errors import TaskError
from verifiers.v1.runtimes import ProgramResult, SubprocessConfig

from envharness.core.context import names_full_context
from envharness.core.errors import InputError
from envharness.core.records import Episode
from envharness.evolution.curriculum import Curriculum, table_of
from envharness.integrations.chat_episode import ChatEpisode, EnvThread, metrics_of, reward_of
from envharness.integrations.verifiers_export import read_exported
from envharness.layers.stack_set import TaskTable, task_table
from envharness.models.completions import ToolCall

_TASKSET: ContextVar["StackTaskset"] = ContextVar("taskset")
"""verifiers builds a harness apart from its env, and hands it only a task's data."""


class StackData(vf.TaskData):
    seed: int
    """The rollouts of one task share it, so that a group plays in one world."""
    stack_task: str


class StackTask(vf.Task[StackData, vf.State, vf.TaskConfig]):
    pass


class StackTasksetConfig(vf.TasksetConfig):
    seeds: int = Field(1, ge=1)
    """How many seeds each task is played on."""
    curriculum: Path | None = None
    """A curriculum's file. Its draws, without end, replace the package's own tasks."""


class StackTaskset(vf.Taskset[StackTask, StackTasksetConfig]):
    stacks_file: ClassVar[Path]

    def __init__(self, config: StackTasksetConfig) -> None:
        super().__init__(config)
        self.curriculum = Curriculum.open(config.curriculum) if config.curriculum else None
        self.INFINITE = self.curriculum is not None

    @functools.cached_property
    def table(self) -> TaskTable:
        if self.curriculum:
            return table_of(self.curriculum)
        return task_table(read_exported(self.stacks_file))

    def load(self) -> Iterator[StackTask]:
        while self.curriculum:
            yield self._task(*self.curriculum.draw())
        for seed in range(self.config.seeds):
            for task in self.table:
                yield self._task(task, seed)

    def _task(self, task: str, seed: int) -> StackTask:
        name = f"{task}#{seed}"
        # verifiers wants a prompt. The model never sees it, since the env gives the real one.
        data = StackData(id=name, name=name, prompt=name, stack_task=task, seed=seed)
        return StackTask(data, self.config.task)


class ChatHarness(vf.Harness[vf.HarnessConfig]):
    """Plays an episode in this process, as one growing chat with native tool calls."""

    APPENDS_SYSTEM_PROMPT = True
    EXECUTES_CODE = NEEDS_CONTAINER = False

    async def launch(
        self,
        ctx: Any,
        trace: Any,
        runtime: Any,
        endpoint: str,
        secret: str,
        mcp_urls: Any,
        data: Any,
    ) -> ProgramResult:
        taskset, thread = _TASKSET.get(), EnvThread()
        client = openai.AsyncOpenAI(base_url=endpoint, api_key=secret, max_retries=0, timeout=None)
        ask = functools.partial(client.chat.completions.create, model=ctx.model)
        try:
            chat = await thread.wait_for(thread.begin, taskset.table, data.stack_task, data.seed)
            try:
                await _converse(chat, thread, ask, data.system_prompt)
            except openai.OpenAIError as error:
                # verifiers refuses a request at its own limits, such as --env.agent.max-turns.
                if trace.stop_condition is None and not names_full_context(str(error)):
                    return ProgramResult(exit_code=1, stdout="", stderr=str(error))
            episode = await thread.wait_for(chat.finish, is_cut_off=True)
        finally:
            thread.close()
            await client.close()
        _record(episode, trace)
        if taskset.curriculum:
            await asyncio.to_thread(taskset.curriculum.report, episode.task, [episode], data.seed)
        return ProgramResult(exit_code=0, stdout="", stderr="")


async def _converse(
    chat: ChatEpisode, thread: EnvThread, ask: Any, system_prompt: str | None
) -> None:
    """Until the episode is over, or a reply is cut off. Such a reply is not played."""
    messages = chat.opening()
    messages[0]["content"] = system_prompt or messages[0]["content"]
    while not chat.episode:
        [choice] = (await ask(messages=messages, tools=chat.tools() or openai.omit)).choices
        if choice.finish_reason == "length":
            return
        calls = [
            ToolCall(id=call.id, name=call.function.name, arguments=call.function.arguments)
            for call in choice.message.tool_calls or []
        ]
        # It goes back as it came, reasoning and all, so that the chat stays one training row.
        messages.append(choice.message.model_dump(exclude_none=True))
        messages += await thread.wait_for(chat.answer, choice.message.content or "", calls)


def _record(episode: Episode, trace: Any) -> None:
    if episode.error:  # A trace with an error has no reward, and is not trained on.
        raise TaskError(episode.error.message)
    trace.record_reward("success", reward_of(episode))
    trace.record_metrics(metrics_of(episode))


class StackEnvConfig(vf.EnvConfig):
    # The default runtime is a hosted sandbox, and this agent runs no code.
    agent: vf.AgentConfig = vf.AgentConfig(runtime=SubprocessConfig())


class StackEnv(vf.Env[StackEnvConfig]):
    async def run(self, task: StackTask, agents: Any) -> None:
        if not isinstance(agents.agent.harness, ChatHarness):
            raise InputError("Only this package's own harness can play it. Do not name another.")
        _TASKSET.set(self.taskset)
        await agents.agent.run(task)
