"""`envrigger run alfworld` on Ray against the local executor, in turns, with start-up included.

python benchmarks/speed/ray_run.py [--episodes 20000] [--workers 2] [--pairs 3]
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import ray  # noqa: F401  It brings psutil.

# isort: split
import psutil
from alfworld_run import digest

TASKS = 2000


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    """Of every process, as last seen. Ray's workers are not counted in their parent's usage."""
    load: float
    driver_mb: tuple[float, float]
    """Once a fifth of the episodes were stored, and the most after that."""
    digests: list[bytes]


def run(executor, episodes, workers):
    tasks = min(TASKS, episodes)
    with tempfile.TemporaryDirectory() as folder:
        flags = {"tasks": tasks, "rollouts": episodes // tasks, "workers": workers, "out": folder}
        command = [sys.executable, "-m", "envharness", "run", "alfworld", "--agent", "scripted"]
        command += ["--json", f"--executor={executor}", *(f"--{k}={v}" for k, v in flags.items())]
        stored, started = Path(folder, "episodes.jsonl"), time.perf_counter()
        with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as driver:
            cpu, loads, memory = watch(driver, stored)
            seconds, summary = time.perf_counter() - started, json.loads(driver.stdout.read())
        if summary.get("errors") != 0:
            raise SystemExit(f"The {executor} run failed: {summary}")
        later = [mb for size, mb in memory if size >= stored.stat().st_size / 5] or [0]
        with stored.open() as lines:
            digests = sorted(map(digest, lines))
    return Run(seconds, cpu, statistics.mean(loads), (later[0], max(later)), digests)


def watch(driver, stored):
    cpu, loads, memory = {}, [], []
    while True:
        loads.append(os.getloadavg()[0])
        with contextlib.suppress(psutil.Error, OSError):
            for process in [driver, *driver.children(recursive=True)]:
                cpu[process.pid] = sum(process.cpu_times()[:2])
            memory.append((stored.stat().st_size, driver.memory_info().rss / 2**20))
        with contextlib.suppress(psutil.TimeoutExpired):
            driver.wait(0.5)
            return sum(cpu.values()), loads, memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"episodes": 20_000, "workers": 2, "pairs": 3}.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    args, runs = parser.parse_args(), {"local": [], "ray": []}
    for pair in range(args.pairs):
        for executor in sorted(runs, reverse=pair % 2 == 1):
            runs[executor].append(one := run(executor, args.episodes, args.workers))
            print(
                f"{executor:5} {len(one.digests):,} episodes: {one.seconds:.1f} s, "
                f"{one.cpu_seconds:.1f} s of CPU, load {one.load:.1f}, the driver's memory from "
                f"{one.driver_mb[0]:.0f} to {one.driver_mb[1]:.0f} MB",
                flush=True,
            )
    pairs = list(zip(runs["ray"], runs["local"], strict=True))
    wall = statistics.median(there.seconds / here.seconds for there, here in pairs)
    cpu = statistics.median(there.cpu_seconds / here.cpu_seconds for there, here in pairs)
    identical = all(there.digests == here.digests for there, here in pairs)
    print(f"Ray takes {wall:.2f} times the time, {cpu:.2f} times the CPU; identical: {identical}")
    raise SystemExit(not identical)


if __name__ == "__main__":
    main()
