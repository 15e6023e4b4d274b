"""Compiles a game's own grammar into functions that word its commands and replies."""

import functools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from envharness.envs.alfworld.domain import PREDICATES, UnsupportedGame, Verb
from envharness.envs.alfworld.facts import UNEQUAL, Atom, Facts, Query, Row, compile_query

Render = Callable[[Facts, Row], str]
Scope = dict[str, str]
"""The variables of a row, in order, with their kinds."""


class _Signature(NamedTuple):
    named: str
    """What a command names, in the order that `Grammar.commands` takes them."""
    bound: str
    """The row that a reply is rendered from."""
    unbound: str = ""
    """Parameters of the PDDL action that we do not keep, so a grammar may not read them."""


_SIGNATURES = {
    Verb.LOOK: _Signature("", "a l"),
    Verb.INVENTORY: _Signature("", "a"),
    Verb.HELP: _Signature("", "a"),
    Verb.EXAMINE_RECEPTACLE: _Signature("r", "a r"),
    Verb.EXAMINE_OBJECT: _Signature("o", "a o"),
    Verb.GO: _Signature("r", "a lstart lend r"),
    Verb.OPEN: _Signature("r", "a l r"),
    Verb.CLOSE: _Signature("r", "a l r"),
    Verb.TAKE: _Signature("o r", "a l o r"),
    Verb.PUT: _Signature("o r", "a l o r", "ot rt"),
    Verb.CLEAN: _Signature("o r", "a l o r"),
    Verb.HEAT: _Signature("o r", "a l o r"),
    Verb.COOL: _Signature("o r", "a l o r"),
    Verb.USE: _Signature("o", "a l o", "r"),
    Verb.SLICE: _Signature("co ko", "a l co ko"),
}
_KINDS = {"a": "agent", "l": "location", "r": "receptacle", "o": "object", "c": "object"}
_KINDS["k"] = "object"

_PART = re.compile(
    r'\s*(?:grammar\s*::\s*"""(?P<rules>.*?)"""\s*;'
    r'|action\s+(?P<action>\w+)\s*\{\s*template\s*::\s*"(?P<template>[^"]*)"\s*;'
    r'\s*feedback\s*::\s*"(?P<feedback>[^"]*)"\s*;'
    r'(?:\s*grammar\s*::\s*"""(?P<own_rules>.*?)"""\s*;)?\s*\})\s*',
    re.DOTALL,
)
_LITERAL = r'[^;|"<>\[\]#{}\t\\]+'
_SYMBOL = re.compile(
    r"\[\{(?P<item>[^|\[\]{}\n]+?) *\| *(?P<given>[^;|{}\n\[\]#]+)\}\]"
    r"|\{(?P<expression>[^|\[\]{}\n<>#]+)\}"
    rf"|#(?P<rule>[\w()/!\-, .]+)#|(?P<literal>{_LITERAL})"
)
_ATOM = re.compile(r"\s*(\w+)\((\w+): ?(\w+)(?:, ?(\w+): ?(\w+))?\)\s*")
_TASK = re.compile(rf'Your task is to: {_LITERAL}(?=")')
_TASK_MARK = "Your task is to: (the game's own)"
# Every variable in it is bound, and the action's precondition makes it true.
_GO_TARGET = "[{r.name | receptacleatlocation(r:receptacle, lend:location)}]"
_MAX_DEPTH = 20


@dataclass(frozen=True)
class Grammar:
    intro: Render
    commands: dict[Verb, Callable[..., str]]
    replies: dict[Verb, Render]


def read_grammar(text: str, verbs: frozenset[Verb]) -> tuple[Grammar, str]:
    """The grammar and the task's sentence. Games differ only in that, so they share the rest."""
    if task := _TASK.search(text):
        return _compile(text[: task.start()] + _TASK_MARK + text[task.end() :], verbs), task[0]
    return _compile(text, verbs), ""


@functools.lru_cache(maxsize=8)
def _compile(text: str, verbs: frozenset[Verb]) -> Grammar:
    rules: dict[str, Any] = {}
    actions = {}
    for part in _scan(_PART, text):
        try:
            rules.update(json.loads(part["rules"] or part["own_rules"] or "{}"))
        except (ValueError, TypeError, RecursionError):
            raise UnsupportedGame("its grammar's rules are not plain JSON") from None
        if part["action"]:
            actions[part["action"].lower()] = part
    commands, replies = {}, {}
    for verb in verbs:
        if verb not in actions:
            raise UnsupportedGame(f"its grammar has no words for {verb}")
        named, bound, unbound = (names.split() for names in _SIGNATURES[verb])
        commands[verb] = _command(actions[verb]["template"], named)
        scope = {name: _KINDS[name[0]] for name in bound}
        replies[verb] = _Compiler(rules, unbound).text(actions[verb]["feedback"], scope)
    _refuse_ambiguity(commands)
    return Grammar(_Compiler(rules, []).text("#intro#", {}), commands, replies)


def _scan(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    position = 0
    while position < len(text):
        if not (match := pattern.match(text, position)):
            raise UnsupportedGame(f"its grammar holds {text[position : position + 60]!r}")
        position = match.end()
        yield match


def _command(template: str, named: list[str]) -> Callable[..., str]:
    plain = template.replace(_GO_TARGET, "{r}")
    valid = re.fullmatch(r"\w[\w /]*(\{\w+\}([\w /]+\{\w+\})?)?(?<! )", plain)
    if not valid or sorted(re.findall(r"\{(\w+)\}", plain)) != sorted(named):
        raise UnsupportedGame(f"its grammar has the command {template!r}")
    return plain.format(**{name: f"{{{index}}}" for index, name in enumerate(named)}).format


def _refuse_ambiguity(commands: dict[Verb, Callable[..., str]]) -> None:
    """Of two actions with one wording, the official engine takes the first that it grounds."""
    samples = {
        command(*(_KINDS[name[0]] for name in _SIGNATURES[verb].named.split()))
        for verb, command in commands.items()
    }
    if len(samples) < len(commands):
        raise UnsupportedGame("its grammar gives two actions the same command")


class _Compiler:
    """Each piece of text becomes a format string over the row if it can, or else a function."""

    def __init__(self, rules: dict[str, Any], unbound: list[str]) -> None:
        self._rules, self._unbound = rules, unbound
        self._depth = 0

    def text(self, text: str, scope: Scope) -> Render:
        return _as_function(self._sequence(text, scope))

    def _sequence(self, text: str, scope: Scope) -> str | Render:
        if text == _TASK_MARK:
            return lambda facts, _: facts.task
        if _TASK_MARK in text or re.search(r"^\s*//", text, re.MULTILINE):
            raise UnsupportedGame(f"its grammar holds {text[:60]!r}")
        # The official parser takes leading white space for a comment.
        pieces = [self._symbol(symbol, scope) for symbol in _scan(_SYMBOL, text.lstrip())]
        calls = [piece for piece in pieces if not isinstance(piece, str)]
        results = iter(range(len(scope), len(scope) + len(calls)))
        form = "".join(p if isinstance(p, str) else f"{{{next(results)}}}" for p in pieces)
        fill = form.format
        if len(calls) == 1:
            only = calls[0]
            return only if len(pieces) == 1 else lambda facts, row: fill(*row, only(facts, row))
        if calls:
            return lambda facts, row: fill(*row, *[call(facts, row) for call in calls])
        return form

    def _symbol(self, symbol: re.Match[str], scope: Scope) -> str | Render:
        if symbol["rule"]:
            return self._rule(symbol["rule"], scope)
        if symbol["expression"]:
            return _expression(symbol["expression"], scope)
        if symbol["item"]:
            return self._listing(symbol["item"], symbol["given"], scope)
        return symbol["literal"]

    def _rule(self, name: str, scope: Scope) -> str | Render:
        """The first alternative whose condition holds."""
        alternatives = self._rules.get(name)
        if self._depth > _MAX_DEPTH or not isinstance(alternatives, list):
            raise UnsupportedGame(f"its grammar's rule {name!r} is missing or recursive")
        self._depth += 1
        choices: list[tuple[Query, Render]] = []
        for alternative in alternatives:
            match alternative:
                case {"rhs": str(text), "condition": str(condition)} if condition:
                    choices.append((self._query(condition, scope)[0], self.text(text, scope)))
                case {"rhs": str(text)} if not alternative.get("condition"):
                    last = self._sequence(text, scope)
                    self._depth -= 1
                    return _first_that_holds(choices, _as_function(last)) if choices else last
                case _:
                    break
        raise UnsupportedGame(f"its grammar's rule {name!r} has no default")

    def _listing(self, item: str, given: str, scope: Scope) -> Render:
        query, inner = self._query(given, scope)
        form = self._sequence(item if item.startswith("#") else f"{{{item}}}", inner)
        words = [
            self._rule(f"list_{name}", {}) for name in ("empty", "separator", "last_separator")
        ]
        if not isinstance(form, str) or not all(isinstance(word, str) for word in words):
            raise UnsupportedGame(f"its grammar's list of {item!r} has conditions inside")
        empty, separator, last_separator = map(str, words)
        fill = form.format

        def listing(facts: Facts, row: Row) -> str:
            items = [fill(*found) for found in query(facts, row)]
            if len(items) < 2:
                return items[0] if items else empty
            last = items.pop()
            return separator.join(items) + last_separator + last

        return listing

    def _query(self, condition: str, scope: Scope) -> tuple[Query, Scope]:
        atoms, inner = [], dict(scope)
        for text in condition.split("&"):
            match = _ATOM.fullmatch(text)
            words = [word for word in match.groups() if word] if match else [""]
            names, kinds = tuple(words[1::2]), tuple(words[2::2])
            if PREDICATES.get(words[0]) != kinds or len(set(names)) < len(names):
                raise UnsupportedGame(f"its grammar asks about {text.strip()!r}")
            atoms.append(Atom(words[0], names))
            for name, kind in zip(names, kinds, strict=True):
                if name in self._unbound or inner.get(name, kind) != kind:
                    raise UnsupportedGame(f"its grammar reads the variable {name!r}")
                if name not in inner:
                    # The official engine never gives two variables the same value.
                    atoms += [Atom(UNEQUAL, (name, old)) for old in inner if inner[old] == kind]
                    inner[name] = kind
        return compile_query(atoms, tuple(scope))[0], inner


def _expression(text: str, scope: Scope) -> str:
    """A format string for a sum of names, articles and quoted words. A name is never empty."""
    form = ""
    for term in re.sub(r"^(\w+\.name) or \w+\.id$", r"\1", text).split("+"):
        variable, _, field = (term := term.strip()).partition(".")
        if re.fullmatch(r"'[^'\\]*'", term):
            form += term[1:-1]
        elif scope.get(variable) not in ("object", "receptacle", "location"):
            raise UnsupportedGame(f"its grammar prints {term!r}")
        elif field == "name":
            form += f"{{{list(scope).index(variable)}}}"
        elif field in ("indefinite", "definite"):
            form += "a" if field == "indefinite" else "the"
        else:
            raise UnsupportedGame(f"its grammar prints {term!r}")
    return form


def _as_function(piece: str | Render) -> Render:
    if not isinstance(piece, str):
        return piece
    fill = piece.format
    return lambda _, row: fill(*row)


def _first_that_holds(choices: list[tuple[Query, Render]], default: Render) -> Render:
    def choose(facts: Facts, row: Row) -> str:
        for query, render in choices:
            if query(facts, row):
                return render(facts, row)
        return default(facts, row)

    return choose
