import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import envharness as eh
from envharness.core.config import Manifest
from envharness.core.folders import RUN
from envharness.rollouts.folder import claimed
from tests.conftest import ROOT
from tests.toys import Always, Corridor, DiesOnTaskB, ManyTasks, Walker, timeless


def lines(folder):
    path = Path(folder) / "episodes.jsonl"
    return path.read_bytes().splitlines() if path.exists() else []


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.slow
def test_workers_and_threads_give_the_episodes_that_one_process_does(tmp_path):
    runs = []
    for name, pool in {"one": {}, "workers": {"workers": 8}, "threads": {"concurrency": 8}}.items():
        agent = "scripted:loop=0.1,blind_retry=0.2"
        eh.run("migration", agent=agent, out=tmp_path / name, tasks=12, rollouts=2, **pool)
        runs.append(timeless(eh.read_run(tmp_path / name)))
    assert len(runs[0]) == 24 and runs[0] == runs[1] == runs[2]
    assert all(episode.seed != episode.agent_seed for episode in runs[0].values())


def living(group):
    stats = [path.read_text().rsplit(")", 1)[1].split() for path in _process_stats()]
    return [stat for stat in stats if int(stat[2]) == group and stat[0] != "Z"]


def _process_stats():
    return [path for path in Path("/proc").glob("[0-9]*/stat") if path.exists()]


@pytest.mark.slow
def test_after_kill_9_the_same_command_finishes_with_nothing_lost_or_repeated(tmp_path, envrigger):
    args = ["run", "tests.toys:Corridor", "--agent", "tests.toys:SlowWalker", "--rollouts", "20"]
    args += ["--workers", "2", "--out", tmp_path / "run"]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "envharness", *args]
    killed = subprocess.Popen(command, env=env, start_new_session=True, stderr=subprocess.DEVNULL)
    wait_until(lambda: len(lines(tmp_path / "run")) >= 5)
    killed.send_signal(signal.SIGKILL)
    killed.wait()
    wait_until(lambda: not living(killed.pid))
    before = lines(tmp_path / "run")
    assert len(before) < 60
    with (tmp_path / "run" / "episodes.jsonl").open("ab") as file:
        file.write(before[0][:100])

    assert envrigger(*args, "--json", env=env)["episodes"] == 60
    after = lines(tmp_path / "run")
    assert after[: len(before) - 1] == before[:-1]
    assert len({json.loads(line)["id"] for line in after}) == len(after) == 60


def test_a_last_line_that_lacks_only_its_line_end_is_kept(tmp_path):
    eh.run(Corridor(), agent=Walker, out=tmp_path)
    path = tmp_path / "episodes.jsonl"
    whole = path.read_bytes()
    path.write_bytes(whole[:-1])
    assert eh.run(Corridor(), agent=Walker, out=tmp_path).episodes == 3
    assert path.read_bytes() == whole


def test_a_second_writer_is_refused(tmp_path, envrigger):
    with claimed(tmp_path / "run", RUN, Manifest({})):
        done = envrigger("run", "migration", "--agent", "random", "--out", "run", status=2)
    assert "Another process is writing" in done.stderr


def test_a_changed_config_is_refused_and_nothing_is_lost(tmp_path):
    eh.run("migration", agent="random", out=tmp_path, tasks=2)
    before = lines(tmp_path)
    with pytest.raises(eh.InputError, match="seed was 0, now 1"):
        eh.run("migration", agent="random", out=tmp_path, tasks=2, seed=1)
    with pytest.raises(eh.InputError, match=r"holds run\.json but no rig\.json"):
        eh.rig("migration", agent="random", out=tmp_path)
    assert eh.run("migration", agent="random", out=tmp_path, tasks=2, workers=2).episodes == 2
    assert lines(tmp_path) == before


@pytest.mark.slow
def test_an_edited_agent_does_not_inherit_the_old_ones_episodes(tmp_path, envrigger):
    def run(action, *flags, comment="", status=0):
        (tmp_path / "mine.py").write_text(
            "class Base:\n    def __init__(self, seed): ...\n"
            f"    def act(self, observation):\n        return {action!r}{comment}\n"
            "class Mine(Base): ...\n"
        )
        command = ["run", "migration", "--agent", "mine:Mine", "--tasks", 2, "--out", "run"]
        return envrigger(*command, *flags, status=status)

    assert "Resumed" not in run("submit").stdout
    assert "run already held 2" in run("submit", comment="  # A note.").stdout
    assert "The agent's code has changed" in run("wait", status=2).stderr
    assert "run already held 2" in run("wait", "--retry-errors").stdout


def test_an_agent_that_kills_its_worker_costs_one_episode(tmp_path):
    result = eh.run(Corridor(), agent=DiesOnTaskB, out=tmp_path, rollouts=2, workers=2)
    assert (result.successes, result.errors, result.success_rate) == (4, 2, 1)
    assert result.error_messages == {
        "worker: The worker died (exit status 7) as the agent tests.toys:DiesOnTaskB played.": 2
    }


class Unreliable(Always):
    is_down = True

    def act(self, observation):
        if self.is_down and "Task b" in observation.text:
            raise eh.ProviderError("down", eh.Usage(input_tokens=7))
        return "right"


def test_errors_are_played_again_only_when_asked(tmp_path, monkeypatch):
    assert eh.run(Corridor(), agent=Unreliable, out=tmp_path).errors == 1
    monkeypatch.setattr(Unreliable, "is_down", False)
    assert eh.run(Corridor(), agent=Unreliable, out=tmp_path).errors == 1
    result = eh.run(Corridor(), agent=Unreliable, out=tmp_path, retry_errors=True)
    assert (result.successes, result.errors, len(lines(tmp_path))) == (3, 0, 3)
    assert result.usage.input_tokens == 7


NOTEBOOK = """
import envharness as eh
from tests.toys import Corridor
print("the script ran")
STEP = "right"

class Long(Corridor):
    def tasks(self):
        return [str(n) for n in range(6)]

class Flip(eh.Rules):
    def filter_action(self, action, state):
        return STEP if action.text == "left" else eh.Blocked()

class Lefty:
    def __init__(self, seed): ...
    def act(self, observation):
        return "left"

print(eh.run(Flip(Long(5)), agent=Lefty, out="run", workers=2).successes)
"""


@pytest.mark.slow
def test_classes_from_a_notebook_cross_to_spawned_workers(tmp_path):
    (tmp_path / "script.py").write_text(NOTEBOOK)
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    for number, how in enumerate((["-c", NOTEBOOK], [tmp_path / "script.py"])):
        (folder := tmp_path / str(number)).mkdir()
        done = subprocess.run([sys.executable, *how], cwd=folder, env=env, capture_output=True)
        assert done.stdout.decode() == "the script ran\n6\n", done.stderr.decode()


@pytest.mark.slow
def test_a_hook_that_exits_or_hangs_costs_one_episode(tmp_path):
    source = (
        "import os\nclass R(Rules):\n"
        "    def filter_observation(self, observation, state):\n"
        "        self.task_name = getattr(self, 'task_name', observation.text[5])\n"
        "        print('harmless', end='')\n"
        "        if state['position'] == 2 and self.task_name == 'a': os._exit(0)\n"
        "        while state['position'] == 2 and self.task_name == 'b': pass\n"
        "        return observation\n"
    )
    with eh.Rules.from_source(Corridor(), source, timeout=1) as env:
        eh.run(env, agent=Always, out=tmp_path)
    played = [(e.task, e.outcome, len(e.turns)) for e in eh.read_run(tmp_path)]
    assert played == [("a", "error", 1), ("b", "error", 1), ("c", "success", 3)]


def test_verify_finds_an_edited_episode(tmp_path):
    stack = eh.Setup(eh.make("migration"), ["read_legacy(table='plans')"])
    eh.run(stack, agent="scripted", out=tmp_path, tasks=3, max_steps=20)
    assert eh.verify(tmp_path).ok
    path = tmp_path / "episodes.jsonl"
    path.write_text(path.read_text().replace('calls_left\\": 12', 'calls_left\\": 13', 1))
    result = eh.verify(tmp_path)
    assert (result.ok, result.episodes, len(result.differences)) == (False, 3, 1)
    assert "13" in result.differences[0].recorded and "12" in result.differences[0].replayed


def test_verify_replays_setup_on_the_official_engine(tmp_path, alfworld_data):
    pytest.importorskip("textworld")
    env = eh.make("alfworld", split="valid_unseen")
    env.reset()
    eh.run(eh.Setup(env, env.solve()[:1]), agent="solver", out=tmp_path)
    result = eh.verify(tmp_path)
    assert result.ok and result.episodes == 1 and "textworld" in result.engines[0]


@pytest.mark.parametrize("limit", [-1, float("nan")])
def test_a_budget_that_is_no_amount_is_refused(tmp_path, limit):
    with pytest.raises(eh.InputError, match="must be at least 0"):
        eh.run(Corridor(), agent=Always, max_cost=limit, out=tmp_path)


@pytest.mark.slow
def test_ctrl_c_does_not_reach_a_worker_that_is_starting(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, signal, sys\n"
        "if '--process-name' in sys.orig_argv:\n"
        f"    open({str(tmp_path / 'interrupted')!r}, 'w').close()\n"
        "    os.kill(os.getpid(), signal.SIGINT)\n"
    )
    command = [sys.executable, "-m", "envharness", "run", "migration", "--agent", "solver"]
    command += ["--tasks", "2", "--workers", "2", "--out", tmp_path / "run"]
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "KeyboardInterrupt" not in done.stderr, done.stderr
    assert (tmp_path / "interrupted").exists()


def test_an_env_that_cannot_be_built_still_gives_one_json_object(tmp_path):
    (tmp_path / "mine.py").write_text("def build():\n    raise RuntimeError('no database')\n")
    command = [sys.executable, "-m", "envharness", "run", "mine:build", "--agent", "random"]
    done = subprocess.run([*command, "--out", "r", "--json"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, json.loads(done.stdout)) == (1, {"error": "RuntimeError: no database"})
    assert b'mine.py", line 2' in done.stderr


@pytest.mark.slow
def test_a_death_among_quick_episodes_is_put_down_to_the_right_ones(tmp_path):
    result = eh.run(ManyTasks(), agent=DiesOnTaskB, out=tmp_path, workers=2)
    assert result.episodes == 301
    assert [episode.task for episode in eh.read_run(tmp_path) if episode.error] == ["b"]
