"""`envrigger rig`: baseline, diagnose, propose, gate, measure, and save what is accepted."""

import contextlib
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from envharness.agents.spec import AgentClass, AgentSpec
from envharness.core.adapter import as_env
from envharness.core.env import Env
from envharness.core.errors import EnvHarnessError, InputError, unknown
from envharness.core.progress import Progress, no_progress
from envharness.core.records import Episode, Finding, Outcome, Record, Usage
from envharness.diagnosis.ranking import Diagnoser
from envharness.dumps.reading import Dump
from envharness.layers.rules import Rules
from envharness.layers.spec import StackSpec
from envharness.layers.stack import spec_of
from envharness.models.chat import ChatModel
from envharness.models.settings import ModelSettings
from envharness.rigger.campaign import Campaign
from envharness.rigger.estimate import Estimate, estimate
from envharness.rigger.journal import Journal
from envharness.rigger.objectives import LengthBand, Objective, SuccessBand, UserObjective
from envharness.rigger.records import Brief, TaskResult
from envharness.rigger.rollouts import Rollouts
from envharness.rigger.targeting import targets_among
from envharness.rigger.task_rigger import TaskRigger
from envharness.rollouts.executor import Executor
from envharness.rollouts.folder import claimed
from envharness.rollouts.sampling import choose_tasks
from envharness.rollouts.store import RunStore, read_run
from envharness.rollouts.tally import Budget
from envharness.workflows.arguments import at_least_one, named_env
from envharness.workflows.run import run

MANIFEST, BASELINE, TRIALS = "rig.json", "baseline", "trials"
_EPISODES_KEPT_PER_TASK = 16


class RigResult(Record):
    tasks: int
    accepted: int = 0
    episodes: int = 0
    """Every rollout of the agent, the baseline's included."""
    stacks: list[str] = Field(default_factory=list)
    errors: int = 0
    findings: list[Finding] = Field(default_factory=list)
    """The modes that it aimed at."""
    results: list[TaskResult] = Field(default_factory=list)
    rejections: dict[str, int] = Field(default_factory=dict)
    usage: dict[str, Usage] = Field(default_factory=dict)
    """By role: "agent" and "designer"."""
    unfinished: dict[str, str] = Field(default_factory=dict)
    """Tasks that an outage cut short, and why. The same command tries them again."""
    stopped: str | None = None
    estimate: Estimate | None = None
    out: str


def rig(
    env: str | Env,
    *,
    agent: str | AgentClass,
    out: str | Path,
    designer: str = "search",
    start_from: str | Path | None = None,
    success: str | None = None,
    band: tuple[float, float] | None = None,
    length: tuple[float, float] | None = None,
    objective: Callable[[list[Episode]], bool | float] | None = None,
    on_target: bool = True,
    split: str | None = None,
    options: Mapping[str, Any] | None = None,
    tasks: int | Sequence[str] = 10,
    baseline_rollouts: int = 8,
    max_attempts: int | None = None,
    max_rollouts: int | None = None,
    seed: int = 0,
    sandbox: str = "process",
    workers: int = 1,
    concurrency: int = 1,
    model_settings: ModelSettings | None = None,
    designer_settings: ModelSettings | None = None,
    max_cost: float | None = None,
    max_tokens: int | None = None,
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> RigResult:
    """Write at most one stack for each task into `out`/stacks. The same call resumes.

    The objective is a success `band` (by default 0.3 to 0.7), a band of mean `length`, or your own
    function. `start_from` is a run or a dump to diagnose, in place of a baseline.
    """
    at_least_one(
        baseline_rollouts=baseline_rollouts, max_attempts=max_attempts, max_rollouts=max_rollouts
    )
    base = _base_stack(env, split, options)
    player = AgentSpec.parse(agent, model_settings)
    model = (
        None if designer == "search" else ChatModel(designer, designer_settings or model_settings)
    )
    goal = _objective(band, length, objective)
    max_attempts = max_attempts or (5 if model else 12)
    max_rollouts = max_rollouts or 3 * goal.most_rollouts()
    executor, folder = Executor(workers, concurrency), Path(out)
    with base.build() as built:
        player.check(built)
        evidence = _Evidence.of(Dump([start_from], success=success), base) if start_from else None
        chosen = _choose(built, tasks, seed, evidence)
        task_types = {task: built.task_type(task) for task in chosen}
        if dry_run:
            first_rollouts = 0 if start_from else baseline_rollouts
            guess = estimate(
                built, chosen, player, model, first_rollouts, max_rollouts, max_attempts
            )
            return RigResult(tasks=len(chosen), estimate=guess, out=str(out))
    if model:
        _check_sandbox(base, sandbox)
    config = {
        "base": base.data(),
        **player.config(),
        "designer": model.settings.behaviour() | {"model": designer} if model else designer,
        "from": start_from and str(Path(start_from).resolve()),
        "success": success,
        "objective": str(goal),
        "on_target": on_target,
        "tasks": chosen,
        "baseline_rollouts": baseline_rollouts,
        "max_attempts": max_attempts,
        "max_rollouts": max_rollouts,
        "seed": seed,
    }
    with claimed(folder, MANIFEST, config), contextlib.ExitStack() as stack:
        baseline = None
        if evidence is None:
            baseline = run(
                stack.enter_context(base.build()) if base.layers else base.env.name,
                agent=agent,
                out=folder / BASELINE,
                options=None if base.layers else base.env.options,
                tasks=chosen,
                rollouts=baseline_rollouts,
                seed=seed,
                workers=workers,
                concurrency=concurrency,
                model_settings=model_settings,
                max_cost=max_cost,
                max_tokens=max_tokens,
                retry_errors=True,
                progress=lambda _, done, total: progress("Baseline", done, total),
            )
            if baseline.success_rate is None and not baseline.stopped:
                first_error = next(iter(baseline.error_messages))
                raise EnvHarnessError(f"Every baseline episode was an error. {first_error}")
            evidence = _Evidence.of(read_run(folder / BASELINE), base)
        journal = stack.enter_context(contextlib.closing(Journal(folder)))
        store = stack.enter_context(RunStore.open(folder / TRIALS, config, retry_errors=True))
        earlier_usage = baseline.usage if baseline else Usage()
        rollouts = Rollouts(
            stack.enter_context(executor),
            store,
            player.shared_by(workers),
            seed,
            Budget(max_cost, max_tokens),
            lambda: earlier_usage + journal.usage,
        )
        rigger = TaskRigger(
            folder, rollouts, journal, model, sandbox, max_attempts, max_rollouts, on_target
        )
        campaign = Campaign(rigger, executor.slots, progress)
        if baseline and baseline.stopped:
            campaign.stopped = baseline.stopped
        campaign.rig([evidence.brief(base, task, task_types[task], goal) for task in chosen])
    results = campaign.results
    attempts = [attempt for result in results for attempt in result.attempts]
    return RigResult(
        tasks=len(chosen),
        accepted=sum(result.stack is not None for result in results),
        episodes=store.tally.outcomes.total() + (baseline.episodes if baseline else 0),
        stacks=[str(folder / result.stack) for result in results if result.stack],
        errors=store.tally.outcomes[Outcome.ERROR] + (baseline.errors if baseline else 0),
        findings=evidence.targets,
        results=results,
        rejections=dict(Counter(a.rejected.value for a in attempts if a.rejected).most_common()),
        usage={"agent": earlier_usage + store.tally.usage, "designer": journal.usage},
        unfinished=campaign.unfinished,
        stopped=campaign.stopped,
        out=str(out),
    )


def _base_stack(env: str | Env, split: str | None, options: Mapping[str, Any] | None) -> StackSpec:
    if isinstance(env, str):
        return named_env(env, split, options)
    if split or options:
        raise InputError("`split` and `options` go with an env's name, not with a live env.")
    return spec_of(as_env(env)).model_copy(update={"task": None})


def _objective(
    band: tuple[float, float] | None,
    length: tuple[float, float] | None,
    function: Callable[[list[Episode]], bool | float] | None,
) -> Objective:
    if sum(choice is not None for choice in (band, length, function)) > 1:
        raise InputError("Give only one of --band, --length and --objective.")
    if function:
        return function if isinstance(function, Objective) else UserObjective(function)
    return LengthBand(*length) if length else SuccessBand(*band or (0.3, 0.7))


def _check_sandbox(base: StackSpec, sandbox: str) -> None:
    """Before a design is paid for that could not be run."""
    if sandbox not in ("process", "docker"):
        raise unknown("sandbox", sandbox, ("process", "docker"))
    with base.build() as env:
        Rules.from_source(env, "class Nothing(Rules): ...", sandbox).close()


@dataclass(frozen=True)
class _Evidence:
    """The diagnosis, and the episodes that designers will be shown."""

    targets: list[Finding]
    by_task: dict[str, list[Episode]]

    @staticmethod
    def of(episodes: Iterable[Episode], base: StackSpec) -> "_Evidence":
        diagnoser, by_task = Diagnoser(base.env.name), defaultdict[str, list[Episode]](list)
        # In the order of their ids, so that the number of workers cannot change a result.
        for episode in sorted(episodes, key=lambda episode: episode.id):
            diagnoser.add(episode)
            judged = episode.outcome in (Outcome.SUCCESS, Outcome.FAILURE)
            if judged and len(by_task[episode.task]) < _EPISODES_KEPT_PER_TASK:
                by_task[episode.task].append(episode)
        return _Evidence(targets_among(diagnoser.findings()), dict(by_task))

    def brief(self, base: StackSpec, task: str, task_type: str, objective: Objective) -> Brief:
        episodes = (
            self.by_task.get(task)
            or [group[0] for group in self.by_task.values() if group][:_EPISODES_KEPT_PER_TASK]
        )
        ids = {episode.id for episode in episodes}
        own_first = sorted(self.targets, key=lambda finding: ids.isdisjoint(finding.episodes))
        return Brief(base, task, task_type, own_first, episodes, objective, earlier=())


def _choose(env: Env, tasks: int | Sequence[str], seed: int, dump: _Evidence | None) -> list[str]:
    """With a dump, the env's tasks that are in it come first."""
    sample = choose_tasks(env, tasks, seed)
    if dump is None or not isinstance(tasks, int):
        return sample
    played = sorted(set(env.tasks()).intersection(dump.by_task))
    random.Random(seed).shuffle(played)
    return list(dict.fromkeys([*played, *sample]))[:tasks]
