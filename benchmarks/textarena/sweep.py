"""Checks every supported game, and plays it in step with TextArena's own copy.

Usage: python -m benchmarks.textarena.sweep [--puzzles N] [--games ID,ID]
"""

import argparse
import contextlib
import io
import re
import sys
from collections import Counter
from unittest import mock

import textarena

import envharness as eh
from benchmarks.textarena.players import play
from envharness.envs.textarena.games import GAMES

SLOW = ("Sokoban-v0-medium", "Sudoku-v0-hard", "Wordle-v0-hardcore", "Wordle-v0-long-hardcore")
"""TextArena takes seconds to make each puzzle of these, so only two are played."""
COLUMNS = ("plays", "wins", "wrong plays", "wrong plays won", "losses rewarded 1", "differ")


def native_steps(task, moves):
    """What TextArena itself says at the start and after each move, and its reward at the end."""
    name, _, seed = task.partition("/")
    with contextlib.redirect_stdout(io.StringIO()), mock.patch("nltk.download"):
        game = textarena.make(f"{name}-raw")
        game.reset(num_players=1, seed=int(seed))
        said = [_said(game)]
        for move in moves:
            game.step(move if "[" in move else f"[{move}]")
            said.append(_said(game))
    rewards, details = game.close()
    if not rewards:
        return said, None
    said[-1] += f"\n{details[0]['reason']}"
    return said, rewards[0]


def _said(game):
    return "\n".join(str(text) for _, text, _ in game.get_observation()[1])


def agrees_with_textarena(env, task, played):
    said, reward = native_steps(task, [move for move, _ in played])
    ours = [env.reset(task).text, *(step.observation.text for _, step in played)]
    for our_text, their_text in zip(ours, said, strict=True):
        # Where a game swaps an invalid move's reason and reward, only our text has the reason.
        lines = {line for line in our_text.splitlines() if "invalid move" not in line.lower()}
        if not lines <= set(their_text.splitlines()):
            return False
    return isinstance(reward, str) or reward == played[-1][1].info.get("game_reward")


def wrong_play(env, task, moves):
    """Another puzzle's moves, one at a time, from the second on and then from the start."""
    singles = [single for move in moves for single in re.findall(r"\[.*?\]", move) or [move]]
    env.reset(task)
    played = []
    for move in [*singles[1:], *singles, "nonsense", "nonsense"]:
        played.append((move, step := env.step(move)))
        if step.terminated or step.truncated:
            break
    return played


def sweep(name, puzzles):
    env, counts = eh.make("textarena", games=name), Counter()
    eh.check_env(env, tasks=1)
    tasks = [task for task in env.tasks()[:puzzles] if not env.why_left_out(task)]
    for task, other in zip(tasks, [*tasks[1:], tasks[0]], strict=True):
        played = play(env, task)
        counts.update(_counts(env, task, played, "plays", "wins"))
        played = wrong_play(env, other, [move for move, _ in played])
        counts.update(_counts(env, other, played, "wrong plays", "wrong plays won"))
    return counts


def _counts(env, task, played, plays, wins):
    won = env.score().success
    return {
        plays: 1,
        wins: int(won),
        "losses rewarded 1": int(not won and played[-1][1].info.get("game_reward") == 1),
        "differ": int(not agrees_with_textarena(env, task, played)),
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--puzzles", type=int, default=10)
    parser.add_argument("--games", default=",".join(GAMES))
    args = parser.parse_args()
    families, total = {}, Counter()
    for name in args.games.split(","):
        try:
            counts = sweep(name, 2 if name in SLOW else args.puzzles)
        except eh.InputError as error:
            print(f"Not run: {error}", file=sys.stderr)
            continue
        print(name, dict(counts), file=sys.stderr)
        for tally in (families.setdefault(name.partition("-v0")[0], Counter()), total):
            tally.update(counts, ids=1)
    print(f"| game | ids | {' | '.join(COLUMNS)} |\n{'|---' * (len(COLUMNS) + 2)}|")
    for family, counts in (families | {"all": total}).items():
        print(f"| {family} | {' | '.join(str(counts[key]) for key in ('ids', *COLUMNS))} |")
    return 1 if total["differ"] else 0


if __name__ == "__main__":
    sys.exit(main())
