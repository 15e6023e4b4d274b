"""Rigs with agents, envs, designers and arguments that misbehave."""

import gc
import json

import numpy as np
import pytest

import envharness as eh
from envharness.core.records import Episode, Score
from envharness.rigger.evidence import Evidence
from tests.rigger.test_rig import Stubborn
from tests.toys import Always, Corridor


class Flaky(Stubborn):
    built = 0
    is_down = False

    def __init__(self, seed):
        super().__init__(seed)
        Flaky.built += 1

    def act(self, observation):
        if Flaky.is_down or self.rng.random() < 0.02:
            raise RuntimeError("boom")
        return super().act(observation)


class CrashesWhenRefused(Always):
    def act(self, observation):
        assert not observation.text.startswith("Nothing")
        return "right"


class Brittle(Corridor):
    def step(self, action):
        if action.text == "fly":
            raise KeyError("fly")
        return super().step(action)


def designed(provider, env, out, **more):
    settings = eh.ModelSettings(api_base=provider.url)
    more = {"agent": Stubborn, "tasks": 1, "max_attempts": 2, **more}
    return eh.rig(env, designer=provider.model, model_settings=settings, out=out, **more)


def test_repeating_a_finished_rig_plays_nothing_and_keeps_its_errors(tmp_path):
    first = eh.rig(Corridor(5), agent=Flaky, out=tmp_path, tasks=3)
    stored = [e for part in ("baseline", "trials") for e in eh.read_run(tmp_path / part)]
    assert (first.episodes, first.errors) == (len(stored), sum(bool(e.error) for e in stored))
    assert first.errors > sum(result.errors for result in first.results) > 0
    built = Flaky.built
    assert eh.rig(Corridor(5), agent=Flaky, out=tmp_path, tasks=3) == first
    assert Flaky.built == built


@pytest.mark.parametrize("max_rollouts", [4, 100])
def test_an_outage_decides_nothing_however_few_rollouts_are_left(
    tmp_path, monkeypatch, max_rollouts
):
    def go_down(stage, done, total):
        monkeypatch.setattr(Flaky, "is_down", stage != "Baseline")

    same = {"agent": Flaky, "out": tmp_path, "tasks": 1, "max_rollouts": max_rollouts}
    cut_short = eh.rig(Corridor(5), progress=go_down, **same)
    assert cut_short.unfinished and not cut_short.results and cut_short.errors >= 8
    Flaky.is_down = False
    assert len(eh.rig(Corridor(5), **same).results) == 1


def test_layers_that_crash_the_agent_are_rejected_and_the_rig_goes_on(tmp_path):
    result = eh.rig(Corridor(5), agent=CrashesWhenRefused, out=tmp_path, tasks=3, max_attempts=3)
    assert len(result.results) == 3 and result.rejections["errors"] and not result.stopped


def test_actions_that_crash_the_env_go_back_to_the_designer(provider, tmp_path):
    provider.script = [json.dumps({"try_first": ["fly"]})]
    provider.respond = lambda request: json.dumps({"setup": ["fly"]})
    assert designed(provider, Brittle(), tmp_path).rejections == {"errors": 2}
    assert all("KeyError" in r["messages"][-1]["content"] for r in provider.requests[1:])


def test_a_link_to_an_unknown_env_is_not_taken_for_another(provider, tmp_path):
    provider.respond = lambda request: json.dumps({"link": "none"})
    assert designed(provider, Corridor(), tmp_path).rejections == {"bad_reply": 2}
    assert "no env 'none'" in provider.requests[1]["messages"][-1]["content"]


REFUSES_AT_FIRST = """
class R(Rules):
    def on_reset(self, state):
        self.is_first = True
    def filter_action(self, action, state):
        is_first, self.is_first = self.is_first, False
        return Blocked() if is_first else action
"""


class StubbornButOnC(Stubborn):
    is_on_c = False

    def act(self, observation):
        self.is_on_c |= observation.text.startswith("Task c")
        return "right" if self.is_on_c else super().act(observation)


@pytest.mark.slow
def test_a_designer_that_repeats_a_reused_design_runs_out_of_attempts(provider, tmp_path):
    provider.script = [json.dumps({"rules": REFUSES_AT_FIRST})] * 20
    more = {"agent": StubbornButOnC, "tasks": ["a", "b", "c"], "on_target": False}
    last = designed(provider, Corridor(), tmp_path, **more).results[2]
    assert [bool(a.proposal.reused_from) for a in last.attempts] == [True, False, False]
    assert sum(a.measured.rollouts for a in last.attempts) == last.rollouts > 0


@pytest.mark.parametrize("layered", [False, True])
def test_the_baseline_keeps_a_live_envs_step_limit(tmp_path, layered):
    env = Corridor(5)
    env.max_steps = 3
    env = eh.Setup(env, ["look"]) if layered else env
    eh.rig(env, agent=Always, out=tmp_path, tasks=1, max_attempts=1)
    assert {len(episode.turns) for episode in eh.read_run(tmp_path / "baseline")} == {3}


def test_the_whole_baseline_counts_and_max_rollouts_holds(tmp_path):
    limits = {"baseline_rollouts": 20, "max_rollouts": 7}
    (result,) = eh.rig(Corridor(5), agent=Stubborn, out=tmp_path, tasks=1, **limits).results
    assert (result.baseline.rollouts, result.rollouts) == (20, 4)


def test_from_a_rig_takes_its_baseline_and_not_its_trials(tmp_path):
    first = eh.rig(Corridor(5), agent=Stubborn, out=tmp_path / "a", tasks=1)
    second = eh.rig(Corridor(5), agent=Stubborn, out=tmp_path / "b", tasks=1, start_from=first.out)
    assert second.results[0].baseline == first.results[0].baseline


def test_a_dump_is_sampled_as_a_stream(monkeypatch):
    monkeypatch.setattr("envharness.diagnosis.faults.BATCH_STEPS", 5)
    tasks, alive = [f"t{n}" for n in range(300)], []

    def dump(order):
        for number, task in enumerate(order * 2):
            yield Episode(id=f"streamed-{number}", task=task, score=Score(success=False, value=0))
        held = (o for o in gc.get_objects() if type(o) is Episode)
        alive.append(sum(episode.id.startswith("streamed") for episode in held))

    kept = Evidence.of_dump(dump(tasks), "corridor", set(tasks), 3, seed=0).by_task
    assert [len(episodes) for episodes in kept.values()] == [2, 2, 2] and alive[0] < 30
    assert list(Evidence.of_dump(dump(tasks[::-1]), "corridor", tasks, 3, 0).by_task) == list(kept)


def test_a_dump_without_outcomes_is_refused(tmp_path):
    chat = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "right"}]
    (dump := tmp_path / "dump.jsonl").write_text(json.dumps({"messages": chat}) + "\n")
    with pytest.raises(eh.InputError, match="--success"):
        eh.rig(Corridor(), agent=Always, out=tmp_path / "out", start_from=dump)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"tasks": []}, "empty"),
        ({"band": (0.1, 0.2, 0.3)}, "two numbers"),
        ({"band": 0.5}, "two numbers"),
        ({"length": (1, float("inf"))}, "two step counts"),
        ({"objective": "hard"}, "Cannot import 'hard'"),
        ({"objective": lambda: True}, "one argument"),
        ({"sandbox": "dokcer"}, "docker"),
        ({"success": "reward>0"}, "--from"),
        ({"max_rollouts": 3}, "at least 4"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_played(tmp_path, bad, message):
    with pytest.raises(eh.InputError, match=message):
        eh.rig(Corridor(), agent=Always, out=tmp_path / "out", **bad)
    assert not (tmp_path / "out").exists()


def test_an_objective_that_breaks_says_so_and_may_use_numpy(tmp_path):
    same = {"agent": Stubborn, "out": tmp_path, "tasks": 1, "on_target": False}
    with pytest.raises(eh.InputError, match="ZeroDivisionError"):
        eh.rig(Corridor(5), objective=lambda episodes: 1 / 0, **same)
    with pytest.raises(eh.InputError, match="finite"):
        eh.rig(Corridor(5), objective=lambda episodes: float("inf"), **same)
    assert eh.rig(Corridor(5), objective=lambda episodes: np.True_, **same).already_in_band == 1
