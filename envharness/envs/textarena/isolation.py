"""Gives each episode a copy of its game's code, which shares nothing with the rest of the process.

The games seed and draw from the global `random`, print, and keep state in their modules. A copy
imports a generator of its own in place of that module, so a seed still gives TextArena's puzzle.
"""

import builtins
import copy
import functools
import importlib.util
import random
import threading
from collections.abc import Iterator
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import textarena
from textarena.envs.registration import ENV_REGISTRY

from envharness.envs.textarena.word_data import offline_nltk

_WORD_LISTS = "textarena.envs.utils.word_lists"
_SLOW_TO_MAKE = ("RushHour", "Sokoban", "Sudoku")
"""A puzzle may take seconds. After that these draw nothing, so episodes can share their code."""
_NLTK_LOCK = threading.Lock()
"""NLTK loads a corpus at its first use, in a way that two threads cannot share."""


def new_game(name: str, seed: int) -> Any:
    """The game with none of TextArena's wrappers, and reset."""
    if name.startswith(_SLOW_TO_MAKE):
        return copy.deepcopy(_kept_game(name, seed))
    return _made_game(name, seed)


@functools.lru_cache(maxsize=256)
def _kept_game(name: str, seed: int) -> Any:
    return _made_game(name, seed)


def _made_game(name: str, seed: int) -> Any:
    spec = ENV_REGISTRY[name]
    module, _, class_name = spec.entry_point.partition(":")
    generator = _Generator(seed)
    state = functools.partial(_State, generator)
    stand_ins = {
        "random": generator,
        "textarena": SimpleNamespace(**vars(textarena) | {"SinglePlayerState": state}),
    }
    with _NLTK_LOCK:
        game = getattr(_private_copy(module, stand_ins), class_name)(**spec.kwargs)
    game.reset(num_players=1, seed=seed)
    return game


class _Generator(random.Random):
    """It stands in for the module, which also has the class."""

    Random = random.Random


class _State(textarena.SinglePlayerState):  # type: ignore[misc]
    def __init__(self, generator: random.Random, seed: int, **settings: Any) -> None:
        super().__init__(**settings)  # With a seed, this would seed the global generator.
        generator.seed(seed)
        self.invalid_moves = 0

    def set_invalid_move(self, reason: Any, reward: Any = -1.0) -> None:
        if isinstance(reward, str):  # Several games pass the two in the wrong order.
            reason, reward = reward, reason
        self.invalid_moves += 1
        super().set_invalid_move(reason, reward)


class _SortedSet(set[Any]):
    """Some games play the moves of one reply in a set's order, which differs between processes."""

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__()))


def _private_copy(name: str, stand_ins: dict[str, Any]) -> ModuleType:
    package = name.rpartition(".")[0]

    def import_(wanted: str, globals_: Any, locals_: Any, names: Any, level: int) -> Any:
        if wanted in stand_ins:
            return stand_ins[wanted]
        if wanted in ("nltk", "nltk.corpus"):
            return offline_nltk()
        if wanted == _WORD_LISTS:
            return SimpleNamespace(EnglishDictionary=_dictionary)
        if wanted == f"{package}.utils":  # Sokoban's search keeps its state there.
            return _private_copy(wanted, stand_ins)
        return __import__(wanted, globals_, locals_, names, level)

    module = ModuleType(name)
    module.__package__ = package
    replaced = {"__import__": import_, "print": lambda *args, **kwargs: None, "set": _SortedSet}
    vars(module)["__builtins__"] = vars(builtins) | replaced
    exec(_code_of(name), vars(module))
    return module


@functools.cache
def _code_of(module: str) -> CodeType:
    spec: Any = importlib.util.find_spec(module)
    code: CodeType = spec.loader.get_code(module)
    return code


@functools.cache
def _dictionary(**settings: bool) -> Any:
    """It takes seconds to build, and no game changes it."""
    dictionary = _private_copy(_WORD_LISTS, {}).EnglishDictionary(**settings)
    dictionary.get_all_words = functools.cache(dictionary.get_all_words)
    return dictionary
