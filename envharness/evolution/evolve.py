"""`envrigger evolve`: the env and the agent improve each other, in rounds."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from envharness.agents.card import FINAL
from envharness.agents.spec import AgentKind, AgentSpec
from envharness.core.config import Manifest, command
from envharness.core.errors import InputError
from envharness.core.folders import EVOLUTION
from envharness.core.outputs import Output, has_keys
from envharness.core.text import counted
from envharness.evolution.config import NO_DESIGNER, EvolveConfig, RoundSettings, read_settings
from envharness.evolution.learners import SKILLS, Learner, SkillLearner, WeightLearner
from envharness.evolution.page import EVOLUTION_PAGE, write_evolution
from envharness.evolution.results import UNFINISHED, EvolveResult, Round, mode_trends, total_cost
from envharness.evolution.rigging import RoundRigger
from envharness.evolution.rounds import Rounds
from envharness.evolution.runner import RoundRunner, cost_of
from envharness.evolution.tasks import choose_task_sets
from envharness.layers.catalog import COMPONENTS
from envharness.layers.spec import StackSpec
from envharness.models.chat import ChatModel, caveats_of
from envharness.rigger.config import SEARCH
from envharness.rigger.mirror.components import components_from
from envharness.rigger.objectives import USUAL_BAND
from envharness.rigger.plan import check_sandbox
from envharness.rollouts.lineups import base_stack
from envharness.rollouts.options import Placement
from envharness.rollouts.stages import Stopped
from envharness.training.mixture import split_caveats

RESULTS, REPORT = "results.json", "report.html"
_RESULTS_FILE = Output(
    "the results of evolve", (".json",), has_keys("rounds", "designer", "flagged")
)
_REPLIES_AT_ONCE = 32


@command(EvolveConfig)
def evolve(config: EvolveConfig) -> EvolveResult:
    """Rig against the agent's weaknesses, train, evaluate and audit, in rounds.

    Running it again with the same output folder resumes it, at any stage.

    Returns:
        Each round's scores and audit, and the path of the trained model or of the bank of skills.

    Examples:
        >>> import envharness as eh
        >>> eh.evolve("alfworld", agent="hf:runs/sft", out="runs/evolved").model  # doctest: +SKIP
        'runs/evolved/rounds/04/model'
    """
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise InputError("evolve trains in one process. Start it without `accelerate launch`.")
    agent = AgentSpec.parse(config.agent, config.model_settings, config.agent_timeout)
    learn = config.learn or ("weights" if agent.kind is AgentKind.LOCAL else "skills")
    settings, recipe_settings = read_settings(config.settings, config.episodes, config.evaluate)
    learner, placement = _learner(config, learn, agent, settings, recipe_settings)
    base = _untouched(config, learner.max_steps)
    sets = choose_task_sets(base, config.tasks, settings.evaluate, config.seed)
    rigger = RoundRigger(
        sets, settings, config.designer, config.settings_for_designer(), config.seed
    )
    rigger.components()  # Refuses a misspelt name.
    designer = None
    if rigger.diagnoses and config.designer != SEARCH:
        designer = ChatModel(config.designer, rigger.designer_settings)
        check_sandbox(base, settings.rig.sandbox)
    models = [model for model in (*agent.hosted_models(), learner.inducer, designer) if model]
    config.check_prices(models)
    config.check_embedding_price(settings.skills.embedding, config.settings_for_embedding())
    batch = learner.group_size * learner.groups_per_batch
    settings.check_budget(config.episodes, batch, diagnoses=rigger.diagnoses)

    caveats = [*split_caveats([base.env.options.get("split")]), *caveats_of(models)]
    mirrored = components_from(Path(config.start_from), config, base) if config.start_from else []
    if config.start_from and not mirrored:
        caveats.append(f"{config.start_from} shows no fault that the env lacks, so none is used.")
    if sets.reserved and learn == "weights":
        caveats.append(
            "The held-out tasks are from the training split, so the starting model may have been "
            "trained on them. Name another split with --evaluate."
        )
    folder, manifest = config.folder, _manifest(config, learn, learner, base, settings, designer)
    result = EvolveResult(
        env=base.env.name, agent=agent.name, learn=learn, designer=config.designer, out=str(folder)
    )
    with (
        COMPONENTS.using(mirrored),
        RoundRunner.open(
            folder,
            EVOLUTION,
            manifest,
            placement=placement,
            budget=config,
            progress=config.progress,
        ) as runner,
    ):
        _RESULTS_FILE.check(folder / RESULTS)
        EVOLUTION_PAGE.check(folder / REPORT)
        try:
            for finished in Rounds(runner, learner, rigger, config.episodes).up_to(config.rounds):
                result = _written(_with_round(result, finished, runner, caveats))
        except Stopped as stop:
            result = _written(_with_stop(result, stop, runner))
    return result


def _learner(
    config: EvolveConfig,
    learn: str,
    agent: AgentSpec,
    settings: RoundSettings,
    recipe_settings: Mapping[str, Any],
) -> tuple[Learner, Placement]:
    if learn == "skills":
        if config.recipe or recipe_settings:
            raise InputError("--recipe, max_steps and grpo's settings go with --learn weights.")
        models = config.model_settings, config.settings_for_embedding()
        return SkillLearner(agent, settings.skills, *models, config, config.seed), config
    manifest = config.folder / EVOLUTION.manifest
    learner = WeightLearner(agent, config.recipe, recipe_settings, config.seed, manifest)
    if config.is_in_process and "concurrency" not in config.model_fields_set:
        return learner, Placement(concurrency=min(_REPLIES_AT_ONCE, learner.live_at_once))
    return learner, config


def _manifest(
    config: EvolveConfig,
    learn: str,
    learner: Learner,
    base: StackSpec,
    settings: RoundSettings,
    designer: ChatModel | None,
) -> Manifest:
    rig = settings.rig.manifest(band=settings.rig.band or USUAL_BAND)
    in_the_base, in_the_learner = ["env", "split", "options"], ["agent", "recipe"]
    values, defaults = config.manifest(
        without=[*in_the_base, *in_the_learner, "settings"],
        base=base.data(),
        learn=learn,
        designer={"name": config.designer, **(designer.behaviour() if designer else {})},
        rig=rig.values,
        **learner.config(),
        **settings.model_dump(include={"survey", "mix", "evaluate"}),
    )
    return Manifest(values, {**defaults, "rig": rig.defaults})


def _untouched(config: EvolveConfig, max_steps: int | None) -> StackSpec:
    base = base_stack(config.env, config.split, config.options)
    if any(layer.workspace for layer in base.layers):
        raise InputError("In evolve the agent brings its workspace. Drop the stack's own layer.")
    with base.build() as built:
        is_own = max_steps in (None, built.unwrapped.max_steps)
    return base if is_own else base.model_copy(update={"max_steps": max_steps})


def _with_round(
    result: EvolveResult, finished: Round, runner: RoundRunner, caveats: Sequence[str]
) -> EvolveResult:
    rounds, home = [*result.rounds, finished], runner.home(finished.round)
    learnt = {"model": home / FINAL} if result.learn == "weights" else {"bank": home / SKILLS}
    return result.model_copy(
        update={
            "rounds": rounds,
            "modes": mode_trends(rounds, result.env),
            "flagged": [each.round for each in rounds if each.is_flagged],
            "episodes": finished.spent,
            "cost": total_cost(rounds),
            **({key: str(path) for key, path in learnt.items()} if finished.round else {}),
            "report": str(runner.folder / REPORT),
            "caveats": [*caveats, *_caveats(rounds, result.designer)],
        }
    )


def _with_stop(result: EvolveResult, stop: Stopped, runner: RoundRunner) -> EvolveResult:
    begun = runner.stages_within(runner.home(len(result.rounds)))
    cost = {**result.cost, UNFINISHED: cost_of(*begun)}
    return result.model_copy(update={"stopped": str(stop), "cost": cost})


def _caveats(rounds: Sequence[Round], designer: str) -> list[str]:
    caveats = []
    bare = [str(each.round) for each in rounds[1:] if not each.on_rigged.groups]
    if bare and designer != NO_DESIGNER:
        rejected = sum((Counter(each.stacks.rejected) for each in rounds), Counter[str]())
        why = "".join(f" (most often: {reason})" for reason, _ in rejected.most_common(1))
        caveats.append(
            f"No rigged task was trained on in round {', '.join(bare)}: no new stack passed{why}, "
            "and no earlier one was left."
        )
    if errors := sum(cost.errors for cost in total_cost(rounds).values()):
        caveats.append(f"{counted(errors, 'episode')} ended in an error. No rate counts them.")
    if len(rounds) > 1 and designer != NO_DESIGNER:
        caveats.append(
            "The gains are from all the training. To see what rigging added, compare with a run "
            "that has --designer none."
        )
    return caveats


def _written(result: EvolveResult) -> EvolveResult:
    _RESULTS_FILE.write(Path(result.out, RESULTS), result.model_dump_json(indent=1) + "\n")
    if result.report:
        write_evolution(Path(result.report), result)
    return result
