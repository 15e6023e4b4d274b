"""Rigs a thousand tasks, and measures a sample of the results afresh."""

import argparse
import random
import statistics
import time
from pathlib import Path

import envharness as eh
from benchmarks.rigging.fresh import fresh_rates, in_band


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("agent")
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--sample", type=int, default=100, help="How many to measure afresh.")
    parser.add_argument("--fresh", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1, help="Tuning used seed 0.")
    parser.add_argument("--out", type=Path, default=Path("runs/many-tasks"))
    args = parser.parse_args()
    started, agent = time.process_time(), args.agent
    result = eh.rig(args.env, agent=agent, tasks=args.tasks, seed=args.seed, out=args.out)
    seconds = time.process_time() - started
    sample = random.Random(0).sample(result.results, min(args.sample, result.tasks))
    rigged = [task.task for task in sample if task.stack]
    plain = [task.task for task in sample if task.already_in_band]
    landed = in_band(
        fresh_rates(args.out / "fresh", agent, args.fresh, stack=args.out, tasks=rigged)
    )
    flawless = fresh_rates(args.out / "flawless", "scripted", 5, stack=args.out, tasks=rigged)
    print(f"With no flaw, the scripted agent wins {statistics.fmean(flawless.values()):.1%}.")
    if plain:
        out = args.out / "fresh-plain"
        rates = fresh_rates(out, agent, args.fresh, env=args.env, tasks=plain)
        print(
            f"Of {len(plain)} sampled tasks that were left plain, {in_band(rates)} are in the band."
        )
        landed += in_band(rates)
    print(
        f"{result.accepted} accepted ({result.predicted} predicted), {result.already_in_band} "
        f"already in the band, {result.episodes / result.tasks:.1f} rollouts a task, "
        f"{seconds:.0f} s of CPU. In the band afresh: {landed} of {len(sample)} sampled tasks."
    )


if __name__ == "__main__":
    main()
