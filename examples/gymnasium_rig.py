"""Wrap FrozenLake, diagnose an agent in it, rig it, and train on the result as a vector env."""

import random

import gymnasium

import envharness as eh

ROUTE = {0: "down", 4: "down", 8: "right", 9: "down", 13: "right", 14: "right"}


class Skater:
    """A script, not an LLM. Once a move has not worked, it may keep pushing at the edge."""

    def __init__(self, seed):
        self.rng, self.place, self.is_stuck = random.Random(seed), None, False

    def act(self, observation):
        place = int(observation.text) if observation.text.isdigit() else self.place
        self.is_stuck |= place == self.place and self.rng.random() < 0.5
        self.place = place
        return "up" if self.is_stuck else ROUTE.get(place, "left")


lake = eh.from_gymnasium(
    gymnasium.make("FrozenLake-v1", is_slippery=False),
    actions=["left", "down", "right", "up"],
    goal="Cross the lake without falling into a hole.",
)
rigged = eh.rig(lake, agent=Skater, out="runs/lake")
for task in rigged.results:
    print(f"{task.baseline} became {task.accepted.measured} with {task.accepted.proposal}")

eh.run(stack="runs/lake", agent=Skater, rollouts=20, out="runs/lake-played")
print(eh.diagnose("runs/lake-played").findings[0].summary)

eh.register_gymnasium("RiggedLake-v0", "runs/lake")
lakes = gymnasium.make_vec("RiggedLake-v0", num_envs=4)
lakes.reset(seed=0)
print(lakes.step(["down"] * 4)[0])
lakes.close()
