import pytest

import envharness as eh
from envharness.layers.catalog import GENERAL_COMPONENTS
from envharness.layers.library import FOLDER, ComponentRules
from envharness.layers.spec import StackSpec
from envharness.rigger.gates.check import run_gates
from tests.toys import Always, Corridor, Script

MOVES = ["right", "right", "right", "right", "left", "look"] * 2


def played(name, actions=MOVES, env=None, **params):
    return eh.play(ComponentRules(env or Corridor(99), name, params), Script(*actions))


def refusals(episode):
    return "".join("x" if turn.refused else "." for turn in episode.turns)


def test_flaky_actions_never_fail_twice_in_a_row():
    assert refusals(played("flaky_actions", rate=1)) == "x." * 6
    assert refusals(played("flaky_actions", rate=1, verbs=["left"])) == "....x." * 2
    assert refusals(played("flaky_actions", rate=0)) == "." * 12


def test_a_lost_reply_still_took_effect():
    first, second = played("lost_replies", rate=1).turns[:2]
    assert first.refused and "timed out" in first.observation.text
    assert second.observation.text.startswith("At 2.")


def test_cooldown():
    assert refusals(played("cooldown", every=2, pause=1)) == "..x" * 4


def test_step_budget_says_so_and_allows_a_win_on_the_last_step():
    lost = played("step_budget", steps=4)
    assert (len(lost.turns), lost.ending) == (4, "truncated") and "4 steps" in lost.first.text
    assert played("step_budget", env=Corridor(4), steps=4).outcome == "success"


def test_hidden_commands():
    assert played("hidden_commands").first.commands is None


def test_stale_commands(alfworld_data):
    env = ComponentRules(eh.make("alfworld"), "stale_commands", {"count": 1})
    command = next(c for c in env.reset().commands if c.startswith("go to"))
    shown = env.step(command).observation.commands
    assert len(set(shown) - set(env.unwrapped.observe().commands)) == 1


def test_renamed_verb():
    episode = played("renamed_verb", ["right", "east"] * 6, old="right", new="east")
    assert refusals(episode) == "x." * 6 and episode.first.commands == ["left", "look", "east"]


def test_terse_errors():
    turns = played("terse_errors", ["?", "right"] * 6).turns
    assert turns[0].observation.text == "Error." and "At 1." in turns[1].observation.text


def test_distractions():
    assert played("distractions", rate=1, lines=3).first.text.count("\n") == 3


def test_fading_goal():
    episode = played("fading_goal", steps=2)
    assert [bool(turn.observation.goal) for turn in episode.turns[:2]] == [True, False]


def test_no_repeats_warns_and_does_not_ban():
    env = ComponentRules(eh.make("migration"), "no_repeats", {"times": 2})
    assert refusals(eh.play(env, Always("wait")))[:6] == "..x..x"


def test_confirm_submit():
    env = ComponentRules(eh.make("migration"), "confirm_submit", {})
    assert refusals(eh.play(env, Always("submit"))) == "x."


@pytest.mark.parametrize("component", GENERAL_COMPONENTS, ids=lambda component: component.name)
def test_each_dial_gives_a_stack_that_passes_the_gates(component, alfworld_data):
    checked = 0
    for name in ("migration", "alfworld", "tests.shops:Desk"):
        with eh.make(name) as env:
            env.reset(task := env.tasks()[:701][-1])
            if layers := component.build(env, 0.4):
                spec = StackSpec.model_validate({"env": name, "task": task, "layers": layers})
                assert run_gates(spec, [task]).problems == []
                checked += 1
    assert checked


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.yaml")), ids=lambda path: path.name)
def test_the_shipped_stacks_pass_the_gates(path):
    assert eh.check(path).problems == []
