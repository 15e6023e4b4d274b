"""The scripted agent's success, with and without each flaw, and under each component.

python benchmarks/alfworld/scripted.py
"""

import argparse
import random
import statistics
import time
from collections import Counter

import envharness as eh
from envharness.envs.alfworld.solver import solve
from envharness.layers.spec import LayerSpec

RATE = 0.3
BAND = (0.3, 0.7)
STRENGTHS = (0.5, 0.75, 0.25, 1.0)


def play(env, task, flaws, seed=0):
    episode = eh.play(env, env.unwrapped.scripted_agent(seed, flaws), task)
    if episode.error:
        raise RuntimeError(f"{task}: {episode.error.message}")
    return episode


def stacked(env, layers):
    for layer in layers:
        env = LayerSpec.model_validate(layer).wrap(env)
    return env


def after_a_random_walk(env, steps=30):
    world, rng = env.hidden_world(), random.Random(env.task)
    for _ in range(steps):
        local = [command for command in world.commands if not command.startswith("go to")]
        world.step(rng.choice(local if rng.random() < 0.7 else world.commands))
    return world


def is_stuck(world):
    """Some rooms have nowhere to put a teddy bear down again."""
    game = world.game
    return world.held and not any(game.accepts(place, world.held) for place in game.location_of)


def solver_after_walks():
    outcomes, seconds = Counter(), []
    for split in ("train", "valid_seen", "valid_unseen"):
        env = eh.make("alfworld", split=split)
        for task in env.tasks():
            env.reset(task)
            world, started = after_a_random_walk(env), time.process_time()
            plan = solve(world)
            seconds.append(time.process_time() - started)
            for command in plan or []:
                world.step(command)
            outcomes["won" if world.won else "hands stuck" if is_stuck(world) else "LOST"] += 1
    print(
        f"\nSolver after a 30-step random walk: {dict(outcomes)}, "
        f"mean {statistics.mean(seconds) * 1000:.1f} ms, most {max(seconds) * 1000:.0f} ms"
    )


def plain_games():
    print(
        "| split | games | solver wins | mean plan | agent wins | mean steps |\n" + "|---" * 6 + "|"
    )
    for split in ("train", "valid_seen", "valid_unseen"):
        env, solved, plans, won, steps = eh.make("alfworld", split=split), 0, [], 0, []
        for task in env.tasks():
            env.reset(task)
            plan = env.solve()
            solved += [env.step(action) for action in plan][-1].terminated
            plans.append(len(plan))
            episode = play(env, task, {})
            won += episode.score.success
            steps.append(len(episode.turns))
        means = [f"{statistics.mean(lengths):.1f}" for lengths in (plans, steps)]
        print(f"| {split} | {len(plans)} | {solved} | {means[0]} | {won} | {means[1]} |")


def flaws(env, tasks):
    detectors = {detector.mode: detector for detector in env.detectors()}
    print(f"\n| flaw at {RATE} | success | failures that its detector finds |\n|---|---|---|")
    for flaw in env.flaws:
        episodes = (play(env, task, {flaw: RATE}, seed) for seed, task in enumerate(tasks))
        failures = [episode for episode in episodes if not episode.score.success]
        found = "(a general detector)"
        if flaw in detectors:
            found = f"{sum(bool(detectors[flaw].find(e)) for e in failures)} of {len(failures)}"
        print(f"| `{flaw}` | {1 - len(failures) / len(tasks):.0%} | {found} |")


def components(env, tasks, rollouts):
    print("\n| component | flaw | applies | lands in the band | flawless agent wins |")
    print("|---" * 5 + "|")
    for component in env.components():
        applies = landed = built = won = 0
        for task in tasks:
            stacks = []
            for strength in STRENGTHS:
                env.reset(task)
                if layers := component.build(env, strength):
                    stacks.append(stacked(env, layers))
            applies += bool(stacks)
            built += len(stacks)
            won += sum(play(stack, task, {}).score.success for stack in stacks)
            rates = (success_rate(stack, task, component.modes[0], rollouts) for stack in stacks)
            landed += any(BAND[0] <= rate <= BAND[1] for rate in rates)
        print(
            f"| `{component.name}` | `{component.modes[0]}` | {applies} of {len(tasks)} | {landed} "
            f"| {won} of {built} stacks |",
            flush=True,
        )


def success_rate(env, task, flaw, rollouts):
    seeds = random.Random(task).sample(range(10**9), rollouts)
    return statistics.mean(play(env, task, {flaw: RATE}, seed).score.success for seed in seeds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100, help="training tasks for components")
    parser.add_argument("--rollouts", type=int, default=60)
    options = parser.parse_args()
    env = eh.make("alfworld")
    tasks = random.Random(1).sample(env.tasks(), 1000)
    plain_games()
    solver_after_walks()
    flaws(env, tasks)
    components(env, tasks[: options.tasks], options.rollouts)


if __name__ == "__main__":
    main()
