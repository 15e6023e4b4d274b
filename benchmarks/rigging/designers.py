"""Rigs the same ALFWorld and BFCL tasks with `search`, or with a model as the designer."""

import argparse
import random
from pathlib import Path

import envharness as eh
from benchmarks.rigging.bfcl_agent import base_task_ids, gives_up
from benchmarks.rigging.fresh import fresh_rates, in_band
from envharness.rollouts.journal import Journal


def measure(env, agent, tasks, args):
    out = args.out / f"{env}-{args.designer.replace('/', '-')}"
    settings = eh.ModelSettings(api_base=args.api_base, timeout=3600)
    result = eh.rig(
        env, agent=agent, tasks=tasks, designer=args.designer, designer_settings=settings, out=out
    )
    rates = fresh_rates(out / "fresh", agent, args.fresh, stack=out) if result.stacks else {}
    calls = Journal(out).calls
    reviews = sum(key.startswith("review ") for key in calls)
    attempts = [attempt for task in result.results for attempt in task.attempts]
    designs = {attempt.proposal.design for attempt in attempts}
    accepted = {attempt.proposal.design for attempt in attempts if not attempt.rejected}
    usage = result.usage["designer"]
    row = (
        env,
        args.designer,
        f"{result.accepted} and {result.already_in_band}",
        in_band(rates),
        f"{len(accepted)} of {len(designs)}",
        f"{len(calls) - reviews} and {reviews}",
        f"{usage.input_tokens:,} and {usage.output_tokens:,}",
        result.episodes,
    )
    print("| " + " | ".join(map(str, row)) + " |", result.rejections, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designer", default="search")
    parser.add_argument("--api-base")
    parser.add_argument("--envs", nargs="+", default=["alfworld", "bfcl"])
    parser.add_argument("--tasks", type=int, default=10)
    parser.add_argument("--fresh", type=int, default=100)
    parser.add_argument("--out", type=Path, default=Path("runs/designers"))
    args = parser.parse_args()
    print(
        "| env | designer | stacks, and tasks already in band | stacks in band afresh | designs "
        "accepted | calls to design and to review | tokens in and out | rollouts |"
    )
    if "alfworld" in args.envs:
        measure("alfworld", "scripted:wrong_object=0.3", args.tasks, args)
    if "bfcl" in args.envs:
        measure("bfcl", gives_up, random.Random(0).sample(base_task_ids(), args.tasks), args)


if __name__ == "__main__":
    main()
