"""On a real cluster of two nodes, on loopback. Each node has one CPU."""

import contextlib
import importlib
import json
import os
import shutil
import signal
import threading
import time
from pathlib import Path

import pytest

import envharness as eh
from envharness.agents.card import Card, fingerprint
from envharness.agents.spec import AgentKind, AgentSpec, Checkpoint
from envharness.core.errors import InputError
from envharness.rollouts.executor import Executor, Placement
from envharness.rollouts.jobs import Job, Shared, StackToPlay
from envharness.rollouts.ray import cluster as ray_cluster
from envharness.rollouts.ray import internals
from envharness.workspace.bank import database
from tests.evolution.support import Student, without_times
from tests.rollouts.test_spending import check_that_a_cap_holds
from tests.toys import Always, Corridor, DiesOnTaskB, ManyTasks, Walker, timeless

pytestmark = pytest.mark.integration

ray = pytest.importorskip("ray")
SECOND_NODE = "IS_THE_SECOND_NODE"


@pytest.fixture(scope="module")
def nodes():
    from ray.cluster_utils import Cluster

    with (
        pytest.MonkeyPatch.context() as patch,
        ray_cluster._session_folder() as folder,
        internals.kept_to_loopback(),
        internals.own_token(),
    ):
        patch.setenv("RAY_TMPDIR", folder)
        cluster = Cluster(shutdown_at_exit=True)
        try:
            cluster.add_node(include_dashboard=False, no_monitor=True)
            with patch.context() as second:
                second.setenv(SECOND_NODE, "1")
                cluster.add_node()
            with ray_cluster.connected(cluster.address):  # So that the tests share their workers.
                yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture
def on_ray(nodes):
    return {"executor": "ray", "ray_address": nodes.address}


def episodes(folder):
    found = list(eh.read_run(folder))
    assert len({episode.id for episode in found}) == len(found) > 0
    return timeless(found)


def play_both(folder, on_ray, *args, **kwargs):
    eh.run(*args, out=folder / "local", **kwargs)
    result = eh.run(*args, out=folder / "ray", **kwargs, **on_ray)
    assert episodes(folder / "ray") == episodes(folder / "local") and not result.errors
    return list(episodes(folder / "ray").values())


def jobs_of(build, agent, count=1):
    stack, agent = Shared(StackToPlay(build, "toy")), Shared(AgentSpec.parse(agent))
    return (Job.rollout(stack, agent, "a", number, 0) for number in range(count))


def test_a_cap_holds_across_nodes(on_ray, provider, tmp_path):
    check_that_a_cap_holds(provider, tmp_path, **on_ray)


def test_episodes_are_those_of_the_local_executor(tmp_path, on_ray):
    agent = "scripted:loop=0.1,blind_retry=0.2"
    assert len(play_both(tmp_path, on_ray, "migration", agent=agent, tasks=8, rollouts=2)) == 16


def test_the_drivers_data_variable_reaches_the_workers(tmp_path, on_ray, alfworld_data):
    play_both(tmp_path, on_ray, "alfworld", agent="scripted", tasks=4, split="valid_unseen")


def test_rules_run_in_a_sandbox_on_the_workers(tmp_path, on_ray):
    source = (
        "class Shout(Rules):\n"
        "    def filter_observation(self, observation, state):\n"
        "        return Observation(text=observation.text.upper())\n"
    )
    stack = {"version": 1, "env": "corridor", "layers": [{"rules": {"source": source}}]}
    (tmp_path / "stack.json").write_text(json.dumps(stack))
    played = play_both(tmp_path, on_ray, stack=tmp_path / "stack.json", agent=Always)
    assert all(episode.first.text.startswith("TASK") for episode in played)


def test_a_rig_accepts_the_same_stacks(tmp_path, on_ray):
    settings = {"agent": "scripted:blind_retry=0.5", "tasks": 2, "baseline_rollouts": 4}
    here = eh.rig("migration", out=tmp_path / "local", max_attempts=2, **settings)
    there = eh.rig("migration", out=tmp_path / "ray", max_attempts=2, **settings, **on_ray)
    assert there.results == here.results
    for part in ("baseline", "trials"):
        assert episodes(tmp_path / "ray" / part) == episodes(tmp_path / "local" / part)


def test_skills_evolve_as_they_do_in_one_process(tmp_path, on_ray):
    small = {"rig.rollouts": 8, "mix.stacks": 2, "audit.stacks": 2, "audit.rollouts": 1}
    given = {"agent": Student, "rounds": 2, "episodes": 56, "evaluate": ["test"], "settings": small}
    here = eh.evolve("vault", out=tmp_path / "local", **given)
    there = eh.evolve("vault", out=tmp_path / "ray", **given, **on_ray)
    assert without_times(there) == without_times(here)
    assert there.rounds[-1].gains["test"].verdict == "better"


class Reporter(Always):
    def act(self, observation):
        return f"on ray: {ray.is_initialized() and os.getpid()}"


def test_an_experiment_plays_on_the_workers(tmp_path, on_ray):
    protocol = {
        "version": 1,
        "env": "corridor",
        "agents": [f"{__name__}:Reporter"],
        "seeds": [0],
        "evaluate": {"all": {}},
        "arms": [{"name": "brief", "play": {"max_steps": 2}}],
    }
    (tmp_path / "protocol.json").write_text(json.dumps(protocol))
    result = eh.experiment(tmp_path / "protocol.json", out=tmp_path / "out", **on_ray)
    played = [e for arm in result.arms for run in arm.runs for e in eh.read_run(run)]
    said = {episode.turns[0].action.text for episode in played}
    assert said and not said & {"on ray: False", f"on ray: {os.getpid()}"}


def test_jobs_are_drawn_only_as_slots_come_free(on_ray):
    drawn, ahead = [], []
    jobs = (drawn.append(job.id) or job for job in jobs_of(Corridor, Always, 2000))
    with Executor(Placement(**on_ray)) as executor:
        for done, _ in enumerate(executor.play(jobs)):
            ahead.append(len(drawn) - done)
    assert executor.slots == 2 and len(ahead) == 2000 and max(ahead) <= 3 * 128


def test_a_module_that_the_nodes_lack_is_carried(tmp_path, on_ray, monkeypatch):
    (package := tmp_path / "lib" / "only_here").mkdir(parents=True)
    (package / "late.py").write_text("MOVE = 'right'")
    (package / "__init__.py").write_text(
        "class Agent:\n"
        "    def __init__(self, seed): ...\n"
        "    def act(self, observation):\n"
        "        from only_here import late\n"
        "        return late.MOVE\n"
    )
    monkeypatch.syspath_prepend(package.parent)
    agent = importlib.import_module("only_here").Agent
    with Executor(Placement(**on_ray)) as executor:
        shutil.rmtree(package.parent)
        [played] = executor.play(jobs_of(Corridor, agent))
    assert played.outcome == "success"


class Recalls(Always):
    def act(self, observation):
        return "recall [reach the end]"


def workers_banks():
    return set(
        Path(ray.get_runtime_context().get_temp_dir()).glob("session_2*/envharness-*/*.bank")
    )


@pytest.mark.parametrize("holder", ["agent", "stack file", "live stack"])
def test_workers_recall_from_their_own_copy_of_a_bank(tmp_path, on_ray, holder):
    skill = {"title": "Reach the end", "applies": "To reach the end", "content": "Keep right."}
    (tmp_path / "skills.jsonl").write_text(json.dumps(skill))
    eh.skills.import_jsonl(tmp_path / "skills.jsonl", out=(bank := tmp_path / "bank"))
    live = eh.Workspace(Corridor(), bank=bank)
    eh.save(live, tmp_path / "stack.yaml")
    given = {
        "agent": {"env": Corridor(), "workspace": "inline", "bank": bank},
        "stack file": {"stack": tmp_path / "stack.yaml"},
        "live stack": {"env": live},
    }[holder] | {"agent": Recalls, "max_steps": 2, "rollouts": 3}
    eh.run(out=tmp_path / "local", **given)

    earlier = workers_banks()
    eh.run(out=tmp_path / "ray", **given, **on_ray)
    assert episodes(tmp_path / "ray") == episodes(tmp_path / "local")
    assert "Keep right." in (tmp_path / "ray" / "episodes.jsonl").read_text()
    assert workers_banks() - earlier


def test_learning_into_one_file_is_refused(tmp_path, on_ray):
    database.create(bank := tmp_path / "bank")
    learning = {"workspace": "inline", "bank": bank, "learn": True}
    with pytest.raises(InputError, match=r"cannot share\. Drop --learn"):
        eh.run(Corridor(), agent=Always, out=tmp_path / "run", **learning, **on_ray)


def test_a_checkpoint_that_a_node_lacks_is_named(tmp_path, on_ray):
    (tmp_path / "model.safetensors").write_bytes(b"weights")
    checkpoint = Checkpoint(str(tmp_path), fingerprint(str(tmp_path)), Card())
    (tmp_path / "model.safetensors").unlink()
    agent = AgentSpec("hf:model", AgentKind.LOCAL, checkpoint=checkpoint)
    with (
        Executor(Placement(**on_ray)) as executor,
        pytest.raises(InputError, match=r"On the Ray node .* is missing.* Copy that folder"),
    ):
        list(executor.play(jobs_of(Corridor, agent)))


class NeedsFile(Corridor):
    def __init__(self, path):
        super().__init__(int(Path(path).read_text()))


def test_data_that_a_node_lacks_stops_the_run_and_is_no_error_episode(tmp_path, on_ray):
    (data := tmp_path / "length").write_text("3")
    given = {"env": NeedsFile(str(data)), "agent": Always, "out": tmp_path / "run", **on_ray}
    with pytest.raises(InputError, match=r"On the Ray node .*length.*data folders"):
        eh.run(**given, progress=lambda *_: data.unlink(missing_ok=True))
    data.write_text("3")
    assert eh.run(**given).successes == 3


def test_another_version_of_envharness_is_refused(tmp_path, on_ray, monkeypatch):
    monkeypatch.setattr("envharness.rollouts.ray.tasks.code_digest", lambda: "another")
    with pytest.raises(InputError, match="Install the same version on every node"):
        eh.run(Corridor(), agent=Always, out=tmp_path, **on_ray)


class LooksForKey(Always):
    def act(self, observation):
        return "left" if "MADE_UP_API_KEY" in os.environ else "right"


def test_keys_are_not_sent_to_a_cluster(tmp_path, on_ray, monkeypatch):
    monkeypatch.setenv("MADE_UP_API_KEY", "not-a-real-key")
    assert eh.run(Corridor(), agent=LooksForKey, out=tmp_path, **on_ray).successes == 3


def test_a_connection_that_is_open_is_not_used_silently(tmp_path, nodes):
    with pytest.raises(InputError, match="another Ray cluster"):
        eh.run(Corridor(), agent=Always, out=tmp_path, executor="ray")
    users_own = ray_cluster._Connection()  # As if the user had called ray.init().
    with pytest.raises(InputError, match="pass ray_address='auto'"), users_own(None):
        pass
    with users_own("auto"):
        pass
    assert ray.is_initialized()


def test_an_agent_that_kills_its_worker_costs_one_episode(tmp_path, on_ray):
    result = eh.run(Corridor(), agent=DiesOnTaskB, out=tmp_path, tasks=["b", "a"], **on_ray)
    assert result.successes == 1
    assert result.error_messages == {"worker: The worker died, in each of 4 tries.": 1}


class Trap(ManyTasks):
    """Once `folder` exists, the second node stops in mid-episode, and the first waits for that."""

    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder)

    def step(self, action):
        if self.folder.exists() and SECOND_NODE in os.environ:
            (self.folder / str(os.getpid())).touch()
            time.sleep(600)
        while self.folder.exists() and not any(self.folder.iterdir()):
            time.sleep(0.05)
        return super().step(action)


def test_after_a_node_is_killed_every_episode_appears_exactly_once(tmp_path, on_ray, nodes):
    trap, [second] = tmp_path / "trap", nodes.worker_nodes
    given = {"env": Trap(str(trap)), "agent": Walker, "rollouts": 4}
    eh.run(out=tmp_path / "local", **given)

    def kill_second_node():
        while not any(trap.iterdir()):
            time.sleep(0.05)
        second.kill_raylet()
        for held in trap.iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(held.name), signal.SIGKILL)
        nodes.remove_node(second, allow_graceful=False)

    killer = threading.Thread(target=kill_second_node, daemon=True)

    def progress(stage, done, total):
        if done == 100:
            trap.mkdir()
            killer.start()

    result = eh.run(out=tmp_path / "ray", progress=progress, **given, **on_ray)
    killer.join()
    assert not nodes.worker_nodes and (result.episodes, result.errors) == (1204, 0)
    assert len((tmp_path / "ray" / "episodes.jsonl").read_bytes().splitlines()) == 1204
    assert episodes(tmp_path / "ray") == episodes(tmp_path / "local")


def test_a_worker_with_a_hung_agent_is_replaced(on_ray, tmp_path):
    def blocks_once(episode):
        episode.step(f"worker {os.getpid()}")
        if not (tmp_path / "hung").exists():
            (tmp_path / "hung").touch()
            threading.Event().wait()

    options = {"agent": blocks_once, "agent_timeout": 0.3, "workers": 1, **on_ray}
    result = eh.run(Corridor(2), tasks=1, rollouts=4, out=tmp_path / "run", **options)
    hung, *later = [episode.turns[0].action.text for episode in eh.read_run(tmp_path / "run")]
    assert result.errors == 1 and "blocks_once hung" in result.commonest_error
    assert len(later) == 3 and hung not in later
