"""Telling which tool wrote a record."""

from collections.abc import Callable
from typing import NamedTuple

from envharness.dumps.drafts import Context, Draft
from envharness.dumps.formats import atif, chat, harnesses, inspect, openhands, react, steps
from envharness.dumps.formats import swe_agent as swe
from envharness.dumps.values import Json


class Format(NamedTuple):
    name: str
    matches: Callable[[Json], bool]
    read: Callable[[Json, Context], Draft]


INSPECT = Format("Inspect", inspect.is_sample, inspect.read)
OPENHANDS = Format("OpenHands", openhands.matches, openhands.read)
CHAT = Format("chat messages", lambda record: chat.messages_of(record) is not None, chat.read)
STEPS = Format("steps", lambda record: steps.steps_of(record) is not None, steps.read)
OUTCOMES = Format("outcomes without steps", steps.is_outcome_only, steps.read_outcome)

# A tool's own format comes before the general shapes that it also fits.
_FORMATS = (
    Format("envharness run", harnesses.is_ours, harnesses.read_ours),
    Format("EnvHarness reference trace", harnesses.is_trace, harnesses.read_trace),
    Format("EvoHarness-RL", harnesses.is_evoharness, harnesses.read_evoharness),
    Format("ATIF", atif.matches, atif.read),
    INSPECT,
    Format("tau-bench", chat.is_tau, chat.read_tau),
    Format("tau2-bench", chat.is_tau2, chat.read_tau2),
    Format("verifiers", chat.is_verifiers, chat.read_verifiers),
    Format("Responses items", chat.is_responses, chat.read_responses),
    Format("mini-swe-agent", swe.is_mini, swe.read_mini),
    Format("SWE-agent", swe.matches, swe.read),
    OPENHANDS,
    CHAT,
    Format("ReAct text", lambda record: react.transcript_of(record) is not None, react.read),
    STEPS,
    OUTCOMES,
)


def detect(record: Json) -> Format | None:
    for candidate in _FORMATS:
        if candidate.matches(record):
            return candidate
    return None
