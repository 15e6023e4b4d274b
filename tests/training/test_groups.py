import itertools
import random
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import envharness as eh
from envharness.models.local.loading import load_model, load_tokenizer
from envharness.models.local.tokens import ChatTokenizer
from envharness.training.checkpoints import latest_checkpoint
from envharness.training.groups import play_groups
from envharness.training.grpo import GrpoRun
from envharness.training.metrics import read_updates
from envharness.training.mixture import Draw, Guide, Lane
from envharness.training.policy_trainer import target_logprobs
from envharness.training.recipe import Grpo, recipe_for
from envharness.training.rollouts import Policy, Rollout
from envharness.training.rows import Use
from tests.evolution.support import Hall, Stairs
from tests.training.support import Corridor

CHANCES = {"easy": 1.0, "hopeless": 0.0, "even": 0.5}
LANES = [Lane("", "toy", Corridor, list(CHANCES), 1.0)]


def by_chance(draws):
    def outcome(draw):
        won = bool(draw.guide) or random.Random(draw.agent_seed).random() < CHANCES[draw.task]
        episode = eh.Episode(id="", task=draw.task, seed=draw.seed, score=eh.Score(success=won))
        return Rollout(draw.group, episode, guide=draw.guide)

    return list(map(outcome, draws))


@given(st.integers(1, 9), st.integers(2, 9), st.sampled_from([0, 2, 3, 4]), st.integers(0, 99))
def test_an_update_always_plays_its_budget_and_replaces_only_unmixed_groups(
    tasks, size, opening, seed
):
    settings = Grpo(tasks_per_update=tasks, group=size, replace_after=opening)
    rollouts, replaced, _ = play_groups(LANES, settings, seed, 0, by_chance)
    assert len(rollouts) == tasks * size
    for group, members in itertools.groupby(rollouts, key=lambda rollout: rollout.group):
        episodes = [member.episode for member in members]
        assert len({(episode.task, episode.seed) for episode in episodes}) == 1
        is_mixed = len({episode.outcome for episode in episodes}) == 2
        assert (group in replaced) == (0 < opening < size and not is_mixed)
        assert len(episodes) <= (opening if group in replaced else size)


def test_more_of_the_budget_goes_to_tasks_that_teach():
    def share(opening):
        settings = Grpo(tasks_per_update=300, group=8, replace_after=opening)
        played = play_groups(LANES, settings, 0, 0, by_chance).rollouts
        return Counter(rollout.episode.task for rollout in played)["even"] / len(played)

    assert share(0) < 0.38 and share(4) > 0.44


def test_a_group_with_a_loss_may_be_given_up_for_guides_which_come_out_of_the_budget():
    lane = Lane("", "toy", Corridor, list(CHANCES), 1.0, guides_for=lambda _: [Guide((), seed=7)])
    settings = Grpo(tasks_per_update=16, group=8, replace_after=4)
    rollouts, replaced, _ = play_groups([lane], settings, 0, 0, by_chance)
    guided = [rollout for rollout in rollouts if rollout.guide]
    assert guided and len(rollouts) == 128
    for rollout in guided:
        own = [r.episode.outcome for r in rollouts if r.group == rollout.group and not r.guide]
        assert len(own) == 4 and "failure" in own and rollout.group in replaced
        assert rollout.episode.seed == 7


def test_one_episode_cannot_decide_a_group():
    with pytest.raises(ValueError, match="at least 2"):
        Grpo(replace_after=1)


WAY_UP = tuple(eh.Action(text=text) for text in Stairs.way_up("tall 1"))


def guided_rollout(folder, build, guide, task="tall 1"):
    model, recipe = load_model(str(folder)), recipe_for(str(folder), None, {"workspace": "off"})
    tokenizer = ChatTokenizer.of(model, load_tokenizer(str(folder)))
    draw = Draw(0, Lane("", "stairs", build, [], 1.0), task, 0, 0, guide)
    [rollout] = Policy(model, tokenizer, recipe.card(None), 1.0).roll_out([draw])
    return rollout, model, tokenizer


@pytest.mark.integration
def test_only_the_lesson_of_a_guide_carries_loss_and_no_step_of_a_visible_setup(drill_model):
    def begun():
        return eh.Setup(Stairs(), WAY_UP[:8], visible=True)

    rollout, _, tokenizer = guided_rollout(drill_model, begun, Guide(WAY_UP[8:11], untaught=1))
    [row] = rollout.rows
    assert re.findall("left|right", tokenizer.text(row.tokens)) == Stairs.way_up("tall 1")[:11]
    taught = [token for action in WAY_UP[9:11] for token in tokenizer.reply(action.text)]
    assert [row.tokens[at] for at in row.targets] == taught
    assert rollout.episode.ending == "agent_stopped"


@pytest.mark.integration
def test_thrift_copies_a_guides_verbs_and_leaves_their_arguments_to_the_start(drill_model):
    guide = Guide((eh.Action(text="go on"), eh.Action(text="oil door")))
    rollout, _, tokenizer = guided_rollout(drill_model, Hall, guide, task=None)
    [row] = rollout.rows
    row.use = Use.COPY_VERBS
    copied = [at for at, use in zip(row.targets, row.uses(), strict=True) if use is Use.COPY]
    assert [row.tokens[at] for at in copied] == [*tokenizer.start("go"), *tokenizer.start("oil")]
    assert set(row.uses()) == {Use.COPY, Use.RESTORE}


@pytest.mark.integration
def test_a_guide_makes_a_win_likelier_that_the_policy_never_finds(drill_model, tmp_path):
    def log_chance(folder):
        rollout, model, _ = guided_rollout(folder, Stairs, Guide(WAY_UP))
        return target_logprobs(model, rollout.rows, 1.0, model.device)[0].sum().item()

    lane = Lane("", "stairs", Stairs, ["tall 1"], 1.0, guides_for=lambda _: [Guide(WAY_UP)])
    settings = {"grpo.tasks_per_update": 2, "grpo.group": 3, "grpo.replace_after": 2}
    settings |= {"grpo.learning_rate": 0.001, "workspace": "off", "max_steps": 12}
    run = GrpoRun(recipe_for(str(drill_model), None, settings), tmp_path, 0)
    run.train(lambda _: [lane], range(2), lambda *_: None)
    updates = read_updates(tmp_path)
    assert {(len(each.episodes), each.guided) for each in updates} == {(4, 2)}
    assert not any(tick.success for each in updates for tick in each.episodes)
    assert log_chance(latest_checkpoint(tmp_path)) > log_chance(drill_model) + 20
