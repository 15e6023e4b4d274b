"""An agent that hangs costs one episode, and nothing outlives an agent."""

import asyncio
import os
import queue
import sqlite3
import subprocess
import sys
import threading
import time

import psutil
import pytest

import envharness as eh
from envharness.agents.threads import has_hung_agent
from tests.shops import Shop, refunder
from tests.toys import Corridor


def spins(episode):
    while "A2" in episode.goal:
        pass
    refunder(episode)


async def awaits_for_ever(episode):
    if "A2" in episode.goal:
        await asyncio.Event().wait()
    refunder(episode)


def waits_for_a_child(episode):
    if "A2" in episode.goal:
        subprocess.run([sys.executable, "-c", "import time; time.sleep(600)"])
    refunder(episode)


def reports_usage_for_ever(episode):
    while "A2" in episode.goal:
        episode.add_usage(eh.Usage())
        time.sleep(0.01)
    refunder(episode)


@pytest.mark.parametrize("concurrency", [1, 3])
@pytest.mark.parametrize(
    "agent", [spins, awaits_for_ever, waits_for_a_child, reports_usage_for_ever]
)
def test_a_hang_is_an_error_that_names_the_agent(agent, concurrency, tmp_path):
    threads, children = threading.active_count(), psutil.Process().children()
    result = eh.run(Shop(), agent=agent, agent_timeout=0.4, concurrency=concurrency, out=tmp_path)
    assert (result.successes, result.errors) == (3, 1)
    assert result.commonest_error.startswith(f"agent: The agent {__name__}:{agent.__name__} hung")
    assert threading.active_count() <= threads and not has_hung_agent()
    left = set(psutil.Process().children()) - set(children)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in left)
    assert eh.run(Shop(), agent=agent, agent_timeout=9, out=tmp_path).stored_before == 4


class HomeMade:
    """It runs its own loop in a thread, which only `close` ends, and blocks in its third act."""

    closed = 0

    def __init__(self, seed):
        self.requests, self.acts = queue.Queue(), 0
        self.database = sqlite3.connect(":memory:")  # Only one thread may use it.
        self.thread = threading.Thread(target=self.requests.get)
        self.thread.start()

    def act(self, observation):
        self.database.execute("select 1")
        self.acts += 1
        if self.acts == 3:
            self.thread.join()
        return "right"

    def close(self):
        self.requests.put(None)
        self.thread.join()
        HomeMade.closed += 1


@pytest.mark.parametrize(("length", "outcome"), [(2, "success"), (5, "error")])
def test_a_class_is_closed_after_each_episode_even_if_it_hung(length, outcome, tmp_path):
    HomeMade.closed, before = 0, threading.active_count()
    eh.run(Corridor(length), agent=HomeMade, tasks=1, rollouts=2, agent_timeout=0.3, out=tmp_path)
    assert [(e.outcome, len(e.turns)) for e in eh.read_run(tmp_path)] == [(outcome, 2)] * 2
    assert HomeMade.closed == 2 and threading.active_count() <= before


def test_a_fault_in_closing_is_told_and_leaves_the_verdict(tmp_path, caplog):
    class Untidy:
        def __init__(self, seed): ...

        async def act(self, observation):
            return "right"

        async def aclose(self):
            raise OSError("The pipe is broken.")

    assert eh.run(Corridor(2), agent=Untidy, tasks=1, out=tmp_path).successes == 1
    assert "Untidy: OSError: The pipe is broken." in caplog.text


def test_building_an_agent_and_a_users_scripted_agent_have_the_deadline(tmp_path):
    class Slow:
        def __init__(self, seed=0):
            while True:
                time.sleep(0.01)

        def act(self, observation): ...

    class Scripted(Shop):
        flaws = {}  # noqa: RUF012

        def scripted_agent(self, seed, flaws):
            return Slow()

    for number, agent in enumerate([Slow, "scripted"]):
        result = eh.run(
            Scripted(), agent=agent, tasks=1, agent_timeout=0.1, out=tmp_path / str(number)
        )
        assert "hung" in result.commonest_error


def test_a_long_wait_is_not_silent(monkeypatch, caplog):
    def thinks(episode):
        time.sleep(0.2)

    monkeypatch.setattr("envharness.agents.threads._SECONDS_BEFORE_A_NOTICE", 0.05)
    assert eh.play(Shop(), thinks).outcome == "failure"
    assert "Waiting for the agent" in caplog.text and "thinks" in caplog.text


STUCK = """
import os, subprocess, sys, threading
from concurrent.futures import ThreadPoolExecutor
import envharness as eh

class Shop(eh.ToolEnv):
    def tasks(self):
        return list("abcdef")
    def start(self, task, seed):
        return task
    def score(self):
        return bool(self.agent_messages())

def block():
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    with open("hung", "a") as file:
        print(os.getpid(), child.pid, file=file)
    threading.Event().wait()

def agent(episode):
    if episode.goal in "bc":
        ThreadPoolExecutor(1).submit(block).result()
    return str(os.getpid())
"""


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_thread_that_cannot_be_stopped_does_not_outlive_the_command(workers, envrigger, tmp_path):
    (tmp_path / "stuck.py").write_text(STUCK)
    flags = ["--agent-timeout", 0.5, "--workers", workers, "--out", "run", "--json"]
    result = envrigger("run", "stuck:Shop", "--agent", "stuck:agent", *flags, timeout=60)
    assert (result["successes"], result["errors"]) == (4, 2)
    hung = [int(pid) for pid in (tmp_path / "hung").read_text().split()]
    assert len(hung) == 4 and all(map(is_gone, hung)) and os.getpid() not in hung
    if workers > 1:
        last = next(e for e in eh.read_run(tmp_path / "run") if e.task == "f")
        assert int(last.turns[0].message) not in hung


def test_ctrl_c_stops_the_agents_of_other_threads(tmp_path):
    async def agent(episode):
        if "A1" not in episode.goal:
            await asyncio.Event().wait()

    def presses_ctrl_c(stage, done, total):
        if done:
            time.sleep(0.1)
            raise KeyboardInterrupt

    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        eh.run(Shop(), agent=agent, concurrency=4, progress=presses_ctrl_c, out=tmp_path)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("agent ")]
    assert threading.active_count() <= before + 1
