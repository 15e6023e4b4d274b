"""The robustness profile: which components break an agent, at what strength, and how.

The rollouts go in rounds, as in successive halving. Every component gets a few, and only those
that did harm get more.
"""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from envharness.agents.baselines import ScriptedAgent
from envharness.core.env import base_envs
from envharness.core.errors import SetupError
from envharness.core.protocols import Agent, Component, HasScriptedAgent
from envharness.core.records import Ending, Episode, Outcome
from envharness.core.solving import SolverTimeout
from envharness.core.stats import newcombe
from envharness.diagnosis.diagnoser import find_modes
from envharness.rigger.designs import Design
from envharness.rigger.gates.witness import PersistentSolver, has_solver
from envharness.rigger.objectives import wins
from envharness.rigger.records import Brief, Probe, ProbePoint, Profile, Rate
from envharness.rigger.targeting import is_cut_short, targets_among
from envharness.rigger.task_rollouts import Outage, Rollouts, to_play
from envharness.rollouts.jobs import Job, Shared, StackToPlay
from envharness.rollouts.loop import play

PROBE_PREFIX = "probe-"
_TASKS = 8
_FIRST_STRENGTH = 0.8
_ROUNDS = ((6, None), (8, 6), (12, 4))
"""How many rollouts each component gets, and how many components do."""
_HALF, _HARM_IF_UNKNOWN = 0.5, 0.25
_FEWEST_LOSSES = 3


class _Arm:
    """One component, and its episodes at each strength."""

    def __init__(self, component: Component) -> None:
        self.design = Design.of_component(component, None)
        self.episodes = defaultdict[float, list[Episode]](list)
        self.turns = self.unwinnable = 0
        self.ceiling = 1.0
        """Above this, even a player with no flaw often runs out of steps."""

    def add(self, strength: float, played: Sequence[tuple[Job, Episode]]) -> None:
        judged = [(job, episode) for job, episode in played if not episode.error]
        fair = [episode for job, episode in judged if not _is_unwinnable(job, episode)]
        self.unwinnable += len(judged) - len(fair)
        if 3 * len(fair) < 2 * len(judged):
            self.ceiling = strength / 2
        elif fair:
            self.episodes[strength] += fair

    @property
    def harm(self) -> float:
        """The share that was lost where it was strongest."""
        if not self.episodes:
            return _HARM_IF_UNKNOWN
        episodes = self.episodes[max(self.episodes)]
        return 1 - (wins(episodes) + 0.5) / (len(episodes) + 1)

    def next_strength(self, plain_rate: float) -> float:
        wanted = self.strength_for_half(plain_rate) if self.episodes else _FIRST_STRENGTH
        return min(wanted, self.ceiling)

    def strength_for_half(self, plain_rate: float) -> float:
        """At which it would halve the plain rate, if the hazard that it adds is in proportion."""
        total = weights = 0.0
        for strength, episodes in self.episodes.items():
            rate = min(0.98, (wins(episodes) + 0.5) / (len(episodes) + 1) / plain_rate)
            # A point near a half says most about where that is.
            weight = len(episodes) * (rate * (1 - rate)) ** 2
            total += weight * math.log(strength * math.log(_HALF) / math.log(rate))
            weights += weight
        return min(1.0, max(0.05, round(math.exp(total / weights), 2)))


def profile_of(briefs: Sequence[Brief], rollouts: Rollouts, budget: int) -> Profile:
    """On the tasks that the agent wins most often, where a loss says most."""
    chosen = sorted(briefs, key=lambda brief: -_smoothed(brief.baseline_rate))[:_TASKS]
    played: list[Episode] = []
    plain = [] if chosen[0].is_from_logs else [e for b in chosen for e in b.own_baseline]
    if not plain:
        played += rollouts.play(list(_plain_jobs(chosen, rollouts))[:budget])
        plain = [episode for episode in played if not episode.error]
    plain_rate = _smoothed(Rate.of(plain))
    arms = [_Arm(component) for component in chosen[0].components if not component.eases]
    for count, kept in _ROUNDS:
        live = arms if kept is None else sorted(arms, key=lambda arm: -arm.harm)[:kept]
        planned: list[tuple[_Arm, float, list[Job]]] = []
        for arm in live:
            strength = arm.next_strength(plain_rate)
            jobs = list(itertools.islice(_jobs(arm, strength, chosen, rollouts), count))
            if len(played) + sum(len(each) for *_, each in planned) + len(jobs) <= budget:
                planned.append((arm, strength, jobs))
        played += (episodes := rollouts.play([job for *_, jobs in planned for job in jobs]))
        by_id = {episode.id: episode for episode in episodes}
        for arm, strength, jobs in planned:
            arm.add(strength, [(job, by_id[job.id]) for job in jobs])
        arms = [arm for arm in arms if arm.episodes or arm.unwinnable]
    faults = [e.error for e in played if e.error and e.error.source not in ("rules", "setup")]
    if 2 * len(faults) > len(played):
        raise Outage(
            f"{len(faults)} of {len(played)} probes were errors. {faults[-1].source}: "
            f"{faults[-1].message} Repeat the command to resume, or add --probe never."
        )
    probes = [_probe_of(arm, plain) for arm in arms if arm.episodes]
    return Profile(
        plain=Rate.of(plain),
        tasks=[brief.task for brief in chosen],
        probes=sorted(probes, key=_promise, reverse=True),
        rollouts=len(played),
        errors=sum(episode.error is not None for episode in played),
    )


def _is_unwinnable(job: Job, episode: Episode) -> bool:
    """A loss says nothing of the agent if a player with no flaw has too few steps as well."""
    if episode.outcome is not Outcome.FAILURE:
        return False
    with job.stack.value.build() as env:
        player: Agent
        if all(isinstance(base, HasScriptedAgent) for base in base_envs(env)):
            player = ScriptedAgent(env, 0, {})
        elif has_solver(env):
            player = PersistentSolver(env, seed=0, patience=2, ways_round={})
        else:
            return False
        fair = play(env, player, job.task, job.seed)
    return fair.outcome is Outcome.FAILURE and fair.ending in (Ending.STEP_LIMIT, Ending.TRUNCATED)


def _smoothed(rate: Rate) -> float:
    return (rate.successes + 0.5) / (rate.rollouts + 0.5)


def _plain_jobs(briefs: Sequence[Brief], rollouts: Rollouts) -> Iterator[Job]:
    stack = to_play(briefs[0].base, f"{PROBE_PREFIX}plain")
    for number, brief in zip(range(2 * _TASKS), itertools.cycle(briefs), strict=False):
        yield rollouts.job(stack, brief.task, number)


def _jobs(arm: _Arm, strength: float, briefs: Sequence[Brief], rollouts: Rollouts) -> Iterator[Job]:
    """Round the tasks that the component applies to."""
    stacks: dict[str, Shared[StackToPlay] | None] = {}
    for _ in range(4 * _TASKS):
        brief, arm.turns = briefs[arm.turns % len(briefs)], arm.turns + 1
        if brief.task not in stacks:
            stacks[brief.task] = None
            with contextlib.suppress(SetupError, SolverTimeout):
                if proposal := arm.design.at(brief.base, brief.task, strength):
                    spec = brief.base.with_layers([*brief.base.layers, *proposal.layers])
                    name = f"{PROBE_PREFIX}{arm.design.name}-{spec.fingerprint()}"
                    stacks[brief.task] = to_play(spec, name)
        if stack := stacks[brief.task]:
            yield rollouts.job(stack, brief.task, arm.turns)


def _probe_of(arm: _Arm, plain: list[Episode]) -> Probe:
    episodes = [episode for group in arm.episodes.values() for episode in group]
    lost = [episode for episode in episodes if episode.outcome is Outcome.FAILURE]
    least_drop, _ = newcombe(wins(plain), len(plain), wins(episodes), len(episodes))
    breaks = least_drop > 0 and len(lost) >= _FEWEST_LOSSES
    causes = targets_among(find_modes(episodes if wins(episodes) else episodes + plain)) * breaks
    named = [cause for cause in causes if cause.gap > 0 and 2 * len(cause.episodes) >= len(lost)]
    return Probe(
        component=arm.design.name,
        summary=arm.design.rationale,
        points=[
            ProbePoint(strength=strength, rate=Rate.of(group))
            for strength, group in sorted(arm.episodes.items())
        ],
        unwinnable=arm.unwinnable,
        breaks=breaks,
        strength=arm.strength_for_half(_smoothed(Rate.of(plain))) if breaks else None,
        mode=named[0].mode if named else None,
        how=named[0].summary if named else "",
        only_cuts_short=breaks and not named and is_cut_short(lost),
        example=(named[0].episodes[0] if named else lost[0].id) if breaks else None,
    )


def _promise(probe: Probe) -> tuple[bool, bool, float]:
    """Best is a component whose dial can hold the agent at about half, with a cause to show."""
    rates = [point.rate for point in probe.points]
    nearest = min(abs((r.successes + 1) / (r.rollouts + 2) - _HALF) + 1 / r.rollouts for r in rates)
    has_cause = bool(probe.mode and not probe.mode.startswith(("pattern:", "never:")))
    return probe.breaks, not probe.only_cuts_short, 0.15 * has_cause - nearest
