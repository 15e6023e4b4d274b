"""Learns where production says the same as the env, in other words.

Each pair of replies suggests a few rewordings. One is kept if it brings most of the replies that it
changes closer to the logs, and the env's own words are nearly never there.
"""

import difflib
import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from envharness.core.records import Action
from envharness.rigger.mirror.params import Rewording
from envharness.rigger.mirror.templates import ANY_VALUE, literal, reworded
from envharness.rigger.mirror.texts import (
    agrees,
    blank_for,
    echoes,
    is_numbered,
    outline,
    shares_data,
    sounds_failed,
    sounds_faulty,
    tokens,
    without_numbers,
)

_LEAST_PAIRS = 3
_MOST_PAIRS, _MOST_SUGGESTING, _MOST_TRIED, _MOST_RULES = 300, 40, 6, 12
_MOST_TOKENS = 1500
_LONGEST_PHRASE = 80
"""In tokens."""
_SURVIVING = 0.03
"""The share of its replies that a rewording may spoil, by coincidence."""

Place = Literal["anywhere", "start", "end", "whole"]


class Pair(NamedTuple):
    action: Action
    clean: str
    logged: str
    refused: bool


class _Idea(NamedTuple):
    """A rewording whose new values are still open. Each is an `ANY_VALUE` among `new`."""

    old: str
    new: tuple[str, ...]
    at: Place


class _Instance(NamedTuple):
    values: list[str]
    echoed: dict[str, str]


def learn_wording(pairs: Sequence[Pair]) -> list[Rewording]:
    by_tool = defaultdict[str, list[Pair]](list)
    for pair in pairs:
        # A failure in place of a success, or a time-out in place of a refusal, is a fault.
        sounds = sounds_faulty if pair.refused else sounds_failed
        if sounds(pair.clean) or not sounds(pair.logged):
            by_tool[pair.action.name].append(pair)
    found: list[Rewording] = []
    for tool, own in sorted(by_tool.items()):
        for rule in _for_tool(tool, own[:: len(own) // _MOST_PAIRS + 1]):
            if found and found[-1].model_copy(update={"tools": [tool]}) == rule:
                found[-1] = rule.model_copy(update={"tools": [*found[-1].tools, tool]})
            else:
                found.append(rule)
    return found


def _for_tool(tool: str, pairs: list[Pair]) -> Iterator[Rewording]:
    for _ in range(_MOST_RULES):
        gains = [_judged(rule, pairs) for rule in _suggested(tool, pairs)]
        gain, rule = max(gains, key=lambda each: each[0], default=(0, None))
        if rule is None or gain <= 0:
            return
        yield rule
        pairs = [
            pair._replace(clean=reworded(pair.clean, pair.action, [rule]))
            if not _is_worded_alike(pair.clean, pair.logged)
            else pair
            for pair in pairs
        ]


def _suggested(tool: str, pairs: Sequence[Pair]) -> list[Rewording]:
    differing = [pair for pair in pairs if not _is_worded_alike(pair.clean, pair.logged)]
    ideas = defaultdict[_Idea, list[_Instance]](list)
    for pair in differing[:: len(differing) // _MOST_SUGGESTING + 1]:
        for idea, instance in dict(_ideas(pair)).items():
            ideas[idea].append(instance)
    rules = []
    tried = Counter[Place]()
    for idea in sorted(ideas, key=lambda idea: -len(ideas[idea])):
        # The commonest of each place, since one reply's many fragments would crowd out the whole.
        tried[idea.at] += 1
        if len(instances := ideas[idea]) > 1 and tried[idea.at] <= _MOST_TRIED:
            echoed = [instance.echoed for instance in instances]
            columns = zip(*(instance.values for instance in instances), strict=True)
            new = (blank_for(next(columns), echoed) if t == ANY_VALUE else t for t in idea.new)
            rules.append(Rewording(tools=[tool], old=idea.old, new="".join(new), at=idea.at))
    return rules


@functools.lru_cache(maxsize=4 * _MOST_PAIRS)
def _is_worded_alike(clean: str, logged: str) -> bool:
    """Other numbers in the same words are another state."""
    return agrees(clean, logged) or agrees(without_numbers(clean), without_numbers(logged))


def _ideas(pair: Pair) -> Iterator[tuple[_Idea, _Instance]]:
    echoed = echoes(pair.action)
    echoed.pop("tool", None)
    old, new = tokens(pair.clean, echoed.values()), tokens(pair.logged, echoed.values())
    spans: list[tuple[list[str], list[str], Place]] = [(old, new, "whole")]
    if pair.clean and pair.clean in pair.logged:
        before, _, after = pair.logged.partition(pair.clean)
        spans += [([], tokens(before), "start"), ([], tokens(after), "end")]
    elif pair.logged and pair.clean.endswith(pair.logged):
        spans.append((tokens(pair.clean.removesuffix(pair.logged), echoed.values()), [], "start"))
    elif max(len(old), len(new)) <= _MOST_TOKENS:
        spans += _changed_spans(old, new)
    for removed, added, at in spans:
        is_phrase = max(len(removed), len(added)) <= _LONGEST_PHRASE
        is_change = outline("".join(removed)) != outline("".join(added))
        if is_phrase and is_change and ANY_VALUE not in removed:
            yield from _generalised(removed, added, at, echoed)


def _changed_spans(old: list[str], new: list[str]) -> Iterator[tuple[list[str], list[str], Place]]:
    """Each difference alone, with its neighbours, and with all that comes before or after it."""
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=len(new) > 200)
    changes = [change[1:] for change in matcher.get_opcodes() if change[0] != "equal"]
    for start, end, new_start, new_end in changes[:6] + changes[6:][-2:]:
        yield old[:end], new[:new_end], "start"
        yield old[start:], new[new_start:], "end"
        for margin in (0, 2):
            before, after = old[max(0, start - margin) : start], old[end : end + margin]
            if removed := [*before, *old[start:end], *after]:
                yield removed, [*before, *new[new_start:new_end], *after], "anywhere"


def _generalised(
    removed: list[str], added: list[str], at: Place, echoed: dict[str, str]
) -> Iterator[tuple[_Idea, _Instance]]:
    """With slots for the values. A second idea takes every word that both have for a value."""
    values = {token for token in [*removed, *added] if is_numbered(token)} | set(echoed.values())
    shared = {token for token in removed if token.isalnum() and token in added}
    for varying in (values, values | shared) if at == "whole" else (values,):
        slots: dict[str, str] = {}
        old, count = "", 0
        for token in removed:
            if token in varying and token[0].isalnum() and " " not in token:
                count += 1
                slots.setdefault(token, f"${{{count}}}")
                old += f"${{{count}}}"
            else:
                old += literal(token)
        open_values = [token for token in added if token in varying and token not in slots]
        new = (slots.get(t) or (ANY_VALUE if t in open_values else literal(t)) for t in added)
        yield _Idea(old, tuple(new), at), _Instance(open_values, echoed)


def _judged(rule: Rewording, pairs: Sequence[Pair]) -> tuple[float, Rewording]:
    """By how many tokens the replies come closer, or 0 if the rule is not to be trusted."""
    changed = spoilt = improved = with_data = 0
    gain = 0.0
    for pair in pairs:
        if (after := reworded(pair.clean, pair.action, [rule])) == pair.clean:
            continue
        changed += 1
        if _is_worded_alike(pair.clean, pair.logged):
            spoilt += 1
            continue
        if _loses_data(pair, after):
            continue
        closer = _distance(pair.clean, pair.logged) - _distance(after, pair.logged)
        is_right = agrees(after, pair.logged)
        improved += closer > 0 and (rule.at != "whole" or is_right)
        with_data += is_right and shares_data(pair.action, pair.clean, pair.logged)
        gain += closer
    gain -= len(rule.old) / 1000
    if spoilt <= _SURVIVING * changed:
        return (gain if improved >= max(_LEAST_PAIRS, changed / 2) else 0), rule
    # Other words now and then may be a fault, unless they tell what only the env could know.
    if rule.old and rule.new and with_data >= max(2 * _LEAST_PAIRS, (changed - spoilt) / 2):
        return gain, rule.model_copy(update={"rate": round(1 - spoilt / changed, 2)})
    return 0, rule


def _loses_data(pair: Pair, after: str) -> bool:
    """A random blank matches anything, so it must not stand where the log has the env's value."""
    if ANY_VALUE not in after:
        return False
    lost = set(tokens(pair.clean)) & set(tokens(pair.logged)) - set(tokens(after))
    return any(map(is_numbered, lost))


def _distance(expected: str, logged: str) -> int:
    if agrees(expected, logged):
        return 0
    ours, theirs = _counted(expected), _counted(logged)
    return 1 + (ours - theirs).total() + (theirs - ours).total()


def _counted(text: str) -> Counter[str]:
    """Numbers count as one word, so that no rewording is made to fit other data."""
    words = (token for token in tokens(text[:3000]) if not token.isspace())
    return Counter(ANY_VALUE if is_numbered(word) else word for word in words)
