"""Counts where things are in the training games, and writes the scripted agent's priors.

python benchmarks/alfworld/learn_priors.py
"""

import json
from collections import Counter, defaultdict

from envharness.envs.alfworld.env import AlfWorld
from envharness.envs.alfworld.priors import PRIORS_FILE
from envharness.envs.alfworld.text import sort_of


def learn(env):
    found, could = Counter(), Counter()
    closed, instances = Counter(), Counter()
    fits_in, at_destination = defaultdict(set), []
    for task in env.tasks():
        env.reset(task)
        world, state = env.hidden_world(), env.state()
        places = {sort_of(place): place for place in world.game.location_of}
        things = {sort_of(t): t for t in world.game.type_of if t not in world.game.location_of}
        pairs = set()
        for place in world.game.location_of:
            pairs |= {(sort_of(thing), sort_of(place)) for thing in world.contents(place)}
            instances[sort_of(place)] += 1
            closed[sort_of(place)] += world.is_closed(place)
        for sort in {sort for sort, _ in pairs}:
            for place in places:
                if world.game.accepts(places[place], things[sort]):
                    fits_in[sort].add(place)
                if (sort, place) == (state["target"], state["destination"]):
                    at_destination.append((sort, place, (sort, place) in pairs))
                else:
                    could[sort, place] += 1
                    found[sort, place] += (sort, place) in pairs
    found_in = defaultdict(dict)
    for (sort, place), count in sorted((+found).items()):
        found_in[sort][place] = round(count / could[sort, place], 4)
    expected = sum(found_in[sort].get(place, 0) for sort, place, _ in at_destination)
    return {
        "version": 1,
        "in_destination": round(sum(there for _, _, there in at_destination) / expected, 3),
        "closed": {sort: round(n / instances[sort], 2) for sort, n in sorted((+closed).items())},
        "found_in": {sort: found_in[sort] for sort in sorted(found_in)},
        "fits_in": {sort: sorted(fits_in[sort]) for sort in sorted(fits_in)},
    }


def a_row_a_line(table, indent=" "):
    rows = [
        f"{indent}{json.dumps(key)}: "
        + (a_row_a_line(row, "  ") if key in ("found_in", "fits_in") else json.dumps(row))
        for key, row in table.items()
    ]
    return "{\n" + ",\n".join(rows) + f"\n{indent[1:]}}}"


if __name__ == "__main__":
    PRIORS_FILE.write_text(a_row_a_line(learn(AlfWorld("train"))) + "\n")
    print(f"Wrote {PRIORS_FILE}")
