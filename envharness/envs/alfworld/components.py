"""Layers that exercise each ALFWorld flaw.

Strength sets how many opportunities for the flaw arise, from one to four. Each component tries
arrangements of the room until a rehearsal by the flawless agent wins and meets that many.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from envharness.core.env import Env
from envharness.core.errors import InputError
from envharness.core.protocols import Component
from envharness.envs.alfworld.domain import UnsupportedGame
from envharness.envs.alfworld.flaws import ATTENTION, Flaw
from envharness.envs.alfworld.priors import look_alikes
from envharness.envs.alfworld.stage import Rehearsal, Stage
from envharness.envs.alfworld.text import read_task, sort_of

MOST_OPPORTUNITIES = 4
_SPARE_STEPS = 8
"""Left over in a rehearsal, for what Rules will cost."""
_LONG_ENOUGH = 100
Layers = list[dict[str, Any]]
Arrange = Callable[[Stage, int], Iterator[Stage]]
"""Arrangements to try, given how many opportunities are wanted."""


class _Addition(NamedTuple):
    layers: Layers
    opportunities: int


AddRules = Callable[[Stage, Rehearsal, int], _Addition]
"""Rules that add up to so many opportunities to an arrangement."""


def _hidden(stage: Stage, wanted: int) -> Iterator[Stage]:
    return (stage.gathered(hideout).finish() for hideout in stage.hideouts())


def _as_it_is_or_hidden(stage: Stage, wanted: int) -> Iterator[Stage]:
    yield stage
    yield from _hidden(stage, wanted)


def _hidden_if_treated(stage: Stage, wanted: int) -> Iterator[Stage]:
    return _hidden(stage, wanted) if stage.task.treatment else iter(())


def _shut_away(stage: Stage, wanted: int) -> Iterator[Stage]:
    for hideout in filter(stage.world.is_closed, stage.hideouts()):
        earlier = list(filter(stage.world.is_closed, stage.before(hideout)))
        # A closed destination is one more opportunity, so also try with one fewer.
        for kept in dict.fromkeys(min(len(earlier), max(wanted - n, 0)) for n in (1, 2)):
            yield stage.gathered(hideout).finish(leave_open=earlier[kept:])


def _cluttered(stage: Stage, wanted: int) -> Iterator[Stage]:
    game, size = stage.world.game, wanted * ATTENTION - 1
    for hideout in stage.hideouts():
        crowded = stage.gathered(hideout)
        for thing in stage.movable():
            there = crowded.world.contents(hideout)
            if sort_of(thing) == stage.task.target:
                continue
            if len(there) < size and game.accepts(hideout, thing):
                crowded.move(thing, hideout)
            elif len(there) > size + 1 and thing in there:
                takers = [p for p in stage.order if p != hideout and game.accepts(p, thing)]
                crowded.move(thing, takers[-1] if takers else hideout)
        yield crowded.finish()


def _with_decoys(stage: Stage, wanted: int) -> Iterator[Stage]:
    sorts, game = look_alikes(stage.task.target), stage.world.game
    decoys = [thing for thing in stage.movable() if sort_of(thing) in sorts]
    for hideout in stage.hideouts() if decoys else ():
        baited, spare, traps = stage.gathered(hideout), list(decoys), 0
        earlier = stage.before(hideout)
        for place in earlier:
            there = [thing for thing in spare if thing in baited.world.contents(place)]
            fitting = there or [thing for thing in spare if game.accepts(place, thing)]
            if fitting and traps < wanted:
                traps += 1
                spare.remove(fitting[0])
                baited.move(fitting[0], place)
                continue
            for thing in there:
                later = [p for p in stage.order if p not in earlier and game.accepts(p, thing)]
                baited.move(thing, later[-1] if later else place)
        if traps:
            yield baited.finish()


def _scattered(stage: Stage, wanted: int) -> Iterator[Stage]:
    hideouts = stage.hideouts() if stage.task.number == 2 else []
    for hideout in hideouts:
        apart = stage.gathered(hideout)
        apart.move(stage.targets()[0], hideouts[0])
        yield apart.finish()


def _with_a_placement(stage: Stage, wanted: int) -> Iterator[Stage]:
    """A task that needs no placement gets one: the agent starts with its hands full."""
    plain = stage.rehearse(_LONG_ENOUGH)
    if plain and plain.opportunities[Flaw.WRONG_VERB]:
        yield stage
        return
    for thing in stage.movable():
        if sort_of(thing) != stage.task.target:
            burdened = stage.copy()
            burdened.take(thing)
            yield burdened.finish()


def _lids(stage: Stage, rehearsal: Rehearsal, missing: int) -> _Addition:
    """Every surface that holds a target, then those that are searched first."""
    world = stage.world
    surfaces = [place for place in stage.order if place not in world.facts.flags["openable"]]
    holding = {place for target in stage.targets() for place in world.places_of(target)}
    lids = [place for place in surfaces if place in holding]
    added = len(set(lids).intersection(rehearsal.searched))
    more = [place for place in surfaces if place in rehearsal.searched and place not in holding]
    more = [place for place in more if sort_of(place) != stage.task.destination]
    more = more[: max(missing - added, 0)]
    layers = [_use("alfworld_lids", receptacles=lids + more)] if lids or more else []
    return _Addition(layers, added + len(more))


def _fumbling(*verbs: str) -> AddRules:
    def add(stage: Stage, rehearsal: Rehearsal, missing: int) -> _Addition:
        times = max(missing, 1)
        return _Addition([_use("alfworld_fumbles", verbs=list(verbs), times=times)], times)

    return add


def _use(name: str, **params: Any) -> dict[str, Any]:
    return {"rules": {"use": name, "params": params}}


def _stage_of(env: Env) -> Stage | None:
    from envharness.envs.alfworld.env import AlfWorld  # It offers these components.

    base = env.unwrapped
    if not isinstance(base, AlfWorld) or not (task := read_task(goal := base.observe().goal)):
        return None
    try:
        return Stage(base.hidden_world(), task, goal)
    except UnsupportedGame:
        return None


def _component(
    name: str,
    summary: str,
    modes: tuple[Flaw, ...],
    arrange: Arrange,
    add_rules: AddRules | None = None,
) -> Component:
    def build(env: Env, strength: float) -> Layers | None:
        if not 0 < strength <= 1:
            raise InputError(f"A strength must be above 0 and at most 1, not {strength!r}.")
        wanted = math.ceil(strength * MOST_OPPORTUNITIES)
        start = _stage_of(env)
        best, least_miss = None, math.inf
        for stage in arrange(start, wanted) if start else ():
            if not (rehearsal := stage.rehearse(env.max_steps - _SPARE_STEPS)):
                continue
            count = rehearsal.opportunities[modes[0]]
            layers: Layers = [{"setup": stage.commands}] if stage.commands else []
            if add_rules:
                rules, added = add_rules(stage, rehearsal, wanted - count)
                layers, count = layers + rules, count + added
            if layers and count and abs(count - wanted) < least_miss:
                best, least_miss = layers, abs(count - wanted)
            if least_miss == 0:
                break
        return best

    return Component(name, summary, tuple(mode.value for mode in modes), build)


COMPONENTS = (
    _component(
        "shut_away",
        "Shuts every target in a container, behind other closed ones.",
        (Flaw.UNOPENED_CONTAINER,),
        _shut_away,
    ),
    _component(
        "lids",
        "Puts lids on open surfaces, the target's among them.",
        (Flaw.UNOPENED_CONTAINER,),
        _as_it_is_or_hidden,
        _lids,
    ),
    _component(
        "decoys",
        "Puts look-alikes of the target where an agent looks first.",
        (Flaw.WRONG_OBJECT,),
        _with_decoys,
    ),
    _component(
        "clutter",
        "Gathers the targets in one receptacle, and crowds it with other objects.",
        (Flaw.OVERLOOKED_TARGET,),
        _cluttered,
    ),
    _component(
        "long_search",
        "Moves the targets to where an agent looks late.",
        (Flaw.UNSEEN_REFERENCE, Flaw.LOOP),
        _hidden,
    ),
    _component(
        "container_trips",
        "Moves the targets so that the task takes several trips to containers.",
        (Flaw.ACTED_FROM_AFAR,),
        _hidden,
    ),
    _component(
        "late_treatment",
        "Puts a long search between reading the task and heating, cooling or cleaning.",
        (Flaw.SKIPPED_TREATMENT,),
        _hidden_if_treated,
    ),
    _component(
        "scatter",
        "Leaves one of two targets in plain sight, and moves the others away.",
        (Flaw.FORGOTTEN_SECOND,),
        _scattered,
    ),
    _component(
        "slippery_take",
        "The first tries at taking an object fail.",
        (Flaw.LOOP,),
        _as_it_is_or_hidden,
        _fumbling("take"),
    ),
    _component(
        "slippery_placement",
        "The first tries at putting an object down fail.",
        (Flaw.WRONG_VERB,),
        _with_a_placement,
        _fumbling("move", "put"),
    ),
)
