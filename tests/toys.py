"""Small envs and agents for tests."""

import os
import random
import time

import envharness as eh


class Corridor(eh.Env):
    """Walk right to the end. The text holds a seeded number, so a dropped seed shows."""

    max_steps = 12

    def __init__(self, length=3):
        self.length = length

    def tasks(self):
        return ["a", "b", "c"]

    def reset(self, task=None, seed=0):
        self.task, self.position = self.resolve_task(task), 0
        self.rng = random.Random(f"{self.task}{seed}")
        return self._see(f"Task {self.task}: reach {self.length}.")

    def _see(self, text):
        self.seen = eh.Observation(
            text=f"{text} Noise {self.rng.randrange(1000)}.",
            goal=f"Reach {self.length}.",
            commands=["left", "look", "right"],
            tools=[eh.Tool(name="right")],
        )
        return self.seen

    def step(self, action):
        move = {"left": -1, "look": 0, "right": 1}.get(action.text)
        if move is None:
            return eh.Step(observation=self._see("Nothing happens."), refused=True)
        self.position = max(0, self.position + move)
        won = self.score().success
        return eh.Step(observation=self._see(f"At {self.position}."), reward=won, terminated=won)

    def observe(self):
        return self.seen

    def score(self):
        return eh.Score(success=self.position >= self.length)

    def state(self):
        return {"position": self.position}


eh.register("corridor", Corridor)


class ManyTasks(Corridor):
    def tasks(self):
        return [*map(str, range(200)), "b", *map(str, range(200, 300))]


class Always:
    def __init__(self, action="right", seed=0):
        self.action = action

    def act(self, observation):
        return self.action


class Script:
    def __init__(self, *actions):
        self.actions = iter(actions)

    def act(self, observation):
        return next(self.actions)


class Walker:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def act(self, observation):
        return self.rng.choice(observation.commands or ["wait", "submit"])


class SlowWalker(Walker):
    def act(self, observation):
        print("an agent may print")
        time.sleep(0.01)
        return super().act(observation)


class DiesOnTaskB(Always):
    def act(self, observation):
        if observation.text.startswith("Task b"):
            os._exit(7)
        return "right"


def episode(*steps, id="e", won=None, task="", first="Start.", **fields):
    """Steps are (action, reply). A reply that starts with "!" is a refusal."""
    turns = [
        eh.core.records.Turn(
            action=eh.Action.of(action),
            observation=eh.Observation(text=reply.removeprefix("!")),
            refused=reply.startswith("!"),
        )
        for action, reply in steps
    ]
    score = None if won is None else eh.Score(success=won)
    seen = eh.Observation(text=first) if isinstance(first, str) else first
    return eh.Episode(id=id, task=task, first=seen, turns=turns, score=score, **fields)


def timeless(episodes):
    return {e.id: e.model_copy(update={"seconds": 0}) for e in episodes}
