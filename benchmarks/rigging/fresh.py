"""Measures a rig's result again, on seeds that the rig never used."""

import json
from collections import defaultdict

import envharness as eh

LOW, HIGH = 0.3, 0.7


def fresh_rates(out, agent, rollouts, **what):
    """Each task's success rate. `what` is an env with its tasks, or a stack."""
    eh.run(**what, agent=agent, out=out, rollouts=rollouts, seed=12345)
    won = defaultdict(list)
    with (out / "episodes.jsonl").open() as lines:
        for record in map(json.loads, lines):
            won[record["task"]].append(record["outcome"] == "success")
    return {task: sum(results) / len(results) for task, results in won.items()}


def in_band(rates):
    return sum(LOW <= rate <= HIGH for rate in rates.values())
