"""Plays the same walks on both engines, and compares text, admissible commands and `won`.

    python benchmarks/alfworld/differential.py --put-data FOLDER

The official transcripts are cached, so a run resumes, and comparing again takes seconds.
"""

import argparse
import gzip
import hashlib
import json
import random
import sys
from collections import Counter
from pathlib import Path

from envharness.envs.alfworld.data import game_path, games_root
from envharness.envs.alfworld.domain import TREATMENTS
from envharness.envs.alfworld.env import AlfWorld
from envharness.envs.alfworld.game import read_game_file
from envharness.envs.alfworld.official import OfficialEngine
from envharness.envs.alfworld.solver import Route, solve
from envharness.envs.alfworld.text import sort_of

WANDERING_STEPS = 30


def walk(world, rng, wandering=WANDERING_STEPS):
    """Commands that seek out the rare cases, then win, then go on for two steps."""
    used, commands, once_valid = Counter(), [], []

    def play(command):
        once_valid.append(rng.choice(world.commands))
        used[first_word(command)] += 1
        commands.append(command)
        world.step(command)

    def play_rarest():
        play(
            min(world.commands, key=lambda c: (used[first_word(c)] * (c[:2] != "go"), rng.random()))
        )

    errands = [share_a_location, treat, treat, slice_something, use_a_lamp, take_a_double]
    for errand in rng.sample(errands, len(errands)):
        if len(commands) >= wandering:
            break
        for command in errand(world, rng):
            play(command)
        play(min(world.commands, key=lambda c: (used[first_word(c)], rng.random())))
        play(invalid(world, rng, once_valid))
    while len(commands) < wandering:
        play(invalid(world, rng, once_valid)) if rng.random() < 0.2 else play_rarest()
    for command in solve(world) or []:
        play(command)
    play("look")
    play(rng.choice(world.commands))
    return commands


def first_word(command):
    return command.strip().partition(" ")[0]


def fetch(world, rng, wanted):
    """Take one of `wanted`, first putting down what is held."""
    choices = [
        (thing, place)
        for place in world.game.location_of
        for thing in world.contents(place)
        if thing in wanted and thing in world.facts.flags["pickupable"]
    ]
    if not choices or world.held in wanted:
        return
    route = Route.start(world)
    if held := world.held:
        takers = [place for place in world.game.location_of if world.game.accepts(place, held)]
        if not takers:
            return
        route = route.put(held, rng.choice(takers))
    yield from route.take(*rng.choice(choices)).commands()


def share_a_location(world, rng):
    groups = [g for g in world.facts.links["receptacleatlocation"].values() if len(g) > 1]
    if not groups:
        return
    group = rng.choice(groups)
    yield from fetch(world, rng, {thing for place in group for thing in world.contents(place)})
    for place in rng.sample(group, 2):
        yield f"go to {place}"
    if held := world.held:
        yield from Route.start(world).put(held, rng.choice(group)).commands()
    yield "look"


def treat(world, rng):
    for treatment in rng.sample(TREATMENTS, 2):
        appliances = [r for r in world.game.location_of if world.game.treatment_at(r) is treatment]
        if appliances:
            yield from fetch(world, rng, world.facts.flags[treatment.needs])
        if appliances and (held := world.held):
            appliance = rng.choice(appliances)
            route = Route.start(world).go(appliance).then(treatment.verb, held, appliance)
            yield from [*route.commands(), f"examine {held}"]


def slice_something(world, rng):
    food = sorted(thing for thing in world.facts.flags["sliceable"] if world.places_of(thing))
    if not food:
        return
    yield from fetch(world, rng, {t for t in world.game.type_of if sort_of(t).endswith("knife")})
    thing = rng.choice(food)
    yield f"go to {rng.choice(world.places_of(thing))}"
    yield f"slice {thing} with {world.held}"
    yield from fetch(world, rng, {thing})
    yield f"examine {thing}"


def use_a_lamp(world, rng):
    for lamp in sorted(world.facts.flags["toggleable"])[:1]:
        yield from [f"go to {place}" for place in world.places_of(lamp)[:1]]
        yield from [f"examine {lamp}", f"use {lamp}", f"use {lamp}"]


def take_a_double(world, rng):
    doubles = {thing for thing in world.game.type_of if len(world.places_of(thing)) > 1}
    yield from fetch(world, rng, doubles)
    if world.held in doubles:
        yield from [f"go to {place}" for place in world.places_of(world.held)[:1]]
        yield from ["inventory", "look"]


def invalid(world, rng, once_valid):
    """Mostly near misses. A few turn out to be valid."""
    valid, anything = rng.choice(world.commands), rng.choice(sorted(world.game.type_of))
    thing, place = world.held or anything, rng.choice(world.receptacles_here() or [anything])
    near = rng.choice(world.contents(place) or [anything])
    return rng.choice(
        [
            *("", "help", "xyzzy", "{r}", "#intro#", "go to caf\N{SNOWMAN} 1"),
            *(valid.upper(), f" {valid}\n", f"{valid}.", valid.replace(" ", "  ")),
            *(f"put {thing} in/on {place}", f"move {thing} to {place}", f"go to {place}"),
            *(f"{verb} {thing} with {place}" for verb in ("heat", "cool", "clean")),
            *(f"{verb} {near}" for verb in ("examine", "use", "open", "go to")),
            *(f"take {near} from {place}", f"open {place}", f"close {place}"),
            *rng.choices(once_valid, k=4),
        ]
    )


def record(official, file, commands):
    """What the official engine shows after the reset and after each command."""
    official.reset(file)
    shown = [[official.text, official.commands, official.won]]
    for command in commands:
        official.step(command)
        shown.append([official.text, official.commands, official.won])
    return {"version": 1, "commands": commands, "shown": shown}


def differences(env, task, transcript):
    """Each step at which `env` departs from a transcript."""
    found = []
    env.reset(task)
    for command, expected in zip([None, *transcript["commands"]], transcript["shown"], strict=True):
        observation = env.observe() if command is None else env.step(command).observation
        shown = [observation.text, observation.commands, env.score().success]
        if shown != expected:
            found.append({"task": task, "command": command, "fast": shown, "official": expected})
    return found


def coverage(transcript):
    counts = Counter(games=1, steps=len(transcript["commands"]))
    counts["won"] = int(any(won for _, _, won in transcript["shown"]))
    for command, (text, _, _) in zip(transcript["commands"], transcript["shown"][1:], strict=True):
        counts["refused" if text == "Nothing happens." else first_word(command)] += 1
        counts["look with things beside"] += "Next to it, you see a " in text
    return counts


def games(data, put_data, train):
    """A seeded order, so that a part of a run is a fair sample."""
    chosen = []
    sources = [(data, "valid_seen"), (data, "valid_unseen"), (data, "train")]
    for folder, split in sources + [(put_data, "valid_unseen")] * bool(put_data):
        env = AlfWorld(split, data=folder)
        tasks = random.Random(0).sample(env.tasks(), train) if split == "train" else env.tasks()
        chosen += [
            (env, task, game_path(games_root(folder, split) / split, task)) for task in tasks
        ]
    return random.Random(0).sample(chosen, len(chosen))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the games; by default $ALFWORLD_DATA")
    parser.add_argument("--put-data", help="the unseen games in the `put` grammar")
    parser.add_argument("--train", type=int, default=300, help="how many training games")
    parser.add_argument("--stock", action="store_true", help="TextWorld without our caches")
    parser.add_argument("--cached-only", action="store_true", help="skip games not yet recorded")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/envharness/transcripts")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    official, totals = OfficialEngine(stock=options.stock), Counter(differences=0)
    for env, task, path in games(options.data, options.put_data, options.train):
        key = hashlib.sha256(path.read_bytes()).hexdigest()[:20]
        cached = options.cache / f"{key}{'-stock' * options.stock}.json.gz"
        if not cached.exists():
            if options.cached_only:
                continue
            env.reset(task)
            commands = walk(env.hidden_world(), random.Random(f"{key}{options.stock}"))
            transcript = record(official, read_game_file(path), commands)
            cached.with_suffix(".partial").write_bytes(
                gzip.compress(json.dumps(transcript).encode())
            )
            cached.with_suffix(".partial").replace(cached)
        transcript = json.loads(gzip.decompress(cached.read_bytes()))
        found = differences(env, task, transcript)
        totals.update(coverage(transcript), differences=len(found))
        for difference in found[:1]:
            print(json.dumps(difference), file=sys.stderr, flush=True)
    official.close()
    print(json.dumps(dict(sorted(totals.items())), indent=1))
    return int(totals["differences"] > 0 or not totals["games"])


if __name__ == "__main__":
    sys.exit(main())
