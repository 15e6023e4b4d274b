"""Gathers SFT's episodes: from a teacher that plays, or from dumps that are annotated."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envharness.agents.spec import AgentKind, AgentSpec
from envharness.core.config import Manifest
from envharness.core.errors import EnvHarnessError
from envharness.core.folders import RUN
from envharness.core.progress import Progress
from envharness.core.records import Episode, Outcome
from envharness.core.registry import known_factory
from envharness.core.text import counted
from envharness.diagnosis.expertise import Expertise
from envharness.dumps.reading import Dump
from envharness.models.chat import Model
from envharness.rollouts.equipment import finish_learning
from envharness.rollouts.jobs import Played
from envharness.rollouts.run import RunResult, run
from envharness.rollouts.stages import StageRunner
from envharness.rollouts.store import read_run
from envharness.training.annotation import annotated, can_annotate
from envharness.training.mixture import MixturePart
from envharness.training.recipe import TrainingRecipe
from envharness.workspace.belief import parser_factory
from envharness.workspace.settings import Mode, WorkspaceSettings

TEACHER = "teacher"
_MOST_REPEATS = 20
_QUICK_EPISODES_TO_A_WRITE = 64


@dataclass(frozen=True)
class Lessons:
    """A run folder's successes, and their weight against other folders'."""

    folder: Path
    result: RunResult
    weight: float = 1.0


@dataclass(frozen=True)
class Teaching:
    recipe: TrainingRecipe
    workspace: WorkspaceSettings
    out: Path
    seed: int
    progress: Progress

    def by_playing(
        self, number: int, part: MixturePart, teacher: AgentSpec, concurrency: int
    ) -> Lessons:
        """A teacher that cannot be told of the workspace plays without it, and is annotated."""
        is_scripted = teacher.kind is AgentKind.SCRIPTED
        is_told = is_scripted or teacher.kind in (AgentKind.MODEL, AgentKind.LOCAL)
        workspace = self.workspace if is_told and self.workspace.mode is not Mode.OFF else None
        if workspace and is_scripted:
            workspace = workspace.model_copy(update={"write_every": _QUICK_EPISODES_TO_A_WRITE})
        teacher = replace(
            teacher, manner=self.recipe.teacher if is_scripted else None, workspace=workspace
        )
        folder, arguments = self.out / TEACHER / f"played-{number}", dict(part.arguments)
        if "env" in arguments and arguments["tasks"] is None:
            # A sample of them all comes in a mixed order, which the bank learns better from.
            arguments["tasks"] = len(part.lanes[0].tasks)
        result = run(
            **arguments,
            concurrency=concurrency,
            retry_errors=True,
            agent=teacher,
            out=folder,
            rollouts=self.recipe.teacher.rollouts,
            seed=self.seed,
            max_steps=self.recipe.max_steps,
            progress=lambda stage, done, total: self.progress("Teacher's episodes", done, total),
        )
        if result.stopped:
            raise EnvHarnessError(result.stopped)
        if is_told:
            return Lessons(folder, result, part.weight)
        lessons = self.by_annotating(f"annotated-{number}", Dump([folder]), None)[0]
        return Lessons(lessons.folder, result, part.weight)

    def by_annotating(
        self, name: str, dump: Dump, annotator: Model | None
    ) -> tuple[Lessons, list[str]]:
        """And what the user should know of it."""
        folder, expertise, unusable = self.out / TEACHER / name, Expertise(), 0
        with StageRunner.open(
            folder, RUN, Manifest({"annotated": True}), retry_errors=True
        ) as runner:
            for count, logged in enumerate(dump, 1):
                self.progress("Annotating episodes", count, None)
                key = f"{count}:{logged.id}"
                if logged.outcome is not Outcome.SUCCESS or runner.episodes.had(key):
                    continue
                if not can_annotate(logged):
                    unusable += 1
                    continue
                env = expertise.env_of(logged)
                episode = expertise.with_task_type(logged).model_copy(
                    update={"id": key, "env": env}
                )
                parser = parser_factory(known_factory(env))
                episode = annotated(episode, self.workspace, parser, annotator)
                runner.episodes.append(Played.of(episode))
                if episode.error:
                    raise EnvHarnessError(
                        f"Cannot annotate {logged.id}: {episode.error.message} What was done is "
                        "kept, and the same command resumes."
                    )
        finish_learning(self.workspace)
        caveats = []
        if unusable:
            skipped = counted(unusable, "success", "successes")
            caveats.append(f"{skipped} held no steps, or were linked.")
        return Lessons(folder, RunResult.of(runner)), [*caveats, *dump.left_out()]


def successes(lessons: Sequence[Lessons]) -> Iterator[Episode]:
    """None is dropped. A folder that weighs twice the lightest is read twice."""
    taught = [each for each in lessons if each.result.successes]
    for each in taught:
        times = min(_MOST_REPEATS, each.weight / min(other.weight for other in taught))
        rounds = (read_run(each.folder) for _ in range(math.ceil(times)))
        won = (e for episodes in rounds for e in episodes if e.outcome is Outcome.SUCCESS)
        yield from itertools.islice(won, round(times * each.result.successes))
