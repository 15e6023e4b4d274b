"""Bring your own env and agent, and rig the env against the agent's weakness."""

import random

import envharness as eh


class Safe(eh.Env):
    """Dial each digit of the code in turn."""

    max_steps = 20

    def tasks(self):
        return ["1234", "9071", "5580"]

    def reset(self, task=None, seed=0):
        self.task, self.dialled = self.resolve_task(task), 0
        self.text = "The safe is shut."
        return self.observe()

    def step(self, action):
        is_right = action.text == f"dial {self.task[self.dialled]}"
        self.dialled += is_right
        self.text = "Click." if is_right else self.no_effect_text
        won = self.score().success
        return eh.Step(observation=self.observe(), reward=won, terminated=won, refused=not is_right)

    def observe(self):
        commands = [f"dial {digit}" for digit in range(10)]
        return eh.Observation(text=self.text, goal=f"Dial {self.task}", commands=commands)

    def score(self):
        return eh.Score(success=self.dialled == len(self.task))


class Impatient:
    """A script, not an LLM. When nothing happens, it may start kicking the safe."""

    def __init__(self, seed):
        self.rng, self.clicks, self.is_angry = random.Random(seed), 0, False

    def act(self, observation):
        self.clicks += observation.text == "Click."
        self.is_angry |= observation.text == "Nothing happens." and self.rng.random() < 0.5
        return "kick" if self.is_angry else f"dial {observation.goal.split()[1][self.clicks]}"


if __name__ == "__main__":  # So that `envrigger run own_env:Safe` can import this file.
    eh.check_env(Safe())
    result = eh.rig(Safe(), agent=Impatient, tasks=2, out="runs/safe")
    for task in result.results:
        if won := task.accepted:
            change = f"{task.baseline} became {won.measured}"
            print(f"{task.task}: {change} with {won.proposal} ({won.mode})")
