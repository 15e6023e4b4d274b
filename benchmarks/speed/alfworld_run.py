"""Wall time, scaling and memory of `envrigger run alfworld --agent scripted`, episodes stored.

python benchmarks/speed/alfworld_run.py
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from envharness.envs.alfworld.data import SPLITS

ENVRIGGER = Path(sys.executable).with_name("envrigger")


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    episodes: int
    peak_mb: float
    """Of the largest process: the command or a worker."""
    digests: list[bytes]


def run(*options):
    with tempfile.TemporaryDirectory() as folder:
        command = [ENVRIGGER, "run", "alfworld", "--agent", "scripted", "--json", "--out", folder]
        started = time.perf_counter()
        with subprocess.Popen([*command, *map(str, options)], stdout=subprocess.PIPE) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status or (summary := json.loads(output))["errors"]:
            raise SystemExit(f"The run with {options} failed.")
        with Path(folder, "episodes.jsonl").open() as lines:
            digests = sorted(map(digest, lines))
    per_mb = 2**20 if sys.platform == "darwin" else 2**10
    return Run(
        seconds,
        usage.ru_utime + usage.ru_stime,
        summary["episodes"],
        usage.ru_maxrss / per_mb,
        digests,
    )


def digest(line):
    return hashlib.sha256(json.dumps(json.loads(line) | {"seconds": 0}).encode()).digest()


def main():
    runs = [run("--split", split, "--workers", 2) for split in SPLITS]
    print(
        f"All {sum(r.episodes for r in runs):,} games, 2 workers, a command for each split: "
        f"{sum(r.seconds for r in runs):.1f} s ({sum(r.cpu_seconds for r in runs):.1f} s of CPU)"
    )

    short, long = (run("--tasks", 1000, "--rollouts", n, "--workers", 2) for n in (1, 10))
    print(
        f"Peak memory: {short.peak_mb:.1f} MB for {short.episodes:,} episodes, "
        f"{long.peak_mb:.1f} MB for {long.episodes:,} "
        f"({long.peak_mb / short.peak_mb - 1:+.1%})"
    )

    one, two = (run("--rollouts", 3, "--workers", workers) for workers in (1, 2))
    print(
        f"{one.episodes:,} episodes: {one.seconds:.1f} s on 1 worker, {two.seconds:.1f} s on 2 "
        f"({one.seconds / two.seconds:.2f} times the rate); identical: {one.digests == two.digests}"
    )


if __name__ == "__main__":
    main()
