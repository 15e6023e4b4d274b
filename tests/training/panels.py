"""A short `evolve` of the drilled model's weights."""

import envharness as eh
from tests.training.support import Drill

SETTINGS = {
    "grpo.tasks_per_update": 4,
    "grpo.group": 3,
    "grpo.save_every": 1,
    "survey.tasks": 4,
    "rig.rollouts": 8,
    "rig.withhold": ["renamed_verb"],
    "mix.stacks": 3,
    "audit.stacks": 2,
    "audit.rollouts": 2,
}


class Panels(Drill):
    """With enough tasks to hold some out."""

    def tasks(self):
        return [f"{colour} {n}" for colour in self._COLOURS for n in range(5)]

    def observe(self):
        return super().observe().model_copy(update={"goal": f"light {self.task.split()[0]}"})

    def score(self):
        return eh.Score(success=self._pressed == self.task.split()[0])

    def solve(self):
        return [] if self.score().success else [eh.Action(text=f"press {self.task.split()[0]}")]


eh.register("panels", Panels)


def evolve(model, out, **more):
    arguments = {"rounds": 2, "episodes": 40, "designer": "random", "concurrency": 1, **more}
    return eh.evolve("panels", agent=f"hf:{model}", out=out, settings=SETTINGS, **arguments)
