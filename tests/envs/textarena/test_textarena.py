import json
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import envharness as eh
from benchmarks.textarena.players import play
from envharness.envs.textarena.games import DEFAULT_GAMES, GAMES

pytestmark = pytest.mark.integration
textarena = pytest.importorskip("textarena", reason="the textarena extra is not installed")

from benchmarks.textarena.sweep import sweep  # noqa: E402


def make(game, split="train"):
    return eh.make("textarena", games=game, split=split)


def transcript(task):
    played = play(make(task.partition("/")[0]), task)
    return [step.observation.text for _, step in played]


@pytest.mark.slow
@pytest.mark.parametrize("game", [*DEFAULT_GAMES, "PegJump-v0", "TowerOfHanoi-v0"])
def test_a_game_plays_as_in_textarena_and_can_be_won(game):
    counts = sweep(game, puzzles=2)
    assert counts["wins"] and not counts["differ"]


def test_every_id_is_one_of_textarenas():
    assert GAMES.keys() <= textarena.envs.registration.ENV_REGISTRY.keys()


def test_the_splits_have_other_puzzles():
    train, test = make("Sudoku-v0"), make("Sudoku-v0", "test")
    assert (train.tasks()[-1], test.tasks()[0]) == ("Sudoku-v0/999", "Sudoku-v0/1000")
    assert train.reset().text != test.reset().text
    assert train.reset(seed=1) == train.reset(seed=2)
    assert make("TowerOfHanoi-v0").tasks() == ["TowerOfHanoi-v0/0"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"games": "Sudoku"}, "Did you mean 'Sudoku-v0'"),
        ({"games": "Chess-v0"}, "Unknown single-player"),
        ({"games": "Sudoku-v0, Bandit-v0-hard"}, "never counts the right button"),
        ({"games": 2048}, "Name the games in a list"),
        ({"games": "PegJump-v0", "split": "test"}, "only one puzzle"),
        ({"split": "val"}, "Unknown textarena split"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(eh.InputError, match=message):
        eh.make("textarena", **options)


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "textarena", None)
    with pytest.raises(eh.InputError, match=r"\[textarena\]"):
        eh.make("textarena")


def test_a_loss_that_the_game_rewards_with_1_is_no_win():
    env = make("2048-v0-very-easy")
    endings = ((play(env, task)[-1][1], env.score()) for task in env.tasks()[:10])
    last, score = next(pair for pair in endings if "No moves left" in pair[0].observation.text)
    assert last.info["game_reward"] == 1
    assert not score.success and score.value == last.reward < 1


def test_an_invalid_move_is_refused_and_a_second_loses():
    env = make("Countdown-v0")
    env.reset()
    first, second = env.step("[9 9 +]"), env.step("9" * 5000)
    assert first.refused and not first.terminated and "Invalid indices" in first.observation.text
    assert second.refused and second.terminated and second.info["game_reward"] > 0.5
    assert env.score() == eh.Score(success=False, value=0)
    assert env.step("0 1 +").refused and env.state()["invalid_moves"] == 2


def test_a_step_shows_only_what_is_new():
    env = make("GuessTheNumber-v0")
    opening = env.reset()
    assert opening.goal and opening.goal in opening.text
    assert env.step("1").observation.text == "The target number is higher."
    [solved] = transcript("Crosswords-v0/0")
    assert solved.count("Current Board") == 1


def test_each_game_has_its_own_step_limit():
    env = make("RushHour-v0,Slitherlink-v0")
    [(move, _), *_] = play(env, "RushHour-v0/0")
    env.reset()
    back = move[0] + {"+": "-", "-": "+"}[move[1]]
    steps = [env.step(each) for each in [move, back] * 50]
    assert [step.truncated for step in steps] == [False] * 99 + [True] and env.max_steps > 100


def test_the_state_is_the_same_whatever_the_secret():
    for game in ("GuessTheNumber-v0", "Mastermind-v0", "Secretary-v0", "ThreeCardMonte-v0"):
        env = make(game)
        states = {json.dumps(env.reset(task) and env.state()) for task in env.tasks()[:5]}
        assert len(states) == 1


@pytest.mark.slow
def test_a_game_leaves_the_global_generator_alone_and_prints_nothing(capsys):
    before = random.getstate()
    for game in ("2048-v0-ultra-easy", "RushHour-v0", "Slitherlink-v0", "Minesweeper-v0"):
        transcript(f"{game}/3")
    assert random.getstate() == before and not capsys.readouterr().out


@pytest.mark.slow
def test_episodes_in_many_threads_do_not_disturb_each_other():
    tasks = [f"{game}/{n}" for game in ("2048-v0-super-easy", "Minesweeper-v0") for n in range(8)]
    alone, interval = list(map(transcript, tasks)), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(transcript, tasks)) == alone
    finally:
        sys.setswitchinterval(interval)


def test_a_failed_download_is_an_error_that_says_why(tmp_path):
    with pytest.raises(eh.InputError, match=r"Cannot download NLTK's data.*none\.xml"):
        eh.download_data("textarena", folder=tmp_path, url=(tmp_path / "none.xml").as_uri())


def in_new_process(program, **variables):
    """It fails at any attempt to connect."""
    offline = "import socket; socket.socket.connect = socket.getaddrinfo = lambda *a: os._exit(9)"
    source = f"import os\n{offline}\nimport envharness as eh\n{program}"
    command = [sys.executable, "-c", source]
    return subprocess.check_output(command, env=os.environ | variables, text=True)


@pytest.mark.slow
def test_the_moves_of_one_reply_are_played_in_one_order_in_every_process():
    program = """
from benchmarks.textarena.players import play
print(play(eh.make("textarena"), "LogicPuzzle-v0/0")[0][1].observation.text)
"""
    here = in_new_process(program, PYTHONHASHSEED="1")
    assert here == transcript("LogicPuzzle-v0/0")[0] + "\n"


@pytest.mark.slow
def test_word_games_need_their_data_and_download_nothing(tmp_path):
    program = f"""
import nltk, pathlib
from benchmarks.textarena.players import play
nltk.data.path[:] = [{str(tmp_path)!r}]
try:
    eh.make("textarena", games="Hangman-v0")
except eh.InputError as error:
    print(error)
(words := pathlib.Path(nltk.data.path[0], "corpora/words")).mkdir(parents=True)
for name in ("en", "en-basic"):
    (words / name).write_text("cat\\ncot\\ncog\\ndog\\ndig\\nbig\\nbid\\n")
env = eh.make("textarena", games="Hangman-v0,WordLadder-v0,WordSearch-v0")
print([play(env, game + "/0")[-1][1].reward for game in env.games])
"""
    error, rewards = in_new_process(program, NLTK_DATA=str(tmp_path)).splitlines()
    assert "Hangman-v0 needs NLTK's 'words'. Run `envrigger data textarena`" in error
    assert rewards == "[1.0, 1.0, 1.0]"
