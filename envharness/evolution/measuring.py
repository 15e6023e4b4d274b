"""A round's measurements, which never steer it: evaluation, and the audit for exploitation."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from envharness.agents.spec import AgentSpec
from envharness.core.env import Env
from envharness.core.records import Outcome
from envharness.core.seeds import derive_seed
from envharness.evolution.audit import Audit, Condition, Outcomes, Wins, judge
from envharness.evolution.config import Auditing
from envharness.evolution.cues import build_without_cues, commonest_cues, may_give_cues
from envharness.evolution.mix import Mix
from envharness.evolution.results import Cost, count_modes
from envharness.evolution.runner import RoundRunner, cost_of, shared_stack
from envharness.evolution.tasks import TaskSets
from envharness.evolution.weights import Group
from envharness.experiments.plan import folder_name
from envharness.experiments.statistics import Attempt, Attempts, compare, score
from envharness.layers.spec import StackSpec
from envharness.rollouts.jobs import Job
from envharness.rollouts.stages import Role, Stage
from envharness.rollouts.store import read_run

EVALUATE, AUDIT = "evaluate", "audit"
_EVALUATION_SEED = 0
"""The same in every round and run, so that their episodes pair up."""
_CUES_SHOWN = 3


def evaluation_folder(home: Path, name: str) -> Path:
    return home / EVALUATE / folder_name(name)


def attempts_in(folder: Path) -> Attempts:
    return {
        (e.task, int(e.id.rpartition("#")[2])): Attempt(
            None if e.error else e.outcome is Outcome.SUCCESS, len(e.turns)
        )
        for e in read_run(folder)
    }


def evaluate(
    runner: RoundRunner, round_: int, agent: AgentSpec, sets: TaskSets
) -> tuple[dict[str, Any], Cost]:
    """The fields of a `Round` that evaluation gives."""
    scores, gains, modes, played = {}, {}, Counter[str](), []
    for name, chosen in sets.evaluations.items():
        place, rollouts = evaluation_folder(runner.home(round_), name), sets.rollouts[name]
        played.append(runner.run(place, Role.EVALUATION, agent, chosen, rollouts, _EVALUATION_SEED))
        scores[name] = score(attempts := attempts_in(place), range(rollouts))
        if round_:
            at_first = attempts_in(evaluation_folder(runner.home(0), name))
            gains[name] = compare(attempts, at_first, range(rollouts))
        modes.update(count_modes(read_run(place), chosen.stack.env.name))
    return {"scores": scores, "gains": gains, "modes": modes}, cost_of(*played)


def audit(
    runner: RoundRunner,
    round_: int,
    agents: Mapping[str, AgentSpec],
    mix: Mix,
    groups: Sequence[Group],
    settings: Auditing,
) -> tuple[Audit | None, Cost]:
    """Both `agents`, "before" and "after", replay the stacks that `groups` drew most."""
    draws = Counter(group.stack for group in groups if group.stack in mix.stacks)
    base, drawn = mix.original.stack, sorted(draws, key=lambda name: (-draws[name], name))
    printing = [name for name in drawn if may_give_cues(mix.stacks[name], base)]
    stacks = {name: mix.stacks[name] for name in (printing or drawn)[: settings.stacks]}
    if not stacks:
        return None, Cost()
    builders: dict[Condition, Mapping[str, Callable[[], Env]]] = {
        Condition.RIGGED: {name: spec.builder() for name, spec in stacks.items()},
        Condition.NO_CUES: {
            n: functools.partial(build_without_cues, s.builder(), len(s.layers) - len(base.layers))
            for n, s in stacks.items()
        },
        Condition.UNTOUCHED: dict.fromkeys(stacks, base.builder()),
    }
    home, outcomes = runner.home(round_) / AUDIT, dict[Condition, Outcomes]()
    played: list[Stage] = []
    for condition, built in builders.items():
        if condition is Condition.NO_CUES and not printing:  # There is nothing to remove.
            outcomes[condition] = outcomes[Condition.RIGGED]
            continue
        places = {side: home / f"{side}-{condition}" for side in agents}
        played += [
            _replay(runner, place, agents[side], built, stacks, settings.rollouts)
            for side, place in places.items()
        ]
        outcomes[condition] = Outcomes(**{side: _wins_in(place) for side, place in places.items()})
    shown = read_run(home / f"after-{Condition.RIGGED}") if printing else ()
    cues = commonest_cues(sorted(shown, key=lambda episode: episode.id), _CUES_SHOWN)
    return judge(outcomes, list(stacks), cues, has_rules=bool(printing)), cost_of(*played)


def _replay(
    runner: RoundRunner,
    place: Path,
    agent: AgentSpec,
    builders: Mapping[str, Callable[[], Env]],
    stacks: Mapping[str, StackSpec],
    rollouts: int,
) -> Stage:
    to_play = {
        name: shared_stack(name, stacks[name].env.name, build) for name, build in builders.items()
    }
    return runner.run_jobs(
        place,
        Role.EVALUATION,
        agent,
        len(to_play) * rollouts,
        lambda play: play(
            lambda player: (
                Job.rollout(stack, player, str(stacks[name].task), n, derive_seed("audit", name))
                for name, stack in to_play.items()
                for n in range(rollouts)
            )
        ),
    )


def _wins_in(folder: Path) -> Wins:
    return {(e.stack, e.id): e.outcome is Outcome.SUCCESS for e in read_run(folder) if not e.error}
