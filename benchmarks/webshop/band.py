"""Rigs 50 training tasks for a scripted agent with one flaw, and plays the result afresh.

python -m benchmarks.webshop.band
"""

import argparse
from collections import Counter
from pathlib import Path
from statistics import fmean

import envharness as eh
from benchmarks.rigging.fresh import fresh_rates, in_band

FLAWS = """skips_option=0.1 skips_option=0.2 skips_option=0.3 wrong_option=0.1 never_opened=0.1
clicked_title=0.1 loop=0.1 over_price=0.3 unavailable_option=0.3""".split()


def measure(flaw, args):
    agent, out = f"scripted:{flaw}", args.out / f"{flaw}-{args.seed}"
    options = {"only_winnable": True} if args.only_winnable else {}
    out = out.with_name(f"{out.name}-winnable") if options else out
    result = eh.rig(
        "webshop", options=options, agent=agent, tasks=args.tasks, seed=args.seed, out=out
    )
    rigged = fresh_rates(out / "fresh", agent, args.fresh, stack=out) if result.stacks else {}
    flawless = fresh_rates(out / "flawless", "scripted", 10, stack=out) if result.stacks else {}
    # A task that needed no layer is played afresh as it is.
    left = [task.task for task in result.results if task.already_in_band]
    plain = fresh_rates(out / "plain", agent, args.fresh, env="webshop", tasks=left) if left else {}
    used = Counter(task.accepted.proposal.component for task in result.results if task.accepted)
    row = (
        f"`{flaw}`",
        f"{in_band(rigged)} of {result.accepted}",
        f"{in_band(plain)} of {result.already_in_band}",
        in_band(rigged) + in_band(plain),
        f"{fmean(flawless.values()):.0%}" if flawless else "",
        f"{result.episodes / args.tasks:.0f}",
        ", ".join(f"`{name}` {count}" for name, count in used.most_common(3)),
    )
    print("| " + " | ".join(map(str, row)) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flaws", nargs="+", default=FLAWS)
    parser.add_argument("--tasks", type=int, default=50)
    parser.add_argument("--fresh", type=int, default=100)
    parser.add_argument("--seed", type=int, default=2, help="Development used 0 and 1.")
    parser.add_argument("--only-winnable", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("runs/webshop-band"))
    args = parser.parse_args()
    print(
        "| Flaw | Stacks in band | Plain tasks in band | In band | Without the flaw | "
        "Rollouts a task | Most used |"
    )
    for flaw in args.flaws:
        measure(flaw, args)


if __name__ == "__main__":
    main()
