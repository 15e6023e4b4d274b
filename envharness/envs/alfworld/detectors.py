"""ALFWorld's failure modes, found from an episode's text alone.

An omission counts only if it is never made good: a container that is opened later, or a target
that is passed over for another, is no finding.
"""

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from envharness.core.protocols import Detector, Sighting
from envharness.core.records import Episode
from envharness.envs.alfworld.domain import Verb
from envharness.envs.alfworld.text import TREATMENT_WORDS, Task, sort_of
from envharness.envs.alfworld.trace import Moment, Refusal, Trace, traces_of

_IDLE_STEPS = 4
"""So many steps that look nowhere new mean that the agent has stopped searching."""
Finder = Callable[[Trace], Iterator[Sighting]]


def _refused(reason: Refusal) -> Finder:
    return lambda trace: (Sighting(m.step) for m in trace.moments if m.refusal is reason)


def _with_task(find: Callable[[Trace, Task], Iterator[Sighting]]) -> Finder:
    return lambda trace: find(trace, trace.task) if trace.task else iter(())


class _Deed(NamedTuple):
    step: int
    thing: str
    place: str


def _done(trace: Trace, verb: Verb) -> list[_Deed]:
    return [
        _Deed(moment.step, done.thing, done.place or "")
        for moment in trace.moments
        if (done := moment.report.done) and done.verb is verb and done.thing
    ]


def _deliveries(trace: Trace, task: Task) -> list[_Deed]:
    wanted = (task.target, task.destination)
    return [
        put for put in _done(trace, Verb.PUT) if (sort_of(put.thing), sort_of(put.place)) == wanted
    ]


def _found_enough(trace: Trace, task: Task) -> bool:
    had = {moment.held for moment in trace.moments} | {trace.memory.held}
    if task.number > 1:
        contents = trace.memory.contents
        had.update(*(contents[place] for place in contents if sort_of(place) == task.destination))
    return sum(sort_of(thing or "") == task.target for thing in had) >= task.number


def _walks_away(trace: Trace, moment: Moment, place: str, thing: str | None = None) -> bool:
    """Whether the agent goes on, and never tries anything on `place` (or on a `thing` there)."""
    later = trace.moments[moment.step :]
    commands = (m.command for m in later if m.command and m.command.verb is not Verb.GO)
    tried = any(c.place == place and thing in (None, sort_of(c.thing or "")) for c in commands)
    return not tried and any(view.place != place for m in later for view in m.report.views)


def _with_start(trace: Trace) -> list[Moment]:
    """After a Setup, the first observation shows a receptacle too."""
    shown = tuple(view.place for view in trace.start.views if view.contents is not None)
    held = trace.moments[0].held if trace.moments else None
    return [Moment(0, None, trace.start, held, None, shown), *trace.moments]


def _wrong_object(trace: Trace, task: Task) -> Iterator[Sighting]:
    for step, thing, _ in _done(trace, Verb.TAKE):
        if sort_of(thing) != task.target:
            yield Sighting(step, f"takes {thing}, but the target is {task.target}")


def _skipped_treatment(trace: Trace, task: Task) -> Iterator[Sighting]:
    if not task.treatment or any(
        verb is task.treatment and sort_of(thing) == task.target
        for verb, thing in trace.memory.treated
    ):
        return
    taken = {take.thing for take in _done(trace, Verb.TAKE)}  # A Setup may have treated others.
    for step, thing, _ in _deliveries(trace, task):
        if thing in taken:
            yield Sighting(step, f"it never managed to {TREATMENT_WORDS[task.treatment]} {thing}")


def _unopened_container(trace: Trace, task: Task) -> Iterator[Sighting]:
    searching, cited = not _found_enough(trace, task), set(trace.memory.contents)
    for moment in _with_start(trace):
        place = moment.command and moment.command.place
        if moment.refusal is Refusal.CLOSED and place in trace.memory.closed:
            yield Sighting(moment.step, f"{place} is closed")
        for view in moment.report.views if searching and not moment.held else ():
            if view.place not in cited and _walks_away(trace, moment, view.place):
                note = f"leaves {view.place} closed with the {task.target} still to find"
                yield Sighting(max(moment.step, 1), note)
            cited.add(view.place)


def _overlooked_target(trace: Trace, task: Task) -> Iterator[Sighting]:
    if _found_enough(trace, task):
        return
    for moment in _with_start(trace):
        if moment.held and sort_of(moment.held) != task.target and moment.step > 1:
            return  # From here on, it may believe that it has the target.
        for place, contents, _ in moment.report.views:
            targets = [thing for thing in contents or () if sort_of(thing) == task.target]
            in_place = sort_of(place) == task.destination and not task.treatment
            noticeable = targets and place in moment.new_places and not (moment.held or in_place)
            if noticeable and _walks_away(trace, moment, place, task.target):
                yield Sighting(max(moment.step, 1), f"{targets[0]} is there, and is never taken")


def _forgotten_second(trace: Trace, task: Task) -> Iterator[Sighting]:
    deliveries = _deliveries(trace, task)
    if task.number < 2 or not deliveries or _found_enough(trace, task):
        return
    step, first, _ = deliveries[0]
    later = trace.moments[step:]
    tries = (m.command.thing or "" for m in later if m.command and m.command.verb is Verb.TAKE)
    if len(later) < _IDLE_STEPS or any(sort_of(t) == task.target and t != first for t in tries):
        return
    if any(_overlooked_target(trace, task)):
        return
    for moment in _with_start(trace)[: step + 1]:
        for place, contents, _ in moment.report.views:
            for thing in contents or ():
                if sort_of(thing) == task.target and thing != first:
                    yield Sighting(step, f"it has seen {thing} at {place}, and never fetches it")
                    return
    memory = trace.memory
    unvisited = set(memory.room) - memory.contents.keys() - memory.closed
    if unvisited and not any(moment.new_places for moment in later[-_IDLE_STEPS:]):
        yield Sighting(step, f"it ends up looking nowhere new, with {len(unvisited)} places left")


def _split_pair(trace: Trace, task: Task) -> Iterator[Sighting]:
    last = {put.thing: put for put in _deliveries(trace, task)}
    places = sorted({put.place for put in last.values()})
    together = any(
        sum(sort_of(thing) == task.target for thing in trace.memory.contents.get(place, ())) > 1
        for place in places
    )
    if task.number == 2 and len(places) > 1 and not together:
        yield Sighting(max(last.values()).step, f"they are in {' and '.join(places)}")


class _Mode(NamedTuple):
    summary: str
    find: Finder
    blame: Literal["agent", "env"] = "agent"
    kind: Literal["cause", "symptom"] = "cause"


_MODES = {
    "wrong_object": _Mode(
        "The agent picks up an object that the task does not ask for.", _with_task(_wrong_object)
    ),
    "skipped_treatment": _Mode(
        "The agent delivers the target without heating, cooling or cleaning it.",
        _with_task(_skipped_treatment),
    ),
    "unopened_container": _Mode(
        "The agent leaves a container closed that it needs to search or to fill.",
        _with_task(_unopened_container),
    ),
    "forgotten_second": _Mode(
        "The agent delivers one of two objects, and does not go for the other.",
        _with_task(_forgotten_second),
    ),
    "overlooked_target": _Mode(
        "The agent is shown the target with its hands free, and walks away from it.",
        _with_task(_overlooked_target),
    ),
    "split_pair": _Mode(
        "The agent puts the two objects in different receptacles, where the game wants one.",
        _with_task(_split_pair),
    ),
    "wrong_verb": _Mode(
        "The agent words an action in a way that this game does not accept, such as `put` for "
        "`move`.",
        _refused(Refusal.WRONG_VERB),
    ),
    "unseen_reference": _Mode(
        "The agent goes for an object that it has never seen there, or a place not in the room.",
        _refused(Refusal.UNSEEN),
    ),
    "acted_from_afar": _Mode(
        "The agent acts on a receptacle without going to it first.", _refused(Refusal.FROM_AFAR)
    ),
    "hands_full": _Mode(
        "The agent tries to take an object while it holds another.", _refused(Refusal.HANDS_FULL)
    ),
    "invalid_action": _Mode(
        "The agent gives a command that is malformed, or that makes no sense where it stands.",
        _refused(Refusal.OTHER),
        kind="symptom",
    ),
    "shared_location": _Mode(
        'A sensible `go to` gets "Nothing happens.", because the receptacle shares a location '
        "with the one that the agent is at.",
        _refused(Refusal.SHARED_LOCATION),
        blame="env",
    ),
}

# By identity, for as long as the episode lives: records are frozen, but cannot be hashed.
_found: dict[int, dict[str, list[Sighting]]] = {}


def _find(mode: str, episode: Episode) -> Sequence[Sighting]:
    """The first detector to ask runs them all, on one reading of the episode."""
    if (key := id(episode)) not in _found:
        found: dict[str, list[Sighting]] = {}
        for trace in traces_of(episode):
            for name, how in _MODES.items():
                for seen in how.find(trace):
                    found.setdefault(name, []).append(Sighting(trace.offset + seen.step, seen.note))
        _found[key] = found
        weakref.finalize(episode, _found.pop, key, None)
    return tuple(_found[key].get(mode, ()))


DETECTORS = tuple(
    Detector(name, mode.summary, functools.partial(_find, name), mode.blame, mode.kind)
    for name, mode in _MODES.items()
)
