import re

import pytest

import envharness as eh
from benchmarks.alfworld.scripted import play


def as_logged(text):
    """Today's reply, as the old log would have it."""
    text = re.sub(r"^You arrive at [^.]*\. ", "", text)
    return re.sub(r"^You move (.*) to the ", r"You put \1 in/on the ", text)


def replay(env, episode):
    assert env.start_replay(episode), episode.id
    return [env.step(env.translate(turn.action, turn.observation)) for turn in episode.turns]


def test_all_510_real_episodes_replay_word_for_word(env, knowagent):
    wins = 0
    for episode in knowagent:
        texts = [as_logged(step.observation.text) for step in replay(env, episode)]
        assert texts == [turn.observation.text for turn in episode.turns], episode.id
        assert env.score().success == episode.score.success
        wins += env.score().success
    assert (len(knowagent), wins) == (510, 134)


@pytest.mark.parametrize(
    "form",
    [
        "/data/json_2.1.1/train/{0}/{1}/game.tw-pddl",
        r"C:\data\{0}\{1}\game.tw-pddl",
        "chat_{0}.json",
    ],
)
def test_a_path_or_a_task_folder_finds_the_trial(env, knowagent, form):
    for episode in [e for e in knowagent[:30] if "you see" in e.turns[0].observation.text]:
        renamed = episode.model_copy(
            update={"id": "1", "task": form.format(*episode.task.split("/"))}
        )
        assert env.start_replay(renamed)
        assert (env.task, env.steps_taken) == (episode.task, 0)


@pytest.mark.parametrize("task", ["", "task004", "pick_and_place_simple-Yeti-None-Sofa-1"])
def test_an_episode_without_a_game_is_not_replayed(env, task):
    assert not env.start_replay(eh.Episode(id="1", task=task))


@pytest.mark.parametrize("flaws", [{}, {"wrong_verb": 1.0}])
def test_translates_both_ways_and_a_wrong_verb_stays_wrong(
    alfworld_games, alfworld_put_games, flaws
):
    envs = [
        eh.make("alfworld", split="valid_unseen", data=d)
        for d in (alfworld_games, alfworld_put_games)
    ]
    task = next(task for task in envs[0].tasks() if task.startswith("pick_two"))
    for source in envs:
        episode = play(source, task, flaws)
        for target in envs:
            refusals = [step.refused for step in replay(target, episode)]
            assert refusals == [turn.refused for turn in episode.turns]
            assert target.score().success == (not flaws)
