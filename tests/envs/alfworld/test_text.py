import random
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import envharness as eh
from benchmarks.alfworld.differential import walk
from envharness.envs.alfworld.domain import Verb
from envharness.envs.alfworld.memory import Memory
from envharness.envs.alfworld.text import (
    Command,
    Task,
    View,
    read_command,
    read_report,
    read_task,
    task_sentence,
)


@pytest.mark.parametrize(
    ("sentence", "task"),
    [
        ("put some mug on desk.", Task("mug", "desk")),
        ("put a mug in desk.", Task("mug", "desk")),
        ("put a hot mug in desk.", Task("mug", "desk", treatment=Verb.HEAT)),
        ("cool some mug and put it in desk.", Task("mug", "desk", treatment=Verb.COOL)),
        ("find two mug and put them in desk.", Task("mug", "desk", number=2)),
        ("put two mug in desk.", Task("mug", "desk", number=2)),
        ("look at cd under the desklamp.", Task("cd", lamp="desklamp")),
        ("examine the cd with the desklamp.", Task("cd", lamp="desklamp")),
        ("Carry a mug over to the desk", None),
    ],
)
def test_reads_a_task(sentence, task):
    assert (
        read_task(task_sentence(f"Your task is to: an example\nYour task is to: {sentence}"))
        == task
    )


@pytest.mark.parametrize("wording", ["move {} to {}", "put {} in/on {}", "put {} on {}"])
def test_every_wording_of_a_placement_is_one(wording):
    assert read_command(wording.format("cd 1", "desk 12")) == Command(Verb.PUT, "cd 1", "desk 12")


def test_a_long_action_is_no_command_and_is_not_kept():
    long_action = "go to desk 1" + " " * 1000
    references = sys.getrefcount(long_action)
    assert read_command(long_action) is None
    assert sys.getrefcount(long_action) == references


@pytest.mark.parametrize("arrival", ["", "You arrive at loc 3. ", "Hum.\nYou arrive at bed 1. "])
def test_reads_a_listing_from_any_version(arrival):
    report = read_report(
        f"{arrival}On the bed 1, you see a cd 2, a pen 1, and a cd 1.\nA cat 1 purrs."
    )
    assert report.views == (View("bed 1", ("cd 2", "pen 1", "cd 1"), openable=False),)


_PIECES = [
    "On the ",
    "The ",
    "bed 1",
    ", you see ",
    " is closed",
    "You ",
    "put ",
    "pick up",
    " a ",
    ".",
]


@given(st.lists(st.sampled_from(_PIECES) | st.text(max_size=4), max_size=12).map("".join))
def test_any_text_is_read_without_inventing_names(text):
    report = read_report(text)
    Memory().update(read_command(text), report)
    assert all(
        name in text for view in report.views for name in (view.place, *(view.contents or ()))
    )


def test_memory_never_contradicts_the_engine(alfworld_games, alfworld_put_games):
    for folder in (alfworld_games, alfworld_put_games):
        env = eh.make("alfworld", split="valid_unseen", data=folder)
        for task in env.tasks()[::3]:
            env.reset(task)
            world, memory = env.hidden_world(), Memory()
            memory.update(None, read_report(world.text))
            assert memory.room == tuple(world.game.location_of)
            for command in walk(world.copy(), random.Random(task)):
                world.step(command)
                memory.update(read_command(command), read_report(world.text))
                assert memory.held == world.held
                assert memory.here <= set(world.receptacles_here())
                assert all(map(world.is_closed, memory.closed))
                assert all(set(v) <= set(world.contents(k)) for k, v in memory.contents.items())
            assert memory.contents
