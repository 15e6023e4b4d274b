"""Rigs agents and envs that the search was not tuned for, and measures each result afresh."""

import argparse
from collections import Counter
from pathlib import Path

import envharness as eh
from benchmarks.held_out.agents import AGENTS
from benchmarks.rigging.fresh import fresh_rates, in_band


def measure(env, agent, args):
    out = args.out / f"{env}-{agent.__name__}"
    name = f"benchmarks.held_out.envs:{env}"
    result = eh.rig(name, agent=agent, tasks=args.tasks, seed=args.seed, out=out)
    rates = fresh_rates(out / "fresh", agent, args.fresh, stack=out) if result.stacks else {}
    designs = Counter(task.accepted.proposal.design for task in result.results if task.accepted)
    row = (
        env,
        agent.__name__,
        result.accepted,
        result.predicted,
        in_band(rates),
        f"{result.episodes / result.tasks:.0f}",
        ", ".join(f"`{design}` ({count})" for design, count in designs.most_common(2)),
    )
    print("| " + " | ".join(map(str, row)) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=40)
    parser.add_argument("--fresh", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/hidden-weaknesses"))
    args = parser.parse_args()
    print("| env | agent | accepted | predicted | in band | rollouts a task | designs |")
    print("|---" * 7 + "|")
    for env, agents in AGENTS.items():
        for agent in agents:
            measure(env, agent, args)


if __name__ == "__main__":
    main()
