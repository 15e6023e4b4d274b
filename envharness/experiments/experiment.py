"""`envrigger experiment`: no skills, against skills from original envs and from rigged ones."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from envharness.agents.spec import module_of
from envharness.core.config import Flag, Manifest, OneOrMore, ProgressOption, command
from envharness.core.folders import EXPERIMENT
from envharness.core.outputs import Output, has_keys
from envharness.core.registry import import_module
from envharness.core.text import counted
from envharness.diagnosis.options import OwnParts
from envharness.experiments.arms import Arms
from envharness.experiments.estimate import estimate_plan
from envharness.experiments.metrics import with_metrics
from envharness.experiments.plan import Condition, Plan, folder_name, make_plan
from envharness.experiments.plot import EXPERIMENT_PLOT, write_plot
from envharness.experiments.protocol import Protocol, read_protocol
from envharness.experiments.results import ArmResult, Comparison, ExperimentResult, TrainedArm
from envharness.experiments.statistics import Attempt, Attempts, compare, score
from envharness.models.chat import caveats_of
from envharness.models.options import Address
from envharness.rollouts.equipment import cannot_read_skills, check_hosted_embedding
from envharness.rollouts.options import AgentDeadline, Placement
from envharness.rollouts.spending import Budget
from envharness.rollouts.stages import StageRunner, Stopped
from envharness.rollouts.store import read_run
from envharness.workspace.bank import upkeep
from envharness.workspace.bank.store import Bank

RESULTS, PLOT = "results.json", "results.svg"
_RESULTS_FILE = Output("an experiment's results", (".json",), has_keys("arms", "comparisons"))
_USUAL_SEEDS = 3
_FEW_TASKS = 20


class ExperimentConfig(AgentDeadline, Placement, Budget, OwnParts, ProgressOption):
    main_fields = ("out", "agents", "api_base", "dry_run", "retry_errors")

    file: str | Path = Field(kw_only=False)
    """A protocol file."""
    out: Annotated[str | Path | None, Flag(metavar="DIR")] = None
    """The output folder, by default runs/NAME. The same command resumes in it."""
    agents: Annotated[OneOrMore[str], Flag("--agent", "AGENT")] = Field(default_factory=list)
    """Agents to play instead of the file's."""
    api_base: Address = None
    """The models' server, instead of the one in the file's shared settings."""
    retry_errors: bool = False
    """On resuming, play the errors of evaluation again."""
    dry_run: bool = False
    """Only check the protocol, and estimate its cost."""


@command(ExperimentConfig)
def experiment(config: ExperimentConfig) -> ExperimentResult:
    """Compare no skills, skills from original envs, and skills from rigged ones.

    A protocol file says who plays what. The budget covers every stage together. Running it again
    with the same output folder resumes it, at any stage.

    Returns:
        Each arm's success, the paired comparisons between arms, and the path of their plot.

    Examples:
        >>> import pathlib
        >>> import envharness as eh
        >>> _ = pathlib.Path("protocol.yaml").write_text(
        ...     "{version: 1, env: migration, agents: [random], seeds: [0],"
        ...     " evaluate: {split: test, tasks: 2}, arms: [{name: expert, agent: solver}]}"
        ... )
        >>> [arm.successes for arm in eh.experiment("protocol.yaml").arms]
        [0, 2]
    """
    protocol = _read(config)
    plan = make_plan(protocol, Path(config.file).parent, config.agents, config.agent_timeout)
    _check_embeddings(plan, config)
    name = protocol.name or Path(config.file).stem
    folder = Path(config.out or Path("runs", folder_name(name)))
    result = ExperimentResult(
        name=name,
        seeds=protocol.seeds,
        tasks={name: len(chosen.tasks) for name, chosen in plan.evaluations.items()},
        caveats=_caveats_of(plan),
        out=str(folder),
    )
    if config.dry_run:
        return result.model_copy(update={"estimate": estimate_plan(plan)})
    training = plan.training and {"stack": plan.training.stack.data(), "tasks": plan.training.tasks}
    config.check_prices(plan.hosted_models())
    config.check_embedding_price(protocol.skills.embedding, protocol.skills.embedding_settings)
    # Each stage has a manifest of its own, so a protocol may gain arms and seeds.
    manifest = Manifest({"env": protocol.env.name, "train": training})
    with StageRunner.open(
        folder, EXPERIMENT, manifest, placement=config, budget=config, progress=config.progress
    ) as runner:
        _RESULTS_FILE.check(folder / RESULTS)
        EXPERIMENT_PLOT.check(folder / PLOT)
        result = _carried_out(Arms(plan, runner, config.retry_errors), result)
        if result.arms:
            result = result.model_copy(update={"plot": str(folder / PLOT)})
            write_plot(folder / PLOT, result)
        else:
            (folder / PLOT).unlink(missing_ok=True)
        _RESULTS_FILE.write(folder / RESULTS, result.model_dump_json(indent=2) + "\n")
    return result


def _read(config: ExperimentConfig) -> Protocol:
    for module in filter(None, map(module_of, config.agents)):
        import_module(module)  # The user named it, so importing it is their wish.
    overrides = {"agents": config.agents} if config.agents else {}
    return read_protocol(Path(config.file), overrides, config.api_base)


def _check_embeddings(plan: Plan, config: ExperimentConfig) -> None:
    """What would otherwise be refused only after training was paid for."""
    skills = plan.protocol.skills
    embeddings = {Bank(c.bank).read().embedding for c in plan.conditions if c.bank}
    for embedding in embeddings | ({skills.embedding} if plan.training else set()):
        if upkeep.is_hosted(embedding):
            check_hosted_embedding(config.copies)
        if not config.dry_run:
            upkeep.check_loads(embedding, skills.embedding_settings)


def _carried_out(arms: Arms, result: ExperimentResult) -> ExperimentResult:
    plan, stopped = arms.plan, None
    trained: list[TrainedArm] = []
    results: list[ArmResult] = []
    attempts: dict[tuple[str, str, str], Attempts] = {}
    try:
        for entrant in plan.entrants:
            if plan.training and plan.protocol.train:
                trained += arms.train(entrant, plan.training, plan.protocol.train)
        for evaluation in plan.evaluations:
            for condition in plan.conditions:
                arm, played = _evaluated(arms, condition, evaluation)
                results.append(arm)
                attempts[arm.agent, evaluation, arm.arm] = played
    except Stopped as stop:
        stopped = str(stop)
    comparisons = [
        Comparison(
            **dict(compare(attempts[mine], attempts[other], result.seeds)),
            agent=condition.group,
            evaluation=evaluation,
            arm=condition.arm,
            against=against,
        )
        for evaluation in plan.evaluations
        for condition in plan.conditions
        for against in condition.against
        if (mine := (condition.group, evaluation, condition.arm)) in attempts
        and (other := (condition.group, evaluation, against)) in attempts
    ]
    found = {
        "training": trained,
        "arms": with_metrics(results, plan.evaluations),
        "comparisons": comparisons,
        "usage": arms.runner.usage_by_role(),
        "caveats": [*result.caveats, *_caveats_of_play(trained, results)],
        "stopped": stopped,
    }
    return result.model_copy(update=found)


def _evaluated(arms: Arms, condition: Condition, evaluation: str) -> tuple[ArmResult, Attempts]:
    seeds = arms.plan.protocol.seeds
    runs = {seed: arms.evaluate(condition, evaluation, seed) for seed in seeds}
    played = {
        (e.task, seed): Attempt(None if e.error or not e.score else e.score.success, len(e.turns))
        for seed, folder in runs.items()
        for e in read_run(folder)
    }
    arm = ArmResult(
        **dict(score(played, seeds)),
        agent=condition.group,
        evaluation=evaluation,
        arm=condition.arm,
        played_by=condition.agent.name,
        runs=[str(folder) for folder in runs.values()],
    )
    return arm, played


def _caveats_of(plan: Plan) -> list[str]:
    unable = [c.agent.name for c in plan.conditions if c.has_skills and not c.agent.reads_skills]
    caveats = [cannot_read_skills(agent) for agent in dict.fromkeys(unable)]
    caveats += caveats_of(plan.hosted_models())
    if plan.training and (ruled := [one.name for one in plan.entrants if not one.inducer.model]):
        caveats.append(
            f"Rules wrote the skills of {', '.join(ruled)} from the diagnosis: no model."
        )
    if (seeds := len(plan.protocol.seeds)) < _USUAL_SEEDS:
        caveats.append(f"With {counted(seeds, 'seed')}, the spread between seeds says little.")
    for name, chosen in plan.evaluations.items():
        if (tasks := len(chosen.tasks)) < _FEW_TASKS:
            caveats.append(
                f"With {counted(tasks, 'task')} in {name}, only a large effect can show."
            )
    return caveats


def _caveats_of_play(trained: list[TrainedArm], arms: list[ArmResult]) -> list[str]:
    caveats = []
    for arm in trained:
        label = f"The {arm.arm} arm of {arm.agent}"
        if arm.accepted == 0:
            caveats.append(f"{label} has no accepted stack, and so learnt from the baseline alone.")
        if not arm.skills:
            caveats.append(f"{label} has no skills, and so plays as none does.")
        if arm.bad_replies:
            caveats.append(f"{label} lost {counted(arm.bad_replies, 'lesson')} to bad replies.")
    if errors := sum(arm.errors for arm in arms):
        caveats.append(
            f"Evaluation met {counted(errors, 'error')}. --retry-errors plays those episodes again."
        )
    return caveats
