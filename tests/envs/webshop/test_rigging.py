"""The scripted agent, its flaws, and the components that exercise them."""

import pytest

import envharness as eh
from envharness.agents.baselines import ScriptedAgent
from envharness.diagnosis.diagnoser import find_modes
from envharness.envs.webshop.env import WebShop
from envharness.layers.library import ComponentRules
from envharness.layers.spec import StackSpec
from envharness.rigger.gates.check import run_gates
from envharness.rollouts.sampling import choose_tasks


@pytest.fixture
def tasks(env):
    return choose_tasks(eh.make("webshop", only_winnable=True), 40, seed=0)


def played(env, tasks, flaws):
    agents = (env.unwrapped.scripted_agent(seed, flaws) for seed in range(len(tasks)))
    return [eh.play(env, agent, task) for agent, task in zip(agents, tasks, strict=True)]


def wins(episodes):
    return sum(episode.score.success for episode in episodes)


def test_the_flawless_agent_mostly_wins_with_listed_commands(env, tasks):
    episodes = played(env, tasks, {})
    assert wins(episodes) >= 32
    for episode in episodes:
        before = [episode.first, *(turn.observation for turn in episode.turns)]
        assert all(
            t.action.text in seen.commands for t, seen in zip(episode.turns, before, strict=False)
        )


def test_a_varied_teacher_chooses_the_options_in_either_order(env):
    orders = set()
    for seed in range(8):
        (agent := env.scripted_agent(0, {})).vary(seed)
        episode = eh.play(env, agent, "goal-501")
        assert episode.score.success
        orders.add(tuple(turn.action.text for turn in episode.turns))
    assert len(orders) == 2


@pytest.mark.parametrize("rules", ["flaky_actions", "lost_replies", "cut_replies", "distractions"])
def test_it_gets_past_general_faults(env, rules):
    faulty = ComponentRules(env, rules, {"rate": 0.4})
    assert all(
        eh.play(faulty, env.scripted_agent(0, {}), "goal-501", n).score.success for n in range(8)
    )


@pytest.mark.parametrize("flaw", WebShop.flaws)
def test_a_planted_flaw_is_the_first_finding(env, tasks, flaw):
    rate = 1 if flaw == "unchecked_product" else 0.4
    findings = find_modes(played(env, tasks, {flaw: rate}))
    assert findings[0].mode == flaw


@pytest.mark.parametrize("component", WebShop.components(), ids=lambda component: component.name)
def test_a_component_passes_the_gates_and_hurts_only_the_flawed(env, component):
    env.reset(task := "goal-501")
    spec = StackSpec(env="webshop", task=task, layers=component.build(env, 0.7))
    assert run_gates(spec, [task]).problems == []
    flaws = {component.modes[0]: 0.2}
    assert wins(played(spec.build(), [task], {})) == 1
    assert wins(played(spec.build(), [task] * 20, flaws)) < wins(played(env, [task] * 20, flaws))


def test_a_task_with_no_option_gets_a_second_purchase_that_has_some(env):
    [component] = [each for each in env.components() if each.name == "dropped_clicks"]
    env.reset(task := "goal-6165")
    assert not env.state()["asked_options"]
    stack = StackSpec(env="webshop", task=task, layers=component.build(env, 0.5)).build()
    assert eh.play(stack, ScriptedAgent(stack, 0, {})).score.success
    lost = eh.play(stack, ScriptedAgent(stack, 0, {"skips_option": 1}))
    assert [finding.mode for finding in find_modes([lost])] == ["skips_option"]


def test_promotions_reorder_the_text_and_the_commands_alike(env):
    promoted = ComponentRules(env, "webshop_promotions", {"products": "poor", "count": 1})
    seen = promoted.step(promoted.reset("goal-501").commands[0]).observation
    plain = env.observe()
    assert seen.commands != plain.commands and sorted(seen.commands) == sorted(plain.commands)
    places = [seen.text.lower().index(command[6:-1]) for command in seen.commands]
    assert places == sorted(places)


def test_a_timeout_clears_the_options_and_says_so(env):
    timed = ComponentRules(env, "webshop_timeouts", {"times": 1})
    timed.reset("goal-501")
    *_, last = [timed.step(action) for action in env.solve()]
    assert "timed out" in last.observation.text and not last.terminated
    assert (env.state()["page"], env.state()["chosen"]) == ("results", {})


@pytest.mark.slow
def test_a_rig_aims_at_the_planted_flaw(env, tmp_path):
    result = eh.rig(
        "webshop",
        agent="scripted:skips_option=0.1",
        tasks=["goal-501"],
        baseline_rollouts=32,
        out=tmp_path,
    )
    assert result.results[0].accepted.proposal.mode == "skips_option"
