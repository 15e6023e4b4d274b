"""`envrigger rig`: baseline, diagnose, propose, gate, measure, and save what is accepted."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from envharness.agents.spec import AgentClass, AgentSpec
from envharness.core.adapter import as_env
from envharness.core.env import Env
from envharness.core.errors import EnvHarnessError, InputError, unknown
from envharness.core.progress import Progress, no_progress
from envharness.core.records import Episode, Finding, Record, Usage
from envharness.dumps.reading import Dump
from envharness.layers.rules import Rules
from envharness.layers.spec import StackSpec
from envharness.layers.stack import spec_of
from envharness.models.chat import ChatModel
from envharness.models.settings import ModelSettings
from envharness.rigger.campaign import Campaign
from envharness.rigger.estimate import Estimate, estimate
from envharness.rigger.evidence import Evidence
from envharness.rigger.journal import Journal
from envharness.rigger.model_designer import linkable_envs
from envharness.rigger.objectives import choose_objective
from envharness.rigger.records import TaskResult
from envharness.rigger.rollouts import Rollouts
from envharness.rigger.task_rigger import TaskRigger
from envharness.rollouts.executor import Executor
from envharness.rollouts.folder import claimed
from envharness.rollouts.sampling import choose_tasks
from envharness.rollouts.store import RunStore, read_run
from envharness.rollouts.tally import Budget
from envharness.workflows.arguments import at_least_one, named_env
from envharness.workflows.run import RunResult, run

MANIFEST, BASELINE, TRIALS = "rig.json", "baseline", "trials"
_SANDBOXES = ("process", "docker")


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
    goal = choose_objective(band, length, objective)
    max_attempts = max_attempts or (5 if model else 12)
    max_rollouts = max_rollouts or 3 * goal.most_rollouts()
    if max_rollouts < goal.batch:
        raise InputError(
            f"--max-rollouts must be at least {goal.batch}, a candidate's first batch."
        )
    if sandbox not in _SANDBOXES:
        raise unknown("sandbox", sandbox, _SANDBOXES)
    if success and not start_from:
        raise InputError("--success says how to read a dump, so it goes with --from.")
    executor, folder = Executor(workers, concurrency), Path(out)
    with base.build() as built:
        player.check(built)
        chosen, evidence = choose_tasks(built, tasks, seed), None
        if not chosen:
            raise InputError("`tasks` is empty. Give a number, or at least one task's id.")
        if start_from:
            wanted = set(built.tasks() if isinstance(tasks, int) else chosen)
            dump = Dump([_plain_episodes(start_from)], success=success)
            evidence = Evidence.of_dump(dump, base.env.name, wanted, len(chosen), seed)
            if isinstance(tasks, int):  # The env's tasks that are in the dump come first.
                chosen = list(dict.fromkeys([*evidence.by_task, *chosen]))[:tasks]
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
    play_baseline = functools.partial(
        run,
        agent=agent,
        out=folder / BASELINE,
        tasks=chosen,
        rollouts=baseline_rollouts,
        seed=seed,
        workers=workers,
        concurrency=concurrency,
        model_settings=model_settings,
        max_cost=max_cost,
        max_tokens=max_tokens,
        progress=lambda _, done, total: progress("Baseline", done, total),
    )
    with claimed(folder, MANIFEST, config), contextlib.ExitStack() as stack:
        journal = stack.enter_context(contextlib.closing(Journal(folder)))
        baseline = None
        if evidence is None:
            baseline = _baseline(play_baseline, base, journal)
            evidence = Evidence.of_baseline(read_run(folder / BASELINE), base.env.name)
        has_work = len(journal.results) < len(chosen)
        store = stack.enter_context(RunStore.open(folder / TRIALS, config, retry_errors=has_work))
        earlier_usage = baseline.usage if baseline else Usage()
        rollouts = Rollouts(
            stack.enter_context(executor),
            store,
            player.shared_by(workers),
            seed,
            Budget(max_cost, max_tokens),
            lambda: earlier_usage + journal.usage,
        )
        linkable = linkable_envs(base.env.name) if model and has_work else []
        rigger = TaskRigger(
            folder,
            rollouts,
            journal,
            model,
            sandbox,
            max_attempts,
            max_rollouts,
            on_target,
            linkable,
        )
        campaign = Campaign(rigger, executor.slots, progress)
        campaign.stopped = baseline.stopped if baseline else None
        campaign.rig([evidence.brief(base, task, task_types[task], goal) for task in chosen])
        episodes, errors = _count_trials(folder, journal, len(chosen))
    results = [journal.results[task] for task in chosen if task in journal.results]
    attempts = [attempt for result in results for attempt in result.attempts]
    return RigResult(
        tasks=len(chosen),
        accepted=sum(result.stack is not None for result in results),
        episodes=episodes + (baseline.episodes if baseline else 0),
        stacks=[str(folder / result.stack) for result in results if result.stack],
        errors=errors + (baseline.errors if baseline else 0),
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


def _check_sandbox(base: StackSpec, sandbox: str) -> None:
    """Before a design is paid for that could not be run."""
    with base.build() as env:
        Rules.from_source(env, "class Nothing(Rules): ...", sandbox).close()


def _plain_episodes(path: str | Path) -> str | Path:
    """Of a rig, only the baseline: its trials were played under other layers."""
    is_rig = Path(path, MANIFEST).is_file() and Path(path, BASELINE).is_dir()
    return Path(path, BASELINE) if is_rig else path


def _baseline(play: Callable[..., RunResult], base: StackSpec, journal: Journal) -> RunResult:
    """Its errors are played again only until something rests on its diagnosis."""
    retry_errors = not (journal.results or journal.calls)
    if base.layers or base.max_steps:
        with base.build() as env:
            result = play(env, retry_errors=retry_errors)
    else:
        result = play(base.env.name, options=base.env.options, retry_errors=retry_errors)
    if result.success_rate is None and not result.stopped:
        first_error = next(iter(result.error_messages))
        raise EnvHarnessError(f"Every baseline episode was an error. {first_error}")
    return result


def _count_trials(folder: Path, journal: Journal, tasks: int) -> tuple[int, int]:
    """Episodes and errors. Finished tasks' come from the journal: a resume sets errors aside."""
    episodes = sum(result.rollouts for result in journal.results.values())
    errors = sum(result.errors for result in journal.results.values())
    for episode in read_run(folder / TRIALS) if len(journal.results) < tasks else ():
        if episode.task not in journal.results:
            episodes += 1
            errors += episode.error is not None
    return episodes, errors
