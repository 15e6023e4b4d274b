import pytest

import envharness as eh
from envharness.agents.baselines import ReplayAgent
from envharness.training.metrics import Tick, Update, read_updates
from envharness.training.thrift import Thrift, without
from tests.evolution.support import Hall

CALLS = {"note": 1, "recall": 2, "track": 3, "commit": 4}


def update(success, calls=CALLS):
    common = {"group": 0, "stack": "", "task_type": "", "env_steps": 1, "tokens": 1, "reward": 0}
    ticks = [Tick(success=n < success * 10, calls=calls, **common) for n in range(10)]
    return Update(update=1, episodes=ticks, learning={}, seconds=0, env_seconds=0)


@pytest.mark.parametrize(
    ("keep", "verbs"),
    [(1, []), (0.8, ["note", "recall"]), (0.45, ["note", "recall", "track"]), (0, list(CALLS))],
)
def test_it_gives_up_as_few_verbs_as_bring_the_calls_down_to_its_share(keep, verbs):
    thrift = Thrift(keep=keep, order=list(CALLS), window=2)
    assert thrift.verbs_to_drop([update(0.9)] * 2 + [update(0.9, {"commit": 4})]) == verbs


def test_it_waits_for_a_first_measure_and_pauses_while_success_is_down():
    thrift, first = Thrift(window=2), [update(0.9)] * 2
    assert not thrift.verbs_to_drop(first[:1])
    assert not thrift.verbs_to_drop(first + [update(0.7)] * 2)
    assert thrift.verbs_to_drop(first + [update(0.7)] * 2 + [update(0.9)] * 2)


def test_only_the_named_meta_actions_are_left_out_of_a_win():
    actions = ["note [a]", "go on", "commit [b]", "note [c]", "go back"]
    agent = ReplayAgent(eh.Action(text=text) for text in actions)
    episode = eh.play(eh.Workspace(Hall()), agent)
    assert [a.text for a in without(["note"], episode).actions] == ["go on", "commit [b]", "go back"]
    assert without(["track"], episode) is None


@pytest.mark.integration
def test_thrift_makes_meta_actions_rarer(drill_model, tmp_path):
    def calls(name, thrift):
        settings = {"grpo.updates": 8, "grpo.tasks_per_update": 2, "grpo.learning_rate": 0.001}
        settings |= {"grpo.reward": "success", "grpo.thrift": thrift}
        result = eh.train_grpo("drill", model=drill_model, out=tmp_path / name, settings=settings)
        return result.last["meta_actions"]

    assert calls("thrifty", {"window": 1, "slack": 1, "keep": 0}) < calls("free", None) / 2
    assert any(each.guided for each in read_updates(tmp_path / "thrifty"))
