"""`envrigger evolve`: the env and the agent improve each other, in rounds."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from envharness.agents.card import FINAL
from envharness.agents.spec import AgentKind, AgentSpec
from envharness.core.config import Manifest, as_list, command
from envharness.core.errors import InputError
from envharness.core.folders import EVOLUTION
from envharness.core.outputs import Output, has_keys
from envharness.evolution.caveats import caveats_on
from envharness.evolution.config import (
    NO_DESIGNER,
    EvolveConfig,
    Mixing,
    RoundSettings,
    read_settings,
)
from envharness.evolution.demonstrations import wins_among
from envharness.evolution.learners import SKILLS, Learner, SkillLearner, WeightLearner
from envharness.evolution.page import EVOLUTION_PAGE, write_evolution
from envharness.evolution.production import Production
from envharness.evolution.production_logs import PRODUCTION_FILE, check_logs, read_production
from envharness.evolution.restarts import Restarts, Win
from envharness.evolution.results import UNFINISHED, EvolveResult, Round, mode_trends, total_cost
from envharness.evolution.rigging import RoundRigger
from envharness.evolution.rounds import Rounds
from envharness.evolution.runner import RoundRunner, cost_of
from envharness.evolution.tasks import choose_task_sets
from envharness.layers.catalog import COMPONENTS
from envharness.layers.spec import StackSpec
from envharness.models.chat import ChatModel, caveats_of
from envharness.rigger.config import SEARCH
from envharness.rigger.objectives import USUAL_BAND
from envharness.rigger.plan import check_sandbox
from envharness.rollouts.lineups import base_stack
from envharness.rollouts.options import Placement
from envharness.rollouts.stages import Stopped
from envharness.training.mixture import split_caveats

RESULTS, REPORT = "results.json", "report.html"
MIRRORED = "mirrored"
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
    check_logs(config)
    wins: list[Win] = []
    if config.demonstrations:
        shown = config.open_dump(as_list(config.demonstrations))
        wins, notes = wins_among(shown, sets.training, learner.workspace)
        caveats += [*shown.left_out(), *notes]
    if sets.reserved and learn == "weights":
        caveats.append(
            "The held-out tasks are from the training split, so the starting model may have been "
            "trained on them. Name another split with --evaluate."
        )
    folder = config.folder
    manifest = _manifest(config, learn, learner, base, settings, designer, wins)
    result = EvolveResult(
        env=base.env.name, agent=agent.name, learn=learn, designer=config.designer, out=str(folder)
    )
    how: dict[str, Any] = {"placement": placement, "budget": config, "progress": config.progress}
    with RoundRunner.open(folder, EVOLUTION, manifest, **how) as runner:
        _RESULTS_FILE.check(folder / RESULTS)
        EVOLUTION_PAGE.check(folder / REPORT)
        rounds = Rounds(runner, learner, rigger, config.episodes, restarts=_restarts(rigger, wins))
        try:
            if config.start_from:
                production = read_production(config, base, settings.rig.sandbox, runner)
                rounds = _aimed_at(production, rounds)
                result = _with_production(result, production, runner)
                if not production.layers:
                    caveats.append(f"{config.start_from} shows no fault that the env lacks.")
                caveats += production.caveats
            with COMPONENTS.using(rounds.production.components() if rounds.production else []):
                for finished in rounds.up_to(config.rounds):
                    result = _written(_with_round(result, finished, runner, caveats))
        except Stopped as stop:
            result = _written(_with_stop(result, stop, runner))
    return result


def _restarts(rigger: RoundRigger, demonstrations: Sequence[Win]) -> Restarts | None:
    training, mixing = rigger.sets.training, rigger.settings.mix
    if not (mixing.restarts and (demonstrations or rigger.diagnoses)):
        return None
    with training.stack.build() as env:
        task_types = {task: env.task_type(task) for task in training.tasks}
    return Restarts(training, task_types, demonstrations, rigger.diagnoses, mixing.mastered)


def _aimed_at(production: Production, rounds: Rounds) -> Rounds:
    """A control does not train on production's faults, but is evaluated under them all the same."""
    rigger = replace(rounds.rigger, logged=production.findings)
    if production.layers:
        rigger = replace(rigger, sets=rigger.sets.also_under(production.around, MIRRORED))
    is_trained_on = production.layers and rigger.diagnoses
    return replace(rounds, rigger=rigger, production=production if is_trained_on else None)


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
    is_plain = config.designer == NO_DESIGNER and not config.demonstrations
    learner = WeightLearner(
        agent, config.recipe, recipe_settings, config.seed, manifest, replaces_groups=not is_plain
    )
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
    demonstrations: Sequence[Win],
) -> Manifest:
    rig = settings.rig.manifest(band=settings.rig.band or USUAL_BAND)
    in_the_base, in_the_learner = ["env", "split", "options"], ["agent", "recipe"]
    values, defaults = config.manifest(
        without=[*in_the_base, *in_the_learner, "settings"],
        base=base.data(),
        learn=learn,
        designer={"name": config.designer, **(designer.behaviour() if designer else {})},
        rig=rig.values,
        demonstrations=[f"{win.task}, {len(win.actions)} steps" for win in demonstrations],
        **learner.config(),
        **settings.model_dump(include={"survey", "mix", "evaluate"}),
    )
    mix = Mixing(stacks=0).model_dump()
    return Manifest(values, {**defaults, "rig": rig.defaults, "mix": mix, "demonstrations": []})


def _untouched(config: EvolveConfig, max_steps: int | None) -> StackSpec:
    base = base_stack(config.env, config.split, config.options)
    if any(layer.workspace for layer in base.layers):
        raise InputError("In evolve the agent brings its workspace. Drop the stack's own layer.")
    with base.build() as built:
        is_own = max_steps in (None, built.unwrapped.max_steps)
    return base if is_own else base.model_copy(update={"max_steps": max_steps})


def _with_production(
    result: EvolveResult, production: Production, runner: RoundRunner
) -> EvolveResult:
    cost = {"mirror": cost_of(runner.stage(runner.folder / PRODUCTION_FILE))}
    return result.model_copy(update={"production": production, "cost": cost})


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
            "cost": result.cost | total_cost(rounds),
            **({key: str(path) for key, path in learnt.items()} if finished.round else {}),
            "report": str(runner.folder / REPORT),
            "caveats": [*caveats, *caveats_on(rounds, result.designer)],
        }
    )


def _with_stop(result: EvolveResult, stop: Stopped, runner: RoundRunner) -> EvolveResult:
    begun = runner.stages_within(runner.home(len(result.rounds)))
    cost = {**result.cost, UNFINISHED: cost_of(*begun)}
    return result.model_copy(update={"stopped": str(stop), "cost": cost})


def _written(result: EvolveResult) -> EvolveResult:
    _RESULTS_FILE.write(Path(result.out, RESULTS), result.model_dump_json(indent=1) + "\n")
    if result.report:
        write_evolution(Path(result.report), result)
    return result
