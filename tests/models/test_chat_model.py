import json
import socket
import threading

import pytest
from pydantic import BaseModel

import envharness as eh
from envharness.agents.chat import ChatAgent, read_command
from envharness.models.chat import ChatModel
from envharness.models.pacing import retry_after
from envharness.models.structured import ask
from tests.fake_provider import Canned
from tests.toys import Corridor

HELLO = [{"role": "user", "content": "Hello."}]


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("envharness.models.hosted.backoff", lambda attempt: 0)


def settings(provider, **more):
    return eh.ModelSettings(api_base=provider.url, **more)


def model(provider, **more):
    return ChatModel(provider.model, settings(provider, **more))


@pytest.mark.parametrize(("status", "fix"), [(401, "API key"), (404, "model's name")])
def test_a_wrong_key_or_name_makes_one_request_and_stores_nothing(provider, tmp_path, status, fix):
    provider.respond = lambda request: Canned(status=status)
    with pytest.raises(eh.InputError, match=fix):
        eh.run(Corridor(), agent=provider.model, out=tmp_path, model_settings=settings(provider))
    assert len(provider.requests) == 1 and not list(eh.read_run(tmp_path))


@pytest.mark.parametrize(
    ("fault", "requests"),
    [
        (Canned(status=429), 3),
        (Canned(status=500), 3),
        (Canned("late", delay=3), 3),
        (Canned(status=400), 1),
    ],
)
def test_no_more_retries_than_configured(provider, fault, requests):
    provider.respond = lambda request: fault
    with pytest.raises(eh.ProviderError):
        model(provider, retries=2, timeout=1 if fault.delay else 30).complete(HELLO)
    assert len(provider.requests) == requests


def test_retry_after_is_honoured(provider):
    provider.script = [Canned(status=429, headers={"Retry-After": "1"}), "Hi."]
    assert model(provider).complete(HELLO).text == "Hi."
    assert provider.times[1] - provider.times[0] >= 1


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("2.5", 2.5), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("soon", None), ("1e9", 300), ("nan", 0)],
)
def test_retry_after_forms(value, seconds):
    assert retry_after({"retry-after": value}) == seconds


def test_the_rate_limit_spaces_out_threads(provider, tmp_path):
    provider.respond = lambda request: "right"
    limited = settings(provider, requests_per_minute=300)
    eh.run(Corridor(3), agent=provider.model, out=tmp_path, concurrency=3, model_settings=limited)
    assert len(provider.times) == 9 and provider.times[-1] - provider.times[3] >= 0.6


ANTHROPIC_REPLY = {
    "id": "canned",
    "content": [{"type": "text", "text": "right"}],
    "model": "canned",
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 100, "output_tokens": 10},
}


@pytest.mark.parametrize(("name", "body"), [("openai/x", None), ("anthropic/x", ANTHROPIC_REPLY)])
def test_hundreds_of_episodes_wait_on_a_provider_at_once(
    provider, tmp_path, monkeypatch, name, body
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    everyone = threading.Barrier(201, timeout=40)
    provider.respond = lambda request: everyone.wait() * 0 or Canned("right", body=body)
    result = eh.run(
        Corridor(1),
        agent=name,
        out=tmp_path,
        rollouts=67,
        concurrency=201,
        model_settings=settings(provider, retries=0),
    )
    assert result.successes == 201


def test_an_outage_is_an_error_and_not_a_failure(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = eh.ModelSettings(api_base=f"http://127.0.0.1:{unused.getsockname()[1]}", retries=0)
        result = eh.run(Corridor(), agent="openai/x", out=tmp_path, model_settings=down)
    assert (result.errors, result.failures, result.success_rate) == (3, 0, None)


def test_an_empty_reply_at_the_token_limit_says_so_and_is_paid_for(provider):
    provider.script = [Canned(None, finish_reason="length")]
    played = eh.play(Corridor(), ChatAgent(model(provider)))
    assert played.error.source == "provider" and "finish_reason: length" in played.error.message
    assert played.usage.tokens == 110


def test_cost_with_and_without_a_price(provider):
    provider.respond = lambda request: "Hi."
    assert model(provider).complete(HELLO).usage == eh.Usage(
        input_tokens=100, output_tokens=10, unpriced_tokens=110
    )
    assert model(provider, price=(1, 10)).complete(HELLO).usage.cost == pytest.approx(2e-4)
    listed = ChatModel("openai/gpt-4.1-mini", settings(provider)).complete(HELLO).usage
    assert listed.cost > 0 and not listed.unpriced_tokens


@pytest.mark.parametrize("limit", [{"max_tokens": 300}, {"max_cost": 3e-4}])
def test_a_budget_stops_a_run_and_a_higher_one_resumes_it(provider, tmp_path, limit):
    provider.respond = lambda request: "right"
    same = {
        "agent": provider.model,
        "out": tmp_path,
        "model_settings": settings(provider, price=(1, 1)),
    }
    stopped = eh.run(Corridor(), **same, **limit)
    assert stopped.episodes == 1 and "is spent" in stopped.stopped
    finished = eh.run(Corridor(), **same)
    assert (finished.episodes, finished.stopped, len(provider.requests)) == (3, None, 9)


def test_a_key_that_the_provider_echoes_reaches_no_file(provider, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "made-up-0123456789")
    provider.respond = lambda request: Canned(f"bad request with {key}", status=400)
    result = eh.run(
        Corridor(), agent=provider.model, out=tmp_path, model_settings=settings(provider)
    )
    stored = "".join(path.read_text() for path in tmp_path.iterdir())
    assert result.errors == 3 and "bad request with" in stored and key not in stored


@pytest.mark.parametrize(
    ("reply", "command"),
    [
        ("<think><action>no</action></think> <ACTION> Go To Desk 1. </ACTION>", "go to desk 1"),
        ("I should look.\n**Action:** `look`", "look"),
        ("Thinking.\n> go to desk 1", "go to desk 1"),
        ("<action>go to desk 12</action>", "go to desk 12"),
        ("I will not go to desk 1", "I will not go to desk 1"),
    ],
)
def test_reading_a_command(reply, command):
    assert read_command(reply, ["go to desk 1", "look"]).text == command


def test_tool_calls_and_their_results_form_a_valid_chat(provider):
    provider.script = [
        Canned(None, [("read_legacy", '{"table": "plans"}'), ("submit", "{}")]),
        Canned(None, [("insert", '{"table": ')]),
        "I will now submit the work.",
        Canned(None, [("submit", "")]),
    ]
    played = eh.play(eh.make("migration"), ChatAgent(model(provider)))
    assert [turn.refused for turn in played.turns] == [False, True, True, False]
    last = provider.requests[-1]
    roles = [message["role"] for message in last["messages"]]
    assert roles == "system user assistant tool assistant tool assistant user".split()
    assert len(last["messages"][2]["tool_calls"]) == 1 and len(last["tools"]) == 6
    assert "next_cursor" in json.loads(last["messages"][3]["content"])


class Answer(BaseModel):
    value: int


def test_a_bad_structured_reply_is_retried_and_never_read(provider):
    provider.script = [
        "I accept.",
        Canned('{"value": 1}', finish_reason="length"),
        '{"broken": [{"value": 2}',
        Canned(""),
        'Here:\n```json\n{"value": 3}\n```',
    ]
    answer, usage = ask(model(provider), HELLO, Answer, tries=5)
    assert (answer.value, usage.tokens) == (3, 550)
    provider.respond = lambda request: '{"value": "many"}'
    with pytest.raises(eh.ProviderError, match="no usable reply in 3 tries: value"):
        ask(model(provider), HELLO, Answer)


def test_a_real_local_model_plays_text_and_tool_envs(model_server, tmp_path, alfworld_data):
    name, url = model_server
    short = eh.ModelSettings(api_base=url, max_reply_tokens=8, temperature=0, timeout=600)
    for env in ("alfworld", "migration"):
        out = tmp_path / env
        result = eh.run(env, agent=name, out=out, tasks=1, max_steps=2, model_settings=short)
        (played,) = eh.read_run(out)
        assert (result.errors, len(played.turns)) == (0, 2), result.error_messages
        assert played.turns[0].reply.text and played.usage.input_tokens > 200


def test_history_limits_what_an_agent_is_shown_and_is_part_of_the_run(
    provider, envrigger, tmp_path
):
    provider.respond = lambda request: "look"
    args = ["--agent", provider.model, "--api-base", provider.url, "--tasks", "1", "--json"]
    out = tmp_path / "run"
    envrigger("run", "migration", *args, "--max-steps", "6", "--history", "2", "--out", out)
    assert [len(request["messages"]) for request in provider.requests] == [2, 4, 6, 6, 6, 6]
    assert json.loads((out / "run.json").read_text())["config"]["history"] == 2


def test_a_lone_surrogate_neither_blocks_a_request_nor_passes_for_an_answer(provider):
    class Named(BaseModel):
        name: str

    provider.script = ["\ud800", json.dumps({"name": "\ud800"}), json.dumps({"name": "é"})]
    assert ask(model(provider), HELLO, Named)[0].name == "é"


def test_a_server_that_counts_no_tokens_still_uses_up_a_budget(provider, tmp_path):
    provider.respond = lambda request: Canned(body={**Canned("right").response(), "usage": None})
    limited = {"model_settings": settings(provider), "max_tokens": 50}
    result = eh.run(Corridor(), agent=provider.model, out=tmp_path, **limited)
    assert result.episodes == 1 and "is spent" in result.stopped


def test_a_malformed_response_is_reported_without_a_traceback(provider):
    provider.script = [Canned([{"type": "text", "text": "right"}])]
    with pytest.raises(eh.ProviderError) as raised:
        model(provider, retries=0).complete(HELLO)
    assert "Traceback" not in str(raised.value)


@pytest.mark.parametrize("bad", [{"history": 0}, {"price": (-1, 1)}, {"price": (1, float("nan"))}])
def test_settings_that_would_blind_an_agent_or_a_budget_are_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        eh.ModelSettings(**bad)
