"""Reads a `game.tw-pddl` file into what the fast engine plays."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json

from envharness.core.errors import InputError
from envharness.envs.alfworld.domain import (
    DELETED,
    DYNAMIC,
    STATIC,
    Domain,
    Treatment,
    UnsupportedGame,
    read_domain,
)
from envharness.envs.alfworld.facts import Facts, Link
from envharness.envs.alfworld.goal import Goal, read_goal
from envharness.envs.alfworld.grammar import Grammar, read_grammar

MAX_GAME_BYTES = 16_000_000
_HEAD = re.compile(r"\s*\(define\s*\(problem [^()]*\)\s*\(:domain alfred\)\s*")
_SIGNATURES = STATIC | DYNAMIC
_NAMED_KINDS = ("object", "receptacle", "location")
Columns = list[tuple[str, ...]]


class GameFile(NamedTuple):
    pddl_domain: str
    grammar: str
    pddl_problem: str


def read_game_file(path: Path) -> GameFile:
    fix = "Fetch the games again with `envrigger data alfworld`."
    try:
        if path.stat().st_size > MAX_GAME_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_GAME_BYTES:,} bytes for a game.")
        data = from_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {fix}") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}. {fix}") from None
    match data:
        case {"pddl_domain": str(domain), "grammar": str(grammar), "pddl_problem": str(problem)}:
            return GameFile(domain, grammar, problem)
    raise InputError(f"{path} is not a game: it needs {', '.join(GameFile._fields)}. {fix}")


@dataclass(frozen=True)
class Game:
    """All that never changes in a game. Any number of worlds and threads may share one."""

    domain: Domain
    grammar: Grammar
    goal: Goal
    start: Facts
    agent: str
    start_location: str
    location_of: dict[str, str]
    """Each receptacle's location, in the order that the opening text lists them."""
    type_of: dict[str, str]
    """The PDDL type of each object and receptacle."""

    def treatment_at(self, receptacle: str) -> Treatment | None:
        return self.domain.treatments.get(self.type_of.get(receptacle, ""))

    def accepts(self, receptacle: str, thing: str) -> bool:
        containers = self.start.links["cancontain"].get(self.type_of.get(thing, ""), ())
        return self.type_of.get(receptacle) in containers


def parse_game(file: GameFile) -> Game:
    """Raises `UnsupportedGame` for anything that the official engine might read differently."""
    domain = read_domain(file.pddl_domain)
    grammar, task = read_grammar(file.grammar, domain.verbs)
    objects, init, goal = _sections(file.pddl_problem)
    declared = _declarations(objects)
    tables = _tables(init)
    used = _used_ids(tables, declared)
    names = _names(used)
    rename = names.__getitem__

    facts = Facts({}, {}, {name: rank for rank, name in enumerate(names.values())}, task)
    functions: dict[str, dict[str, str]] = {}
    for predicate, kinds in (_SIGNATURES | DELETED).items():
        columns = tables.get(predicate) or [(), ()]
        if len(kinds) == 1:
            facts.flags[predicate] = set(map(rename, columns[0]))
        elif predicate == "cancontain":  # The largest table, and nothing lists it.
            facts.links[predicate] = _group(zip(*columns, strict=True))
        else:
            pairs = [(names[a], names[b]) for a, b in sorted(set(zip(*columns, strict=True)))]
            facts.links[predicate] = _group(pairs)
            if predicate in ("objecttype", "receptacletype", "receptacleatlocation", "atlocation"):
                functions[predicate] = dict(pairs)
                if len(functions[predicate]) < len(pairs):
                    raise UnsupportedGame(f"it gives one thing two values of {predicate}")

    if len(declared["agent"]) != 1 or not functions["atlocation"]:
        raise UnsupportedGame("it does not have exactly one agent, in one place")
    if "holds" in tables or "holdsany" in tables:
        raise UnsupportedGame("its agent starts with something in hand")
    [(agent, location)] = functions["atlocation"].items()
    return Game(
        domain,
        grammar,
        read_goal(goal, declared["otype"] | declared["rtype"]),
        facts,
        agent,
        location,
        functions["receptacleatlocation"],
        functions["objecttype"] | functions["receptacletype"],
    )


def _sections(problem: str) -> tuple[str, str, str]:
    """The insides of :objects and :init, and all of :goal."""
    if ";" in problem:
        problem = re.sub(r";.*", "", problem)
    head, _, rest = problem.lower().partition("(:objects")
    objects, _, rest = rest.partition("(:init")
    init, _, goal = rest.partition("(:goal")
    parts = [part.rstrip() for part in (objects, init, goal)]
    if not (problem.isascii() and _HEAD.fullmatch(head) and all(p.endswith(")") for p in parts)):
        raise UnsupportedGame("its problem is not laid out as :objects, :init and :goal")
    return parts[0][:-1], parts[1][:-1], "(:goal " + parts[2][:-1]


def _declarations(objects: str) -> dict[str, set[str]]:
    words = objects.split()
    if len(words) % 3 or set(words[1::3]) != {"-"}:
        raise UnsupportedGame("its objects are not declared one at a time")
    declared: dict[str, set[str]] = defaultdict(set)
    for identifier, kind in zip(words[::3], words[2::3], strict=True):
        declared[kind].add(identifier)
    if sum(map(len, declared.values())) != len(set(words[::3])):
        raise UnsupportedGame("it declares one thing with two kinds")
    return declared


def _tables(init: str) -> dict[str, Columns]:
    """The initial facts: for each predicate, a column for each argument."""
    *facts, rest = init.split(")")
    rows = defaultdict(list)
    try:
        for words in map(str.split, facts):
            rows[words[0]].append(words)
    except IndexError:
        raise UnsupportedGame("its initial facts have nested brackets") from None
    tables = {}
    for opening, table in rows.items():
        kinds = _SIGNATURES.get(opening[1:]) if opening.startswith("(") else None
        if kinds is None or set(map(len, table)) != {len(kinds) + 1}:
            raise UnsupportedGame(f"it starts with the fact {' '.join(table[0])[:80]})")
        tables[opening[1:]] = list(zip(*table, strict=True))[1:]
    if rest.strip():
        raise UnsupportedGame("its initial facts have unbalanced brackets")
    return tables


def _used_ids(tables: dict[str, Columns], declared: dict[str, set[str]]) -> dict[str, set[str]]:
    """The ids of each kind that some fact mentions. The official engine numbers only these."""
    used: dict[str, set[str]] = defaultdict(set)
    for predicate, columns in tables.items():
        for kind, column in zip(_SIGNATURES[predicate], columns, strict=True):
            used[kind].update(column)
    for kind, identifiers in used.items():
        if strays := identifiers - declared[kind]:
            raise UnsupportedGame(f"it uses {min(strays)[:80]!r} as a {kind} without declaring it")
    return used


def _names(used: dict[str, set[str]]) -> dict[str, str]:
    """What ALFWorld calls each id, in id order. Things of a sort are numbered from the last."""
    named = set().union(*(used[kind] for kind in _NAMED_KINDS))
    names = {name: name for name in sorted(set().union(*used.values()))}
    counts: dict[str, int] = {}
    for identifier in reversed(names):
        sort, bar, _ = identifier.partition("_bar_")
        if bool(bar) != (identifier in named) or (bar and not sort.isalnum()):
            raise UnsupportedGame(f"the id {identifier[:80]!r} is not in ALFRED's form")
        if bar:
            if "basin" in identifier:
                sort += "basin"
            counts[sort] = number = counts.get(sort, 0) + 1
            names[identifier] = f"{sort} {number}"
    return names


def _group(pairs: Iterable[tuple[str, str]]) -> Link:
    firsts = defaultdict(list)
    for first, second in pairs:
        firsts[second].append(first)
    return dict(zip(firsts, map(tuple, firsts.values()), strict=True))
