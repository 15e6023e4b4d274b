"""Replays an episode on its task, to find where it stopped getting closer to the goal."""

from envharness.core.env import Env
from envharness.core.masking.mask import excerpt
from envharness.core.protocols import ReplaysDumps
from envharness.core.records import Action, Episode, Outcome, Record
from envharness.core.solving import plan_for
from envharness.models.user import replies_from


class Stall(Record):
    """After `step - 1`, the episode never came closer to the goal, by the solver's count."""

    episode: str
    step: int
    """One past the last step if the agent stopped while it was still making progress."""
    action: str | None
    steps_from_goal: int
    would_have_worked: list[str]


class Replayer:
    def __init__(self, env: Env) -> None:
        self._env = env
        self._tasks: set[str] | None = None
        self.replayed = self.diverged = 0
        self.stalls: list[Stall] = []

    def add(self, episode: Episode) -> None:
        with replies_from(episode):
            self._replay(episode)

    def _replay(self, episode: Episode) -> None:
        if episode.error or not episode.turns or not self._start(episode):
            return
        measuring = episode.outcome is not Outcome.SUCCESS
        best, best_after = plan_for(self._env) if measuring else None, 0
        for number, turn in enumerate(episode.turns, 1):
            if (action := turn.executed) is None:
                continue
            if isinstance(self._env, ReplaysDumps) and not episode.env:
                action = self._env.translate(action, turn.observation)
            step = self._env.step(action)
            if step.refused != turn.refused and not turn.intervention:
                self.diverged += 1
                return
            plan = plan_for(self._env) if best and not step.refused else None
            if best and plan is not None and len(plan) < len(best):
                best, best_after = plan, number
            if step.terminated:
                break
        self.replayed += 1
        if best:
            self.stalls.append(_stall(episode, best_after + 1, best))

    def _start(self, episode: Episode) -> bool:
        env = self._env
        if isinstance(env, ReplaysDumps):
            if not env.start_replay(episode):
                return False
        else:
            self._tasks = self._tasks or set(env.tasks())
            if episode.task not in self._tasks:
                return False
            env.reset(episode.task, seed=episode.seed or 0)
        # A Setup's actions are not in the episode, so it began in a state that we cannot rebuild.
        return episode.env_first is None or episode.env_first.text == env.observe().text


def _stall(episode: Episode, step: int, plan: list[Action]) -> Stall:
    taken = episode.turns[step - 1].action.text if step <= len(episode.turns) else None
    return Stall(
        episode=episode.id,
        step=step,
        action=taken and excerpt(taken),
        steps_from_goal=len(plan),
        would_have_worked=[excerpt(action.text) for action in plan[:3]],
    )
