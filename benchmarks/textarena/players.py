"""A small player for each game. Most read the game's hidden state, so none is a baseline.

Each is given TextArena's own game object, and yields moves until the game ends.
"""

import copy
import itertools
import string
from collections import deque

STEPS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


def shortest(start, options, is_goal):
    """Breadth-first search. `options(state)` yields each move with the state that it leads to."""
    paths, waiting = {start: []}, deque([start])
    while waiting:
        if is_goal(state := waiting.popleft()):
            return paths[state]
        for move, following in options(state):
            if following not in paths:
                paths[following] = [*paths[state], move]
                waiting.append(following)
    return []


def beside(cell, direction):
    return cell[0] + STEPS[direction][0], cell[1] + STEPS[direction][1]


def cells(grid):
    return [((r, c), value) for r, row in enumerate(grid) for c, value in enumerate(row)]


def game_2048(game):
    """It keeps its tiles in a corner, and does not look ahead."""
    state = game.state.game_state
    while True:
        for direction in ("DOWN", "LEFT", "RIGHT", "UP"):
            board = copy.deepcopy(state["board"])
            moved, _ = game._apply_move(game.ACTIONS[f"[{direction}]"])
            state["board"] = board
            if moved:
                yield direction
                break


def countdown(game):
    def options(numbers):
        for (i, j), sign in itertools.product(
            itertools.permutations(range(len(numbers)), 2), "+-*"
        ):
            rest = [number for place, number in enumerate(numbers) if place not in (i, j)]
            yield f"{i} {j} {sign}", (*rest, game._OPS[sign](numbers[i], numbers[j]))

    yield from shortest(tuple(game.numbers), options, lambda numbers: game.target in numbers)


def crosswords(game):
    solution = cells(game.state.game_state["solution"])
    yield " ".join(f"[{r} {c} {letter}]" for (r, c), letter in solution if letter != ".")


def cryptarithm(game):
    letters = sorted(game.letters)
    for digits in itertools.permutations("9876543210", len(letters)):
        table = str.maketrans("".join(letters), "".join(digits))
        *addends, total = words = [word.translate(table) for word in (*game.addends, game.result)]
        if sum(map(int, addends)) == int(total) and all(word[0] != "0" for word in words):
            yield from (f"{letter} {digit}" for letter, digit in zip(letters, digits, strict=True))
            return


def frozen_lake(game):
    state = game.state.game_state
    ice = {cell for cell, kind in cells(state["grid"]) if kind != "H"}

    def options(cell):
        return ((way, beside(cell, way)) for way in STEPS if beside(cell, way) in ice)

    yield from shortest(state["player_pos"], options, lambda cell: cell == state["goal_pos"])


def guess_the_number(game):
    low, high = game.min_number, game.max_number
    while True:
        yield str(guess := (low + high) // 2)
        low, high = (guess + 1, high) if guess < game.game_number else (low, guess - 1)


def hangman(game):
    yield from dict.fromkeys(game.state.game_state["target_letters"])


def lights_out(game):
    """The presses in the first row decide all the others."""
    plans = []
    for first_row in itertools.product([False, True], repeat=game.size):
        grid, presses = copy.deepcopy(game.state.game_state["grid"]), []
        for r, c in itertools.product(range(game.size), repeat=2):
            if grid[r - 1][c] if r else first_row[c]:
                game._toggle_lights(grid, r, c)
                presses.append(f"{r} {c}")
        plans += [presses] if game._is_solved(grid) else []
    yield from min(plans, key=len)


def logic_puzzle(game):
    rows = [row for grid in game.game_board_solution.values() for row in grid.items()]
    yield " ".join(f"[{name} {item} {mark}]" for name, row in rows for item, mark in row.items())


def mastermind(game):
    code = game.state.game_state["secret_code"]
    yield " ".join(map(str, reversed(code)))
    yield " ".join(map(str, code))


def minesweeper(game):
    yield "0 0"
    for (r, c), count in cells(game.grid):
        if count != -1 and not game.revealed[r][c]:
            yield f"{r} {c}"


def peg_jump(game):
    def options(pegs):
        for start, over, end in game.ALLOWED_MOVES:
            if start in pegs and over in pegs and end not in pegs:
                yield f"{start} {end}", pegs - {start, over} | {end}

    pegs = frozenset(hole for hole, is_full in enumerate(game.state.game_state["board"]) if is_full)
    yield from shortest(pegs, options, lambda left: len(left) == 1)


def rush_hour(game):
    def options(cars):
        by_name = {car.vid: car for car in cars}
        for car, forward in itertools.product(cars, (True, False)):
            if game._can_move(by_name, car, forward):
                (moved := car.copy()).move(forward)
                yield car.vid + "-+"[forward], tuple((by_name | {car.vid: moved}).values())

    start = tuple(car.copy() for car in game.state.game_state["vehicles"].values())
    yield from shortest(start, options, lambda cars: game._is_solved_state({"X": cars[0]}))


def secretary(game):
    draws = game.state.game_state["draws"]
    yield from ["continue"] * draws.index(max(draws)) + ["accept"]


def slitherlink(game):
    """The game makes each puzzle from a rectangle."""
    spans = [itertools.combinations(range(size + 1), 2) for size in (game.R, game.C)]
    for (top, bottom), (left, right) in itertools.product(*spans):
        trial = copy.copy(game)
        trial.h_edges = set(itertools.product((top, bottom), range(left, right)))
        trial.v_edges = set(itertools.product(range(top, bottom), (left, right)))
        if trial._is_solved():
            yield from (f"h {r} {c}" for r, c in sorted(trial.h_edges))
            yield from (f"v {r} {c}" for r, c in sorted(trial.v_edges))
            return


def sokoban(game):
    floor = {cell for cell, kind in cells(game.room_fixed) if kind}
    targets = {cell for cell, kind in cells(game.room_fixed) if kind == 2}
    boxes = frozenset(cell for cell, kind in cells(game.room_state) if kind in (3, 4))

    def options(state):
        player, boxes = state
        for way in STEPS:
            ahead = beside(player, way)
            if ahead in floor and ahead not in boxes:
                yield way, (ahead, boxes)
            elif ahead in boxes and (beyond := beside(ahead, way)) in floor and beyond not in boxes:
                yield way, (ahead, boxes - {ahead} | {beyond})

    start = (tuple(map(int, game.player_position)), boxes)
    yield from shortest(start, options, lambda state: state[1] == targets)


def sudoku(game):
    empty = [cell for cell, number in cells(game.game_board) if not number]
    yield from (f"{r + 1} {c + 1} {game.full_grid[r][c]}" for r, c in empty)


def three_card_monte(game):
    yield str(game.ball_pos)


def tower_of_hanoi(game):
    def moves(disks, start, spare, end):
        if disks:
            yield from moves(disks - 1, start, end, spare)
            yield f"{start} {end}"
            yield from moves(disks - 1, spare, start, end)

    yield from moves(game.num_disks, *"ABC")


def word_ladder(game):
    def options(word):
        for place, letter in itertools.product(range(len(word)), string.ascii_lowercase):
            if (other := word[:place] + letter + word[place + 1 :]) in game.universal_word_list:
                yield other, other

    yield from shortest(game.start_word, options, lambda word: word == game.target_word)


def wordle(game):
    secret = game.state.game_state["secret_word"]
    yield next(word for word in game.word_list if word != secret and word.islower())
    yield secret


def word_search(game):
    for word, (r, c, direction) in game.placed_words.items():
        end = (r, c + len(word) - 1) if direction == "across" else (r + len(word) - 1, c)
        yield f"{r} {c} {end[0]} {end[1]}"


PLAYERS = {
    "2048": game_2048,
    "Countdown": countdown,
    "Crosswords": crosswords,
    "Cryptarithm": cryptarithm,
    "FrozenLake": frozen_lake,
    "GuessTheNumber": guess_the_number,
    "Hangman": hangman,
    "LightsOut": lights_out,
    "LogicPuzzle": logic_puzzle,
    "Mastermind": mastermind,
    "Minesweeper": minesweeper,
    "PegJump": peg_jump,
    "RushHour": rush_hour,
    "Secretary": secretary,
    "Slitherlink": slitherlink,
    "Sokoban": sokoban,
    "Sudoku": sudoku,
    "ThreeCardMonte": three_card_monte,
    "TowerOfHanoi": tower_of_hanoi,
    "WordLadder": word_ladder,
    "Wordle": wordle,
    "WordSearch": word_search,
}


def play(env, task):
    """The player's moves, each with its `Step`."""
    env.reset(task)
    played = []
    for move in PLAYERS[task.partition("-v0")[0]](env._game):
        played.append((move, step := env.step(move)))
        if step.terminated or step.truncated:
            break
    return played
