import random

import pytest

import envharness as eh
from benchmarks.alfworld.differential import WANDERING_STEPS, walk
from benchmarks.alfworld.scripted import after_a_random_walk, is_stuck
from envharness.envs.alfworld.solver import solve

GOALS = {
    "heat": """(exists (?r - receptacle ?o - object) (and (objectType ?o MugType) (isHot ?o)
        (receptacleType ?r ShelfType) (inReceptacle ?o ?r)))""",
    "two": """(exists (?r - receptacle ?o - object ?p - object) (and (not (= ?o ?p))
        (objectType ?o MugType) (objectType ?p MugType) (receptacleType ?r CabinetType)
        (inReceptacle ?o ?r) (inReceptacle ?p ?r)))""",
    "look": """(exists (?t - object ?r - receptacle ?a - agent ?l - location ?o - object)
        (and (objectType ?t DeskLampType) (isToggled ?t) (receptacleAtLocation ?r ?l)
        (atLocation ?a ?l) (inReceptacle ?t ?r) (objectType ?o MugType) (holds ?a ?o)))""",
}


def key(world):
    inside = world.facts.links["inreceptacle"]
    flags = (frozenset(world.facts.flags[name]) for name in ("opened", "ishot", "istoggled"))
    return world.location, world.held, frozenset(p for p in inside.items() if p[1]), *flags


@pytest.mark.parametrize("goal", GOALS)
def test_plans_are_as_short_as_exhaustive_search_finds(tiny, goal):
    unused = ["(toggleable DeskLamp_bar_1)"] * (goal != "look")
    unused += ["(heatable Mug_bar_1) (heatable Mug_bar_2)"] * (goal != "heat")
    env = tiny(*((fact, "") for fact in unused), goal=GOALS[goal])
    env.reset()
    pending = [env.hidden_world()]
    worlds, parents = {key(pending[0]): pending[0]}, {}
    while pending:
        world = pending.pop()
        for command in [] if world.won else world.commands:
            if command.split()[0] not in ("look", "help", "inventory", "examine"):
                (after := world.copy()).step(command)
                parents.setdefault(key(after), set()).add(key(world))
                if worlds.setdefault(key(after), after) is after:
                    pending.append(after)
    distance = {state: 0 for state, world in worlds.items() if world.won}
    queue = list(distance)
    for state in queue:
        for parent in parents.get(state, set()) - distance.keys():
            distance[parent] = distance[state] + 1
            queue.append(parent)
    assert len(worlds) > 300
    for state, world in worlds.items():
        assert len(solve(world)) == distance[state]


@pytest.mark.parametrize("split", ["train", "valid_seen", "valid_unseen"])
def test_wins_from_the_start_and_after_a_random_walk(alfworld_games, split):
    env = eh.make("alfworld", split=split, data=alfworld_games)
    for task in env.tasks()[:: 5 if split == "train" else 1]:
        env.reset(task)
        for world in (env.hidden_world(), after_a_random_walk(env)):
            plan = solve(world)
            for command in plan or []:
                world.step(command)
            assert world.won or (is_stuck(world) and plan is None), task


def test_each_step_of_a_plan_brings_the_goal_one_nearer(env, sample):
    for task in sample[:60]:
        env.reset(task)
        for command in walk(env.hidden_world(), random.Random(task))[:WANDERING_STEPS]:
            env.step(command)
        before = env.observe()
        plan = env.solve()
        assert env.observe() == before
        for done, action in enumerate(plan, 1):
            assert not env.step(action).refused
            assert len(env.solve()) == len(plan) - done


def test_says_when_there_is_no_plan(tiny):
    env = tiny(("(canContain MicrowaveType CupType)", ""))
    env.reset()
    env.step("go to shelf 2")
    assert env.solve()
    env.step("take cup 1 from shelf 2")  # Nothing will take it back.
    assert env.solve() is None
