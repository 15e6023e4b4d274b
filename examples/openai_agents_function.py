"""An OpenAI Agents SDK agent as a function, plain and async. Needs `openai-agents`.

It suits an env that has tools and no user.

    cd examples
    MODEL=NAME envrigger run migration --agent openai_agents_function:play_async --out runs/a

The model's server is the one in $OPENAI_BASE_URL, and its key is in $OPENAI_API_KEY.
"""

import contextlib
import json
import os

from agents import (
    Agent,
    FunctionTool,
    MaxTurnsExceeded,
    OpenAIChatCompletionsModel,
    Runner,
    ToolsToFinalOutputResult,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

set_tracing_disabled(True)
MODEL = OpenAIChatCompletionsModel(os.environ["MODEL"], AsyncOpenAI())


def as_function_tool(episode, tool):
    async def invoke(context, arguments):
        try:
            return episode.call(tool.name, **json.loads(arguments or "{}"))
        except (json.JSONDecodeError, TypeError):
            return episode.step(f"{tool.name}({arguments})")  # The env refuses it.

    return FunctionTool(
        tool.name, tool.description, tool.parameters, invoke, strict_json_schema=False
    )


def agent_for(episode):
    return Agent(
        "player",
        instructions=episode.system_prompt,
        model=MODEL,
        tools=[as_function_tool(episode, tool) for tool in episode.tools],
        # So that the model is not asked again once the episode is over.
        tool_use_behavior=lambda *_: ToolsToFinalOutputResult(episode.is_over),
    )


def play(episode):
    with contextlib.suppress(MaxTurnsExceeded):  # To give up is a failure, and no error.
        return Runner.run_sync(agent_for(episode), episode.goal, max_turns=50).final_output


async def play_async(episode):
    with contextlib.suppress(MaxTurnsExceeded):
        return (await Runner.run(agent_for(episode), episode.goal, max_turns=50)).final_output
