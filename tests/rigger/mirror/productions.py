"""Chat logs of a small bank, with faults that are known. None of the agents is an LLM."""

import json
import random

import envharness as eh
from benchmarks.mirror.fidelity import as_chat
from benchmarks.mirror.practice import Bank, Production, payer
from envharness.layers.spec import EnvSpec, StackSpec

BANK = "benchmarks.mirror.practice:Bank"
HASTY = payer(tries=2, checks=0.3, verifies=0.2)


def played(env, count, agent=HASTY):
    rng, tasks = random.Random(0), env.tasks()
    return [eh.play(env, agent, tasks[n % len(tasks)], rng.getrandbits(31)) for n in range(count)]


def write_log(path, episodes, with_task=False, drop=()):
    chats = [as_chat(episode, with_task) for episode in episodes]
    rows = [{key: value for key, value in chat.items() if key not in drop} for chat in chats]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def bank_log(folder, behave, count=120, agent=HASTY, env=Bank, **options):
    episodes = played(Production(env(), behave), count, agent)
    return write_log(folder / "production.jsonl", episodes, **options)


def mirrored(folder, behave, count=120, env=Bank, **options):
    log = bank_log(folder, behave, count, env=env, **options)
    return eh.mirror(log, env=f"{env.__module__}:{env.__name__}", out=folder / "mirror")


def bank_stack(*faults, **params):
    eh.register("bank", Bank)
    layer = {"rules": {"use": "mirrored_faults", "params": {"faults": list(faults), **params}}}
    return StackSpec(env=EnvSpec(name="bank"), layers=[layer])
