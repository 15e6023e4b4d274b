"""All three uses, for an interpreter that has the SDK's 2.x and no pytest."""

import asyncio
import json
import os
import sys

import mcp

import envharness as eh
from tests.integrations.mcp_parts.client import http_request
from tests.integrations.mcp_parts.shop import Shop


async def refund(url):
    async with mcp.Client(url) as client:
        assert "refund" in [tool.name for tool in (await client.list_tools()).tools]
        assert (await client.call_tool("refund", {"order": 1})).is_error
        assert not (await client.call_tool("refund", {"order_id": "A1"})).is_error
        return client.protocol_version


with eh.serve(Shop(), mcp=True, port=0) as server:
    opened = json.loads(http_request(server.url.replace("/mcp", "/episodes"))[1])
    assert asyncio.run(refund(opened["url"])) == "2026-07-28"
    assert json.loads(http_request(opened["finish_url"])[1])["success"]
    assert asyncio.run(refund(server.url)) == "2025-11-25"  # It falls back, to get a session.

    class Remote(eh.McpEnv):
        url, isolation = server.url, "session"
        task_list = ({"id": "a", "goal": "Refund.", "check": {"equals": "Done."}},)

    os.chdir(sys.argv[1])
    calls = "call('refund', order_id='A1'); call('refund'); call('respond', text='Done.')"
    client = sys.modules[http_request.__module__].__file__
    eh.run(Remote(), agent=f'cmd:{sys.executable} {client} "{calls}"', out="run")
    [episode] = eh.read_run("run")
    assert [turn.refused for turn in episode.turns] == [False, True, False], episode
    assert episode.score.success
