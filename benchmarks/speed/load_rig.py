"""Times `eh.load` on a folder of 1,000 stacks of a real rig's shape, and a switch between them.

python benchmarks/speed/load_rig.py [RIG]    # Without a rig, it rigs four tasks of `migration`.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import envharness as eh
from envharness.layers.spec import LayerSpec
from envharness.layers.stack import read_stacks, write_stack

STACKS, REPEATS, RESETS = 1000, 5, 200
SOURCE = '''\
class Patience(Rules):
    """Every so often, the service asks the agent to try again."""

    def on_reset(self, state):
        self.calls = 0

    def filter_action(self, action, state):
        self.calls += 1
        if self.calls % {period} == 0:
            return Blocked("The service is busy. Try again.")
        return action
'''
LOAD = "import sys, envharness as eh; env = eh.load(sys.argv[1]); env.reset(env.tasks()[-1])"


def fill(folder: Path, rig: Path) -> None:
    """With copies of the rig's stacks, each with Rules source of its own on top."""
    stacks = list(read_stacks(rig).values())
    for number in range(STACKS):
        stack = stacks[number % len(stacks)]
        rules = LayerSpec(rules={"source": SOURCE.format(period=number + 50)})
        write_stack(stack.with_layers([*stack.layers, rules]), folder / f"{number:04}.yaml")


def seconds_of(function, *arguments) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def main(work: Path) -> None:
    rig, folder = Path(sys.argv[1]) if sys.argv[1:] else work / "rig", work / "stacks"
    if not sys.argv[1:]:
        eh.rig("migration", agent="scripted:loop=0.3", tasks=4, out=rig)
    fill(folder, rig)
    size = sum(file.stat().st_size for file in folder.iterdir())
    print(f"{STACKS} stacks, {size / 1e6:.1f} MB")

    command = [sys.executable, "-c", LOAD, folder]
    before = sum(os.times()[2:4])
    times = [seconds_of(subprocess.check_call, command) for _ in range(REPEATS)]
    busy = (sum(os.times()[2:4]) - before) / REPEATS
    print(
        f"A new process imports, loads, resets and exits: {statistics.median(times):.2f} s "
        f"({min(times):.2f} to {max(times):.2f}), with {busy:.2f} s of CPU time"
    )
    print(f"The full reader, with witnesses: {seconds_of(read_stacks, folder):.1f} s")
    with eh.load(folder) as env:
        tasks = random.Random(0).sample(env.tasks(), RESETS)
        env.reset()
        pairs = [(seconds_of(env.reset, task), seconds_of(env.reset, task)) for task in tasks]
    for name, times in zip(
        ("another stack", "the same stack"), zip(*pairs, strict=True), strict=True
    ):
        print(f"A reset on {name}: {statistics.median(times) * 1000:.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
