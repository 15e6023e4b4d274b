"""A process that plays through the MCP SDK, 1.x or 2.x. It has no model: it calls the tools that
its arguments name, in turn. Needs `.[mcp]`.

    envrigger run migration --agent "cmd:python examples/mcp_sdk_agent.py wait submit" --out runs/a
"""

import asyncio
import os
import sys

from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client


async def main():
    async with (
        streamable_http_client(os.environ["ENVHARNESS_MCP_URL"]) as streams,
        ClientSession(streams[0], streams[1]) as session,
    ):
        await session.initialize()
        offered = [tool.name for tool in (await session.list_tools()).tools]
        for name in sys.argv[1:]:
            if name not in offered:
                sys.exit(f"There is no tool {name}.")  # The episode is an error, with this text.
            await session.call_tool(name, {})


asyncio.run(main())
