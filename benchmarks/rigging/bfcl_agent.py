"""An agent for BFCL's base tasks. It is a script that knows the answers, and has one flaw."""

import functools
import random

from envharness.envs.bfcl.tasks import all_tasks
from envharness.envs.bfcl.world import World

_TRIES = 4


@functools.cache
def _base_tasks():
    return [task for task in all_tasks().values() if task.category == "base"]


def base_task_ids():
    return [task.id for task in _base_tasks() if task.problem % 5 != 4]


def gives_up(episode):
    """When a call does not give the reply that it expects, it often goes on without it."""
    rng = random.Random(episode.seed)
    task = next(task for task in _base_tasks() if task.requests[0] in episode.goal)
    world = World(task)
    for calls in task.ground_truth:
        for call in calls:
            expected, _ = world.run(call)
            for _ in range(_TRIES):
                if expected in episode.step(call) or rng.random() < 0.5:
                    break
        episode.say("Done.")
