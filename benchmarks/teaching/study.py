"""Plays rows of results.csv: all that are missing, or those that begin with the given words."""

import argparse
import gc
import json
import os
import random
import time
from collections import Counter
from pathlib import Path
from statistics import fmean

import yaml

from benchmarks.teaching.arms import Study
from benchmarks.teaching.report import START, report
from benchmarks.teaching.shifts import SHIFTS
from envharness.workspace.views import meta_actions

HERE = Path(__file__).parent
STUDIES = {
    "field": (list(SHIFTS), ["control", "random", "aimed", "oracle"]),
    "saturated": (list(SHIFTS), ["control", "random", "aimed"]),
    "no_signal": (["cleaning"], ["control", "sft", "aimed"]),
    "tools": (["timeouts"], ["control", "aimed"]),
}
PILOT_TASKS = 96


def rows(seeds, *, is_pilot):
    for study, (cases, arms) in STUDIES.items():
        for case in ["practice"] if is_pilot and cases == list(SHIFTS) else cases:
            for arm in (START, *arms):
                for seed in seeds[:1] if arm in (START, "oracle") else seeds:
                    yield study, case, arm, str(seed)


def outcomes(study, model, split, case, tasks):
    """A digit for each task, in the order of their ids: how many of its rollouts were won."""
    rollouts = study.plan["test"]["rollouts"]
    out = Path(model).with_name("tests") / f"{split}-{case or 'clean'}"
    episodes = study.play(model, study.world(split, case), out, tasks=tasks, rollouts=rollouts)
    wins = Counter()
    for episode in episodes:
        wins[episode.task] += episode.score.success
    return {
        "won": "".join(str(wins[task]) for task in sorted(wins)),
        "rollouts": rollouts,
        "meta_actions": round(fmean(meta_actions(episode).total() for episode in episodes), 1),
    }


def record_of(study, case, arm, seed, *, is_pilot):
    split, started = "train" if is_pilot else study.plan["test"]["split"], time.process_time()
    clean = study.tasks(split, left_out=False)
    tested = study.tasks(split, left_out=True) or clean
    if is_pilot:
        clean, tested = (random.Random(1).sample(each, PILOT_TASKS) for each in (clean, tested))
    record, model = {"protocol": study.digest}, study.start()
    if arm != START:
        result = study.trained(case, arm, seed, sorted({*clean, *tested}) if is_pilot else ())
        model, last = result.model, result.rounds[-1]
        record |= {"episodes": result.episodes, "seconds": round(result.total.seconds)}
        kept = {"on_original", "on_rigged", "on_production", "on_restarts", "dials", "restarts"}
        record |= last.model_dump(include=kept, exclude_defaults=True)
        record["stacks"] = last.stacks.added
    record["success"] = outcomes(study, model, split, case, tested)
    record["clean_success"] = outcomes(study, model, split, None, clean)
    print(f"{study.name} {case} {arm} {seed}: {time.process_time() - started:.0f} s", flush=True)
    return record


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", nargs="*", help="STUDY CASE ARM SEED. 'any' stands for any.")
    parser.add_argument("--out", type=Path, default=Path("runs/teaching"))
    parser.add_argument("--again", action="store_true", help="Also rows that have a record.")
    parser.add_argument("--pilot", action="store_true", help="Test on held-out training tasks.")
    parser.add_argument("--set", help="For a pilot: YAML that is merged into the study's plan.")
    options = parser.parse_args()
    if options.set and not options.pilot:
        parser.error("Only a pilot may depart from the protocol.")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    gc.set_threshold(200_000, 50, 50)  # By default, a fifth of the time goes into collecting.
    protocol = yaml.safe_load((HERE / "protocol.yaml").read_text(encoding="utf-8"))
    wanted = [
        row
        for row in rows(protocol["seeds"], is_pilot=options.pilot)
        if all(word in ("any", own) for word, own in zip(options.row, row, strict=False))
    ]
    if not wanted:
        parser.error(f"There is no such row. The studies are {', '.join(STUDIES)}.")
    for name, case, arm, seed in wanted:
        study = Study(name, protocol, options.out.resolve())
        for key, value in yaml.safe_load(options.set or "{}").items():
            study.plan[key] = study.plan.get(key, {}) | value if isinstance(value, dict) else value
        path = HERE / "records" / f"{name}-{case}-{arm}-{seed}.json"
        is_done = path.exists() and json.loads(path.read_text())["protocol"] == study.digest
        if options.pilot:
            print(json.dumps(record_of(study, case, arm, int(seed), is_pilot=True)), flush=True)
        elif options.again or not is_done:
            record = record_of(study, case, arm, int(seed), is_pilot=False)
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(record, separators=(",", ":")) + "\n")
    if not options.pilot:
        print(report(HERE))


if __name__ == "__main__":
    main()
