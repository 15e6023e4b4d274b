"""Plays every ground truth several times over, and prints the memory in use after each round."""

import time

import psutil

import envharness as eh

ROUNDS = 5


def main():
    env = eh.make("bfcl", split="all")
    for number in range(1, ROUNDS + 1):
        started, wins, refused = time.process_time(), 0, 0
        for task in env.tasks():
            env.reset(task)
            steps = [env.step(action) for action in env.solve()]
            wins += env.score().success
            refused += sum(step.refused for step in steps)
        megabytes = psutil.Process().memory_info().rss / 1e6
        seconds = time.process_time() - started
        print(
            f"Round {number}: {wins} wins, {refused} refused, {seconds:.1f} s, {megabytes:.0f} MB"
        )


if __name__ == "__main__":
    main()
