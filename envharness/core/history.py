"""The steps of a visible Setup: told as text to any agent, or as turns to one that keeps a chat."""

from collections.abc import Sequence

from envharness.core.records import Observation, PastStep


def with_history(latest: Observation, history: Sequence[PastStep]) -> Observation:
    if not history:
        return latest
    return latest.model_copy(update={"text": _told(history) + latest.text, "history": [*history]})


def unfolded(observation: Observation) -> tuple[list[PastStep], Observation]:
    """The steps that led to it, and the reply to the last of them.

    If a layer above has reworded those steps, its text stands, and there are none.
    """
    told = _told(observation.history)
    if not (observation.history and observation.text.startswith(told)):
        return [], observation
    latest = observation.model_copy(update={"text": observation.text[len(told) :], "history": []})
    return observation.history, latest


def _told(history: Sequence[PastStep]) -> str:
    return "".join(
        f"{step.seen.text}\n\nYour action: {step.action.text}\nResult: "
        for step in history
        if not step.awaits_workspace
    )
