"""Shows a policy to look before it repeats a tool call that seemed to fail.

Such a call may have landed. Half of all guesses then win, so a group's rewards are mostly luck.
This finds the tool whose answer tells, and plays the policy's own calls again with it.
"""

import functools
from collections.abc import Callable, Sequence

from envharness.core.env import Env
from envharness.core.records import Action, Episode, Outcome, Step, Turn
from envharness.core.seeds import derive_seed
from envharness.rigger.gates.witness import was_blocked
from envharness.training.mixture import Guide
from envharness.workspace.views import answered_verb, unadorned_turn

_SEEDS = 3


def rechecks(build: Callable[[], Env], group: Sequence[Episode]) -> list[Guide]:
    """If a fault may have cost the group a win: one episode's calls, each made to count once.

    They are played on several seeds, so that faults strike in other places. Each guide has won.
    """
    lost = [episode for episode in group if episode.outcome is Outcome.FAILURE]
    if not any(e.first and e.first.tools and any(map(_seemed_to_fail, e.turns)) for e in lost):
        return []
    with build() as env, build() as spare:
        for episode in [*(e for e in group if e.outcome is Outcome.SUCCESS), *lost]:
            meant, trials, seed = _meant(episode), _Trials(spare, episode), episode.seed or 0
            first = _CarefulPlay(env, trials, episode.task, seed)
            if not first.wins_with(meant):
                continue
            plays = [first]
            for number in range(1, _SEEDS):
                play = _CarefulPlay(env, trials, episode.task, derive_seed("recheck", seed, number))
                if play.wins_with(meant):
                    plays.append(play)
            return [
                Guide(tuple(play.actions), teaches="check", seed=play.seed)
                for play in plays
                if play.has_checked
            ]
    return []


def _seemed_to_fail(step: Step | Turn) -> bool:
    """By a layer's doing."""
    step = unadorned_turn(step) if isinstance(step, Turn) else step
    return step.refused and step.intervention is not None


def _meant(episode: Episode) -> list[Turn]:
    """Without the agent's repeats of what seemed to fail, and the calls that the env refused."""
    meant, failed = [], []
    for turn in episode.turns:
        if turn.action not in failed and (_seemed_to_fail(turn) or not turn.refused):
            meant.append(turn)
        if _seemed_to_fail(turn):
            failed.append(turn.action)
    return meant


class _Trials:
    """Tries calls on the base env, where no fault gets in the way."""

    def __init__(self, env: Env, episode: Episode) -> None:
        self._env, self._episode = env, episode
        self._checks: dict[str, Action | None] = {}

    def check_for(self, call: Action, landed: Sequence[Action]) -> Action | None:
        """A call that changes nothing, and whose answer says whether `call` has landed."""
        if call.text not in self._checks:
            self._checks[call.text] = self._search(call, landed)
        return self._checks[call.text]

    def _search(self, call: Action, landed: Sequence[Action]) -> Action | None:
        reply_to = functools.partial(self._last_reply, landed)
        for tool in self._episode.first.tools if self._episode.first else ():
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
        self._env.reset(self._episode.task, seed=self._episode.seed or 0)
        base = self._env.unwrapped
        if any(base.step(call).terminated for call in (*landed, *calls)):
            return None
        return base.observe().text


class _CarefulPlay:
    def __init__(self, env: Env, trials: _Trials, task: str, seed: int) -> None:
        env.reset(task, seed=seed)
        self._env, self._trials, self.seed = env, trials, seed
        self._landed: list[Action] = []
        self._checks: list[Action | None] = []
        self._is_over = self.has_checked = False
        self.actions: list[Action] = []

    def wins_with(self, turns: Sequence[Turn]) -> bool:
        for turn in turns:
            if self._is_over:
                break
            if answered_verb(turn.observation):
                self.actions.append(turn.action)
            elif turn.action not in self._checks:  # Or it would learn to check for no reason.
                self._carry_out(turn.action)
        return self._env.score().success

    def _carry_out(self, call: Action) -> None:
        check = self._trials.check_for(call, self._landed)
        self._checks.append(check)
        step = self._step(call)
        self.has_checked |= _seemed_to_fail(step) and check is not None
        while _seemed_to_fail(step) and not self._is_over:
            while check and not self._is_over and _seemed_to_fail(self._step(check)):
                pass
            # With no check, an agent cannot know that it has landed, and can only try again.
            if self._is_over or (check and not was_blocked(step)):
                return
            step = self._step(call)

    def _step(self, call: Action) -> Step:
        step = self._env.step(call)
        self.actions.append(call)
        if executed := step.intervention.executed if step.intervention else call:
            self._landed.append(executed)
        self._is_over = step.terminated or step.truncated
        return step
