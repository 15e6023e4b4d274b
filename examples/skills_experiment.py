"""An agent class that reads skills, and an experiment that measures what they do for it.

The agent is a script, not an LLM: it retries blindly unless a skill warns it of that.
"""

import tempfile
from pathlib import Path

import envharness as eh

PROTOCOL = """
version: 1
name: A script that heeds its skills
env: migration
agents: [__main__:Heedful]
train: {split: train, tasks: 3, rollouts_per_task: 64}
evaluate: {split: test, tasks: 20}
"""


class Heedful:
    def __init__(self, seed):
        self.flaws = {"blind_retry": 0.4}
        self.script = eh.make("migration").scripted_agent(seed, self.flaws)

    def read_skills(self, skills):
        if any("without checking what was stored" in skill.content for skill in skills):
            self.flaws.clear()

    def act(self, observation):
        return self.script.act(observation)


with tempfile.TemporaryDirectory() as folder:
    Path(folder, "protocol.yaml").write_text(PROTOCOL)
    result = eh.experiment(Path(folder, "protocol.yaml"), out=Path(folder, "out"))
    for arm in result.training:
        titles = [skill.title for skill in eh.skills.read(arm.bank).skills]
        print(f"{arm.arm}: {arm.rollouts} rollouts taught {titles}")
    for pair in result.comparisons:
        print(f"{pair.arm} vs {pair.against}: {pair.success.value:+.0%}, {pair.verdict}")
