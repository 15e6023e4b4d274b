"""`envrigger mirror`: write a stack that makes the clean env behave as production logs show."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from envharness.core.config import Count, Flag, MayChange, Paths, ProgressOption, as_list, command
from envharness.core.env import Env
from envharness.core.errors import BudgetSpent, InputError, ProviderError, describe
from envharness.core.folders import MIRROR
from envharness.core.masking.mask import masked
from envharness.core.seeds import derive_seed
from envharness.core.text import counted
from envharness.dumps.config import LogOptions
from envharness.layers.rules import Rules
from envharness.layers.spec import LayerSpec, StackSpec
from envharness.models.chat import ChatModel
from envharness.models.options import ModelOptions
from envharness.models.payer import paid_by
from envharness.rigger.mirror.designer import Designer
from envharness.rigger.mirror.explaining import explained, remaining
from envharness.rigger.mirror.fitting import Fit, fit
from envharness.rigger.mirror.logs import Log, sample_of
from envharness.rigger.mirror.luck import uses_chance
from envharness.rigger.mirror.params import MirrorParams
from envharness.rigger.mirror.result import MirrorResult
from envharness.rigger.mirror.stack_file import StackFile
from envharness.rollouts.journal import JournaledModel
from envharness.rollouts.lineups import base_stack
from envharness.rollouts.options import EnvName, EnvOptions, OutputFolder
from envharness.rollouts.spending import Budget
from envharness.rollouts.stages import StageRunner


class MirrorConfig(OutputFolder, EnvOptions, LogOptions, Budget, ModelOptions, ProgressOption):
    heading = "Mirroring"
    main_fields = ("env", "out", "split", "designer")

    paths: Paths = Field(kw_only=False)
    """Production's logs, or runs: files, folders, globs, or - for standard input."""
    env: EnvName
    """The clean env: its name, or module:Class. In Python, also a live env or stack."""
    out: Annotated[str | Path, Flag(metavar="DIR"), MayChange] = "runs/mirror"
    """The output folder. The same command resumes in it."""
    split: str | None = None
    """The env's split that has the logs' tasks."""
    sample: Count = 2000
    """The most episodes to learn from. Of more, a random sample is taken."""
    seeds: Count = 24
    """How many seeds to try for an episode that lacks its own, if the env depends on one."""
    designer: Annotated[str | None, Flag(metavar="MODEL")] = None
    """A litellm model that writes Rules for the differences that remain."""
    max_attempts: Annotated[Count, MayChange] = 3
    """The most Rules that the designer writes."""
    sandbox: Annotated[Literal["process", "docker"], MayChange] = "process"
    """Where Rules that a model wrote are run."""


@command(MirrorConfig)
def mirror(config: MirrorConfig) -> MirrorResult:
    """Write a stack that gives the clean env production's faults and wording. It needs no model.

    Returns:
        The stack's path, its faults, and how much of the logs it explains.

    Examples:
        >>> import envharness as eh
        >>> played = eh.run("migration", agent="scripted", tasks=3, out="runs/clean")
        >>> eh.mirror(played.out, env="migration", out="runs/mirror").faults
        []
    """
    base = base_stack(config.env, config.split, config.options)
    model = ChatModel(config.designer, config.model_settings) if config.designer else None
    config.check_prices([model])
    with base.build() as env:
        if model:  # Before Rules are paid for that could not be run.
            Rules.from_source(base.build(), "class Nothing(Rules): ...", config.sandbox).close()
        logs, notes = _read(config)
        manifest = config.manifest(
            without=["paths", "env", "split", "options"],
            base=base.data(),
            logs=_fingerprint(logs),
            designer=model and model.behaviour() | {"model": model.name},
        )
        with StageRunner.open(config.folder, MIRROR, manifest, budget=config) as runner:
            file = StackFile(config.folder, runner.journal)
            fitted = _fit(config, logs, env)
            result = _result(base, fitted, fitted, file, notes)
            if model is None:
                return result
            return _with_designs(config, runner, model, base, fitted, file, result, notes)


def _read(config: MirrorConfig) -> tuple[list[Log], list[str]]:
    dump = config.open_dump(as_list(config.paths))
    logs, count = sample_of(dump, config.sample)
    if not logs:
        raise InputError("No episode in the logs has steps, so there is nothing to mirror.")
    notes = dump.left_out()
    if count > len(logs):
        notes.append(f"It learnt from {len(logs):,} of {count:,} episodes. --sample takes in more.")
    return logs, notes


def _fingerprint(logs: Sequence[Log]) -> str:
    """Of the texts, since the designer's stored replies answer these and no others."""
    said = (f"{action.text} {text}" for log in logs for action, text in log.shown)
    return f"{counted(len(logs), 'episode')}, {derive_seed(*said):x}"


def _fit(config: MirrorConfig, logs: Sequence[Log], env: Env) -> Fit:
    return fit(logs, env, seeds=config.seeds, progress=config.progress)


def _result(
    base: StackSpec, clean: Fit, fitted: Fit, file: StackFile, notes: list[str]
) -> MirrorResult:
    """Writes the stack. `clean` is the fit on the env without a model's Rules."""
    params, comparisons = fitted.params, fitted.comparisons()
    file.write(base.with_layers([*base.layers, *_layers_of(params)]))
    result = MirrorResult(
        stack=str(file.path),
        faults=fitted.faults.report,
        wording=params.wording,
        episodes=len(fitted.logs),
        replayed=len(fitted.alignments),
        explained=explained(clean.comparisons(clean=True), comparisons),
        remaining=remaining(comparisons),
        caveats=[*fitted.caveats(), *notes],
    )
    return masked(result)


def _with_designs(
    config: MirrorConfig,
    runner: StageRunner,
    model: ChatModel,
    base: StackSpec,
    clean: Fit,
    file: StackFile,
    result: MirrorResult,
    notes: list[str],
) -> MirrorResult:
    journaled = JournaledModel(model, runner.journal, "designer")
    designer, stopped = Designer(journaled, base, clean, config.sandbox), None
    if not designer.has_work:
        note = "The designer was not asked: too few differences remain to test Rules on."
        return result.model_copy(update={"caveats": [*result.caveats, note]})
    try:
        with paid_by(runner.journal_account("designer")):
            designer.design(config.max_attempts)
    except BudgetSpent as spent:
        stopped = describe(spent)
    except ProviderError as error:
        stopped = f"{describe(error)} Repeat the command to resume."
    if designer.layer and uses_chance(designer.layer):
        result = _with_chancy_rules(base, clean, designer, file, result, notes)
    elif designer.layer:
        # Faults are fitted again, since the Rules may explain some of what was taken for one.
        designed = base.with_layers([*base.layers, designer.layer])
        with designed.build() as env:
            result = _result(designed, clean, _fit(config, clean.logs, env), file, notes)
    update = {"designs": designer.designs, "usage": journaled.usage, "stopped": stopped}
    return masked(result.model_copy(update=update))


def _with_chancy_rules(
    base: StackSpec,
    clean: Fit,
    designer: Designer,
    file: StackFile,
    first: MirrorResult,
    notes: list[str],
) -> MirrorResult:
    """No fit could tell their chance from a fault's, so the faults of the first fit stay."""
    assert designer.layer
    wording = [] if designer.sees_a_rule else clean.params.wording
    params = MirrorParams(faults=designer.plain_faults, wording=wording)
    file.write(base.with_layers([*base.layers, designer.layer, *_layers_of(params)]))
    before = clean.comparisons(clean=True)
    after = designer.replayed_under(designer.layer, before)
    kept = {fault.message for fault in params.faults}
    caveat = "The Rules use chance, at rates that the model estimated and that were not tested."
    update = {
        "faults": [fault for fault in first.faults if fault.template in kept],
        "wording": wording,
        "explained": explained(before, after),
        "remaining": remaining(after),
        "caveats": [caveat, *notes],
    }
    return first.model_copy(update=update)


def _layers_of(params: MirrorParams) -> list[LayerSpec]:
    return [LayerSpec.model_validate(params.layer())] if params.faults or params.wording else []
