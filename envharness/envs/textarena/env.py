"""The `textarena` env."""

import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from envharness.core.env import Env
from envharness.core.errors import EnvHarnessError, InputError, missing_extra, unknown
from envharness.core.records import Action, Grading, Observation, Score, Step
from envharness.envs.textarena.games import GAMES, chosen_games
from envharness.envs.textarena.word_data import download_data, require_data

_PUZZLES = {"train": range(1000), "test": range(1000, 1200)}
_LONGEST_MOVE = 4000
"""A game would raise an exception on a longer number."""
_BEST_LOSS = 0.99


class TextArena(Env):
    """A task is a game and the seed of its puzzle: `Sudoku-v0/17`. An episode's seed is not used.

    Args:
        split: `train` has the puzzles 0 to 999, and `test` 1000 to 1199.
        games: TextArena's ids, in a list or with commas between them.
    """

    splits: ClassVar = tuple(_PUZZLES)
    no_effect_text = "The move had no effect. Try again."
    state_doc = (
        "game: its id. moves, invalid_moves: how many of each were made. board: the last one that "
        "the game showed, as text, or empty. over: whether the game has ended."
    )

    def __init__(self, split: str = "train", games: str | Sequence[str] | None = None) -> None:
        if split not in self.splits:
            raise unknown("textarena split", split, self.splits)
        _require_package()
        self.split, self.games = split, chosen_games(games)
        for name in self.games:
            require_data(name, GAMES[name].nltk_data)
        self._tasks = {f"{name}/{n}": name for name in self.games for n in self._puzzles(name)}
        self.max_steps = max(GAMES[name].steps for name in self.games)
        self._game: Any = None

    def _puzzles(self, name: str) -> range:
        if not GAMES[name].has_one_puzzle:
            return _PUZZLES[self.split]
        if self.split == "test":
            raise InputError(f"{name} has only one puzzle, which is in the train split.")
        return range(1)

    def tasks(self) -> list[str]:
        return list(self._tasks)

    def task_type(self, task: str) -> str:
        if task not in self._tasks:
            numbers = _PUZZLES[self.split]
            raise InputError(
                f"{self!r} has no task {task!r}. A task is one of its `games` and a number from "
                f"{numbers[0]} to {numbers[-1]}, such as {next(iter(self._tasks))}."
            )
        return self._tasks[task]

    def why_left_out(self, task: str) -> str | None:
        if task.startswith("Wordle") and "hardcore" in task:
            secret = self._new_game(task).state.game_state["secret_word"]
            return None if secret.islower() else "no guess can match its secret word's capital"
        return None

    def _new_game(self, task: str) -> Any:
        from envharness.envs.textarena.isolation import new_game  # It imports TextArena.

        return new_game(self.task_type(task), seed=int(task.rpartition("/")[2]))

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        task = self.resolve_task(task)
        self._name, self._game = self.task_type(task), self._new_game(task)
        self.steps_taken, self._goal, self._board = 0, "", ""
        self._text = self._news()
        return self.observe()

    def step(self, action: Action | str) -> Step:
        state = self._state
        if state.done:
            self._text = "The game is over."
            return Step(observation=self.observe(), terminated=True, refused=True)
        invalid_before = state.invalid_moves
        self._game.step(_as_move(Action.of(action).text))
        self._text = self._news()
        is_last = self.count_step() or self.steps_taken >= GAMES[self._name].steps
        return Step(
            observation=self.observe(),
            reward=self.score().value,
            terminated=state.done,
            truncated=is_last and not state.done,
            refused=state.invalid_moves > invalid_before,
            info={"game_reward": float(state.rewards[0])} if state.done else {},
        )

    def _news(self) -> str:
        """What the game has said since it was last asked, but for the move and outdated boards."""
        texts: list[str] = []
        for _, text, kind in self._game.get_observation()[1]:
            kind_name = getattr(kind, "name", "PLAYER_ACTION")  # Some games garble the move's echo.
            if kind_name == "PROMPT":
                self._goal = text
            elif kind_name == "GAME_BOARD":
                texts = [each for each in texts if each != self._board]
                self._board = text
            if kind_name != "PLAYER_ACTION":
                texts.append(text)
        return "\n".join([*texts, self._reason] if self._state.done else texts)

    def observe(self) -> Observation:
        self._require_game()
        return Observation(text=self._text, goal=self._goal)

    def score(self) -> Score:
        """The `value` of a loss is the game's partial credit, kept from 0 to below a win's."""
        # Some games pay over half the reward for giving up with two invalid moves.
        if not self._state.done or self._state.game_info[0]["invalid_move"]:
            return Score(success=False)
        reward = self._state.rewards[0]
        if reward == 1 and GAMES[self._name].winning_words in self._reason:
            return Score(success=True)
        return Score(success=False, value=min(max(reward, 0), _BEST_LOSS))

    def explain_score(self) -> Grading:
        return Grading(reason=self._reason if self._state.done else "The game was not finished.")

    def state(self) -> dict[str, Any]:
        """Not the game's own state, which holds its secret word or its mines."""
        state = self._state
        return {
            "game": self._name,
            "moves": state.turn,
            "invalid_moves": state.invalid_moves,
            "board": self._board,
            "over": state.done,
        }

    @classmethod
    def download(
        cls,
        folder: Path | None = None,
        url: str | None = None,
        progress: Callable[[int, int | None], None] | None = None,
    ) -> Path:
        """Fetch NLTK's word list and tagger, for the word games."""
        _require_package()
        return download_data(folder, url, progress)

    def _require_game(self) -> None:
        if self._game is None:
            raise EnvHarnessError("No episode is running. Call reset() first.")

    @property
    def _state(self) -> Any:
        self._require_game()
        return self._game.state

    @property
    def _reason(self) -> str:
        return str(self._state.game_info[0]["reason"])


def _require_package() -> None:
    if not importlib.util.find_spec("textarena"):
        raise missing_extra("The textarena env", "textarena")


def _as_move(text: str) -> str:
    """Square brackets may be left out, as with TextArena's default wrappers."""
    if len(text) > _LONGEST_MOVE:
        return "[]"
    return text if "[" in text or "]" in text else f"[{text}]"
