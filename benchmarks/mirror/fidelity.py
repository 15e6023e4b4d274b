"""Do agents score in the mirrored env as they do in production? See README.md."""

import argparse
import importlib
import json
import random
import sys
import tempfile
import time
from pathlib import Path

import envharness as eh
from envharness.agents.spec import AgentSpec
from envharness.core.stats import newcombe
from envharness.rollouts.loop import play_once

sys.path.insert(0, str(Path(__file__).parents[2]))
SETS = {"held_out": "benchmarks.held_out.productions", "practice": "benchmarks.mirror.practice"}
TASKS = 200


def episodes(env, agent, count, stream):
    """One stream of tasks and seeds for the logs, and another for the measurement."""
    rng, spec = random.Random(stream), AgentSpec.parse(agent)
    tasks = env.tasks()
    tasks = random.Random(0).sample(tasks, min(TASKS, len(tasks)))
    for number in range(count):
        seed, agent_seed = rng.getrandbits(31), rng.getrandbits(31)
        yield play_once(env, spec.build(env, agent_seed), tasks[number % len(tasks)], seed)


def as_chat(episode, with_task):
    """Messages and a verdict. It has no seed, and no word of which calls failed."""
    messages = [{"role": "user", "content": episode.first.text}]
    for number, turn in enumerate(episode.turns):
        action, reply = turn.action, turn.observation.text
        if action.message is None and episode.first.tools:
            function = {"name": action.name, "arguments": json.dumps(action.args)}
            call = {"id": f"call_{number}", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": reply})
        else:
            said = action.text if action.message is None else action.message
            messages.append({"role": "assistant", "content": said})
            messages += [{"role": "user", "content": reply}] if reply or not action.message else []
    chat = {"messages": messages, "success": episode.score.success}
    return chat | {"task_id": episode.task} if with_task else chat


def wins(env, agent, count):
    played = list(episodes(env, agent, count, "measured"))
    errors = [episode.error for episode in played if episode.error]
    if errors:
        print(f"{len(errors)} errors, which are left out: {errors[0]}", file=sys.stderr)
    return sum(e.outcome == "success" for e in played), len(played) - len(errors)


def measure(production, options, folder):
    log = folder / "production.jsonl"
    with production.build() as real:
        played = episodes(real, production.logged_agent, options.logged, "logged")
        chats = [as_chat(episode, options.task_ids) for episode in played if episode.score]
        log.write_text("".join(json.dumps(chat) + "\n" for chat in chats))
        started = time.process_time()
        result = eh.mirror(log, env=production.env, out=folder / "mirror")
        seconds = time.process_time() - started
        counts = result.explained
        shares = [
            n / max(counts.replies, 1) for n in (counts.replies_clean, counts.replies_mirrored)
        ]
        about = f"{result.replayed} | {shares[0]:.1%}, {shares[1]:.1%} | {seconds:.0f} s"
        with eh.load(result.stack) as mirrored:
            for who in ("logged", "other") if options.measured else ():
                agent = getattr(production, f"{who}_agent")
                clean = wins(mirrored.unwrapped, agent, options.measured // 4)
                actual, ours = (wins(env, agent, options.measured) for env in (real, mirrored))
                low, high = newcombe(*ours, *actual)
                rates = [won / played for won, played in (clean, actual, ours)]
                gap = f"{100 * (rates[2] - rates[1]):+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"
                row = [production.name, who, *(f"{100 * rate:.1f}" for rate in rates), gap, about]
                print(f"| {' | '.join(row)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", choices=SETS)
    parser.add_argument("--only", default="", help="only the sets whose names hold this")
    parser.add_argument("--logged", type=int, default=400, help="episodes in the log")
    parser.add_argument("--measured", type=int, default=2000, help="episodes for each rate")
    parser.add_argument("--task-ids", action="store_true", help="leave the tasks' ids in the log")
    parser.add_argument("--keep", type=Path, help="a folder for the logs and the stacks")
    options = parser.parse_args()
    print("| set | agent | clean | production | mirror | gap | replayed | explained | fit |")
    with tempfile.TemporaryDirectory() as scratch:
        for number, production in enumerate(
            importlib.import_module(SETS[options.sets]).PRODUCTIONS
        ):
            if options.only in production.name:
                folder = (options.keep or Path(scratch)) / str(number)
                folder.mkdir(parents=True)
                measure(production, options, folder)


if __name__ == "__main__":
    main()
