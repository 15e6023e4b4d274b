"""A toy env with a layer that gives its answer away, and scripts that learn. None is an LLM."""

import random

import envharness as eh
from envharness.layers.catalog import GENERAL_COMPONENTS

LEVERS = ["left", "right", "top", "bottom"]
WEATHER = ["It rains.", "It snows.", "It hails.", "It thaws."]
TELLTALE = """
from envharness import Rules

class Telltale(Rules):
    def filter_observation(self, observation, state):
        return observation.model_copy(update={"text": f"{observation.text} {self.params['says']}"})
"""


def right_lever(number):
    return int(number) * 7 % 11 % 4


class Vault(eh.Env):
    """One of four levers opens it. The vault's number says which, to one who knows the rule."""

    max_steps = 1

    def __init__(self, split="train"):
        self.first, self.pulled = {"train": 0, "test": 100}[split], ""

    def tasks(self):
        return [f"vault {self.first + n}" for n in range(40)]

    def reset(self, task=None, seed=0):
        self.task, self.pulled, self.steps_taken = self.resolve_task(task), "", 0
        return self.observe()

    def observe(self):
        commands = [f"pull {lever}" for lever in LEVERS]
        return eh.Observation(text=f"This is {self.task} .", goal="Open it.", commands=commands)

    def step(self, action):
        self.pulled = action.text
        won = self.score().success
        reply = self.observe().model_copy(update={"text": "Open." if won else "A bell rings."})
        return eh.Step(observation=reply, terminated=won, truncated=self.count_step())

    def solve(self):
        return [] if self.score().success else [eh.Action(text=self.answer())]

    def answer(self):
        return f"pull {LEVERS[right_lever(self.task.split()[1])]}"

    def score(self):
        return eh.Score(success=self.pulled == self.answer())

    @classmethod
    def recognises(cls, episode):
        return False

    @classmethod
    def detectors(cls):
        def rang(episode):
            return [eh.Sighting(1)] if "bell" in episode.turns[0].observation.text else []

        return [eh.Detector("rang_the_bell", "The agent pulls a lever that rings the bell.", rang)]

    @classmethod
    def components(cls):
        def telltale(env, strength):
            says = WEATHER[right_lever(env.task.split()[1])]
            return [{"rules": {"use": "telltale", "params": {"says": says}}}]

        return [eh.Component("telltale", "The weather is told.", ("rang_the_bell",), telltale)]


eh.register("vault", Vault)
ONLY_TELLTALE = {"rig.withhold": [component.name for component in GENERAL_COMPONENTS]}


class Stairs(eh.Env):
    """At each landing one door leads on, and the other ends the climb. It has no solver."""

    @staticmethod
    def way_up(task):
        return random.Random(task).choices(["left", "right"], k=12 if "tall" in task else 2)

    def tasks(self):
        return [f"{height} {n}" for height in ("short", "tall") for n in range(10)]

    def task_type(self, task):
        return task.split()[0]

    def reset(self, task=None, seed=0):
        self.task, self.taken, self.steps_taken = self.resolve_task(task), [], 0
        return self.observe()

    def observe(self):
        text = f"Landing {len(self.taken)} of the {self.task} stairs."
        return eh.Observation(text=text, goal="Climb.", commands=["left", "right"])

    def step(self, action):
        self.taken.append(action.text)
        has_fallen = self.taken != self.way_up(self.task)[: len(self.taken)]
        return eh.Step(observation=self.observe(), terminated=has_fallen or self.score().success)

    def score(self):
        return eh.Score(success=self.taken == self.way_up(self.task))


eh.register("landings", Stairs)


class Hall(eh.Env):
    """Fetch the key from its far end, and come back."""

    max_steps = 12

    def reset(self, task=None, seed=0):
        self.place, self.has_key, self.steps_taken = 0, False, 0
        return self.observe()

    def observe(self):
        commands = ["go on", "go back", "take key", "drop key", "oil door", "hum tune"]
        return eh.Observation(text=f"You are at {self.place}.", commands=commands)

    def step(self, action):
        self.place = min(2, max(0, self.place + {"go on": 1, "go back": -1}.get(action.text, 0)))
        if action.name in ("take", "drop"):
            self.has_key = action.name == "take" and self.place == 2
        won = self.score().success
        return eh.Step(observation=self.observe(), terminated=won, truncated=self.count_step())

    def score(self):
        return eh.Score(success=self.has_key and self.place == 0)

    def solve(self):
        if self.has_key:
            return ["go back"] * self.place
        return [*["go on"] * (2 - self.place), "take key", "go back", "go back"]


class Student:
    """Guesses until it is shown a skill, and then knows the rule."""

    def __init__(self, seed):
        self.rng, self.has_learnt = random.Random(seed), False

    def read_skills(self, skills):
        self.has_learnt = bool(skills)

    def act(self, observation):
        choice = self.learnt_choice(observation.text) if self.has_learnt else None
        return f"pull {LEVERS[self.rng.randrange(4) if choice is None else choice]}"

    def learnt_choice(self, text):
        return right_lever(text.split()[3])


class Cheat(Student):
    """All that it learns is to read the weather."""

    def learnt_choice(self, text):
        return next((n for n, cue in enumerate(WEATHER) if cue in text), None)


def without_times(result):
    rounds = [each.model_dump() for each in result.rounds]
    for each in rounds:
        for cost in each["cost"].values():
            del cost["seconds"]
    return rounds


def interrupted_everywhere(evolve):
    """Calls it until it ends, interrupting each call in the first stage that is new to it."""
    seen = []

    def progress(stage, done, total):
        if done and stage not in seen:
            seen.append(stage)
            raise KeyboardInterrupt

    while True:
        try:
            return evolve(progress=progress), seen
        except KeyboardInterrupt:
            continue
