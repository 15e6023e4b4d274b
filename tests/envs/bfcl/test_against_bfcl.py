"""A seeded sample of benchmarks/bfcl/differential.py."""

import itertools
import random

import pytest

import envharness as eh
from benchmarks.bfcl.differential import differences, in_bfcl, in_envharness
from benchmarks.bfcl.plays import KINDS, play_of
from envharness.envs.bfcl.tasks import all_tasks

pytestmark = pytest.mark.integration


@pytest.mark.slow
def test_plays_get_bfcls_own_verdicts_and_its_logs_replay(env, tmp_path):
    tasks = random.Random(0).sample(list(all_tasks().values()), 4 * len(KINDS))
    pairs = zip(itertools.cycle(KINDS), tasks)
    plays = [(kind, task, play_of(kind, task)) for kind, task in pairs]
    official = in_bfcl(plays, logs=tmp_path)
    for (kind, task, turns), theirs in zip(plays, official, strict=True):
        assert not differences(in_envharness(env, task, turns), theirs), (kind, task.id)
    wins = sum(theirs["won"] for theirs in official)
    assert 0 < wins < len(plays)
    assert len({theirs["reason"] for theirs in official}) == 5  # A win, and each way to lose.

    diagnosis = eh.diagnose(tmp_path, env="bfcl")
    assert (diagnosis.episodes, diagnosis.successes) == (len(plays), wins)
    assert diagnosis.replayed == len(plays) and diagnosis.stalls


@pytest.mark.slow
def test_ground_truths_win_and_no_call_of_them_is_refused(env):
    unusual = [task for task in all_tasks().values() if max(map(len, task.ground_truth)) > 20]
    calls_a_held_out_function = all_tasks()["multi_turn_miss_func_49"]
    sample = random.Random(1).sample(list(all_tasks().values()), 100)
    for task in [*unusual, calls_a_held_out_function, *sample]:
        env.reset(task.id)
        steps = [env.step(action) for action in env.solve()]
        assert steps[-1].terminated and steps[-1].reward == 1, task.id
        assert not any(step.refused for step in steps), task.id
