import random

import pytest

import envharness as eh
from envharness.envs.webshop.env import WebShop
from tests.envs.webshop.support import BLUE, DEAR, MAT, logged


def belief_after(*clicks):
    episode, belief = logged(*clicks), WebShop.belief_parser()
    belief.update(None, episode.first)
    for turn in episode.turns:
        belief.update(turn.action, turn.observation)
    return belief


def test_it_knows_candidates_prices_and_chosen_options():
    assert list(map(str, belief_after(BLUE, "< Prev", MAT, "red").facts())) == [
        "open product: b000000001",
        "candidate b000000001 (Non Slip Bath Mat, Easy to Clean): price $19.99, opened",
        "option color is red",
        "option size is not chosen, and the task asks for small",
        "price limit: $30.00",
        "searched: bath mat",
        "candidate b000000004 (Small Red Soap Dish): price $5.00, not opened",
        "candidate b000000003 (Non Slip Easy Clean Bath Mat): price $9.50, has no color red",
        "candidate b000000002 (Non Slip Easy Clean Bath Mat Deluxe): price $35.00 to $50.00, "
        "over the limit",
    ]


@pytest.mark.parametrize(
    ("subgoal", "before", "after"),
    [
        ("find a candidate", [DEAR], [MAT]),
        ("open B000000002", [MAT], [DEAR]),
        ("read the features", [MAT], [MAT, "Features"]),
        ("select red", [MAT, "blue"], [MAT, "red"]),
        ("choose the size", [MAT, "large"], [MAT, "small"]),
        ("choose each option", [MAT, "red", "< Prev", MAT, "small"], [MAT, "red", "small"]),
        ("buy the product", [MAT], [MAT, "Buy Now"]),
    ],
)
def test_a_subgoal_is_done_only_on_evidence(subgoal, before, after):
    assert belief_after(*before).confirms(subgoal) is False
    assert belief_after(*after).confirms(subgoal) is True


def test_the_next_subgoal_and_the_lesson():
    stages = ([], [BLUE], [MAT], [MAT, "red", "small"])
    assert [belief_after(*clicks).next_subgoal() for clicks in stages] == [
        *["find a candidate"] * 2,
        "choose each option",
        "buy the product",
    ]
    assert belief_after(MAT).confirms("think hard") is None
    assert belief_after(MAT, "red").lessons() == [("options of bath mats", "color, size")]


def test_what_it_believes_is_true_on_random_walks(env):
    rng = random.Random(0)
    for task in rng.sample(env.tasks(), 60):
        belief, seen, offered = WebShop.belief_parser(), env.reset(task), []
        belief.update(None, seen)
        while seen.commands and env.steps_taken < 30:
            offered += seen.commands  # An earlier page's commands are mostly invalid.
            action = eh.Action(text=rng.choice(rng.choice([seen.commands, seen.commands, offered])))
            belief.update(action, seen := env.step(action).observation)
            facts, state = dict(belief.facts()), env.state()
            product = facts.get("open product:") or facts.get("bought product:")
            assert product == (state["product"] and state["product"]["asin"].lower())
            for name in state["product"]["options"] if product else ():
                value = state["chosen"].get(name, "not chosen")
                assert facts[f"option {name}"].startswith(f"is {value}")


def test_a_win_leaves_its_verbs_for_the_bank(env):
    workspace = eh.Workspace(env)
    eh.play(workspace, env.scripted_agent(0, {}), "goal-501")
    assert ("steps for garden", "search > click") in map(tuple, workspace.trace(True).lessons)


def test_a_coach_uses_the_workspace_for_the_scripted_agent(env, tmp_path):
    eh.run(
        "webshop",
        agent="scripted",
        tasks=["goal-501"],
        rollouts=3,
        workspace="inline",
        out=tmp_path,
    )
    episodes = list(eh.read_run(tmp_path))
    assert all(episode.score.success for episode in episodes)
    turns = [turn for episode in episodes for turn in episode.turns]
    assert {"track", "commit", "recall", "note"} <= {t.observation.workspace.answers for t in turns}
    assert any("[x] choose each option" in turn.observation.workspace.panel for turn in turns)
