"""Reads `--demonstrations`: the logged episodes that win a training task when they are replayed."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from envharness.agents.baselines import ReplayAgent
from envharness.core.env import Env
from envharness.core.errors import InputError
from envharness.core.records import Action, Episode, Outcome
from envharness.core.registry import known_factory
from envharness.core.text import counted
from envharness.evolution.restarts import Win
from envharness.experiments.tasks import TaskSet
from envharness.rigger.mirror.logs import sample_of
from envharness.rigger.mirror.replaying import Replayer, without_models
from envharness.rigger.mirror.tasks import TaskFinder
from envharness.rollouts.loop import play
from envharness.training.annotation import annotated, can_annotate
from envharness.workspace.belief import parser_factory
from envharness.workspace.settings import WorkspaceSettings
from envharness.workspace.verbs import read_call
from envharness.workspace.views import unadorned

_MOST = 200
_SEEDS_TRIED = 24


def wins_among(
    episodes: Iterable[Episode], training: TaskSet, workspace: WorkspaceSettings | None
) -> tuple[list[Win], list[str]]:
    """And what the user should know. `workspace` is the agent's, if it has one."""
    not_lost = (e for e in episodes if e.turns and e.outcome in (Outcome.SUCCESS, Outcome.UNKNOWN))
    shown, tasks = list(itertools.islice(not_lost, _MOST)), set(training.tasks)
    with training.stack.build() as env, without_models():
        finder = TaskFinder(Replayer(env), _SEEDS_TRIED)
        placed = [_placed(episode, finder, tasks) for episode in shown]
        replays = [_replayed(episode, env) for episode in placed if episode]
    won = [episode for episode in replays if episode.outcome is Outcome.SUCCESS and episode.turns]
    wins = [Win(e.task, e.seed or 0, _actions_of(e, training, workspace)) for e in won]
    if not wins:
        raise InputError(
            f"None of {counted(len(shown), 'demonstration')} wins a training task when its actions "
            "are replayed. Give won episodes of this env and split, each with its env_seed if "
            "the env's data depends on that."
        )
    caveats = [f"Only the first {_MOST} demonstrations were read."] * bool(next(not_lost, None))
    if left_out := len(shown) - len(wins):
        caveats.append(
            f"Left out {counted(left_out, 'demonstration')} that won no training task in a replay."
        )
    return wins, caveats


def in_its_own_words(wins: Sequence[Win], own: Sequence[Episode]) -> list[Win]:
    """Without the coach's subgoals that begin with a word that begins none in `own`.

    A model cannot learn new words from a few wins, and in trying it garbles those that it has.
    """
    if not (first := next((episode.first for episode in own if episode.first), None)):
        return list(wins)

    def opening(action: Action) -> str | None:
        call = read_call(action, unadorned(first)) if first.workspace else None
        return call.argument.partition(" ")[0] if call and call.verb == "commit" else None

    known = {None, *(opening(turn.action) for episode in own for turn in episode.turns)}
    return [replace(win, actions=[a for a in win.actions if opening(a) in known]) for win in wins]


def _placed(episode: Episode, finder: TaskFinder, tasks: set[str]) -> Episode | None:
    """Under its task's id, and without meta-actions. A task that evaluates is not among `tasks`."""
    logs, _ = sample_of([episode], 1)
    log = finder.placed(logs[0]) if logs else None
    return log.episode if log and log.episode.task in tasks else None


def _replayed(episode: Episode, env: Env) -> Episode:
    agent = ReplayAgent(turn.action for turn in episode.turns)
    return play(env, agent, episode.task, episode.seed or 0)


def _actions_of(
    won: Episode, training: TaskSet, workspace: WorkspaceSettings | None
) -> list[Action]:
    """An agent that keeps notes would not know a history without any as its own."""
    if workspace and can_annotate(won):
        parser = parser_factory(known_factory(training.stack.env.name))
        won = annotated(won, workspace, parser, None)
    return [turn.action for turn in won.turns]
