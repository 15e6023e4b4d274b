"""Compares replies, and finds the template that several were made from."""

import functools
import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from envharness.core.records import Action
from envharness.diagnosis.reply_shapes import Form, shape_of, sounds_refused, worded_as
from envharness.rigger.mirror.templates import ANY_VALUE, as_said, literal

LONGEST_MESSAGE = 4000
_OUTLINED = 600
_LONGEST_ECHO = 80
_NUMBERED = re.compile(r"(?<![^\W_])(?=[^\W\d_]*+\d)[^\W_]++")
_UNKNOWN = re.compile(rf"{ANY_VALUE}|\[hidden(?:-\d+)?\]")
_MARK_NUMBER = re.compile(r"(?<=\[hidden)-\d+(?=\])")
_CUT_MARK = re.compile(r"\W*(?:\.\.\.|…|truncat|cut off|omitted|more\b)", re.IGNORECASE).search
_HEX = re.compile(r"[0-9a-f]+").fullmatch
_LEAST_KEPT, _LONGEST_MARK = 8, 80
_MOST_CHOICES = 6


class Said(NamedTuple):
    action: Action
    text: str


def agrees(expected: str, logged: str) -> bool:
    """Spacing is the logger's. A random value or a hidden secret in `expected` may be anything."""
    if expected == logged:
        return True
    first, *parts = _UNKNOWN.split("".join(expected.split()))
    rest = "".join(logged.split())
    if not parts or not rest.startswith(first):
        return first == rest
    rest = rest[len(first) :]
    for part in parts[:-1]:
        if (place := rest.find(part, 0, len(part) + 2 * _LONGEST_ECHO)) < 0:
            return False
        rest = rest[place + len(part) :]
    return rest.endswith(parts[-1]) and len(rest) - len(parts[-1]) <= 2 * _LONGEST_ECHO


def sounds_faulty(reply: str) -> bool:
    """Whether it is empty, or speaks of a time-out or the like."""
    form = shape_of(reply).form
    return form is Form.EMPTY or worded_as(reply, form) is not None


def sounds_failed(reply: str) -> bool:
    return sounds_faulty(reply) or sounds_refused(reply) or shape_of(reply).form is Form.ERROR


def echoes(action: Action) -> dict[str, str]:
    """The parts of an action that a reply may repeat, each with the blank that stands for it."""
    found = {}
    if not action.args:
        for number, word in enumerate(action.text.split()[1:12], 2):
            found[f"word:{number}"] = word
    for name, value in action.args.items():
        if isinstance(value, str | int | float) and name and not set(name) & set("{}"):
            found[f"arg:{name}"] = as_said(value)
    found["tool"] = action.name
    return {blank: value for blank, value in found.items() if 0 < len(value) <= _LONGEST_ECHO}


def tokens(text: str, values: Collection[str] = ()) -> list[str]:
    """Words, spaces and marks, which join to `text` again. Each of `values` stays whole."""
    return _splitter(frozenset(v for v in values if not v.isalnum() and v in text)).findall(text)


@functools.lru_cache(maxsize=1024)
def _splitter(values: frozenset[str]) -> re.Pattern[str]:
    whole = [rf"{re.escape(v)}(?![^\W_])" for v in sorted(values, key=lambda v: (-len(v), v))]
    return re.compile("|".join([*whole, r"[^\W_]+", r"\s+", "."]), re.DOTALL)


def is_numbered(token: str) -> bool:
    return not token.isalpha() and any(map(str.isdigit, token))


def outline(text: str, action: Action | None = None) -> str:
    """A reply's start without its numbers and ids, and without what it repeats of `action`."""
    text = " ".join(text[:_OUTLINED].split()).replace(ANY_VALUE, "0")
    if action:
        values = set(echoes(action).values())
        text = "".join("0" if token in values else token for token in tokens(text, values))
    return without_numbers(text)


def without_numbers(text: str) -> str:
    return _NUMBERED.sub("#", text)


def shares_data(action: Action, reply: str, logged: str) -> bool:
    """Whether `logged` has most of the numbers and ids that only the env's reply could tell."""
    told = {token for token in tokens(reply) if is_numbered(token)} - set(tokens(action.text))
    return 2 * len(told.intersection(tokens(logged))) > len(told)


def built_on(reply: str, logged: str) -> tuple[str, int, str] | None:
    """If `logged` holds `reply` or its start: the words before, the length kept, and the rest."""
    reply = reply.strip()
    is_at_an_end = logged.startswith(reply) or logged.endswith(reply)
    if reply and reply in logged and (is_at_an_end or len(reply) >= _LEAST_KEPT):
        before, _, after = logged.partition(reply)
        return before, len(reply), after
    kept = len(os.path.commonprefix([reply, logged]))  # noqa: RUF071 (these are no paths)
    mark = logged[kept:]
    if kept >= _LEAST_KEPT and (not mark or (len(mark) <= _LONGEST_MARK and _CUT_MARK(mark))):
        return "", kept, mark
    return None


def families(said: Sequence[Said]) -> list[list[int]]:
    """The places of the texts that came from one template, the largest family first."""
    by_outline: dict[str, list[int]] = {}
    for place, each in enumerate(said):
        by_outline.setdefault(outline(_unnumbered(each.text)), []).append(place)
    by_key: dict[tuple[str, ...], list[int]] = {}
    for plain, places in by_outline.items():
        # A word is an echo only if it is one every time: "to" may just be part of the message.
        echoed = {outline(_unnumbered(said[place].text), said[place].action) for place in places}
        key = tokens(echoed.pop() if len(echoed) == 1 else plain)
        by_key.setdefault(tuple(key), []).extend(places)
    merged: dict[tuple[str, ...], list[int]] = {}
    for key_tokens, places in sorted(by_key.items(), key=lambda item: -len(item[1])):
        # A rare one may differ from another only in a name, or in an id that has no digit.
        near = (other for other in list(merged)[:200] if _is_near(key_tokens, other))
        home = next(near, key_tokens) if len(places) < 3 else key_tokens
        merged.setdefault(home, []).extend(places)
    return sorted(merged.values(), key=lambda places: -len(places))


def _unnumbered(text: str) -> str:
    return _MARK_NUMBER.sub("", text)


def _is_near(first: Sequence[str], second: Sequence[str]) -> bool:
    if len(first) != len(second):
        return False
    differing = [pair for pair in zip(first, second, strict=True) if pair[0] != pair[1]]
    are_values = all(token == "#" or token.isalnum() for pair in differing for token in pair)
    return are_values and 3 * len(differing) < sum(map(str.isalnum, first)) + 1


def template_for(said: Sequence[Said]) -> str:
    """What is the same in all stays. What varies is an echo of the call, or is drawn anew."""
    rows = []
    for each in said[:200]:
        echoed = echoes(each.action)
        rows.append((tokens(_unnumbered(each.text[:LONGEST_MESSAGE]), echoed.values()), echoed))
    [(length, _)] = Counter(len(row) for row, _ in rows).most_common(1)
    rows = [(row, echoed) for row, echoed in rows if len(row) == length]
    columns = zip(*(row for row, _ in rows), strict=True)
    return "".join(blank_for(column, [echoed for _, echoed in rows]) for column in columns)


def blank_for(values: Sequence[str], echoed: Sequence[dict[str, str]]) -> str:
    """The part of a template that gives `values`. `echoed` holds each one's `echoes`."""
    distinct = sorted(set(values))
    pairs = zip(values, echoed, strict=True)
    matches = Counter(name for value, own in pairs for name in own if own[name] == value)
    for name, count in matches.most_common(1):
        # One value proves no echo, but in a rare message an argument is likelier than a constant.
        is_rare_echo = len(values) < 3 and name.startswith("arg:") and not values[0].isdigit()
        if count >= 0.8 * len(values) and (len(distinct) > 1 or is_rare_echo):
            return f"${{{name}}}"
    if len(distinct) == 1:
        return literal(values[0])
    if not all(value.isalnum() for value in distinct):
        return literal(Counter(values).most_common(1)[0][0])
    longest = min(max(map(len, distinct)), 200)
    if len(distinct) <= _MOST_CHOICES and 3 * len(distinct) <= len(values):
        return f"${{one_of:{'|'.join(distinct)}}}"
    if all(value.isascii() and value.isdigit() for value in distinct):
        # A long number may be someone's account, so not even the least and the greatest are kept.
        if longest > 6 or any(value[0] == "0" and value[1:] for value in distinct):
            return f"${{digits:{longest}}}"
        return f"${{number:{min(map(int, distinct))}-{max(map(int, distinct))}}}"
    if all(map(_HEX, distinct)) and len(set(map(len, distinct))) == 1:
        return f"${{hex:{longest}}}"
    # Such as 250ms, or node7.
    parts = [re.fullmatch(r"(\D*)(\d+)(\D*)", value) for value in values]
    if all(parts) and len({(part[1], part[3]) for part in parts if part}) == 1:
        numbers = [part[2] for part in parts if part]
        before, _, after = values[0].partition(numbers[0])
        if before or after:
            return before + blank_for(numbers, echoed) + after
    return f"${{id:{longest}}}"
