"""Two rounds of `evolve`, in which an agent learns skills on original and rigged tasks.

The agent is a script, not an LLM: it retries blindly unless a skill warns it of that.
"""

import tempfile

import envharness as eh


class Heedful:
    def __init__(self, seed):
        self.flaws = {"blind_retry": 0.4}
        self.script = eh.make("migration").scripted_agent(seed, self.flaws)

    def read_skills(self, skills):
        if any("without checking what was stored" in skill.content for skill in skills):
            self.flaws.clear()

    def act(self, observation):
        return self.script.act(observation)


SMALL = {
    "survey.tasks": 8,
    "rig.tasks": 0,
    "mix.stacks": 2,
    "audit.stacks": 1,
    "evaluate.test": {"split": "test", "tasks": 20},
}

with tempfile.TemporaryDirectory() as out:
    result = eh.evolve("migration", agent=Heedful, rounds=2, episodes=64, settings=SMALL, out=out)
    for each in result.rounds:
        success = each.scores["test"].success.value
        print(f"round {each.round}: {success:.0%}, with new stacks {each.stacks.added}")
    print({trend.mode: trend.change for trend in result.modes}, "flagged:", result.flagged)
