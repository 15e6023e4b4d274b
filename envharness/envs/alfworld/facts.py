"""What is true in a game, and conjunctive queries over it. Goals and grammars both use them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from envharness.envs.alfworld.domain import DELETED, DYNAMIC

Row = tuple[str, ...]
"""The values of the variables in scope, in order."""
Link = dict[str, tuple[str, ...]]
"""A binary predicate: for each second argument, its first arguments in the official order."""


@dataclass(slots=True)
class Facts:
    """Entities go by the names that the agent reads, such as "mug 2"."""

    flags: dict[str, set[str]]
    links: dict[str, Link]
    rank: dict[str, int]
    """The official engine lists things in the order of their PDDL ids."""
    task: str
    """The sentence that states the task."""

    def copy(self) -> "Facts":
        """A copy to play on. It shares what no action changes."""
        flags, links = dict(self.flags), dict(self.links)
        for name in _CHANGING_FLAGS:
            flags[name] = set(flags[name])
        for name in _CHANGING_LINKS:
            links[name] = dict(links[name])
        return Facts(flags, links, self.rank, self.task)

    def link(self, predicate: str, first: str, second: str) -> None:
        link = self.links[predicate]
        link[second] = tuple(sorted({*link.get(second, ()), first}, key=self.rank.__getitem__))

    def unlink(self, predicate: str, first: str, second: str) -> None:
        link = self.links[predicate]
        if first in (firsts := link.get(second, ())):
            link[second] = tuple([other for other in firsts if other != first])


_CHANGING_FLAGS = [name for name, kinds in (DYNAMIC | DELETED).items() if len(kinds) == 1]
_CHANGING_LINKS = [name for name, kinds in (DYNAMIC | DELETED).items() if len(kinds) == 2]
UNEQUAL = "!="


class Atom(NamedTuple):
    predicate: str
    arguments: tuple[str, ...]


Query = Callable[[Facts, Row], list[Row]]
"""Every way to extend a row so that the atoms hold."""
_Stage = Callable[[Facts, list[Row]], list[Row]]


def compile_query(atoms: Sequence[Atom], scope: Row) -> tuple[Query, Row]:
    """The query, and the scope of its results: `scope`, then new variables as they appear."""
    stages = []
    for atom in atoms:
        slots = [scope.index(name) if name in scope else None for name in atom.arguments]
        stages.append(_stage(atom.predicate, slots))
        scope += tuple(name for name in atom.arguments if name not in scope)

    def query(facts: Facts, row: Row) -> list[Row]:
        rows = [row]
        for stage in stages:
            if not (rows := stage(facts, rows)):
                break
        return rows

    return query, scope


def _stage(name: str, slots: list[int | None]) -> _Stage:
    """One atom. `slots` says where in a row each argument is, or None if it is still free."""
    match slots:
        case [int(i), int(j)] if name == UNEQUAL:
            return lambda _, rows: [row for row in rows if row[i] != row[j]]
        case [int(i)]:
            return lambda facts, rows: [row for row in rows if row[i] in facts.flags[name]]
        case [None]:
            return lambda facts, rows: [
                (*row, value)
                for row in rows
                for value in sorted(facts.flags[name], key=facts.rank.__getitem__)
            ]
        case [int(i), int(j)]:
            return lambda facts, rows: [
                row for row in rows if row[i] in facts.links[name].get(row[j], ())
            ]
        case [None, int(j)]:
            return lambda facts, rows: [
                (*row, first) for row in rows for first in facts.links[name].get(row[j], ())
            ]
        case [int(i), None]:
            return lambda facts, rows: [
                (*row, second)
                for row in rows
                for first, second in _pairs(facts, name)
                if first == row[i]
            ]
    return lambda facts, rows: [row + pair for row in rows for pair in _pairs(facts, name)]


def _pairs(facts: Facts, name: str) -> list[tuple[str, str]]:
    pairs = [(first, second) for second, firsts in facts.links[name].items() for first in firsts]
    rank = facts.rank
    return sorted(pairs, key=lambda pair: (rank[pair[0]], rank[pair[1]]))
