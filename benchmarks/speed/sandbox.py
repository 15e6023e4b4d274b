"""What sandboxed Rules cost, each figure beside its baseline. sandbox.md has the method."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import envharness as eh
from envharness.sandbox import pool

TEXT = ("You see a desk, a lamp and a drawer. " * 28)[:1024]
ROUNDS = 15
ECHO = """
import json, sys
for line in sys.stdin.buffer:
    sys.stdout.buffer.write(json.dumps(json.loads(line)).encode() + b"\\n")
    sys.stdout.buffer.flush()
"""
ACTION = """
    def filter_action(self, action, state):
        return Blocked("Too dark.") if action.text == "peek" else action
"""
OBSERVATION = """
    def filter_observation(self, observation, state):
        return observation.model_copy(update={"text": observation.text + " It is dim."})
"""
ALL_THREE = """
    def filter_action(self, action, state):
        return Blocked("Too dark.") if state.get("dark") else action
    def modify_transition(self, action, step, state):
        return step.model_copy(update={"truncated": True}) if state.get("dark") else step
    def filter_observation(self, observation, state):
        return observation.model_copy(update={"text": f"{observation.text} {len(state)}"})
"""
HOOKS = {
    "no hook overridden": " pass",
    "filter_action": ACTION,
    "filter_observation, editing": OBSERVATION,
    "all three, reading state": ALL_THREE,
}
FAULTS = {
    "timed out": "while True: pass",
    "crashed": "import ctypes; ctypes.string_at(0)",
    "out of memory": "hoard = [b'x' * (1 << 20) for _ in range(1 << 20)]",
}


class Room(eh.Env):
    """Costs next to nothing, shows 1 KB, and is won in three steps."""

    def reset(self, task=None, seed=0):
        self.moves = 0
        return self.observe()

    def step(self, action):
        self.moves += 1
        return eh.Step(observation=self.observe(), terminated=self.moves == 3)

    def observe(self):
        return eh.Observation(text=f"{self.moves} {TEXT}", goal="Walk three steps.")

    def score(self):
        return eh.Score(success=self.moves == 3)

    def state(self):
        return {"moves": self.moves, "dark": False}


class Recording(Room):
    """Replays what a real env gave, so that its own time and noise stay out of the figure."""

    def __init__(self, env: eh.Env, actions: Callable[[eh.Observation], str]):
        self.first = observation = env.reset(env.tasks()[0])
        self.steps, self.states = [], []
        for _ in range(10):
            self.steps.append(step := env.step(actions(observation)))
            self.states.append(env.state())
            observation = step.observation

    def step(self, action):
        self.moves += 1
        return self.steps[self.moves % len(self.steps)]

    def observe(self):
        return self.first

    def state(self):
        return self.states[self.moves % len(self.states)]


class Walker:
    def act(self, observation):
        return "walk"


def ruled(env: eh.Env, body: str, sandbox: str, **limits) -> eh.Env:
    return eh.Rules.from_source(env, f"class Bench(Rules):{body}", sandbox, **limits)


def medians(cases: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Seconds per call. The cases take turns, so that noise falls on all alike."""
    seconds = {name: [] for name in cases}
    for _ in range(ROUNDS):
        for name, case in cases.items():
            started = time.perf_counter()
            for _ in range(repeats):
                case()
            seconds[name].append((time.perf_counter() - started) / repeats)
    return {name: statistics.median(rounds) for name, rounds in seconds.items()}


def episodes(sandbox: str) -> None:
    def new_stack():
        with ruled(Room(), ALL_THREE, sandbox) as env:
            assert eh.play(env, Walker()).score.success

    with ruled(Room(), ALL_THREE, sandbox) as stack:
        cases = {
            "bare": lambda: subprocess.run([sys.executable, "-I", "-c", "pass"], check=True),
            "on an open stack": lambda: eh.play(stack, Walker()).score.success,
            "with from_source and close": new_stack,
        }
        seconds = medians(cases, 20)
    bare = seconds.pop("bare")
    print(f"A three-step episode (target: under 0.5 starts). A bare start: {bare * 1e3:.1f} ms")
    for name, taken in seconds.items():
        print(f"  {name:30} {taken * 1e3:7.1f} ms {taken / bare:6.2f} starts")


def steps(sandbox: str, title: str, env: Room) -> None:
    stacks = {"bare env": env} | {name: ruled(env, body, sandbox) for name, body in HOOKS.items()}
    for stack in stacks.values():
        stack.reset()
    action, message = eh.Action(text="walk"), {"text": TEXT}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-I", "-c", ECHO], **pipes) as echo:

        def round_trip():
            echo.stdin.write(json.dumps(message).encode() + b"\n")
            echo.stdin.flush()
            return json.loads(echo.stdout.readline())

        cases = {name: lambda stack=stack: stack.step(action) for name, stack in stacks.items()}
        seconds = medians({"trip": round_trip, **cases}, 300)
    trip, bare = seconds.pop("trip"), seconds.pop("bare env")
    print(f"Added to a step of {title} (target: 5 trips). A bare trip: {trip * 1e6:.0f} us")
    for name, taken in seconds.items():
        print(f"  {name:30} {(taken - bare) * 1e6:7.0f} us {(taken - bare) / trip:6.2f} trips")
        stacks[name].close()


def real_envs() -> dict[str, Room]:
    with eh.make("migration") as env:
        found = {"migration": Recording(env, lambda seen: seen.tools[0].name)}
    if "ALFWORLD_DATA" not in os.environ:
        print("ALFWorld is left out: set ALFWORLD_DATA.")
        return found
    with eh.make("alfworld", split="train") as env:
        return found | {"alfworld": Recording(env, lambda seen: seen.commands[1])}


def endurance(sandbox: str, count: int) -> bool:
    pool.shut_down()
    before, outcomes, started = resources(sandbox), Counter(), time.perf_counter()
    expected = [f"{moves} {TEXT} 2" for moves in (1, 2, 3)]
    for number in range(count):
        if number % 10 == 9:
            fault = list(FAULTS)[number // 10 % len(FAULTS)]
            body = f"\n    def filter_action(self, action, state):\n        {FAULTS[fault]}"
            timeout = 0.05 if fault == "timed out" else 5
            with ruled(Room(), body, sandbox, timeout=timeout, memory_mb=32) as env:
                error = eh.play(env, Walker(), seed=number).error
            named = error and error.source == "rules" and fault in error.message
            outcomes[fault if named else "WRONG"] += 1
        else:
            with ruled(Room(), ALL_THREE, sandbox) as env:
                episode = eh.play(env, Walker(), seed=number)
            seen = [turn.observation.text for turn in episode.turns]
            outcomes[
                "correct" if episode.outcome == "success" and seen == expected else "WRONG"
            ] += 1
    taken = time.perf_counter() - started
    time.sleep(1)
    warm = resources(sandbox) - before
    pool.shut_down()
    left = resources(sandbox) - before
    print(f"{count} episodes in {taken:.0f} s: {dict(outcomes)}")
    print(f"  kept warm: {dict(warm)}; left after shutting down: {dict(left) or 'nothing'}")
    return not left and "WRONG" not in outcomes


def resources(sandbox: str) -> Counter:
    """What this process holds, or has started."""
    found = Counter(
        processes=len(descendants(os.getpid())),
        open_files=len(list(Path("/proc/self/fd").iterdir())),
        temporary_files=len(list(Path(tempfile.gettempdir()).rglob("*"))),
    )
    if sandbox == "docker":
        from envharness.sandbox.daemon import LABEL, docker_client

        with docker_client() as client:
            ours = client.containers.list(all=True, filters={"label": f"{LABEL}={os.getpid()}"})
            found["containers"] = len(ours)
            found["processes"] += sum(len(container.top()["Processes"]) for container in ours)
    return found


def descendants(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return children + [below for child in children for below in descendants(child)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandbox", choices=pool.SANDBOXES, default="process")
    parser.add_argument("--episodes", type=int, default=10_000, help="of the endurance run")
    options = parser.parse_args()
    episodes(options.sandbox)
    for title, env in {"a 1 KB env": Room(), **real_envs()}.items():
        steps(options.sandbox, title, env)
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        return 0 if endurance(options.sandbox, options.episodes) else 1


if __name__ == "__main__":
    sys.exit(main())
