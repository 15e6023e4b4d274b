import math

import pytest
import torch

import envharness as eh
from envharness.agents.baselines import ReplayAgent
from envharness.training.metrics import read_updates
from envharness.training.reliance import reliance
from envharness.training.rollouts import Rollout
from envharness.training.rows import Row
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


def need(dropped):
    each = {"commit at the start": 9, "note at the start": 3, "note after go": 2}
    return {occasion: each[occasion] for occasion in each.keys() - dropped}


@pytest.mark.parametrize(
    ("keep", "dropped"),
    [(1, []), (0.5, ["note after go"]), (0.4, ["note after go", "note at the start"])],
)
def test_it_drops_the_calls_that_are_each_worth_least_until_its_share_is_left(keep, dropped):
    assert Thrift(keep=keep).least_needed([win(*USUAL)] * 8, need) == dropped


def test_of_two_calls_that_stand_in_for_each_other_one_is_kept():
    def either_note(dropped):
        return need(dropped) | ({"note at the start": 20} if dropped else {})

    dropped = Thrift(keep=0.4).least_needed([win(*USUAL)], either_note)
    assert dropped == ["note after go", "commit at the start"]


def test_it_measures_nothing_for_a_few_wins_or_with_no_calls_to_cut():
    assert Thrift().has_calls_to_cut([win(*USUAL)] * 8)
    assert not Thrift().has_calls_to_cut([win(*USUAL)] * 7)
    assert not Thrift().has_calls_to_cut([win("go on")] * 8)
    assert not Thrift(keep=1).has_calls_to_cut([win(*USUAL)] * 8)
    assert not Thrift().least_needed([win("go on")] * 8, need)


def replayed(guided):
    """A reply is a verb and an argument, whose tokens here tell what the policy has done so far."""
    for played, guide in guided:
        rows = [
            Row([texts(guide)[:turn]], targets=[1, 2], arguments=[2])
            for turn in range(len(guide.actions))
        ]
        yield Rollout(0, played.episode, rows)


def test_a_call_is_relied_on_if_it_changes_a_choice_and_not_if_it_is_only_a_habit():
    def distributions(row):
        [earlier] = row.tokens
        verb = [0.9, 0.1] if earlier[-1:] == ["commit [a]"] else [0.1, 0.9]
        argument = [0.5, 0.5] if "note [b]" in earlier or "go on" not in earlier else [0.2, 0.8]
        return torch.tensor([verb, argument]).log()

    wins = [win("commit [a]", "go on"), win("note [b]", "go on", "go on")]
    assert reliance([*wins, *wins], [], replayed, distributions) == pytest.approx(
        {"commit at the start": 0, "note at the start": math.log(0.5 / 0.2 * 0.5 / 0.8) / 2}
    )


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
