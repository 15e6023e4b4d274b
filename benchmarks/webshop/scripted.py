"""The solver and the scripted agent on every goal, and what each component does to each flaw.

    python benchmarks/webshop/scripted.py

It also writes unwinnable.txt.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

import envharness as eh
from envharness.agents.baselines import ScriptedAgent
from envharness.core.seeds import derive_seed
from envharness.envs.webshop.detectors import DETECTORS
from envharness.envs.webshop.reward import judge
from envharness.layers.spec import StackSpec
from envharness.rollouts.sampling import choose_tasks

RATE = 0.15


def solver():
    env, lost, lengths = eh.make("webshop", split="all"), [], []
    for task in env.tasks():
        env.reset(task)
        plan = env.solve()
        for action in plan or ():
            env.step(action)
        if env.score().success:
            lengths.append(len(plan))
        else:
            lost.append(task)
    for split in env.splits:
        tasks = set(eh.make("webshop", split=split).tasks())
        won = len(tasks.difference(lost))
        print(f"Solver, {split}: {won:,} of {len(tasks):,} ({won / len(tasks):.1%})")
    print(f"Its plans take {min(lengths)} to {max(lengths)} steps.")
    return env, lost


def prove_unwinnable(env, lost):
    """Without the solver: no product wins, even with all its option values chosen at once."""
    catalog, by_product = env._catalog, defaultdict(list)
    for task in lost:
        goal = env._goal_of(task)
        by_product[goal.product.asin].append(task.removeprefix("goal-"))
        for product in catalog.products:
            values = [value for each in product.options.values() for value in each]
            assert judge(goal, product, 0, values).reward < 1, (task, product.asin)
    lines = [f"{asin}: {' '.join(numbers)}" for asin, numbers in sorted(by_product.items())]
    heading = "# The goals that no purchase wins: a product, and the N of each of its goal-N."
    Path(__file__).with_name("unwinnable.txt").write_text("\n".join([heading, *lines, ""]))
    print(f"No purchase wins those {len(lost)}. They are of {len(by_product)} products.")


def scripted(lost):
    [uncredited] = [each for each in DETECTORS if each.mode == "uncredited_option"]
    for split in ("train", "test"):
        env, rows, flagged = eh.make("webshop", split=split), [], Counter()
        for task in env.tasks():
            episode = eh.play(env, env.scripted_agent(0, {}), task)
            won, steps = episode.score.success, len(episode.turns)
            rows.append((won, won and steps <= 20, episode.score.value, steps))
            if uncredited.find(episode):
                flagged["unwinnable" if task in lost else "winnable"] += 1
        won, early, score, steps = map(fmean, zip(*rows, strict=True))
        print(
            f"Scripted, {split}: {won:.1%}, {early:.1%} within 20 steps, mean score {score:.3f}, "
            f"{steps:.1f} steps. uncredited_option: {dict(flagged)}"
        )


def components(count):
    env = eh.make("webshop")
    tasks = choose_tasks(env, count, seed=1)
    tasks = [task for task in tasks if eh.play(env, env.scripted_agent(0, {}), task).score.success]

    def rate(stacks, flaws):
        plays = ((stack, task, seed) for task, stack in stacks.items() for seed in range(4))
        return fmean(
            eh.play(
                stack, ScriptedAgent(stack, derive_seed(task, seed), flaws), task, seed
            ).score.success
            for stack, task, seed in plays
        )

    print(f"| Component | Applies to, of {len(tasks)} | Flaw | Plain | 0.3 | 1 | No flaw, at 1 |")
    for component in env.components():
        weak, strong = ({}, {})
        for strength, stacks in ((0.3, weak), (1, strong)):
            for task in tasks:
                env.reset(task)
                if layers := component.build(env, strength):
                    stacks[task] = StackSpec(env="webshop", task=task, layers=layers).build()
        flawless = rate(strong, {})
        for flaw in component.modes:
            rates = [rate(each, {flaw: RATE}) for each in (dict.fromkeys(weak, env), weak, strong)]
            cells = " | ".join(f"{each:.0%}" for each in (*rates, flawless))
            print(f"| `{component.name}` | {len(strong)} | `{flaw}` | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["agents", "components"])
    parser.add_argument("--tasks", type=int, default=100, help="For the components.")
    args = parser.parse_args()
    if "agents" in args.parts:
        env, lost = solver()
        prove_unwinnable(env, lost)
        scripted(set(lost))
    if "components" in args.parts:
        components(args.tasks)


if __name__ == "__main__":
    main()
