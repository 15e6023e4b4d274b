"""`envrigger serve --mcp`."""

import asyncio
import json
import subprocess
import sys
import threading

import pytest

import envharness as eh
from tests.conftest import ROOT
from tests.integrations.mcp_parts.client import Client, http_request
from tests.integrations.mcp_parts.shop import Hall, Shop
from tests.integrations.mcp_parts.support import eventually

pytestmark = pytest.mark.integration
mcp = pytest.importorskip("mcp")

TOKEN = "a-token-of-this-test"


@pytest.fixture(scope="module")
def shop():
    with eh.serve(Shop(), mcp=True, port=0) as server:
        yield server.url


def greeted(url, **headers):
    client = Client(url, **headers)
    assert isinstance(client.greet(), dict)
    return client


def verdict_of(client, **arguments):
    return json.loads(client.call("envharness_finish", **arguments)[0])


def opened_at(url, **choice):
    status, text, _ = http_request(url.replace("/mcp", "/episodes"), choice)
    return json.loads(text) if status == 201 else status


def test_the_sdks_client_picks_a_task_and_learns_the_verdict(shop):
    from mcp.client.streamable_http import streamable_http_client

    news = []

    async def note(message):
        news.append(getattr(message, "root", message).method)

    async def play():
        async with (
            streamable_http_client(shop) as streams,
            mcp.ClientSession(streams[0], streams[1], message_handler=note) as session,
        ):

            async def call(name, **arguments):
                return [part.text for part in (await session.call_tool(name, arguments)).content]

            assert "envharness_start" in (await session.initialize()).instructions
            assert "refund" in [tool.name for tool in (await session.list_tools()).tools]
            assert json.loads(*await call("envharness_tasks"))["tasks"] == ["A1", "A2"]
            opening = await call("envharness_start", task="A2", seed=5)
            assert opening == ["Refund only once.", "Refund order A2. Seed 5."]
            assert await call("refund", order_id="A2") == ["Refunded."]
            await call("unlock")
            assert "is over" in (await call("leave"))[1]
            return json.loads(*await call("envharness_finish"))

    won = {"success": True, "value": 1.0, "steps": 3, "ending": "terminated"}
    assert asyncio.run(play()) == {"task": "A2", "seed": 5, **won}  # And no expected calls.
    assert news == ["notifications/tools/list_changed"]


def test_each_client_has_its_own_copy_and_may_start_again(shop):
    first, second = greeted(shop), greeted(shop)
    first.call("refund", order_id="A1")
    assert not verdict_of(second)["success"] and verdict_of(first)["success"]
    assert first.call("unlock") == ("The episode is over.", True)
    first.call("envharness_start")
    assert not verdict_of(first)["success"]
    for bad in ({"task": "A9"}, {"task": 1}, {"seed": -1}, {"seed": True}, {"layers": []}):
        assert first.call("envharness_start", **bad)[1]


def test_a_task_in_the_url_cannot_be_reset_or_peeked_at(shop):
    client = greeted(f"{shop}?task=A2&seed=3")
    assert "envharness_tasks" not in client.tools()
    assert client.call("envharness_start", task="A1")[1]
    client.call("refund", order_id="A1")
    assert client.call("envharness_start")[0].endswith("Refund order A2. Seed 3.")
    assert not verdict_of(client)["success"]
    client.call("envharness_start")
    assert client.call("refund", order_id="A2") == ("The episode is over.", True)
    for query in ("task=A9", "seed=x", "tsak=A1"):
        assert Client(f"{shop}?{query}").greet() == 400


def test_a_harness_opens_an_episode_and_alone_learns_its_verdict(shop):
    assert json.loads(http_request(shop.replace("/mcp", "/tasks"), method="GET")[1])["tasks"]
    opened = opened_at(shop, task="A2", seed=1)
    assert opened["goal"] == "Refund order A2. Seed 1."
    client = Client(opened["url"])
    assert client.tools() == ["refund", "unlock", "crash"]
    assert client.call("envharness_finish")[1] and not client.call("refund", order_id="A2")[1]
    verdict = json.loads(http_request(opened["finish_url"], {"answer": "Done."})[1])
    assert verdict["success"] and verdict["ending"] == "terminated"
    assert client.post("tools/list")[0] == 404 and opened_at(shop, task=["A2"]) == 400


def test_a_fault_is_a_masked_error_and_never_a_verdict(shop):
    client = greeted(shop)
    for error in (client.call("crash"), client.call("envharness_finish")):
        assert error["code"] == -32603
        assert "The till broke" in error["message"] and "hunter2" not in error["message"]
    assert not client.call("envharness_start")[1]
    opened = opened_at(shop)
    Client(opened["url"]).call("crash")
    assert http_request(opened["finish_url"])[0] == 500


def test_bad_requests_are_refused(shop):
    assert Client(shop, host="site.example").greet() == 403
    assert Client(shop, origin="http://site.example").greet() == 403
    assert http_request(shop, content_length="2000000")[0] == 413
    assert Client(shop).post("tools/list")[0] == 400
    assert Client(shop, mcp_session_id="none").post("tools/list")[0] == 404
    assert [http_request(shop, body)[0] for body in (b"{", b"[]", b"\xff")] == [400] * 3
    assert http_request(shop, method="GET")[0] == 405


def test_a_token_is_asked_for(monkeypatch):
    with pytest.raises(eh.InputError, match="ENVHARNESS_MCP_TOKEN"):
        eh.serve(Shop(), mcp=True, host="0.0.0.0")
    monkeypatch.setenv("ENVHARNESS_MCP_TOKEN", TOKEN)
    with eh.serve(Shop(), mcp=True, port=0) as server:
        assert Client(server.url).greet() == opened_at(server.url) == 401
        assert greeted(server.url, authorization=f"Bearer {TOKEN}").tools()


def test_places_are_limited_and_freed():
    threads = threading.active_count()
    with eh.serve(Shop(), mcp=True, port=0, max_sessions=1, idle_timeout=1) as server:
        assert "mcp-session-id" not in Client(server.url).post("initialize")[2]
        first = greeted(server.url)
        assert Client(server.url).greet() == opened_at(server.url) == 503
        assert http_request(server.url, method="DELETE", **first.headers)[0] == 204
        abandoned = greeted(server.url)
        eventually(lambda: opened_at(server.url) != 503)
        assert abandoned.post("tools/list")[0] == 404
    eventually(lambda: threading.active_count() <= threads)


def test_finishing_a_links_first_task_starts_its_second():
    with eh.serve(eh.Link(Shop(), Hall()), mcp=True, port=0) as server:
        client = greeted(server.url)
        client.call("refund", order_id="A1")
        assert "At 0." in client.call("envharness_finish")[0] and "step" in client.tools()
        for _ in range(2):
            client.call("step", command="go on")
        assert verdict_of(client)["success"]


def test_the_command_serves_a_folder_of_stacks_without_openenv(lakes):
    hiding = "import sys; sys.modules.update(openenv=None, fastapi=None, websockets=None)"
    main = f"{hiding}; from envharness.cli.main import main; main()"
    words = [sys.executable, "-c", main, "serve", "--mcp", lakes, "--port", "0", "--json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, cwd=ROOT) as command:
        try:
            client = greeted(json.loads(command.stdout.readline())["url"])
            client.call("envharness_start", task="far")
            text, is_error = client.call("step", command="up")
            assert text.startswith("Trop raide \u26f0") and is_error
            client.call("envharness_start", task="near")
            client.call("step", command="right")
            assert verdict_of(client)["success"]
        finally:
            command.terminate()
    assert command.returncode == 0
