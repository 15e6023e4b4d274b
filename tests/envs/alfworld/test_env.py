import gc
import json
import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

import envharness as eh
from envharness.core import protocols
from envharness.envs.alfworld import official
from envharness.envs.alfworld.env import AlfWorld


@pytest.mark.parametrize(
    ("split", "count"), [("train", 3553), ("valid_seen", 140), ("valid_unseen", 134)]
)
def test_lists_every_game(alfworld_data, split, count):
    env = eh.make("alfworld", split=split)
    assert len(set(env.tasks())) == count
    assert env.tasks() == sorted(env.tasks(), key=lambda task: task.split("/"))
    assert len({env.task_type(task) for task in env.tasks()}) == 6


def test_lists_only_the_games_that_alfworld_plays_without_parsing_them(tmp_path):
    games = {
        "a-1/t": '"solvable": true}',
        "b-1/t": '"solvable": false, "walkthrough": []}',
        "pick_and_place_with_movable_recep-1/t": '"solvable": true}',
        "c-AppleSliced-1/t": '"solvable": true}',
    }
    for task, ending in games.items():
        (tmp_path / "train" / task).mkdir(parents=True)
        (tmp_path / "train" / task / "game.tw-pddl").write_text("not json " * 1000 + ending)
    (tmp_path / "train/d-1/no_game").mkdir(parents=True)
    env = AlfWorld(data=tmp_path)
    env.tasks().clear()
    assert env.tasks() == ["a-1/t"]
    (tmp_path / "train/a-1").rename(tmp_path / "train/a-2")
    os.utime(tmp_path / "train", (1, 1))  # The clock may not have ticked.
    assert env.tasks() == ["a-2/t"]
    with pytest.raises(eh.InputError, match=r"not valid JSON.*envrigger data alfworld"):
        env.reset()


@pytest.mark.parametrize(
    "protocol",
    [
        protocols.Solvable,
        protocols.Snapshottable,
        protocols.HasScriptedAgent,
        protocols.HasAnswers,
        protocols.HasAuthority,
        protocols.HasDetectors,
        protocols.ReplaysDumps,
        protocols.HasComponents,
    ],
)
def test_offers(env, protocol):
    assert isinstance(env, protocol)


def test_only_the_winning_step_is_rewarded_and_terminates(tiny):
    env = tiny()
    first = env.reset()
    assert first.goal == "put a hot mug in cabinet."
    assert first.text.endswith("Your task is to: put a hot mug in cabinet.")
    refused = env.step("dance")
    assert (refused.refused, refused.observation.text) == (True, "Nothing happens.")
    *steps, last = [env.step(action) for action in env.solve()]
    assert not any(step.reward or step.terminated or step.refused for step in steps)
    assert (last.reward, last.terminated, last.truncated) == (1, True, False)
    assert env.score().success
    assert env.step("look").reward == 0
    assert env.reset() == first
    assert (env.score().success, env.steps_taken) == (False, 0)


def test_fifty_looks_are_a_failure(env):
    env.reset()
    steps = [env.step("look") for _ in range(50)]
    assert [step.truncated for step in steps] == [False] * 49 + [True]
    assert not (steps[-1].terminated or env.score().success)


def test_of_two_interleaved_episodes_only_the_won_one_is_won(tiny):
    winner, idler = tiny(), tiny()
    winner.reset(), idler.reset()
    for action in winner.solve():
        winner.step(action), idler.step("look")
    assert (winner.score().success, idler.score().success) == (True, False)


def test_bad_options_and_tasks_say_what_to_do(env, alfworld_data, tmp_path):
    unseen = AlfWorld("valid_unseen").tasks()[0]
    for attempt, message in [
        (lambda: AlfWorld("valid"), "valid_seen"),
        (lambda: AlfWorld(engine="texworld"), "Did you mean 'textworld'"),
        (lambda: AlfWorld(data=tmp_path), "envrigger data alfworld"),
        (lambda: AlfWorld(data=3), "path of a folder"),
        (lambda: env.step("look"), r"reset\(\)"),
        (lambda: env.reset(unseen), "split='valid_unseen'"),
        (lambda: env.reset(f"../valid_unseen/{unseen}"), "Unknown ALFWorld task"),
        (lambda: env.reset("x" * 5000 + "/y"), "Unknown ALFWorld task"),
        (lambda: env.reset(3), "Unknown ALFWorld task"),
        (lambda: env.restore("saved"), "snapshot"),
    ]:
        with pytest.raises(eh.InputError, match=message):
            attempt()


def test_the_official_engine_names_its_extra(alfworld_data, monkeypatch):
    monkeypatch.setattr(official, "is_installed", lambda: False)
    with pytest.raises(eh.InputError, match=r"pip install \".\[alfworld\]\""):
        AlfWorld(engine="textworld")


def test_state_is_documented_fresh_data_without_answers(tiny):
    env = tiny()
    env.reset()
    assert sorted(env.answers()) == [
        ("mug", "microwave 1"),
        ("mug", "shelf 1"),
        ("mug", "shelf 2"),
    ]
    env.step("go to microwave 1")
    state = env.state()
    assert [line.split(":")[0] for line in env.state_doc.splitlines()] == list(state)
    assert "mug 1" not in json.dumps(state)
    assert (state["closed"], state["treatment"], state["steps"]) == (["microwave 1"], "heat", 1)
    state["receptacles"].clear()
    env.observe().commands.clear()
    env.step("open microwave 1")
    assert env.state()["visible"] == {"microwave 1": ["mug 1"]}
    assert len(env.state()["receptacles"]) == 4
    assert ("mug", "microwave 1") not in env.answers()


def test_a_snapshot_restores_many_times_and_across_tasks(env, sample):
    env.reset(sample[0])
    first, *rest = env.solve()
    seen = env.step(first).observation
    saved = env.snapshot()
    for _ in range(2):
        env.reset(sample[1])
        env.restore(saved)
        assert (env.task, env.steps_taken, env.observe()) == (sample[0], 1, seen)
        assert [env.step(action) for action in rest][-1].terminated


def test_a_running_env_can_be_pickled(env, sample):
    env.reset(sample[0])
    first, *rest = env.solve()
    env.step(first)
    twin = pickle.loads(pickle.dumps(env))
    assert (twin.observe(), twin.steps_taken) == (env.observe(), 1)
    assert [twin.step(action) for action in rest][-1].terminated
    assert not env.score().success


def test_eight_threads_give_the_episodes_of_one(alfworld_data, sample):
    def turns(task):
        env = AlfWorld()
        return eh.play(env, env.scripted_agent(1, {"loop": 0.3}), task).turns

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(turns, sample[:40])) == list(map(turns, sample[:40]))


def test_memory_levels_off_over_300_resets(env, sample):
    def held_after(tasks):
        for task in tasks:
            env.reset(task)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = held_after(sample[:20]), held_after([*sample[20:299], sample[19]])
    finally:
        tracemalloc.stop()
    assert late - early < 200_000
