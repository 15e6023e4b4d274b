"""Times start-up, and `envrigger diagnose` on the KnowAgent dump and on large, repeated dumps."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KNOWAGENT = "react_text/knowagent_alfworld_llama2-13b_D0.jsonl"
TAU = "tau/tau1_gpt-4o-airline.json"


def timed(*args):
    """Wall seconds and peak megabytes of one whole command."""
    started = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, *args], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {args}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def envrigger(*args):
    return timed("-m", "envharness", *map(str, args))


def median_of_five(run):
    return statistics.median(run()[0] for _ in range(5))


def write_repeated(records, key, megabytes, path):
    with path.open("w") as file:
        copy = 0
        while file.tell() < megabytes * 1e6:
            copy += 1
            file.writelines(json.dumps({**r, key: f"{r[key]}-{copy}"}) + "\n" for r in records)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dumps", type=Path, help="The folder of test dumps.")
    parser.add_argument("--megabytes", type=int, nargs="*", default=[250, 1000])
    args = parser.parse_args()
    knowagent = args.dumps / KNOWAGENT
    for label, run in {
        "import envharness": lambda: timed("-c", "import envharness"),
        "envrigger --help": lambda: envrigger("--help"),
        "KnowAgent": lambda: envrigger("diagnose", knowagent),
        "KnowAgent, with replay": lambda: envrigger("diagnose", knowagent, "--env", "alfworld"),
    }.items():
        print(f"{label}: {median_of_five(run):.2f} s", flush=True)
    shapes = {
        "tau-bench": (json.loads((args.dumps / TAU).read_text()), "task_id"),
        "KnowAgent": (list(map(json.loads, knowagent.read_text().splitlines())), "name"),
    }
    parse = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"
    print("\n| records | size | json.loads | diagnose | ratio | peak memory |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "dump.jsonl"
        for name, (records, key) in shapes.items():
            for megabytes in args.megabytes:
                write_repeated(records, key, megabytes, path)
                floor, _ = timed("-c", parse, path)
                seconds, peak = envrigger("diagnose", path, "--json")
                row = f"{floor:.1f} s | {seconds:.1f} s | {seconds / floor:.1f} | {peak:.0f} MB"
                print(f"| {name} | {megabytes} MB | {row} |", flush=True)


if __name__ == "__main__":
    main()
