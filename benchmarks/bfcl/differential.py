"""Plays the same calls in the `bfcl` env and in BFCL's own harness, and compares all that follows.

Usage: python -m benchmarks.bfcl.differential [--tasks N] [--kinds NAME,NAME]
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import envharness as eh
from benchmarks.bfcl.plays import KINDS, as_replies, play_of
from envharness.envs.bfcl.solver import as_actions
from envharness.envs.bfcl.tasks import all_tasks

FROM_A_SET = re.compile(r"Must be one of \{|Invalid fields for update")


def in_envharness(env, task, turns):
    seen = env.reset(task.id)
    texts, tools = [seen.text], [seen.tools]
    for action in as_actions(turns):
        step = env.step(action)
        if not step.terminated or step.observation.text:
            texts.append(step.observation.text)
        if step.observation.tools != tools[-1]:
            tools.append(step.observation.tools)
        if step.terminated or step.truncated:
            break
    won = env.score().success
    reason = None if won else env.explain_score().reason.partition("\n")[0]
    offered = [[tool.model_dump() for tool in listed] for listed in tools]
    return {"won": won, "reason": reason, "texts": texts, "tools": offered}


def in_bfcl(plays, logs=None):
    """`plays` holds a kind, a task and the calls of each turn."""
    rows = [
        {"task": task.id, "replies": as_replies(turns, task), "with_tools": kind == "ground_truth"}
        for kind, task, turns in plays
    ]
    with tempfile.TemporaryDirectory() as folder:
        given, results = Path(folder, "plays.json"), Path(folder, "results.json")
        given.write_text(json.dumps(rows))
        command = [sys.executable, Path(__file__).with_name("official.py"), given, results]
        subprocess.run(command + (["--logs", logs] if logs else []), check=True)
        return json.loads(results.read_text())


def differences(ours, theirs):
    found = [key for key in ("won", "reason") if ours[key] != theirs[key]]
    if list(map(_unordered, ours["texts"])) != list(map(_unordered, theirs["texts"])):
        found.append("texts")
    if "tools" in theirs:
        keys = ("name", "description", "parameters")
        tools = [[{k: t["function"][k] for k in keys} for t in each] for each in theirs["tools"]]
        found += ["tools"] if tools != ours["tools"] else []
    return found


def _unordered(text):
    """BFCL lists a set in the order of its process's hashes."""
    return sorted(text) if FROM_A_SET.search(text) else text


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--tasks", type=int, default=800)
    parser.add_argument("--kinds", default=",".join(KINDS))
    args = parser.parse_args()
    tasks = random.Random(0).sample(list(all_tasks().values()), args.tasks)
    env, total = eh.make("bfcl", split="all"), Counter()
    print("| Play | Plays | Wins in BFCL | Same verdict and reason | Same texts and tools |")
    print("|---|---|---|---|---|")
    for kind in args.kinds.split(","):
        plays, counts = [(kind, task, play_of(kind, task)) for task in tasks], Counter()
        for (_, task, turns), theirs in zip(plays, in_bfcl(plays), strict=True):
            found = differences(in_envharness(env, task, turns), theirs)
            counts.update(
                plays=1,
                wins=int(theirs["won"]),
                verdicts=int(not {"won", "reason"} & set(found)),
                texts=int(not {"texts", "tools"} & set(found)),
            )
            if found:
                print(f"{kind} of {task.id} differs in: {', '.join(found)}", file=sys.stderr)
        print(f"| {kind} | {' | '.join(map(str, counts.values()))} |", flush=True)
        total.update(counts)
    print(f"| all | {' | '.join(map(str, total.values()))} |")
    return 0 if total["plays"] == total["verdicts"] else 1


if __name__ == "__main__":
    sys.exit(main())
