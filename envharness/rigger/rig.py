"""`envrigger rig`: baseline, diagnose, propose, gate, measure, and save what is accepted."""

import contextlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from envharness.core.config import Manifest, command
from envharness.core.env import Env
from envharness.core.errors import EnvHarnessError, InputError
from envharness.core.folders import BASELINE, MIRROR, RIG, RUN, TRIALS
from envharness.core.records import Finding, Record, Usage
from envharness.models.chat import caveats_of
from envharness.models.payer import paid_by
from envharness.rigger.campaign import Campaign
from envharness.rigger.config import RigConfig
from envharness.rigger.estimate import Estimate, estimate
from envharness.rigger.evidence import Evidence
from envharness.rigger.model_designer import linkable_envs
from envharness.rigger.plan import RigPlan, check_sandbox, logs_at, make_plan
from envharness.rigger.probing import PROBE_PREFIX
from envharness.rigger.records import Brief, Profile, TaskResult, stored_profile, task_results
from envharness.rigger.saved_modes import READING, SavedModes
from envharness.rigger.targeting import ModeFinder
from envharness.rigger.task_rigger import TaskRigger
from envharness.rigger.task_rollouts import Rollouts
from envharness.rollouts.accounts import Account
from envharness.rollouts.options import Placement
from envharness.rollouts.run import RunResult, run
from envharness.rollouts.sampling import choose_tasks
from envharness.rollouts.stages import Role, Stage, StageRunner
from envharness.rollouts.store import read_run

_DESIGNER = "designer"


class RigResult(Record):
    tasks: int
    accepted: int = 0
    predicted: int = 0
    """Of those accepted, how many rest on their design's fit, and were not measured in full."""
    already_in_band: int = 0
    """How many tasks needed no layer. They are not among `accepted` or `stacks`."""
    episodes: int = 0
    """Every rollout of the agent, the baseline's included."""
    stacks: list[str] = Field(default_factory=list)
    errors: int = 0
    findings: list[Finding] = Field(default_factory=list)
    """The modes that it aimed at."""
    profile: Profile | None = None
    """What each component did to the agent, if it was probed."""
    results: list[TaskResult] = Field(default_factory=list)
    rejections: dict[str, int] = Field(default_factory=dict)
    usage: dict[str, Usage] = Field(default_factory=dict)
    """By role: "agent" and "designer", which includes the reading for `modes`."""
    unfinished: dict[str, str] = Field(default_factory=dict)
    """Tasks that an outage cut short, and why. The same command tries them again."""
    stopped: str | None = None
    caveats: list[str] = Field(default_factory=list)
    estimate: Estimate | None = None
    out: str

    def as_stage(self) -> Stage:
        """As a stage of a larger command."""
        stopped = self.stopped
        if self.unfinished and not stopped:
            stopped = f"{next(iter(self.unfinished.values()))} Repeat the command to resume."
        return Stage(
            usage={Role.TRAINING: self.usage["agent"], Role.DESIGNER: self.usage[_DESIGNER]},
            stopped=stopped,
            episodes=self.episodes,
            errors=self.errors,
            made=self.accepted,
        )


@command(RigConfig)
def rig(config: RigConfig) -> RigResult:
    """Design layers against an agent's weakness, and keep those that pass.

    It writes at most one stack for each task, into the folder `stacks` of the output folder.
    Running it again with the same output folder resumes it.

    Returns:
        The weaknesses that it aimed at, every attempt, and the paths of the accepted stacks.

    Examples:
        >>> import envharness as eh
        >>> flawed = "scripted:blind_retry=0.1"
        >>> eh.rig("migration", agent=flawed, tasks=1, out="runs/rigged").accepted
        1
    """
    plan = make_plan(config)
    with plan.base.build() as env:
        plan.agent.check(env)
        saved_modes = SavedModes(plan)
        tasks, evidence = _tasks_and_evidence(plan, env, saved_modes)
        if config.dry_run:
            return _estimated(plan, env, tasks, saved_modes)
        task_types = {task: env.task_type(task) for task in tasks}
    if plan.designer:
        check_sandbox(plan.base, config.sandbox)
    config.check_prices(plan.hosted_models())
    manifest = plan.manifest(tasks)
    with StageRunner.open(config.folder, RIG, manifest, placement=config, budget=config) as runner:
        designer_account = runner.journal_account(_DESIGNER)
        baseline = None
        if evidence is None:
            baseline = _play_baseline(plan, tasks, runner)
            evidence = Evidence.of_baseline(read_run(config.folder / BASELINE), plan.base.env.name)
        evidence = saved_modes.added_to(evidence, runner.account)
        finder = saved_modes.finder(runner.journal, designer_account)
        briefs = [evidence.brief(plan, task, task_type) for task, task_type in task_types.items()]
        campaign = _rig_tasks(plan, manifest, briefs, baseline, runner, designer_account, finder)
    return _result(plan, tasks, evidence, baseline, campaign, runner.account)


def _tasks_and_evidence(
    plan: RigPlan, env: Env, saved_modes: SavedModes
) -> tuple[list[str], Evidence | None]:
    """There is evidence only from logs. Otherwise a baseline is to be played for it."""
    config = plan.config
    tasks = choose_tasks(env, config.tasks, config.seed)
    if not tasks:
        raise InputError("`tasks` is empty. Give a number, or at least one task's id.")
    if not config.start_from or MIRROR.is_at(source := logs_at(Path(config.start_from))):
        return tasks, None
    is_sample = isinstance(config.tasks, int)
    wanted = set(env.tasks() if is_sample else tasks)
    dump = config.open_dump([source])
    logged = saved_modes.sampling(dump)
    evidence = Evidence.of_dump(logged, plan.base.env.name, wanted, len(tasks), config.seed)
    evidence = replace(evidence, left_out=dump.left_out())
    if isinstance(config.tasks, int):  # The env's tasks that are in the dump come first.
        tasks = list(dict.fromkeys([*evidence.by_task, *tasks]))[: config.tasks]
    return tasks, evidence


def _estimated(plan: RigPlan, env: Env, tasks: list[str], saved_modes: SavedModes) -> RigResult:
    baseline_rollouts = 0 if plan.config.start_from else plan.baseline_rollouts(len(tasks))
    may_probe = plan.config.probe != "never"
    guess = estimate(
        env,
        tasks,
        plan.agent,
        plan.designer,
        baseline_rollouts,
        plan.config.max_rollouts or plan.max_rollouts + plan.objective.most_rollouts(),
        plan.max_attempts,
        predicts=plan.predicts,
        probe_rollouts=0 if plan.config.max_rollouts or not may_probe else plan.probe_budget(1),
    )
    return RigResult(
        tasks=len(tasks), estimate=saved_modes.priced_into(guess), out=str(plan.config.folder)
    )


def _play_baseline(plan: RigPlan, tasks: list[str], runner: StageRunner) -> RunResult:
    config, base = plan.config, plan.base
    is_plain = not (base.layers or base.max_steps)
    has_begun_rigging = bool(
        runner.journal.calls or task_results(runner.folder) or stored_profile(runner.folder)
    )
    with contextlib.nullcontext(base.env.name) if is_plain else base.build() as env:
        result = run(
            env,
            options=base.env.options if is_plain else {},
            agent=plan.agent,
            out=runner.folder / BASELINE,
            tasks=tasks,
            rollouts=plan.baseline_rollouts(len(tasks)),
            seed=config.seed,
            # Errors are played again only until something rests on the diagnosis.
            retry_errors=not has_begun_rigging,
            progress=lambda _, done, total: config.progress("Baseline", done, total),
            **config.values_of(Placement),
        )
    if result.success_rate is None and not result.stopped:
        raise EnvHarnessError(f"Every baseline episode was an error. {result.commonest_error}")
    return result


def _rig_tasks(
    plan: RigPlan,
    manifest: Manifest,
    briefs: list[Brief],
    baseline: RunResult | None,
    runner: StageRunner,
    designer_account: Account,
    finder: ModeFinder,
) -> Campaign:
    config, finished = plan.config, task_results(runner.folder)
    has_work = len(finished) < len(briefs)
    own_env = plan.base.env.name
    linkable = linkable_envs(own_env) if plan.designer and has_work else []
    if "more_tasks" in config.withhold:  # A Link to the same env would be that component.
        linkable = [name for name in linkable if name != own_env]
    with StageRunner.open(
        runner.folder / TRIALS, RUN, manifest, placement=config, retry_errors=has_work
    ) as trials:
        rollouts = Rollouts(trials, plan.agent, config.seed)
        rigger = TaskRigger(plan, rollouts, runner.journal, finished, linkable, finder)
        campaign = Campaign(rigger, trials.executor.slots, config.progress)
        campaign.stopped = baseline.stopped if baseline else None
        with paid_by(designer_account):
            campaign.rig(briefs, stored_profile(runner.folder))
    return campaign


def _result(
    plan: RigPlan,
    tasks: list[str],
    evidence: Evidence,
    baseline: RunResult | None,
    campaign: Campaign,
    account: Account,
) -> RigResult:
    folder = plan.config.folder
    finished = task_results(folder)
    results = [finished[task] for task in tasks if task in finished]
    profile = stored_profile(folder)
    episodes, errors = _count_trials(folder, finished, len(tasks), profile)
    agent_usage = account.part(TRIALS).spent
    if baseline:
        episodes += baseline.episodes
        errors += baseline.errors
        agent_usage += baseline.usage
    attempts = [attempt for result in results for attempt in result.attempts]
    rejections = Counter(attempt.rejected.value for attempt in attempts if attempt.rejected)
    stacks = [str(folder / result.stack) for result in results if result.stack]
    return RigResult(
        tasks=len(tasks),
        accepted=len(stacks),
        predicted=sum(bool(result.accepted and result.accepted.predicted) for result in results),
        already_in_band=sum(result.already_in_band for result in results),
        profile=profile,
        episodes=episodes,
        stacks=stacks,
        errors=errors,
        findings=[each for each in evidence.targets if each.confident or not profile],
        results=results,
        rejections=dict(rejections.most_common()),
        usage={
            "agent": agent_usage,
            _DESIGNER: account.part(_DESIGNER).spent + account.part(READING).spent,
        },
        caveats=[*evidence.left_out, *caveats_of(plan.hosted_models())],
        unfinished=campaign.unfinished,
        stopped=campaign.stopped,
        out=str(folder),
    )


def _count_trials(
    folder: Path, finished: Mapping[str, TaskResult], tasks: int, profile: Profile | None
) -> tuple[int, int]:
    """Episodes and errors. Finished work's come from the journal: a resume sets errors aside."""
    done: list[TaskResult | Profile] = [*finished.values(), *([profile] if profile else [])]
    episodes, errors = sum(each.rollouts for each in done), sum(each.errors for each in done)
    for episode in read_run(folder / TRIALS) if len(finished) < tasks else ():
        is_probe = episode.stack.startswith(PROBE_PREFIX)
        if not (profile if is_probe else episode.task in finished):
            episodes += 1
            errors += episode.error is not None
    return episodes, errors
