import warnings

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

import envharness as eh
from tests.toys import Always, Corridor, Script

MOVES = ["left", "down", "right", "up"]
ACROSS = ["down", "down", "right", "right", "down", "right"]


def lake():
    return eh.from_gymnasium(gymnasium.make("FrozenLake-v1", is_slippery=False), actions=MOVES)


@pytest.mark.parametrize(
    "build",
    [
        lambda: eh.make("migration"),
        lambda: eh.Link(eh.Setup(eh.make("alfworld"), ["look"]), eh.make("migration")),
        lambda: eh.Rules.from_source(Corridor(), "class R(Rules): ..."),
    ],
)
def test_the_export_passes_gymnasiums_checker_without_a_warning(build, alfworld_data):
    with eh.to_gymnasium(build()) as exported, warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(exported, skip_render_check=True)


def test_the_export_truncates_and_reports_success_apart_from_the_ending():
    env = eh.to_gymnasium(Corridor())
    text, info = env.reset(seed=1, options={"task": "c"})
    assert text.startswith("Task c") and info["commands"] == ["left", "look", "right"]
    *_, truncated, info = [env.step("look") for _ in range(12)][-1]
    assert truncated and not info["is_success"]


def test_a_round_trip_keeps_the_verdict():
    env = eh.from_gymnasium(eh.to_gymnasium(Corridor()))
    assert eh.play(env, Always("right")).outcome == "success"
    assert eh.play(env, Always("look")).outcome == "failure"


def test_falling_in_a_hole_terminates_but_does_not_win():
    assert eh.play(lake(), Script(*ACROSS)).outcome == "success"
    fell = eh.play(lake(), Script("fly", "down", "right"))
    assert (fell.outcome, fell.ending, fell.turns[0].refused) == ("failure", "terminated", True)
    assert (
        eh.play(eh.from_gymnasium(gymnasium.make("CartPole-v1")), Always("0")).outcome == "failure"
    )


def test_a_gymnasium_env_takes_layers_and_saves(tmp_path):
    eh.check_env(lake())
    eh.save(eh.Setup(lake(), ACROSS[:4]), tmp_path / "lake.yaml")
    assert eh.play(eh.load(tmp_path / "lake.yaml"), Script(*ACROSS[4:])).outcome == "success"


def test_continuous_actions_are_json():
    env = eh.from_gymnasium(gymnasium.make("Pendulum-v1"), success=lambda total, *_: total < 0)
    env.reset()
    assert [env.step(action).refused for action in ("[0.5]", "[9]", "up")] == [False, True, True]
    assert env.score().success
