"""Measures whether Experience pays on `audit`, with the scripted agent: no LLM plays.

    python benchmarks/audit/experience.py

A bank is learnt on training tasks and then frozen. Each arm plays all the test tasks.
"""

import tempfile
from pathlib import Path

import envharness as eh
from envharness.experiments.results import written
from envharness.experiments.statistics import Attempt, compare, score

TRAINING_TASKS, LIMITS = 32, (80, 40)


def attempts(out, **settings):
    eh.run("audit", split="test", agent="scripted", out=out, **settings)
    return {(e.task, 0): Attempt(e.score.success, len(e.turns)) for e in eh.read_run(out)}


def main(folder):
    bank = {"workspace": "inline", "bank": folder / "audit.bank"}
    eh.run(
        "audit", agent="scripted", tasks=TRAINING_TASKS, learn=True, out=folder / "learn", **bank
    )
    arms = {"no workspace": {}, "empty bank": {"workspace": "inline"}, "learnt bank": bank}
    print(
        "| step limit | arm | success, % | steps | steps against no workspace |\n"
        + "|---" * 5
        + "|"
    )
    for limit in LIMITS:
        played = {
            arm: attempts(folder / f"{arm}-{limit}", max_steps=limit, **settings)
            for arm, settings in arms.items()
        }
        for arm, own in played.items():
            scores, gain = score(own, [0]), compare(own, played["no workspace"], [0])
            cells = written(scores.success, 100), written(scores.steps)
            print(f"| {limit} | {arm} | {' | '.join(cells)} | {written(gain.steps, signed=True)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
