"""Limits on cost are checked against what the server itself has billed."""

import contextlib
import json
import subprocess
import sys
import threading
import time

import pytest

import envharness as eh
from envharness.rollouts.spending import Budget, Meter
from tests.fake_provider import Canned
from tests.skill_support import DOOR, drafted
from tests.toys import Corridor, ManyTasks

DOLLARS_A_REQUEST = 110 * 10 / 1e6


def settings(provider, **more):
    defaults = {"price": (10, 10), "max_reply_tokens": 10}
    return eh.ModelSettings(api_base=provider.url, **defaults | more)


def billed(provider):
    return len(provider.requests) * DOLLARS_A_REQUEST


def check_that_a_cap_holds(provider, out, **placement):
    provider.respond = lambda request: Canned("right", delay=0.02)
    how = {"agent": provider.model, "out": out, "model_settings": settings(provider), **placement}
    result = eh.run(ManyTasks(4), max_cost=0.08, **how)
    assert 0.06 < billed(provider) <= 0.08 and "--max-cost 0.08 is spent" in result.stopped
    assert result.usage.cost == pytest.approx(billed(provider))
    # Nearly all of the money went on episodes that finished.
    assert result.errors == result.failures == 0 and 4 * result.successes > len(provider.times) - 8
    again = eh.run(ManyTasks(4), max_cost=0.08, **how)
    assert billed(provider) <= 0.08 and again.usage.cost == pytest.approx(billed(provider))


@pytest.mark.slow
@pytest.mark.parametrize("placement", [{}, {"concurrency": 32}, {"workers": 2}])
def test_a_cap_holds(provider, tmp_path, placement):
    check_that_a_cap_holds(provider, tmp_path, **placement)


@pytest.mark.parametrize("limit", [{"max_tokens": 1500}, {"max_cost": 0.015}])
def test_a_higher_limit_resumes(provider, tmp_path, limit):
    provider.respond = lambda request: "right"
    same = {"agent": provider.model, "out": tmp_path, "model_settings": settings(provider)}
    stopped = eh.run(Corridor(), rollouts=2, **same, **limit)
    assert 0 < stopped.episodes < 6 and "is spent" in stopped.stopped
    finished = eh.run(Corridor(), rollouts=2, **same)
    assert (finished.successes, finished.stopped) == (6, None)
    assert finished.usage.tokens == 110 * len(provider.requests)


def test_far_from_the_cap_requests_go_together(provider, tmp_path):
    together = threading.Barrier(8, timeout=30)
    provider.script = ["right"]
    provider.respond = lambda request: together.wait() * 0 or "right"
    how = {"tasks": 9, "concurrency": 9, "max_cost": 100, "model_settings": settings(provider)}
    assert eh.run(ManyTasks(1), agent=provider.model, out=tmp_path, **how).successes == 9


def test_a_server_that_bills_more_than_a_request_could_cost_is_soon_known(provider, tmp_path):
    provider.respond = lambda request: Canned("look", tokens=(9000, 1000), delay=0.02)
    how = {"concurrency": 32, "max_cost": 1, "model_settings": settings(provider)}
    assert eh.run(ManyTasks(), agent=provider.model, out=tmp_path, **how).stopped
    assert 9 <= len(provider.requests) <= 10


@pytest.mark.slow
def test_a_cap_that_no_request_fits_in_says_so(provider, envrigger):
    flags = ["--agent", provider.model, "--api-base", provider.url, "--price", 10, 10]
    result = envrigger("run", "migration", *flags, "--max-cost", 0.1, "--out", "a", status=1)
    assert "too low: even one request" in result.stdout and not provider.requests


def test_a_server_that_counts_no_tokens_still_uses_up_a_budget(provider, tmp_path):
    provider.respond = lambda request: Canned(body={**Canned("right").response(), "usage": None})
    limited = {"model_settings": settings(provider), "max_tokens": 1500}
    result = eh.run(ManyTasks(), agent=provider.model, out=tmp_path, **limited)
    assert 0 < result.episodes < 5 and "is spent" in result.stopped


@pytest.mark.slow
def test_what_a_killed_run_spent_is_counted(provider, tmp_path):
    def respond(request):
        return Canned("look", delay=0 if len(provider.requests) <= 12 else 30)

    provider.respond = respond
    flags = f"--agent {provider.model} --api-base {provider.url} --price 10 10 --concurrency 2"
    command = [sys.executable, "-m", "envharness", "run", "migration", *flags.split()]
    with subprocess.Popen([*command, "--out", tmp_path]) as process:
        deadline = time.monotonic() + 120
        while len(provider.requests) < 14 and time.monotonic() < deadline:
            time.sleep(0.05)
        process.kill()
    how = {"model_settings": settings(provider), "max_cost": 14 * DOLLARS_A_REQUEST}
    resumed = eh.run("migration", agent=provider.model, out=tmp_path, **how)
    assert (resumed.episodes, len(provider.requests)) == (0, 14) and resumed.stopped
    assert resumed.usage.cost == pytest.approx(billed(provider))


class Spender:
    steps = 0

    def __init__(self, seed):
        pass

    def act(self, observation):
        Spender.steps += 1
        time.sleep(0.002)
        return eh.Reply(action="look", usage=eh.Usage(input_tokens=5, cost=0.01))


def test_a_cap_holds_for_an_agent_that_reports_its_own_cost(tmp_path, monkeypatch):
    monkeypatch.setattr(Spender, "steps", 0)
    result = eh.run(ManyTasks(), agent=Spender, out=tmp_path, concurrency=32, max_cost=0.505)
    assert Spender.steps == 50 and result.usage.cost == pytest.approx(0.5) and result.stopped


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (429, {"message": "No.", "type": "insufficient_quota", "code": "insufficient_quota"}),
        (400, {"message": "Your credit balance is too low to access the API."}),
        (429, {"message": "Your project has exceeded its monthly spending cap."}),
        (402, {"message": "Insufficient Balance"}),
    ],
)
def test_an_empty_account_stops_a_run_and_costs_no_episode(provider, tmp_path, status, error):
    provider.script = ["right"] * 4
    provider.respond = lambda request: Canned(status=status, body={"error": error})
    same = {"agent": provider.model, "out": tmp_path, "model_settings": settings(provider)}
    stopped = eh.run(Corridor(), **same)
    assert (stopped.episodes, len(provider.requests)) == (1, 5) and "credit" in stopped.stopped
    provider.respond = lambda request: "right"
    assert eh.run(Corridor(), **same).successes == 3


def rig(provider, out, **how):
    return eh.rig("migration", agent=provider.model, designer=provider.model, out=out, **how)


def design(provider, out, **how):
    how |= {"designer": provider.model, "probe": "never"}
    return eh.rig("migration", agent="scripted", out=out, **how)


def evolve(provider, out, **how):
    return eh.evolve("migration", agent=provider.model, out=out, **how)


def experiment(provider, out, model_settings, **how):
    protocol = {
        "version": 1,
        "env": "migration",
        "agents": [provider.model],
        "settings": model_settings.model_dump(exclude_defaults=True),
        "evaluate": {"split": "test", "tasks": 8},
        "arms": [{"name": "other"}],
    }
    (path := out.with_suffix(".json")).write_text(json.dumps(protocol))
    return eh.experiment(path, out=out, **how)


def induce(provider, out, **how):
    eh.run("migration", agent="random", out=out, tasks=60, max_steps=2)
    provider.respond = lambda request: Canned(drafted(DOOR), tokens=(900, 10), delay=0.02)
    return eh.skills.induce(out, out=out / "bank", model=provider.model, **how)


@pytest.mark.slow
@pytest.mark.parametrize("command", [rig, design, evolve, experiment, induce])
def test_a_cap_holds_in_every_command(provider, tmp_path, command):
    provider.respond = lambda request: Canned(
        None, [("submit", "{}")], tokens=(900, 10), delay=0.02
    )
    how = {"model_settings": settings(provider), "concurrency": 16}
    for cap in (0.4, 0.5) if command is design else (0.2, 0.3):  # A designer's brief is long.
        assert (
            f"--max-cost {cap} is spent"
            in command(provider, tmp_path / "a", max_cost=cap, **how).stopped
        )
        least = cap / 20 if command is design else cap / 5  # Each request reserves its whole brief.
        assert least < len(provider.requests) * 910 * 10 / 1e6 <= cap


@pytest.mark.parametrize("command", [rig, design, evolve, experiment, induce])
def test_an_unpriced_model_is_refused_before_any_request(provider, tmp_path, command):
    with pytest.raises(eh.InputError, match="openai/canned has no known price"):
        command(provider, tmp_path / "a", max_cost=5, model_settings=settings(provider, price=None))
    assert not provider.requests


def test_an_unpriced_designer_is_refused_before_the_baseline_is_paid_for(provider, tmp_path):
    how = {
        "model_settings": settings(provider),
        "designer_settings": settings(provider, price=None),
    }
    with contextlib.suppress(eh.InputError):
        rig(provider, tmp_path, max_cost=5, **how)
    assert not provider.requests


@pytest.mark.integration
def test_one_cap_covers_all_of_a_teachers_sources(provider, tmp_path):
    pytest.importorskip("torch")
    provider.respond = lambda request: "right"
    eh.save(eh.make("corridor", length=2), stack := tmp_path / "short.yaml")
    with pytest.raises(eh.EnvHarnessError, match="is spent"):
        eh.train_sft(
            "corridor",
            stacks=[stack],
            teacher=provider.model,
            out=tmp_path / "sft",
            settings={"teacher.rollouts": 1},
            model_settings=settings(provider, price=(0, 1000)),
            max_cost=0.125,
        )
    assert len(provider.requests) == 12  # Of the 9 and 6 that the two sources need.


def test_a_new_episodes_first_request_is_not_free_if_it_is_lost(tmp_path):
    worst, prompt_only, answered = (eh.Usage(input_tokens=1, cost=cost) for cost in (3, 0.01, 2))
    meter = Meter(tmp_path, Budget(max_cost=100))
    first = meter.reserve("", worst, prompt_only)
    assert Meter(tmp_path, Budget()).spent("").cost == pytest.approx(3)
    meter.settle(first, answered)
    meter.reserve("", worst, prompt_only)
    assert Meter(tmp_path, Budget()).spent("").cost == pytest.approx(2 + 2)
