import pytest

import envharness as eh
from benchmarks.alfworld.scripted import play, stacked, success_rate
from envharness.envs.alfworld.env import AlfWorld

COMPONENTS = {component.name: component for component in AlfWorld.components()}
ONLY_FOR = {"scatter": "pick_two", "late_treatment": ("pick_heat", "pick_cool", "pick_clean")}


def built(env, task, name, strength):
    env.reset(task)
    layers = COMPONENTS[name].build(env, strength)
    return layers and stacked(env, layers)


def opportunities(stack, task, flaw):
    agent = stack.unwrapped.scripted_agent(0, {flaw: 0})
    episode = eh.play(stack, agent, task)
    assert episode.score.success, (task, episode.error)
    return agent.opportunities[flaw]


def test_every_flaw_has_a_component():
    assert {mode for one in COMPONENTS.values() for mode in one.modes} == set(AlfWorld.flaws)


@pytest.mark.parametrize("name", COMPONENTS)
def test_strength_adds_opportunities_and_only_the_flawed_agent_loses(env, sample, name):
    flaw = COMPONENTS[name].modes[0]
    tried = [task for task in sample if task.startswith(ONLY_FOR.get(name, ""))][:20]
    stacks = {task: [built(env, task, name, level) for level in (0.25, 0.75, 1)] for task in tried}
    tasks = [task for task in tried if all(stacks[task])]
    assert len(tasks) >= (10 if name in ("shut_away", "container_trips") else 15)
    counts = [sum(opportunities(stacks[task][i], task, flaw) for task in tasks) for i in range(3)]
    assert counts[0] < counts[1] < counts[2]
    rates = [success_rate(built(env, task, name, 0.5), task, flaw, 20) for task in tasks[:4]]
    assert 0.3 <= sum(rates) / 4 <= 0.7


@pytest.mark.parametrize("name", COMPONENTS)
def test_the_solver_wins_through_it_and_no_target_is_given_away(env, sample, name):
    for task in [task for task in sample if task.startswith(ONLY_FOR.get(name, ""))][:10]:
        if stack := built(env, task, name, 0.75):
            first = stack.reset(task)
            assert f"a {env.state()['target']} " not in first.text.partition(first.goal)[2]
            while not stack.score().success:
                assert not stack.step(env.solve()[0]).truncated


def test_builds_on_a_stack_that_starts_with_full_hands(tiny):
    stack = eh.Setup(tiny(), ["go to shelf 2", "take cup 1 from shelf 2"])
    task = stack.tasks()[0]
    assert play(built(stack, task, "shut_away", 0.5), task, {}).score.success


def test_a_lid_hides_until_it_is_opened(tiny):
    env = stacked(tiny(), [{"rules": {"use": "alfworld_lids"}}])
    env.reset()
    assert env.step("open shelf 1").refused
    shut = env.step("go to shelf 1").observation
    assert shut.text == "You arrive at shelf 1. The shelf 1 is closed."
    assert "open shelf 1" in shut.commands
    assert not any(command.startswith("take") for command in shut.commands)
    lifted = env.step("open shelf 1").observation
    assert lifted.text.startswith(
        "You open the shelf 1. The shelf 1 is open. In it, you see a desk"
    )
    assert {"take mug 2 from shelf 1", "close shelf 1"} <= set(lifted.commands)
    assert env.step("close shelf 1").observation.commands == shut.commands


def test_fumbles_spend_only_on_valid_tries(tiny):
    env = stacked(tiny(), [{"rules": {"use": "alfworld_fumbles", "params": {"times": 1}}}])
    env.reset()
    take = "take mug 2 from shelf 1"
    steps = [env.step(command) for command in (take, "go to shelf 1", take, take)]
    assert [step.observation.text[:8] for step in steps] == [
        "Nothing ",
        "You arri",
        "You fumb",
        "You pick",
    ]
