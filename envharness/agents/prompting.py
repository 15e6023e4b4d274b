"""The texts that every kind of agent is shown: the opening, an observation, and skills."""

from collections.abc import Sequence

from envharness.core.records import Observation
from envharness.core.templates import render
from envharness.workspace.bank.records import Skill


def opening_text(opening: Observation) -> str:
    """With the goal, if the text does not hold it."""
    return opening.text if opening.goal in opening.text else f"{opening.goal}\n\n{opening.text}"


def observation_text(observation: Observation, goal: str = "") -> str:
    """With its data and its commands."""
    return render("agents/prompts/turn.j2", goal=goal, observation=observation)


def skills_as_data(skills: Sequence[Skill]) -> list[str]:
    """Each becomes one line of JSON, in which nothing can close the prompt's tags."""
    texts = (skill.model_dump_json(include={"title", "when", "content"}) for skill in skills)
    return [text.replace("<", "\\u003c") for text in texts]
