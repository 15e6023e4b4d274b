"""Right and wrong ways to play a task. Each edits a copy of the ground truth's turns."""

import copy
import json
import random

import envharness as eh
from envharness.agents.baselines import RandomAgent

READS = ("get_", "list_", "view_", "display", "pwd", "ls", "mean", "message_get", "posting_get")
WRITES = {
    "touch": {"file_name": "stray.txt"},
    "message_login": {"user_id": "USR002"},
    "create_ticket": {"title": "Stray"},
    "post_tweet": {"content": "Stray"},
    "fund_account": {"amount": 7.5},
    "setHeadlights": {"mode": "on"},
    "authenticate_travel": dict.fromkeys(
        "client_id client_secret refresh_token grant_type user_first_name user_last_name".split(),
        "stray",
    ),
}
GARBLED = eh.Action(name="ls", text='ls({"a": tr)')


def ground_truth(turns, task, rng):
    pass


def call_dropped(turns, task, rng):
    turn = _busy_turn(turns, rng)
    del turn[rng.randrange(len(turn))]


def call_repeated(turns, task, rng):
    turn = _busy_turn(turns, rng)
    place = rng.randrange(len(turn))
    turn.insert(place, turn[place])


def calls_shuffled(turns, task, rng):
    for turn in turns:
        rng.shuffle(turn)


def argument_changed(turns, task, rng):
    _edit_argument(turns, rng, lambda args, key: args | {key: _another(args[key])})


def argument_dropped(turns, task, rng):
    _edit_argument(turns, rng, lambda args, key: {k: v for k, v in args.items() if k != key})


def argument_of_another_type(turns, task, rng):
    def retyped(args, key):
        value = args[key]
        if type(value) is float and value.is_integer():
            return args | {key: int(value)}
        return args | {key: rng.choice([None, [value], str(value), {"a": 1}, True, 3.0])}

    _edit_argument(turns, rng, retyped)


def extra_write(turns, task, rng):
    name = rng.choice([tool.name for tool in task.tools[-1] if tool.name in WRITES])
    _insert(turns, rng, eh.Action(name=name, args=WRITES[name]))


def extra_reads(turns, task, rng):
    reads = [tool for tool in task.tools[-1] if tool.name.startswith(READS)]
    for _ in range(3):
        _insert(turns, rng, _random_call(reads, task, rng))


def call_a_turn_early(turns, task, rng):
    """This calls held-out functions too, and acts where the user has left something out."""
    if later := [number for number, turn in enumerate(turns) if number and turn]:
        number = rng.choice(later)
        turns[number - 1].append(turns[number].pop(0))


def turn_played_early(turns, task, rng):
    """The turn itself then has only a call of no function, which BFCL counts as an answer."""
    if len(turns) > 1:
        number = rng.randrange(1, len(turns))
        turns[number - 1] += turns[number]
        turns[number] = [eh.Action(name="no_such_function")]


def call_a_turn_late(turns, task, rng):
    if earlier := [number for number, turn in enumerate(turns[:-1]) if turn]:
        number = rng.choice(earlier)
        turns[number + 1].insert(0, turns[number].pop())


def stops_early(turns, task, rng):
    for turn in turns[rng.randrange(len(turns)) :]:
        turn.clear()


def garbled_call(turns, task, rng):
    _insert(turns, rng, GARBLED)


def near_the_limit(turns, task, rng):
    """One turn is filled up to 20, 21 or 22 calls."""
    if short := [turn for turn in turns if len(turn) <= 20]:
        turn = rng.choice(short)
        filler = [eh.Action(name="no_such_function")] * (rng.choice([20, 21, 22]) - len(turn))
        turn[:] = rng.choice([turn + filler, filler + turn])


def random_extra_calls(turns, task, rng):
    for _ in range(2):
        _insert(turns, rng, _random_call(task.tools[-1], task, rng))


def random_play(turns, task, rng):
    for turn in turns:
        turn[:] = [_random_call(task.tools[-1], task, rng) for _ in range(rng.randrange(8))]


KINDS = {
    kind.__name__: kind
    for kind in (
        ground_truth,
        call_dropped,
        call_repeated,
        calls_shuffled,
        argument_changed,
        argument_dropped,
        argument_of_another_type,
        extra_write,
        extra_reads,
        call_a_turn_early,
        turn_played_early,
        call_a_turn_late,
        stops_early,
        garbled_call,
        near_the_limit,
        random_extra_calls,
        random_play,
    )
}


def play_of(kind, task):
    """The calls of each turn. They follow from the kind and the task."""
    turns = [list(turn) for turn in task.ground_truth]
    KINDS[kind](turns, task, random.Random(f"{kind} {task.id}"))
    return turns


def as_replies(turns, task):
    """One call a reply, but for the tasks that only several in a reply can win."""
    size = 2 if any(len(turn) > 20 for turn in task.ground_truth) else 1
    replies = []
    for turn in turns:
        calls = [[c.name, '{"a": tr' if c == GARBLED else json.dumps(c.args)] for c in turn]
        step = size if len(calls) > 22 and GARBLED not in turn else 1
        replies += [calls[start : start + step] for start in range(0, len(calls), step)]
        replies.append("Done.")
    return replies


def _busy_turn(turns, rng):
    return rng.choice([turn for turn in turns if turn])


def _insert(turns, rng, call):
    turn = rng.choice(turns)
    turn.insert(rng.randint(0, len(turn)), call)


def _edit_argument(turns, rng, edit):
    places = [(turn, n) for turn in turns for n, call in enumerate(turn) if call.args]
    if places:
        turn, place = rng.choice(places)
        args = copy.deepcopy(turn[place].args)
        turn[place] = eh.Action(name=turn[place].name, args=edit(args, rng.choice(list(args))))


def _another(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, list):
        return value[:-1]
    if isinstance(value, dict):
        return {}
    return value + ("x" if isinstance(value, str) else 1)


def _random_call(tools, task, rng):
    """Its texts are those of the ground truth, so that it often hits something that exists."""
    values = [value for turn in task.ground_truth for call in turn for value in call.args.values()]
    words = " ".join(value for value in values if isinstance(value, str) and " " not in value)
    seen = eh.Observation(text=words, tools=tools)
    return RandomAgent(seed=rng.randrange(10**9)).act(seen)
