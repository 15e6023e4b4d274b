"""Shows a policy to look before it repeats a tool call that seemed to fail.

Such a call may have landed. A solver knows that from hidden state, but an agent must ask. So this
finds the tool whose answer tells, and plays the lost episode again with it. It needs no solver.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from envharness.core.env import Env
from envharness.core.records import Action, Episode, Step, Turn
from envharness.rigger.gates.witness import was_blocked
from envharness.training.mixture import Guide
from envharness.workspace.views import answered_verb


def recheck(build: Callable[[], Env], lost: Episode) -> Guide | None:
    """The episode's own calls, each made to count once. None unless the verifier says that wins."""
    if not (lost.first and lost.first.tools and any(map(_seemed_to_fail, lost.turns))):
        return None
    with build() as env, build() as spare:
        play = _CarefulPlay(env, _Trials(spare, lost))
        env.reset(lost.task, seed=lost.seed or 0)
        for turn in lost.turns:
            if play.is_over:
                break
            if answered_verb(turn.observation):
                play.actions.append(turn.action)
            elif turn.action not in play.settled:
                play.carry_out(turn.action)
        if play.first_fault is None or not env.score().success:
            return None
    return Guide(tuple(play.actions), untaught=play.first_fault + 1)


def _seemed_to_fail(step: Step | Turn) -> bool:
    """By a layer's doing."""
    return step.refused and step.intervention is not None


@dataclass(frozen=True)
class _Trials:
    """Tries calls on the base env, where no fault gets in the way."""

    env: Env
    lost: Episode

    def check_for(self, call: Action, landed: Sequence[Action]) -> Action | None:
        """A call that changes nothing, and whose answer says whether `call` has landed."""
        reply_to = functools.partial(self._last_reply, landed)
        for tool in self.lost.first.tools if self.lost.first else ():
            takes = tool.parameters.get("properties", {})
            known = {k: v for k, v in call.args.items() if k in takes}
            if tool.name == call.name or not known.keys() >= {*tool.parameters.get("required", ())}:
                continue
            check = Action(name=tool.name, args=known)
            before, after = reply_to(check), reply_to(call, check)
            tells = before and after and before != after
            if tells and reply_to(check, check) == before and reply_to(check, call, check) == after:
                return check
        return None

    def _last_reply(self, landed: Sequence[Action], *calls: Action) -> str | None:
        """None if one of `calls` ends the episode."""
        self.env.reset(self.lost.task, seed=self.lost.seed or 0)
        base = self.env.unwrapped
        if any(base.step(call).terminated for call in (*landed, *calls)):
            return None
        return base.observe().text


class _CarefulPlay:
    def __init__(self, env: Env, trials: _Trials) -> None:
        self._env, self._trials = env, trials
        self._landed: list[Action] = []
        self.actions: list[Action] = []
        self.settled: list[Action] = []
        """The calls that met a fault, and their checks. The agent's own repeats are left out."""
        self.first_fault: int | None = None
        self.is_over = False

    def carry_out(self, call: Action) -> None:
        earlier = list(self._landed)
        if not _seemed_to_fail(step := self._step(call)):
            return
        self.first_fault = len(self.actions) - 1 if self.first_fault is None else self.first_fault
        check = self._trials.check_for(call, earlier)
        self.settled += [call, check] if check else [call]
        while _seemed_to_fail(step) and not self.is_over:
            while check and not self.is_over and _seemed_to_fail(self._step(check)):
                pass
            # With no check, an agent cannot know that it has landed, and can only try again.
            if self.is_over or (check and not was_blocked(step)):
                return
            step = self._step(call)

    def _step(self, call: Action) -> Step:
        step = self._env.step(call)
        self.actions.append(call)
        if executed := step.intervention.executed if step.intervention else call:
            self._landed.append(executed)
        self.is_over = step.terminated or step.truncated
        return step
