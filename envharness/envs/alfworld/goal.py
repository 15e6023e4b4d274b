"""A game's own PDDL goal, as a query."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from envharness.envs.alfworld.domain import DYNAMIC, STATIC, UnsupportedGame, parse_lists
from envharness.envs.alfworld.facts import UNEQUAL, Atom, Facts, Query, Row, compile_query

_SIGNATURES = STATIC | DYNAMIC


class Goal:
    """Atoms over existential variables. `constants` fill the places "$0", "$1" and so on."""

    def __init__(self, shape: "_Shape", constants: Row) -> None:
        self._shape, self._constants = shape, constants
        self.predicates = shape.predicates

    def is_met(self, facts: Facts) -> bool:
        return bool(self._shape.whole(facts, self._constants))

    def alternatives(self, facts: Facts, agent: str) -> list[tuple[Atom, ...]]:
        """Each set of changeable facts that would meet the goal."""
        shape = self._shape
        needs = [atom for atom in shape.atoms if atom.predicate in DYNAMIC]
        fixed = [atom for atom in shape.atoms if atom.predicate not in DYNAMIC]
        agents = tuple(name for name, kind in shape.kinds.items() if kind == "agent")
        query, scope = _compile_in_good_order(fixed, shape.places + agents)
        if not shape.kinds.keys() <= set(scope):
            raise UnsupportedGame("its goal has a variable that only changing facts describe")
        slots = [(atom.predicate, [scope.index(name) for name in atom.arguments]) for atom in needs]
        found = (
            tuple(sorted({Atom(name, tuple([row[i] for i in where])) for name, where in slots}))
            for row in query(facts, self._constants + (agent,) * len(agents))
        )
        return list(dict.fromkeys(found))


class _Shape:
    """A goal without its constants. The official games have six."""

    def __init__(self, text: str, constants: int) -> None:
        self.kinds: dict[str, str] = {}
        self.places = tuple(f"${index}" for index in range(constants))
        match parse_lists(text):
            case [[":goal", formula]]:
                self.atoms = list(self._flatten(formula, {}))
            case _:
                raise UnsupportedGame("its goal is not the last part of its problem")
        self.predicates = frozenset(atom.predicate for atom in self.atoms)
        self.whole, scope = _compile_in_good_order(self.atoms, self.places)
        if not self.kinds.keys() <= set(scope):
            raise UnsupportedGame("its goal has an unused variable")

    def _flatten(self, formula: Any, bound: dict[str, str]) -> Iterator[Atom]:
        match formula:
            case ["and", *parts]:
                for part in parts:
                    yield from self._flatten(part, bound)
            case ["exists", list(words), body] if words[1::3] == ["-"] * len(words[::3]):
                bound = dict(bound)
                for variable, kind in zip(words[::3], words[2::3], strict=False):
                    unique = bound[str(variable)] = f"{variable}#{len(self.kinds)}"
                    self.kinds[unique] = kind
                yield from self._flatten(body, bound)
            case ["not", ["=", str(left), str(right)]] if left in bound and right in bound:
                yield Atom(UNEQUAL, (bound[left], bound[right]))
            case [str(name), *words] if self._fits(name, words, bound):
                yield Atom(name, tuple(bound.get(word, word) for word in map(str, words)))
            case _:
                raise UnsupportedGame(f"its goal holds {str(formula)[:80]}")

    def _fits(self, predicate: str, words: list[Any], bound: dict[str, str]) -> bool:
        kinds = _SIGNATURES.get(predicate)
        if kinds is None or not len(kinds) == len(words) == len(set(map(str, words))):
            return False
        return all(
            kind.endswith("type")
            if word in self.places
            else self.kinds.get(bound.get(str(word), "")) == kind
            for word, kind in zip(words, kinds, strict=True)
        )


_shape = functools.lru_cache(maxsize=64)(_Shape)


def read_goal(text: str, types: set[str]) -> Goal:
    """The goal in `text`, which may name any of the object and receptacle `types`."""
    words = text.replace(")", " ) ").split()
    places = {word: "" for word in words if word in types}
    places = {word: f"${index}" for index, word in enumerate(places)}
    shape = _shape(" ".join([places.get(word, word) for word in words]), len(places))
    return Goal(shape, tuple(places))


def _compile_in_good_order(atoms: Sequence[Atom], scope: Row) -> tuple[Query, Row]:
    """Tests go before look-ups, and look-ups before scans, so that a query fails early."""
    known, pending, ordered = set(scope), list(atoms), []

    def cost(atom: Atom) -> int:
        if known.issuperset(atom.arguments):
            return 0
        if atom.predicate == UNEQUAL:
            return 4
        if atom.arguments[-1] in known:
            return 1 if atom.predicate == "objecttype" else 2
        return 3

    while pending:
        pending.remove(best := min(pending, key=cost))
        if cost(best) == 4:
            raise UnsupportedGame("its goal compares variables that nothing describes")
        ordered.append(best)
        known.update(best.arguments)
    return compile_query(ordered, scope)
