"""CPU time of a fresh game (build, load, reset and 50 steps) on each ALFWorld engine.

    python benchmarks/speed/alfworld_engine.py

The baseline is the official package as shipped, in this process: one `PddlEnv` under
`AlfredDemangler`, asked for `won` and the admissible commands, then `load`, `reset` and `step`.
Imports and building that one `PddlEnv` are not timed. The engines take turns on the same games
and commands, and must give the same text.
"""

import argparse
import random
import resource
import statistics
import time

import envharness as eh
from envharness.envs.alfworld.data import game_path, games_root
from envharness.envs.alfworld.official_process import new_engine

SPLIT = "valid_seen"
STEPS = 50
FAST_REPEATS = 10


def random_commands(task):
    env, rng = eh.make("alfworld", split=SPLIT), random.Random(task)
    observation, commands = env.reset(task), []
    for _ in range(STEPS):
        commands.append(rng.choice(observation.commands))
        observation = env.step(commands[-1]).observation
    return commands


def play(env, task, commands):
    env.reset(task)
    return [env.step(command).observation.text for command in commands]


def play_fast(task, commands):
    """A new env each time, so that the game is read and parsed again."""
    return play(eh.make("alfworld", split=SPLIT), task, commands)


def play_official(engine, task, commands):
    engine.load(str(game_path(games_root(None, SPLIT) / SPLIT, task)))
    engine.reset()
    return [engine.step(command)[0].feedback for command in commands]


def timed(function, *arguments):
    started = time.process_time()
    result = function(*arguments)
    return time.process_time() - started, result


def our_textworld_seconds(games):
    """Its child process is counted, start-up included."""

    def used():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    started = used()
    with eh.make("alfworld", split=SPLIT, engine="textworld") as env:
        for task, commands in games.items():
            play(env, task, commands)
    return (used() - started) / len(games)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=20)
    count = parser.parse_args().games
    tasks = random.Random(0).sample(eh.make("alfworld", split=SPLIT).tasks(), count)
    games = {task: random_commands(task) for task in tasks}
    engine, official, fast = new_engine(), [], []
    for task, commands in games.items():
        seconds, expected = timed(play_official, engine, task, commands)
        official.append(seconds)
        for _ in range(FAST_REPEATS):
            seconds, texts = timed(play_fast, task, commands)
            if texts != expected:
                raise SystemExit(f"The engines differ on {task}.")
            fast.append(seconds)
    baseline = statistics.mean(official)
    print(f"Mean CPU time of a fresh {STEPS}-step game, over {count} games")
    for name, seconds in [
        ("official, as shipped", baseline),
        ('engine="textworld"', our_textworld_seconds(games)),
        ('engine="fast"', statistics.mean(fast)),
    ]:
        print(f"{name:22}{seconds * 1000:10,.2f} ms{baseline / seconds:9,.1f} x")


if __name__ == "__main__":
    main()
