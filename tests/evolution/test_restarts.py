import json
import random

import pytest

import envharness as eh
from envharness.agents.baselines import ReplayAgent
from envharness.dumps.reading import Dump
from envharness.evolution.demonstrations import in_its_own_words, wins_among
from envharness.evolution.restarts import Restarts, Win
from envharness.evolution.weights import Group
from envharness.experiments.tasks import TaskSet
from envharness.layers.spec import StackSpec
from envharness.workspace.settings import WorkspaceSettings
from tests.evolution.support import Stairs

BASE = StackSpec(env="landings")
TRAINING = TaskSet(BASE, ["short 1", "tall 1", "tall 2"])
TYPES = {task: task.split()[0] for task in TRAINING.tasks}
WIN = Win("tall 1", 7, [eh.Action(text=text) for text in Stairs.way_up("tall 1")])
WON, LOST = [True] * 4, [False] * 4


def starts_played(can_finish_from):
    """The starts of the first groups, for a policy that wins only from that many steps in."""
    restarts, history, played = Restarts(TRAINING, TYPES, [WIN]), [], []
    while len(played) < 6 and len(lanes := restarts.lanes(history)) > 1:
        lane = lanes[0]
        with lane.build() as env:
            played.append(steps := len(env.reset(lane.tasks[0], lane.seed).history))
        assert lane.guides_for([])[0].actions == tuple(WIN.actions[steps:])
        outcomes = WON if steps >= can_finish_from else LOST
        history.append(Group.on_lane(lane.name, "tall 1", outcomes))
    return played, restarts.progress(history)


def test_a_demonstration_keeps_only_subgoals_that_begin_as_the_agents_own_do():
    def actions(*texts):
        return [eh.Action(text=text) for text in texts]

    own = eh.play(eh.Workspace(Stairs()), ReplayAgent(actions("commit [climb a stair]", "left")))
    shown = actions("commit [climb two]", "left", "commit [polish it]", "note [polish]", "right")
    [win] = in_its_own_words([Win("tall 1", 0, shown)], [own])
    assert win.actions == shown[:2] + shown[3:]


def test_the_start_moves_back_ever_faster_while_the_policy_wins():
    assert starts_played(0) == ([8, 0], [(12, 12)])


def test_it_settles_just_before_the_step_that_the_policy_lacks():
    assert starts_played(9) == ([8, 10, 8, 9, 7, 8], [(3, 12)])


def test_untouched_tasks_of_the_same_type_get_more_as_they_begin_to_be_won():
    def alike(outcomes):
        history = [Group("", "tall 2", outcomes)] * 16
        restart, lane = Restarts(TRAINING, TYPES, [WIN]).lanes(history)
        assert (restart.seed, restart.weight + lane.weight) == (7, 1)
        assert (lane.name, lane.tasks) == ("", ["tall 1", "tall 2"])
        return lane.weight

    assert alike(LOST) < 0.1 and alike([True, *LOST]) == 0.75


@pytest.mark.parametrize(("usual", "count"), [(LOST, 1), (WON, 0)])
def test_an_own_win_is_used_only_where_wins_are_rare(usual, count):
    lucky = Group("", "tall 1", [True, *LOST], seed=7, only_win=WIN.actions)
    history = [Group("", "short 1", LOST)] * 9 + [Group("", "tall 2", usual)] * 3 + [lucky]
    assert len(Restarts(TRAINING, TYPES, uses_own_wins=True).progress(history)) == count
    assert Restarts(TRAINING, TYPES).lanes(history) == []


def chat_log(path, plays):
    """With no task's id, as another tool would write it."""
    with path.open("w") as file:
        for task, actions in plays:
            env = Stairs()
            messages = [{"role": "user", "content": env.reset(task).text}]
            for action in actions:
                reply = env.step(action).observation.text
                messages += [{"role": "assistant", "content": action}]
                messages += [{"role": "user", "content": reply}]
            print(json.dumps({"messages": messages, "success": True}), file=file)
    return path


def test_a_demonstration_counts_only_if_it_wins_a_training_task_in_a_replay(tmp_path):
    plays = [(task, Stairs.way_up(task)) for task in ("tall 2", "tall 9")]
    log = chat_log(tmp_path / "log.jsonl", [*plays, ("tall 1", Stairs.way_up("tall 1")[:3])])
    [win], [caveat] = wins_among(Dump([log]), TRAINING, None)
    assert (win.task, [action.text for action in win.actions]) == plays[0]
    assert caveat.startswith("Left out 2 demonstrations")
    with pytest.raises(eh.InputError, match="None of 1 demonstration wins"):
        wins_among(Dump([chat_log(log, plays[1:])]), TRAINING, None)


@pytest.mark.parametrize("key", ["env_seed", "seed"])
def test_a_logged_demonstration_is_replayed_on_the_seed_that_made_its_data(tmp_path, key):
    eh.run("migration", agent="scripted", tasks=["train-0001"], out=tmp_path / "run")
    [played] = eh.read_run(tmp_path / "run")
    steps = [{"action": t.action.text, "observation": t.observation.text} for t in played.turns]
    record = {"task_id": played.task, "steps": steps, "success": True, key: played.seed}
    (log := tmp_path / "log.json").write_text(json.dumps(record))
    training = TaskSet(StackSpec(env="migration"), [played.task])
    if key == "seed":
        with pytest.raises(eh.InputError, match="each with its env_seed"):
            wins_among(Dump([log]), training, None)
    fields = {"env_seed": key} if key == "seed" else None
    [win], _ = wins_among(Dump([log], fields=fields), training, None)
    assert win.seed == played.seed


def test_for_an_agent_with_a_workspace_a_demonstration_gains_meta_actions(tmp_path):
    eh.run("migration", agent="scripted", tasks=["train-0001"], out=tmp_path)
    training = TaskSet(StackSpec(env="migration"), ["train-0001"])
    [bare], [coached] = (
        wins_among(eh.read_run(tmp_path), training, workspace)[0]
        for workspace in (None, WorkspaceSettings())
    )
    assert {action.name for action in coached.actions} > {action.name for action in bare.actions}


class Guesser:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def read_skills(self, skills):
        pass

    def act(self, observation):
        return self.rng.choice(observation.commands)


def test_evolve_wins_from_restarts_what_the_agent_never_wins_from_the_start(tmp_path):
    log = chat_log(tmp_path / "log.jsonl", [("tall 1", Stairs.way_up("tall 1"))])
    log.write_text(log.read_text() + '{"messages": [,]}\n')
    held_out = {"evaluate": {"other": {"tasks": ["tall 9"], "held_out": True}}}
    how = {"agent": Guesser, "designer": "none", "rounds": 1, "episodes": 160, "settings": held_out}
    tasks = ["tall 1", "tall 2"]
    result = eh.evolve("landings", tasks=tasks, demonstrations=log, out=tmp_path / "out", **how)
    assert "1 damaged record skipped." in result.caveats
    last = result.rounds[-1]
    assert last.on_original.successes == 0 < last.on_restarts.mixed
    assert last.restarts[0][1] == 12 and result.episodes == 160
    with pytest.raises(eh.InputError, match="different config"):
        eh.evolve("landings", tasks=tasks, out=tmp_path / "out", **how)
