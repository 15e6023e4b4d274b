"""The curriculum as an object that a trainer asks."""

import json
import pickle
import subprocess
import sys
from collections import Counter

import pytest

import envharness as eh
from envharness.evolution.config import Mixing
from envharness.evolution.mix import Mix
from envharness.evolution.weights import Group
from envharness.experiments.tasks import TaskSet
from envharness.layers.spec import StackSpec
from envharness.layers.stack import read_stacks
from tests.toys import ManyTasks

TASKS = ["train-0001", "train-0002", "train-0003"]
WON, LOST, MIXED = [True] * 8, [False] * 8, [True, False] * 4


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("curriculum") / "rig"
    (folder / "stacks").mkdir(parents=True)
    config = {"base": {"version": 1, "env": {"name": "migration"}}, "tasks": TASKS}
    (folder / "rig.json").write_text(json.dumps({"version": 1, "config": config}))
    for name, task in zip("abc", TASKS, strict=True):
        layers = f"layers: [setup: [wait]]\nrigged: {{component: {'xxy'['abc'.index(name)]}}}"
        (folder / f"stacks/{name}.yaml").write_text(
            f"version: 1\nenv: migration\ntask: {task}\n{layers}"
        )
    return folder


def plain(**settings):
    return eh.Curriculum("migration", tasks=TASKS, **settings)


def test_its_weights_are_those_of_evolve(rig):
    curriculum = eh.Curriculum(rig, groups_per_batch=2)
    history = [("a", MIXED), ("c", LOST), ("", WON), ("", MIXED), ("", WON), ("a", LOST)]
    for stack, outcomes in history:
        curriculum.report(stack or "original/train-0002", outcomes)
    mix = Mix(TaskSet(StackSpec(env="migration"), TASKS), read_stacks(rig), Mixing(stacks=0), 8, 2)
    lanes = {lane.name: lane.weight for lane in mix.lanes(Group(s, "", o) for s, o in history)}
    originals = dict.fromkeys((f"original/{task}" for task in TASKS), lanes.pop("") / 3)
    assert curriculum.weights() == originals | lanes


def test_the_original_tasks_can_be_left_out_or_named(rig):
    assert list(eh.Curriculum(rig, original=False).weights()) == ["a", "b", "c"]
    assert list(eh.Curriculum(rig / "stacks").weights()) == ["a", "b", "c"]
    every = eh.Curriculum(rig / "stacks", original="migration")
    assert len(every.weights()) == 3 + len(eh.make("migration").tasks())
    with every.env() as env:
        assert env.reset("original/train-0001") != env.reset("a")
    with pytest.raises(eh.InputError, match="Give the env itself"):
        eh.Curriculum(rig / "stacks", original=True)


@pytest.mark.slow
def test_it_finds_the_original_tasks_of_a_real_rig(tmp_path):
    eh.rig("migration", agent="scripted:blind_retry=0.1", tasks=1, out=tmp_path / "rig")
    [task] = eh.load(tmp_path / "rig").tasks()
    assert list(eh.Curriculum(tmp_path / "rig").weights()) == [f"original/{task}", task]


def test_draws_follow_the_reports():
    curriculum = plain()
    for task, outcomes in zip(TASKS, (WON, LOST, MIXED), strict=True):
        curriculum.report(task, outcomes * 2)
    draws = [curriculum.draw() for _ in range(300)]
    counts = Counter(task for task, _ in draws)
    assert counts[TASKS[0]] == 0 and 2 * counts[TASKS[1]] < counts[TASKS[2]]
    assert len({seed for _, seed in draws}) == 300
    for task in TASKS:
        curriculum.report(task, WON * 2)
    assert curriculum.weights() == dict.fromkeys(TASKS, 1 / 3)


def test_errors_are_left_out_and_the_rollouts_of_a_draw_make_one_group():
    piecemeal, whole = plain(), plain()
    error = eh.Episode(id="e", error=eh.Fault(source="env", message="down"))
    won = eh.Episode(id="w", score=eh.Score(success=True))
    for outcome in (won, None, 0.0, error):
        piecemeal.report(TASKS[0], [outcome], seed=5)
    piecemeal.report(TASKS[1], [None, error])
    whole.report(TASKS[0], [True, False])
    assert (piecemeal.groups, piecemeal.weights()) == (1, whole.weights())


def test_a_live_env_that_was_played_brings_all_its_tasks():
    env = ManyTasks()
    env.reset()
    assert list(eh.Curriculum(env).weights()) == env.tasks()


def test_a_saved_or_pickled_one_draws_as_the_first_would_have(rig, tmp_path):
    first, second = eh.Curriculum(rig), eh.Curriculum(rig)
    for curriculum in first, second:
        for _ in range(5):
            curriculum.report(curriculum.draw()[0], LOST)
    copied = pickle.loads(pickle.dumps(second))
    second.save(tmp_path / "c.jsonl")
    expected = [first.draw() for _ in range(3)]
    resumed = [eh.Curriculum.open(tmp_path / "c.jsonl"), second]
    resumed.append(eh.Curriculum(rig, path=tmp_path / "c.jsonl"))
    assert [each.draw() for each in resumed] == expected == [copied.draw() for _ in range(3)]
    with resumed[0].env() as env:
        assert eh.play(env, lambda episode: None, *expected[0]).outcome == "failure"


WORKER = """
import json, pickle, sys
import envharness as eh
name = sys.argv[1]
curriculum = eh.Curriculum.open(name) if "jsonl" in name else pickle.load(open(name, "rb"))
print("ready", flush=True), input()
draws = []
for group in range(40):
    draws.append(curriculum.draw(group))
    curriculum.report(draws[-1][0], [group % 2 == 0], draws[-1][1])
print(json.dumps(draws))
"""


@pytest.mark.slow
def test_processes_share_it_by_its_file_or_its_pickle(tmp_path):
    curriculum = plain(path=tmp_path / "c.jsonl")
    (tmp_path / "c.pickle").write_bytes(pickle.dumps(curriculum))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen([sys.executable, "-c", WORKER, tmp_path / name], **pipes)
        for name in ("c.jsonl", "c.pickle", "c.jsonl")
    ]
    assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 3
    for worker in workers:
        print(file=worker.stdin, flush=True)
    draws = [json.loads(worker.communicate()[0]) for worker in workers]
    assert draws == [[list(curriculum.draw(group)) for group in range(40)]] * 3
    assert curriculum.groups == 40
    assert len(curriculum.path.read_text().splitlines()) == 1 + 40 + 3 * 40


def test_a_line_that_a_kill_cut_short_is_dropped(tmp_path):
    plain(path=(path := tmp_path / "c.jsonl")).report(TASKS[0], WON)
    with path.open("a") as file:
        file.write('{"task": "train-00')
    eh.Curriculum.open(path).report(TASKS[1], WON)
    path.write_text(path.read_text().rstrip())  # As an editor may leave it.
    eh.Curriculum.open(path).draw()
    assert eh.Curriculum.open(path).weights() == {TASKS[2]: 1.0}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "Upgrade envharness"),
        ('{"format"', '{"form"', "not a curriculum"),
        ('"stack": 0', '"stack": 9', "not there"),
        ('"outcomes": [', '"outcomes": ', "line 2 is damaged"),
        ('{"task": "train-0001", "seed"', '{"task": "x", "seed"', "no task 'x'"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, old, new, message):
    plain(path=(path := tmp_path / "c.jsonl")).report(TASKS[0], WON)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(eh.InputError, match=rf"c\.jsonl.*{message}"):
        eh.Curriculum.open(path)


def test_other_files_are_kept_and_mistakes_are_named(tmp_path):
    (log := tmp_path / "episodes.jsonl").write_text('{"id": 1}\n')
    held = plain(path=tmp_path / "c.jsonl")
    held.draw()
    mistakes = {
        "Will not overwrite": lambda: plain(path=log),
        "Will not overwrite ": lambda: held.save(log),
        "must end in": lambda: held.save(tmp_path / "c.json"),
        "other settings": lambda: plain(path=held.path, seed=1),
        "other tasks": lambda: eh.Curriculum("audit", tasks=TASKS, path=held.path),
        "group_size": lambda: plain(group_size=1),
        "no env of that name": lambda: eh.Curriculum("runs/none"),
        "Unknown task": lambda: held.report("train-9", WON),
        "shaped reward": lambda: held.report(TASKS[0], [0.4]),
        "a list of outcomes": lambda: held.report(TASKS[0], True),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(eh.InputError, match=message):
            mistake()
    plain(seed=1).save(held.path)
    with pytest.raises(eh.InputError, match="replaced while it was in use"):
        held.draw()
    assert log.read_text() == '{"id": 1}\n'
