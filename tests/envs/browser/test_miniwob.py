"""MiniWoB++'s real pages, in real Chromium."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import envharness as eh
from envharness.agents.baselines import ScriptedAgent
from envharness.envs.browser.process import CHROMIUM_VARIABLE, PYTHON_VARIABLE
from envharness.envs.browser.scripted import KINDS
from envharness.rollouts import conformance
from envharness.rollouts.loop import play
from tests.sandbox.support import eventually, processes, running


@pytest.fixture(scope="module")
def env(driver_for):
    driver_for("miniwob")
    with eh.make("miniwob") as env:
        yield env


def test_the_splits_share_no_task(env):
    assert len(env.tasks()) == 121 * 100
    assert set(env.tasks()).isdisjoint(eh.make("miniwob", split="test").tasks())
    assert len(eh.make("miniwob", split="test", kinds="click-test, terminal").tasks()) == 50
    with pytest.raises(eh.InputError, match="Did you mean 'click-test'"):
        eh.make("miniwob", kinds="click_test")
    with pytest.raises(eh.InputError, match="a number from 0 to 99"):
        env.reset("click-test/100")


@pytest.mark.parametrize("kind", KINDS)
def test_the_scripted_agent_wins(env, kind):
    episode = play(env, env.scripted_agent(0, {}), f"{kind}/1")
    assert (episode.outcome, episode.score.value, episode.turns[-1].reward) == ("success", 1, 1)


def test_mistakes_are_refused_and_a_wrong_answer_loses(env):
    first = env.reset("enter-text/1")
    assert "[14] textbox" in first.text and "file:" not in first.text
    assert env.state() == {"steps": 0, "tabs": 1, "over": False}
    for bad in (
        "click(bid='999')",
        "goto(url='file:///')",
        "click",
        "fill(bid='15', value='a button')",
    ):
        step = env.step(bad)
        assert step.refused and step.observation.text.startswith("Error: ")
    code = "'); raise SystemExit #\\"
    assert repr(code) in env.step(f"fill(bid='14', value={code!r})").observation.text
    assert env.step("click(bid=15)").terminated and not env.score().success


def test_a_page_is_read_once_it_has_settled(env):
    env.reset("use-autocomplete/1")
    field = next(line for line in env.observe().text.split("\n") if "textbox" in line)
    start = env.observe().goal.split('"')[1]
    typed = env.step(
        eh.Action(
            name="fill",
            args={
                "bid": field.strip()[1:].split("]")[0],
                "value": start,
                "enable_autocomplete_menu": True,
            },
        )
    )
    assert "listitem" in typed.observation.text


def test_a_setup_rules_and_a_link_as_the_docs_show_them(env):
    class FirstActionFails(eh.Rules):
        failed = False

        def filter_action(self, action, state):
            is_first, self.failed = not self.failed, True
            return eh.Blocked() if is_first else action

    stack = eh.Link(
        FirstActionFails(eh.Setup(env, ["fill(bid='14', value='old text')"])), eh.make("migration")
    )
    careful = play(stack, ScriptedAgent(stack, 0, {}), "enter-text/1")
    assert "value='old text'" in careful.first.text and careful.first.goal in careful.first.text
    assert [turn.action.name for turn in careful.turns[:4]] == ["fill", "noop", "fill", "click"]
    assert careful.outcome == "success"
    for flaw in env.flaws:
        assert play(stack, ScriptedAgent(stack, 0, {flaw: 1}), "enter-text/1").outcome == "failure"


def test_it_plays_from_any_thread_and_beside_an_event_loop(env):
    async def opening():
        return env.reset("click-button/2")

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(env.reset, "click-button/2").result() == asyncio.run(opening())


def test_check_env(env, monkeypatch):
    monkeypatch.setattr(conformance, "_unused_twins", lambda *_: [])  # Each would start a browser.
    monkeypatch.setattr(conformance, "_SEEDS", (0,))
    monkeypatch.setattr(env, "max_steps", 2)
    env.task = "enter-text/1"
    eh.check_env(env)


def test_a_dead_driver_is_an_error_and_leaves_no_browser(env):
    class Killer:
        def act(self, observation):
            self.browser = processes(env._driver._process.pid, "process")
            env._driver._process.kill()
            return "noop"

    episode = play(env, killer := Killer(), "click-test/0")
    assert (episode.outcome, episode.error.source) == ("error", "env")
    assert killer.browser
    eventually(lambda: not any(map(running, killer.browser)))


def test_what_is_missing_is_named(env, monkeypatch, tmp_path):
    monkeypatch.setenv(CHROMIUM_VARIABLE, "no-such-browser")
    with pytest.raises(eh.InputError, match="which is no program"):
        eh.make("miniwob").reset()
    monkeypatch.setenv(PYTHON_VARIABLE, str(bare := tmp_path / "python"))
    with pytest.raises(eh.InputError, match="Correct or unset"):
        eh.make("miniwob")
    bare.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    bare.chmod(0o755)
    with pytest.raises(eh.InputError, match=r'pip install "\.\[miniwob\]"'):
        eh.make("miniwob")
