"""A user's own detector, reader, component and layer reach the commands, in each documented way."""

import os
import random
from pathlib import Path

import pytest
import yaml

import envharness as eh
from envharness.rigger.records import task_results
from tests.core.test_env_styles import Stairs


class Swears:
    """It sometimes swears, which ends its climb."""

    def __init__(self, seed):
        self.rng = random.Random(seed)

    def read_skills(self, skills): ...

    def act(self, observation):
        return "drat" if self.rng.random() < 0.1 else "up"


class PoliteStairs(Stairs):
    def tasks(self):
        return [str(number) for number in range(20)]

    def step(self, action):
        step = super().step(action)
        return step.model_copy(update={"terminated": step.terminated or action.text == "drat"})


def _swears(episode):
    return [eh.Sighting(n) for n, turn in enumerate(episode.turns, 1) if turn.action.text == "drat"]


def _games(file):
    for line in file:
        _, name, verdict, *actions = line.split()
        yield {"id": name, "success": verdict == "won", "steps": [{"action": a} for a in actions]}


def _faults(env, strength):
    return [{"rules": {"use": "flaky_actions", "params": {"rate": round(0.8 * strength, 2)}}}]


SWEARS = eh.Detector("swears", "The agent swears.", _swears)
GAMES = eh.DumpReader("games", lambda file: file.head.startswith("game "), _games)
FAULTS = eh.Component("faults", "Calls fail.", ("early_stop", "swears"), _faults)


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [f"game w{n} won up left\ngame l{n} lost up drat\n" for n in range(8)]
    Path("games.txt").write_text("".join(lines))
    return "games.txt"


def test_diagnose_takes_all_three_for_one_call(log):
    result = eh.diagnose(log, readers=[GAMES], detectors=[SWEARS], components=[FAULTS])
    first = result.findings[0]
    assert (result.episodes, first.mode, first.components) == (16, "swears", ["faults"])
    assert "swears" not in [f.mode for f in eh.diagnose(log, readers=GAMES).findings]
    with pytest.raises(eh.InputError):
        eh.diagnose(log)


def test_view_and_induce_take_them(log):
    page = eh.view(log, readers=[GAMES], detectors=[SWEARS]).report
    assert "The agent swears." in Path(page).read_text(encoding="utf-8")
    eh.skills.induce(log, readers=[GAMES], detectors=[SWEARS], out="bank")
    assert any(b"The agent swears." in file.read_bytes() for file in Path().glob("bank*"))


def test_a_wrong_part_is_refused_before_any_work(tmp_path):
    with pytest.raises(eh.InputError, match=r"must be an eh\.Detector"):
        eh.rig("migration", agent="random", detectors=[_swears], out=tmp_path / "rig")
    with pytest.raises(eh.InputError, match="name of a built-in detector"):
        eh.diagnose(tmp_path, detectors=[eh.Detector("loop", "Mine.", _swears)])
    assert list(tmp_path.iterdir()) == []


def test_a_detector_that_raises_is_named_with_its_line(log):
    broken = eh.Detector("broken", "It fails.", lambda episode: episode.turns[9])
    with pytest.raises(eh.InputError, match=r"'broken' failed.*test_plugins\.py, line"):
        eh.diagnose(log, readers=[GAMES], detectors=[broken])


def _tried(folder):
    """The mode and the component of each attempt, in every rig under a folder."""
    rigs = [manifest.parent for manifest in folder.rglob("rig.json")]
    results = [result for rig in rigs for result in task_results(rig).values()]
    return {(a.proposal.mode, a.proposal.component) for result in results for a in result.attempts}


OWN = {"agent": Swears, "detectors": [SWEARS], "components": [FAULTS]}


@pytest.mark.slow
@pytest.mark.parametrize("placement", [{"concurrency": 2}, {"workers": 2}])
def test_rig_aims_at_an_own_mode_with_an_own_component(tmp_path, placement):
    options = {"tasks": 2, "baseline_rollouts": 40, "band": (0, 0.2), "max_attempts": 1}
    eh.rig(PoliteStairs(), out=tmp_path, **OWN, **options, **placement)
    assert _tried(tmp_path) == {("swears", "faults")}


@pytest.mark.slow
def test_evolve_does_too(tmp_path):
    settings = {"survey.tasks": 16, "rig.tasks": 1, "rig.max_attempts": 1, "rig.band": [0, 0.2]}
    eh.evolve(PoliteStairs(), rounds=1, episodes=200, settings=settings, out=tmp_path, **OWN)
    assert _tried(tmp_path) == {("swears", "faults")}


@pytest.mark.slow
def test_an_experiment_rigs_with_an_own_component(tmp_path):
    protocol = {
        "version": 1,
        "env": "migration",
        "agents": ["scripted:early_stop=0.1"],
        "seeds": [0],
        "train": {"tasks": 1},
        "rig": {"max_attempts": 1, "band": [0, 0.2]},
        "evaluate": {"split": "test", "tasks": 1},
    }
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(protocol))
    eh.experiment(tmp_path / "p.yaml", components=[FAULTS], out=tmp_path / "out")
    assert _tried(tmp_path / "out") == {("early_stop", "faults")}


INSTALLED = """
import envharness as eh
from tests.core.test_plugins import FAULTS, GAMES, SWEARS

class Bonus(eh.Layer):
    def __init__(self, env, points: int):
        super().__init__(env)
        self.points = points

    def step(self, action):
        return self.inner.step(action).model_copy(update={"reward": self.points})
"""
ENTRY_POINTS = """
[envharness.detectors]
swears = my_parts:SWEARS
[envharness.readers]
games = my_parts:GAMES
[envharness.components]
faults = my_parts:FAULTS
[envharness.layers]
bonus = my_parts:Bonus
"""


@pytest.mark.slow
def test_an_installed_package_gives_all_four(log, tmp_path, envrigger, request):
    (info := tmp_path / "site/my_parts-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my_parts\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (info.parent / "my_parts.py").write_text(INSTALLED)
    env = os.environ | {"PYTHONPATH": f"{info.parent}{os.pathsep}{request.config.rootpath}"}

    first = envrigger("diagnose", log, "--json", env=env)["findings"][0]
    assert (first["mode"], first["components"]) == ("swears", ["faults"])

    Path("s.yaml").write_text("{version: 1, env: migration, layers: [{bonus: {points: 7}}]}")
    playing = "run --stack s.yaml --agent solver --tasks 2 --workers 2 --out run"
    envrigger(*playing.split(), env=env)
    assert {turn.reward for episode in eh.read_run("run") for turn in episode.turns} == {7}
