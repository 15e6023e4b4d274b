"""Hands an agent its skills at the start of each task."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

from envharness.core.protocols import Agent
from envharness.core.records import Action, Ending, Episode, Observation, Reply, Usage
from envharness.workspace.bank.records import Skill

if TYPE_CHECKING:
    from envharness.workspace.bank.retrieval import Retriever


class ReadsSkills(Agent, Protocol):
    def read_skills(self, skills: Sequence[Skill]) -> None:
        """Called before the first `act` of each task, with the best match first."""


def begins_task(opening: Observation | None, observation: Observation) -> bool:
    """Whether `observation` starts an episode, or the next part of a Link."""
    return (
        opening is None
        or observation.goal not in ("", opening.goal)
        or bool(observation.tools) != bool(opening.tools)
    )


def _query(opening: Observation) -> str:
    return opening.goal or opening.text


def skills_shown(episode: Episode, retriever: Retriever) -> list[list[Skill]]:
    """For each task that the episode's agent was asked to act in, what it was handed."""
    seen = [episode.first, *(turn.observation for turn in episode.turns)]
    failed_acting = episode.error and episode.error.source in ("agent", "provider")
    ended_acting = episode.ending is Ending.ERROR and (failed_acting or not episode.turns)
    is_last_unread = not (
        ended_acting or episode.ending in (Ending.CONTEXT_FULL, Ending.AGENT_STOPPED)
    )
    shown, opening = [], None
    for observation in seen[:-1] if is_last_unread else seen:
        if observation and begins_task(opening, observation):
            opening = observation
            shown.append([match.skill for match in retriever.answered(_query(opening))])
    return shown


class WithSkills:
    def __init__(self, agent: Agent, retriever: Retriever) -> None:
        self._agent, self._retriever = cast(ReadsSkills, agent), retriever
        self._opening: Observation | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._agent, name)

    def act(self, observation: Observation) -> Any:
        usage = None
        if begins_task(self._opening, observation):
            self._opening = observation
            matches, usage = self._retriever.retrieve(_query(observation))
            self._agent.read_skills([match.skill for match in matches])
        return charged(self._agent.act(observation), usage)


def charged(answer: Any, usage: Usage | None) -> Any:
    """The answer, with what was spent on its behalf, so that the episode pays."""
    if not usage or not usage.tokens:
        return answer
    reply = answer if isinstance(answer, Reply) else Reply(action=Action.of(answer))
    return reply.model_copy(update={"usage": reply.usage + usage})
