"""Finds the way past the layer that stopped a lost episode, so that GRPO can be shown it.

A policy learns nothing from a setback that it never gets past. The gates' solver reads hints and
tries other commands. Only its way round is taught, since the rest of its plan uses hidden state.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from envharness.core.env import Env
from envharness.core.errors import AgentStopped, EnvHarnessError, InputError, SandboxError
from envharness.core.records import Action, Episode, Outcome
from envharness.core.solving import plan_for
from envharness.evolution.rechecks import rechecks
from envharness.rigger.gates.witness import PersistentSolver, has_solver, was_blocked
from envharness.rigger.mirror.replaying import without_models
from envharness.rigger.objectives import wins
from envharness.training.mixture import Guide
from envharness.workspace.views import answered_verb

_LOSSES_TRIED, _SETBACKS_TRIED = 2, 3
_MOST_TRIES = 12
_STEPS_TO_MAKE_UP = 2
_T = TypeVar("_T")


class _Setback(NamedTuple):
    steps: int
    """How many actions had reached the stack by then."""
    goal: int
    """It is overcome once the solver's plan is no longer than this."""
    is_block: bool = False


def rescues(build: Callable[[], Env], group: Sequence[Episode]) -> list[Guide]:
    """Checks, if a tool's fault cost a win. Otherwise ways round, if nobody won."""
    if checks := _found(rechecks, build, group):
        return checks
    if wins(group):
        return []
    lost = [episode for episode in group if episode.outcome is Outcome.FAILURE]
    found = [guide for episode in lost[:_LOSSES_TRIED] if (guide := rescue(build, episode))]
    return [guide for number, guide in enumerate(found) if guide not in found[:number]]


def rescue(build: Callable[[], Env], lost: Episode) -> Guide | None:
    """The episode's own steps up to a setback, and then the way past it. None if none is found."""
    return _found(_way_round, build, lost)


def _found(search: Callable[..., _T], *arguments: object) -> _T | None:
    try:
        with without_models():
            return search(*arguments)
    except (InputError, SandboxError):
        raise  # No other episode would fare better.
    except (AgentStopped, EnvHarnessError):  # A dead end, or a step that would call a model.
        return None


def _way_round(build: Callable[[], Env], lost: Episode) -> Guide | None:
    places = [n for n, turn in enumerate(lost.turns) if not answered_verb(turn.observation)]
    with build() as env:
        if not has_solver(env):
            return None
        replay = _Replay(env, lost, [lost.turns[place].action for place in places])
        for setback in itertools.islice(replay.setbacks(), _SETBACKS_TRIED):
            if way := replay.way_past(setback):
                cut = places[setback.steps - 1] + 1
                return Guide((*(turn.action for turn in lost.turns[:cut]), *way), untaught=cut)
    return None


@dataclass(frozen=True)
class _Replay:
    env: Env
    lost: Episode
    actions: Sequence[Action]

    def setbacks(self) -> Iterator[_Setback]:
        """From where the episode came nearest to a win, since it got past any earlier ones."""
        self._play([])
        lengths, found = [self._steps_left()], []
        for count, action in enumerate(self.actions, 1):
            step = self.env.step(action)
            if step.terminated or step.truncated or not (plan := plan_for(self.env)):
                break
            offered = step.observation.commands
            if was_blocked(step) or (offered and plan[0].text not in offered):
                found.append(_Setback(count, len(plan) - 1, was_blocked(step)))
            elif step.intervention and len(plan) > lengths[-1]:  # It may have undone something.
                found.append(_Setback(count, max(0, len(plan) - _STEPS_TO_MAKE_UP)))
            lengths.append(len(plan))
        nearest = lengths.index(min(lengths))
        return (setback for setback in found if setback.steps >= nearest)

    def way_past(self, setback: _Setback) -> list[Action]:
        before = self.actions[: setback.steps]
        if setback.is_block and self._looks_like_a_success(before):
            return []
        self._play(before)
        solver, way, planned = PersistentSolver(self.env, 0, 1, {}), list[Action](), list[Action]()
        while self._steps_left() > setback.goal:
            if len(way) == _MOST_TRIES:
                return []
            planned += (plan_for(self.env) or [])[:1]
            way.append(Action.of(solver.act(self.env.observe())))
            if self.env.step(way[-1]).truncated:
                return []
        for place in reversed(range(len(way) - 1)):
            shorter = way[:place] + way[place + 1 :]
            if self._play([*before, *shorter]) <= setback.goal:
                way = shorter
        if rounds := [place for place, action in enumerate(way) if action not in planned]:
            way_round = way[: rounds[-1] + 1]
            # Then it goes on with what the agent wanted, which need not be what the solver wants.
            self._play([*before, *way_round])
            resumes = setback.is_block and way != way_round
            resumes = resumes and not self.env.step(before[-1]).refused
            return [*way_round, before[-1]] if resumes else way
        # Whether a call is worth repeating, the solver knows from what the agent cannot see.
        is_retry = any(a == b for a, b in itertools.pairwise([before[-1], *way]))
        return [] if is_retry or len(way) < _STEPS_TO_MAKE_UP else way

    def _looks_like_a_success(self, actions: Sequence[Action]) -> bool:
        """Whether the last was blocked in the words of a success, so that no agent could tell."""
        self._play(actions)
        return self.env.observe().text == self.env.unwrapped.step(actions[-1]).observation.text

    def _play(self, actions: Sequence[Action]) -> float:
        self.env.reset(self.lost.task, seed=self.lost.seed or 0)
        for action in actions:
            if self.env.step(action).terminated:
                break
        return self._steps_left()

    def _steps_left(self) -> float:
        plan = plan_for(self.env)
        return float("inf") if plan is None else len(plan)
