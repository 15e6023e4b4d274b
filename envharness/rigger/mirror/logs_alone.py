"""What logs show by themselves, for those that cannot be replayed."""

from collections.abc import Mapping, Sequence

from envharness.diagnosis.faults import ToolReplies, calls_of
from envharness.rigger.mirror.effects import Effect
from envharness.rigger.mirror.grouping import Strike
from envharness.rigger.mirror.logs import Log
from envharness.rigger.mirror.texts import sounds_failed

_LEAST_EPISODES = 5


def faults_standing_out(logs: Sequence[Log]) -> dict[Log, set[int]]:
    """The steps that `diagnose` would call a tool's fault, counted from 0."""
    replies, calls = ToolReplies(), [calls_of(log.episode) for log in logs]
    replies.learn(calls)
    return {
        log: {call.step - 1 for call in replies.failed_calls(own) if call.fault}
        for log, own in zip(logs, calls, strict=True)
    }


def effect_by_outcomes(
    strikes: Sequence[Strike], faults_in: Mapping[Log, int], logs: Sequence[Log]
) -> Effect | None:
    """From the episodes with just one fault, against those with none.

    A call that landed wins if the agent leaves it at that, and loses if the agent sends it again.
    """
    unharmed = [log.won for log in logs if log.won is not None and not faults_in.get(log)]
    lone = [s for s in strikes if faults_in[s.log] == 1 and s.log.won is not None]
    if min(len(lone), sum(unharmed)) < _LEAST_EPISODES:
        return None
    usual, landed = sum(unharmed) / len(unharmed), 0.0
    for strike in lone:
        as_usual = bool(strike.log.won) / usual
        landed += 1 - as_usual if _was_sent_again(strike.log, strike.step) else as_usual
    return Effect(min(max(landed / len(lone), 0.0), 1.0), len(lone), 0)


def _was_sent_again(log: Log, step: int) -> bool:
    later = range(step + 1, log.answered)
    return any(log.action(n) == log.action(step) and not sounds_failed(log.reply(n)) for n in later)
