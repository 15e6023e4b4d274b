"""Puts a workspace's additions into observations, and takes them out of episodes again."""

from collections import Counter
from collections.abc import Sequence

from envharness.core.records import Action, Episode, Intervention, Observation, Turn, WorkspaceView
from envharness.workspace.verbs import guide, tools_for


def shown(
    own: Observation, verbs: list[str], panel: str, *, answer: tuple[str, str] | None, opens: bool
) -> Observation:
    """The env's observation, or a meta-action's verb and answer in its place, over the panel."""
    verb, text = answer or ("", own.text)
    text = "\n\n".join(filter(None, (text, panel, guide(verbs) if opens else "")))
    view = WorkspaceView(verbs=verbs, answers=verb, panel=panel)
    tools = own.tools and [*own.tools, *tools_for(verbs, [tool.name for tool in own.tools])]
    return own.model_copy(update={"text": text, "tools": tools, "workspace": view})


def own_text(observation: Observation) -> str:
    """The env's text, or a meta-action's answer, without the panel and the guide."""
    text, view = observation.text, observation.workspace
    if view and view.verbs:  # A Setup above puts more text after the guide.
        text = text.replace(f"\n\n{guide(view.verbs)}", "", 1).removeprefix(guide(view.verbs))
    if view and view.panel and text.endswith(view.panel):
        text = text.removesuffix(view.panel).removesuffix("\n\n")
    return text


def unadorned(observation: Observation) -> Observation:
    if (view := observation.workspace) is None:
        return observation
    tools = observation.tools[: len(observation.tools) - len(view.verbs)]
    update = {"text": own_text(observation), "tools": tools, "workspace": None}
    return observation.model_copy(update=update)


def answered_verb(observation: Observation) -> str:
    """The meta-action that an observation answers. Empty for the env's reply."""
    return observation.workspace.answers if observation.workspace else ""


def meta_actions(episode: Episode) -> Counter[str]:
    """By verb, refused ones too."""
    return Counter(filter(None, (answered_verb(turn.observation) for turn in episode.turns)))


def without_workspace(episode: Episode) -> tuple[Episode, Sequence[int]]:
    """The episode as the stack under the workspace had it, and each turn's number in the whole."""
    if not (episode.first and episode.first.workspace):
        return episode, range(1, len(episode.turns) + 1)
    kept = {
        n: turn for n, turn in enumerate(episode.turns, 1) if not answered_verb(turn.observation)
    }
    first = unadorned(episode.first)
    update = {
        "first": first,
        "env_first": None if episode.env_first == first else episode.env_first,
        "turns": [unadorned_turn(turn) for turn in kept.values()],
    }
    return episode.model_copy(update=update), list(kept)


def stack_actions(episode: Episode) -> list[Action]:
    """Those that reached the stack under the workspace."""
    return [turn.action for turn in without_workspace(episode)[0].turns]


def unadorned_turn(turn: Turn) -> Turn:
    observation, change = unadorned(turn.observation), turn.intervention
    if change == Intervention(executed=turn.action, observation=observation):
        change = None
    return turn.model_copy(update={"observation": observation, "intervention": change})
