"""An OpenAI Agents SDK agent as a process, over MCP. Needs `.[mcp]` and `openai-agents`.

    envrigger run migration --agent "cmd:python examples/openai_agents_process.py MODEL" --out run

The model's server is the one in $OPENAI_BASE_URL, and its key is in $OPENAI_API_KEY.
"""

import asyncio
import contextlib
import os
import sys

from agents import Agent, MaxTurnsExceeded, Runner, set_default_openai_api, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp

set_tracing_disabled(True)
set_default_openai_api("chat_completions")  # Most servers have no Responses API.


async def main():
    address = {"url": os.environ["ENVHARNESS_MCP_URL"]}
    # By default the SDK gives a tool only 5 seconds.
    async with MCPServerStreamableHttp(address, client_session_timeout_seconds=600) as tools:
        policy = os.environ["ENVHARNESS_SYSTEM_PROMPT"]
        agent = Agent("player", instructions=policy, model=sys.argv[1], mcp_servers=[tools])
        chat, heard = [], os.environ["ENVHARNESS_GOAL"]
        with contextlib.suppress(MaxTurnsExceeded):  # To give up is a failure, and no error.
            while heard:
                chat.append({"role": "user", "content": heard})
                result = await Runner.run(agent, chat, max_turns=50)
                chat = result.to_input_list()
                # Only an env with a user answers a message.
                reply = await tools.call_tool("respond", {"text": result.final_output})
                is_error = reply.model_dump(by_alias=True)["isError"]  # In MCP's 1.x and 2.x.
                heard = "" if is_error else reply.content[0].text


asyncio.run(main())
