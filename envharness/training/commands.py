"""`envrigger train sft` and `envrigger train grpo`."""

import contextlib
import importlib.util
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from envharness.agents.card import BANK, FINAL
from envharness.agents.spec import AgentSpec
from envharness.core.config import Manifest, as_list, command
from envharness.core.errors import EnvHarnessError, InputError, missing_extra
from envharness.core.folders import TRAINING
from envharness.core.outputs import is_same_file
from envharness.core.records import Ending, Record, Usage
from envharness.core.text import counted
from envharness.dumps.paths import find_files
from envharness.models.chat import ChatModel
from envharness.rollouts.executor import Executor
from envharness.rollouts.options import Placement, Processes
from envharness.rollouts.spending import Budget
from envharness.rollouts.stages import StageRunner
from envharness.training.config import GrpoConfig, SftConfig, TrainingOptions
from envharness.training.examples import EXAMPLES_FILE
from envharness.training.examples import export as export_examples
from envharness.training.metrics import Update, means, read_updates
from envharness.training.mixture import MixturePart, held_out_caveats, mixture_of
from envharness.training.recipe import as_begun, read_recipe, recipe_for, whole_model
from envharness.training.teaching import Lessons, Teaching, successes
from envharness.workspace.bank import database
from envharness.workspace.settings import WorkspaceSettings
from envharness.workspace.views import meta_actions

_IN_THE_RECIPE_OR_THE_SOURCES = (
    "recipe",
    "model",
    "settings",
    "env",
    "stacks",
    "split",
    "options",
    "tasks",
)
_NEEDED = ("torch", "transformers", "trl", "peft", "accelerate", "tensorboard", "matplotlib")
_UPDATES_AVERAGED = 5


class SftResult(Record):
    model: str
    """A Hugging Face folder, which an `hf` agent can play."""
    parameters: int
    episodes: int
    """The successes that it learnt from, each counted once."""
    failures: int
    errors: int
    meta_actions: dict[str, float]
    """The teacher's calls in an episode, by verb."""
    tokens: int
    steps: int
    first_loss: float
    last_loss: float
    usage: Usage
    seconds: float
    """Of this call, so not of those that it resumed."""
    caveats: list[str]


class GrpoResult(Record):
    model: str
    updates: int
    episodes: int
    errors: int
    first: dict[str, float]
    """Means over the sampled training episodes of the first few updates. No evaluation."""
    last: dict[str, float]
    seconds: float
    """Of all its updates."""
    env_share: float
    usage: Usage
    """Of the consolidator."""
    plots: list[str]
    caveats: list[str]


@command(SftConfig)
def train_sft(config: SftConfig) -> SftResult:
    """Train a model on a teacher's successful episodes.

    It needs the `train` extra. Running it again with the same output folder resumes it.

    Returns:
        The trained model's folder, what it learnt from, and how its loss fell.

    Examples:
        >>> import envharness as eh
        >>> eh.train_sft("alfworld", recipe="tiny", out="runs/sft").model  # doctest: +SKIP
        'runs/sft/model'
    """
    started, out, seed, progress = time.perf_counter(), config.folder, config.seed, config.progress
    dumps = as_list(config.dumps)
    if config.export:
        _check_export(Path(config.export), dumps)
    need_trainer()
    overrides = {"model": config.model} if config.model else {}
    plan = read_recipe(config.recipe or "tiny").overridden({**overrides, **config.settings})
    plan = plan.model_copy(update={"model": plan.model and whole_model(plan.model)})
    plan, fixed = as_begun(plan, config.settings, "sft", out / TRAINING.manifest)
    teacher = AgentSpec.parse(config.teacher, config.model_settings)
    parts = _mixture(config, teacher)
    dump = config.open_dump(dumps) if dumps else None
    annotator = _chat_model(config.annotator, config)
    config.check_prices([teacher.model(), annotator, _chat_model(config.consolidator, config)])
    manifest = config.manifest(
        without=[*_IN_THE_RECIPE_OR_THE_SOURCES, "success", "fields"],
        stage="sft",
        **fixed,
        teacher=teacher.config(),
        teaching=plan.teacher.model_dump(),
        sources=[part.description for part in parts],
        dumps={
            "paths": [str(Path(path).resolve()) for path in dumps],
            "success": config.success,
            "fields": config.fields or None,
        },
    )
    from envharness.training import processes, sft

    sft.check_can_start(plan)
    bank = out.resolve() / BANK if plan.uses_bank else None
    workspace = WorkspaceSettings(
        **plan.card(bank).workspace.data(),
        learn=bool(bank),
        consolidator=config.consolidator,
        model_settings=config.model_settings,
    )
    teaching = Teaching(plan, workspace, out, seed, progress)

    def teach() -> tuple[list[Lessons], list[str]]:
        if bank and plan.workspace.bank and not bank.exists():
            database.copy(Path(plan.workspace.bank), bank)
        if bank:
            database.create(bank)
        caveats = held_out_caveats(parts)
        lessons = [
            teaching.by_playing(number, part, teacher, config.concurrency)
            for number, part in enumerate(parts)
        ]
        if dump:
            imported, notes = teaching.by_annotating("imported", dump, annotator)
            lessons.append(imported)
            caveats += notes
        _need_a_success(lessons)
        if config.export:
            export_examples(successes(lessons), plan.prompt, Path(config.export))
        return lessons, caveats

    with _opened(out, manifest, config):
        lessons, caveats = processes.on_the_first(teach)
        fitted = sft.fit(plan, lambda: successes(lessons), out, bank, seed, progress)
    episodes = [meta_actions(episode) for episode in successes(lessons)]
    calls = sum(episodes, Counter[str]())
    return SftResult(
        model=str(out / FINAL),
        episodes=sum(each.result.successes for each in lessons),
        failures=sum(each.result.failures for each in lessons),
        errors=sum(each.result.errors for each in lessons),
        meta_actions={verb: count / len(episodes) for verb, count in calls.items()},
        **fitted.model_dump(exclude={"caveats"}),
        usage=sum((each.result.usage for each in lessons), Usage()),
        seconds=time.perf_counter() - started,
        caveats=[*caveats, *fitted.caveats],
    )


def _check_export(export: Path, dumps: Sequence[str | Path]) -> None:
    read = [file.path for file in find_files(dumps) if file.path] if dumps else []
    if any(is_same_file(export, path) for path in read):
        raise InputError(f"Will not overwrite {export}, which --from reads. Export elsewhere.")
    EXAMPLES_FILE.check(export)


def _need_a_success(lessons: Sequence[Lessons]) -> None:
    if any(each.result.successes for each in lessons):
        return
    if errors := [message for each in lessons for message in each.result.error_messages]:
        raise EnvHarnessError(f"The teacher won no episode, and some were errors: {errors[0]}")
    raise InputError(
        "There is no successful episode to learn from. Use a better teacher, or say with --success "
        "what a success is in the dump, and choose another --out."
    )


@command(GrpoConfig)
def train_grpo(config: GrpoConfig) -> GrpoResult:
    """Train a model by multi-turn GRPO, with a price on meta-actions and tokens.

    It needs the `train` extra. Running it again with the same output folder resumes it, and with
    more updates goes on.

    Returns:
        The trained model's folder, the means of its first and last updates, and its plots.

    Examples:
        >>> import envharness as eh
        >>> eh.train_grpo("alfworld", model="runs/sft", out="runs/grpo").model  # doctest: +SKIP
        'runs/grpo/model'
    """
    need_trainer()
    out, plan = config.folder, recipe_for(str(config.model), config.recipe, config.settings)
    plan, fixed = as_begun(plan, config.settings, "grpo", out / TRAINING.manifest)
    parts = _mixture(config, AgentSpec.parse("random"))
    consolidator = _chat_model(config.consolidator, config)
    manifest = config.manifest(
        without=_IN_THE_RECIPE_OR_THE_SOURCES,
        stage="grpo",
        **fixed,
        sources=[part.description for part in parts],
    )
    from envharness.models.local.loading import check_loads
    from envharness.training import checkpoints, processes
    from envharness.training.grpo import GrpoRun
    from envharness.training.plots import plot_training

    check_loads(plan.model or "")
    # Every process that `accelerate launch` started needs the cluster, not only the first.
    with Executor(Placement(**config.values_of(Processes))) as pool, _opened(out, manifest):
        training = GrpoRun(plan, out.resolve(), config.seed, consolidator, pool.cluster)
        lanes = [lane for part in parts for lane in part.lanes]
        training.train(lambda _: lanes, range(plan.grpo.updates), config.progress)
        processes.on_the_first(lambda: checkpoints.save_final(out, plan))
        updates = read_updates(out)
        plots = processes.on_the_first(lambda: plot_training(updates, out))
    few = max(1, min(_UPDATES_AVERAGED, len(updates) // 2))
    seconds = sum(update.seconds for update in updates)
    errors = sum(sum(update.errors.values()) for update in updates)
    return GrpoResult(
        model=str(out / FINAL),
        updates=training.finished,
        episodes=sum(len(update.episodes) + update.guided for update in updates) + errors,
        errors=errors,
        first=means([tick for update in updates[:few] for tick in update.episodes]),
        last=means([tick for update in updates[-few:] for tick in update.episodes]),
        seconds=seconds,
        env_share=sum(update.env_seconds for update in updates) / (seconds or 1),
        usage=sum((update.usage for update in updates), Usage()),
        plots=list(map(str, plots)),
        caveats=[*held_out_caveats(parts), *_grpo_caveats(updates)],
    )


def _grpo_caveats(updates: Sequence[Update]) -> list[str]:
    ticks, caveats = [tick for update in updates for tick in update.episodes], []
    if not any(tick.success for tick in ticks):
        caveats.append(
            "No episode was won, so there was no success to learn from. Start from an SFT model "
            "that sometimes wins, or mix in easier stacks."
        )
    if full := sum(tick.ending is Ending.CONTEXT_FULL for tick in ticks):
        caveats.append(
            f"{counted(full, 'episode')} filled the model's context, and ended there. To drop a "
            "chat's oldest exchanges instead, set prompt.max_tokens to no more than that context."
        )
    return caveats


def need_trainer() -> None:
    if not all(map(importlib.util.find_spec, _NEEDED)):
        raise missing_extra("Training", "train")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    importlib.import_module("envharness.models.local")  # It must come before torch.


def _mixture(config: TrainingOptions, agent: AgentSpec) -> list[MixturePart]:
    return mixture_of(
        config.env, config.stacks, config.split, config.options, config.tasks, config.seed, agent
    )


def _chat_model(name: str | None, config: TrainingOptions) -> ChatModel | None:
    return ChatModel(name, config.model_settings) if name else None


@contextlib.contextmanager
def _opened(out: Path, manifest: Manifest, budget: Budget | None = None) -> Iterator[None]:
    """By the first process, if `accelerate launch` started several."""
    from envharness.training import processes

    with contextlib.ExitStack() as stack:

        def open_runner() -> None:
            stack.enter_context(StageRunner.open(out, TRAINING, manifest, budget=budget))

        processes.on_the_first(open_runner)
        yield
