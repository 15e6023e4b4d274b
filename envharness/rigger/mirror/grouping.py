"""Sorts the odd replies into groups, each of which is one fault with one message."""

import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from envharness.core.masking.mask import masked
from envharness.diagnosis.reply_shapes import Form, shape_of
from envharness.rigger.mirror.alignment import Alignment, is_stale
from envharness.rigger.mirror.logs import Log
from envharness.rigger.mirror.survey import Vocabulary
from envharness.rigger.mirror.templates import EARLIER
from envharness.rigger.mirror.texts import (
    Said,
    built_on,
    families,
    outline,
    shares_data,
    sounds_failed,
    sounds_faulty,
    template_for,
)

LEAST_SEEN = 3
"""Fewer may be an accident of the replay, unless the reply itself speaks of a fault."""
_MOST_GROUPS = 60
# While templates are made, these stand for the env's reply and for its start.
_WHOLE, _START = "\ue000", "\ue001"


class Strike(NamedTuple):
    """A call whose reply may be a fault."""

    log: Log
    step: int
    said: Said
    is_foreign: bool
    found: Alignment | None
    """None unless the replay reached this step, and so knows what the env would have said."""
    kept: tuple[int, int] = (0, 0)
    """Of a reply that was cut: how much is left, and how long it was."""


@dataclass(eq=False)
class Group:
    message: str
    strikes: list[Strike]
    needs_replay: bool
    """Whether only a replay shows where it struck, as with a reply that the env also gives."""
    cut_at: int = 0
    """A reply that is no longer than this would not show the fault."""


def groups_of(
    logs: Sequence[Log],
    alignments: Mapping[Log, Alignment],
    vocabulary: Vocabulary,
    standing_out: Mapping[Log, set[int]],
    tools: Collection[str],
) -> list[Group]:
    """`standing_out` has the steps that the logs alone show to be faults. `tools` are the env's."""
    strikes = [
        strike
        for log in logs
        for strike in _strikes(log, alignments.get(log), vocabulary, standing_out[log])
        if not tools or strike.said.action.name in tools or _was_accepted(strike)
    ]
    groups, stale = [], []
    for places in families([strike.said for strike in strikes]):
        family = [strikes[place] for place in places]
        if _is_stale(family, vocabulary):
            stale += family
        elif _is_a_fault(family, vocabulary, standing_out):
            groups.append(_group(family, vocabulary))
    if _recurs(stale):
        groups.append(Group(EARLIER, stale, needs_replay=True))
    return sorted(groups[:_MOST_GROUPS], key=lambda group: group.needs_replay)


def _was_accepted(strike: Strike) -> bool:
    """By the env, which may offer a tool only later in an episode."""
    answer = strike.found.answers.get(strike.step) if strike.found else None
    return answer is not None and not answer.refused


def _strikes(
    log: Log, found: Alignment | None, vocabulary: Vocabulary, standing_out: set[int]
) -> Iterator[Strike]:
    for step in range(log.answered):
        action, reply, said = log.action(step), log.reply(step), log.shown[step]
        if found and step < found.reach and step in found.past.odd:
            answer = found.answers.get(step)
            expected = masked(vocabulary.expected(action, answer)).strip() if answer else ""
            if parts := built_on(expected, said.text):
                before, kept, after = parts
                said = said._replace(text=before + (_START, _WHOLE)[kept == len(expected)] + after)
                yield Strike(log, step, said, False, found, (kept, len(expected)))
            else:
                yield Strike(log, step, said, vocabulary.is_foreign(action, reply), found)
        elif vocabulary.excess_of(action, reply):
            yield Strike(log, step, said, False, None)
        elif not (found and step < found.reach):
            is_new = step in standing_out and not vocabulary.knows(action, reply)
            if is_new or vocabulary.is_foreign(action, reply):
                yield Strike(log, step, said, True, None)


def _is_other_wording(family: Sequence[Strike]) -> bool:
    """The env's data in other words is no fault. A template would fill it with random values."""
    shared = [
        shares_data(strike.said.action, answer.text, strike.said.text)
        for strike in family
        if strike.found and (answer := strike.found.answers.get(strike.step))
    ]
    return 2 * sum(shared) > len(shared)


def _is_stale(family: Sequence[Strike], vocabulary: Vocabulary) -> bool:
    stale = [
        strike
        for strike in family
        if strike.found and not strike.is_foreign and not strike.kept[0]
        if is_stale(strike.log, strike.step) and not vocabulary.is_refusal(*strike.said)
    ]
    return len(stale) >= 0.8 * len(family)


def _is_a_fault(
    family: Sequence[Strike], vocabulary: Vocabulary, standing_out: Mapping[Log, set[int]]
) -> bool:
    if any(vocabulary.excess_of(*strike.said) for strike in family):
        return True
    if not _is_foreign(family):
        return _recurs(family)
    text = family[0].said.text
    in_step = [strike for strike in family if strike.found]
    if in_step and text.strip() and sounds_faulty(text):
        return True
    # A reply that was cut holds the env's data, so without a replay each looks like its own fault.
    stands_out = 2 * sum(strike.step in standing_out[strike.log] for strike in family) > len(family)
    if stands_out and len(family) > 1 and shape_of(text).form is not Form.CUT:
        return sounds_failed(text) or not _is_other_wording(in_step)
    if sounds_failed(text):
        # A refusal that no replay reached may be the env's own, in a state that none got to.
        return len(in_step) >= min(LEAST_SEEN, len(family)) and len(family) > 1
    return _recurs(in_step) and not _is_other_wording(in_step)


def _is_foreign(family: Sequence[Strike]) -> bool:
    return 2 * sum(strike.is_foreign for strike in family) > len(family)


def _recurs(family: Sequence[Strike]) -> bool:
    """In several logs, whose replays mostly go well from there on. Other data would derail them."""
    replays = {strike.found for strike in family if strike.found}
    sound = [f for f in replays if f.reach >= len(f.log) or f.is_left_to_chance]
    return len(sound) >= max(LEAST_SEEN, len(replays) / 3)


def _group(family: list[Strike], vocabulary: Vocabulary) -> Group:
    message = template_for([strike.said for strike in family])
    is_in_the_log = _is_foreign(family) or any(vocabulary.excess_of(*s.said) for s in family)
    group = Group(message, family, needs_replay=not is_in_the_log)
    if not family[0].kept[0]:
        return group
    lengths = [strike.kept[0] for strike in family]
    shares = [100 * kept / whole for kept, whole in (strike.kept for strike in family) if whole]
    if _spread(lengths) <= _spread(shares):
        length = round(statistics.median(lengths))
        start, group.cut_at = f"${{reply:{length}}}", length * (_START in message)
    else:
        start = f"${{reply:{round(min(shares))}-{round(max(shares))}%}}"
    group.message = message.replace(_WHOLE, "${reply}").replace(_START, start)
    return group


def _spread(values: Sequence[float]) -> float:
    return statistics.pstdev(values) / (statistics.fmean(values) or 1)


def outlines_of(group: Group) -> set[str]:
    return {outline(strike.said.text, strike.said.action) for strike in group.strikes[:50]}
