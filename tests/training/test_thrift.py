import pytest

import envharness as eh
from envharness.agents.baselines import ReplayAgent
from envharness.training.metrics import read_updates
from envharness.training.thrift import Thrift, Win, shortest
from tests.evolution.support import Hall
from tests.training.support import largest_difference


def win(*actions, group=0):
    agent = ReplayAgent(eh.Action(text=text) for text in actions)
    return Win(group, eh.play(eh.Workspace(Hall()), agent))


def texts(guide):
    return [action.text for action in guide.actions]


USUAL = "commit [a]", "note [b]", "go on", "note [c]", "note [d]"


def test_a_meta_action_is_left_out_only_on_the_occasion_that_is_named():
    assert texts(win(*USUAL).without(["note after go"])) == ["commit [a]", "note [b]", "go on"]


def surprise(guided):
    worth = {"commit [a]": 9, "note [b]": 3, "note [c]": 2, "note [d]": 2}
    return [sum(worth[text] for text in worth.keys() - texts(guide)) for _, guide in guided]


@pytest.mark.parametrize(
    ("keep", "dropped"),
    [(1, []), (0.5, ["note after go"]), (0.4, ["note after go", "note at the start"])],
)
def test_it_drops_the_calls_that_are_each_worth_least_until_its_share_is_left(keep, dropped):
    assert Thrift(keep=keep).least_needed([win(*USUAL)] * 8, surprise) == dropped


def test_it_drops_nothing_from_a_few_wins_or_from_a_policy_that_makes_no_calls():
    assert not Thrift().least_needed([win(*USUAL)] * 7, surprise)
    assert not Thrift().least_needed([win("go on")] * 8, surprise)


def test_the_two_shortest_wins_of_each_group_are_kept():
    wins = [win(*USUAL[:length]) for length in (5, 3, 4)] + [win(*USUAL, group=1)]
    assert shortest(wins) == wins[1:]


def test_it_gathers_then_teaches_ever_more_gently_and_then_leaves_the_policy_to_grpo():
    assert [Thrift(gather=3, teach=2).pace(n) for n in range(6)] == [0, 0, 0, 1, 0.5, 0]


THRIFT = {"gather": 3, "teach": 5, "keep": 0}


def trained(model, out, thrift, updates=8):
    settings = {"grpo.updates": updates, "grpo.tasks_per_update": 2, "grpo.learning_rate": 0.001}
    settings |= {"grpo.reward": "success", "grpo.thrift": thrift}
    return eh.train_grpo("drill", model=model, out=out, settings=settings)


@pytest.mark.integration
def test_thrift_makes_meta_actions_rarer_and_resumes_exactly(drill_model, tmp_path):
    free = trained(drill_model, tmp_path / "free", None)
    thrifty = trained(drill_model, tmp_path / "thrifty", THRIFT)
    assert thrifty.last["meta_actions"] < free.last["meta_actions"] / 2
    assert read_updates(tmp_path / "thrifty")[-1].dropped

    trained(drill_model, tmp_path / "broken", THRIFT, updates=4)
    resumed = trained(drill_model, tmp_path / "broken", THRIFT)
    assert largest_difference(resumed.model, thrifty.model) == 0
