"""The games that can be played, each with its step limit and the words with which it is won."""

from collections.abc import Sequence
from typing import NamedTuple

from envharness.core.errors import InputError, unknown


class Game(NamedTuple):
    steps: int
    """The step limit. Where the game limits its turns, this leaves room for invalid moves too."""
    winning_words: str = "Congratulations"
    """They stand in the reason that the game gives for a win. Some losses are rewarded with 1."""
    has_one_puzzle: bool = False
    """Whether every seed gives the same one."""
    nltk_data: tuple[str, ...] = ()


def _variants(name: str, steps: dict[str, int], game: Game) -> dict[str, Game]:
    return {f"{name}-v0{ending}": game._replace(steps=limit) for ending, limit in steps.items()}


def _same_limit(name: str, endings: Sequence[str], game: Game) -> dict[str, Game]:
    return _variants(name, dict.fromkeys(["", *endings], game.steps), game)


_WORDS = ("words",)
_2048_TILES = {
    "-ultra-easy": 32,
    "-mega-easy": 64,
    "-super-easy": 128,
    "-very-easy": 256,
    "-easy": 1024,
    **dict.fromkeys(["", "-5x5", "-6x6", "-8x8", "-10x10"], 2048),
    "-hard": 4096,
    "-very-hard": 8192,
    "-extreme": 16384,
}
# A move adds 2.2 to the board on average, so this is over twice what the tile takes.
_2048_STEPS = {ending: tile + 70 for ending, tile in _2048_TILES.items()}
_HANOI_STEPS = {"": 30, "-medium": 62, "-hard": 126, "-hardcore": 254, "-extreme": 510}
_WORDLE_STEPS = {"": 12, "-hardcore": 12, "-long": 18, "-long-hardcore": 18}

GAMES: dict[str, Game] = {
    **_variants("2048", _2048_STEPS, Game(0)),
    "Countdown-v0": Game(10, "Perfect!", has_one_puzzle=True),
    **_same_limit("Crosswords", ["-hardcore"], Game(62)),
    "Cryptarithm-v0": Game(202, "Correct!", has_one_puzzle=True),
    **_same_limit("FrozenLake", ["-random", "-hardcore"], Game(202)),
    **_same_limit("GuessTheNumber", ["-hardcore"], Game(22)),
    **_same_limit("Hangman", ["-hardcore"], Game(40, nltk_data=_WORDS)),
    "LightsOut-v0": Game(40),
    **_same_limit("LogicPuzzle", ["-hard"], Game(62)),
    **_variants("Mastermind", {"": 42, "-hard": 62, "-extreme": 102}, Game(0, "cracked the code")),
    **_same_limit("Minesweeper", ["-small", "-medium", "-hard"], Game(202)),
    "PegJump-v0": Game(26, "Solved with one peg", has_one_puzzle=True),
    "RushHour-v0": Game(100, "Puzzle solved!"),
    **_variants("Secretary", {"": 10, "-long": 20}, Game(0, "Perfect choice!")),
    "Slitherlink-v0": Game(402, "Puzzle solved!"),
    **_variants("Sokoban", {"": 62, "-medium": 102}, Game(0)),
    **_same_limit("Sudoku", ["-very-easy", "-easy", "-medium", "-hard"], Game(202)),
    "ThreeCardMonte-v0": Game(2, "Correct!"),
    **_variants("TowerOfHanoi", _HANOI_STEPS, Game(0, has_one_puzzle=True)),
    **_same_limit("WordLadder", ["-medium", "-hard"], Game(202, nltk_data=_WORDS)),
    **_variants(
        "Wordle", _WORDLE_STEPS, Game(0, nltk_data=(*_WORDS, "averaged_perceptron_tagger_eng"))
    ),
    **_same_limit("WordSearch", ["-hardcore"], Game(50, nltk_data=_WORDS)),
}

DEFAULT_GAMES = [
    "2048-v0-super-easy",
    *(
        name
        for name, game in GAMES.items()
        if name.endswith("-v0") and name != "2048-v0" and not game.nltk_data
        if not game.has_one_puzzle
    ),
]
"""One variant of each game that has many puzzles and needs no data."""

LEFT_OUT = {
    "2048-v0-3x3": "nine cells cannot make the tile 2048",
    "BabyAiText": "it needs a package of its own",
    "Bandit": "it never counts the right button as a win",
    "Blackjack": "it gives the share of hands won, and no verdict",
    "FifteenPuzzle": "it raises an exception when it is solved",
    "GuessWho": "a hosted model answers its questions",
    "Klondike": "its source has a syntax error",
    "Set": "it gives points, and no verdict",
    "TwentyQuestions": "a hosted model answers its questions",
    "UltimateTexasHoldem": "a win is to last 1,000 rounds of chance",
}


def chosen_games(given: str | Sequence[str] | None) -> list[str]:
    if given is None:
        return list(DEFAULT_GAMES)
    names = given.split(",") if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not names:
        raise InputError(f"Name the games in a list, or with commas between them, not {given!r}.")
    names = list(dict.fromkeys(str(name).strip() for name in names))
    for name in names:
        if why := LEFT_OUT.get(name) or LEFT_OUT.get(name.partition("-v0")[0]):
            raise InputError(f"The TextArena game {name} is not supported: {why}.")
        if name not in GAMES:
            raise unknown("single-player TextArena game", name, GAMES)
    return names
