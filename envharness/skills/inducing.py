"""`envrigger skills induce`: write skills from episodes, into a bank."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

from pydantic import Field

from envharness.core.config import Count, Flag, Paths, ProgressOption, as_list, command
from envharness.core.errors import InputError
from envharness.core.folders import BASELINE, EPISODES, RIG, TRIALS
from envharness.core.records import Episode, Outcome, Usage
from envharness.core.text import counted
from envharness.diagnosis.by_model.options import FoldingOption
from envharness.diagnosis.by_model.reader import asker_in
from envharness.diagnosis.options import OwnParts
from envharness.dumps.config import LogOptions
from envharness.models.chat import ChatModel
from envharness.models.options import ModelOptions
from envharness.rigger.records import task_results
from envharness.rollouts.accounts import Account, metered
from envharness.rollouts.options import Threads
from envharness.rollouts.spending import Budget
from envharness.rollouts.stages import Role, Stage
from envharness.rollouts.store import read_run
from envharness.skills.banks import BankResult, Destination
from envharness.skills.by_model import Induced, induce_by_model, skills_of_modes
from envharness.skills.by_rules import induce_by_rules
from envharness.skills.lessons import Lesson, Pairing, choose_lessons
from envharness.workspace.bank.records import Method
from envharness.workspace.bank.store import Bank


class InduceConfig(
    FoldingOption, LogOptions, Threads, Budget, ModelOptions, Destination, OwnParts, ProgressOption
):
    heading = "Inducing"
    main_fields = ("out", "model", "max_lessons")

    paths: Paths = Field(kw_only=False)
    """Runs, rigs, or another tool's logs."""
    model: str | None = None
    """A litellm model to write the skills. By default rules write them, offline."""
    modes: Annotated[str | Path | None, Flag(metavar="FILE")] = None
    """Also make a skill of the advice for each mode in this file, from `diagnose --save-modes`."""
    max_lessons: Count = 200
    """The most tasks that the model is asked about."""
    retry_errors: bool = False
    """Ask again where the model's replies were unusable."""


class InduceResult(BankResult):
    method: Method
    episodes: int
    """Successes and failures. Errors teach nothing."""
    lessons: dict[Pairing, int] = Field(default_factory=dict)
    """What the model was asked about."""
    bad_replies: int = 0
    """Lessons that got no usable reply."""
    usage: Usage = Field(default_factory=Usage)
    caveats: list[str] = Field(default_factory=list)
    stopped: str | None = None

    def as_stage(self) -> Stage:
        """As a stage of a larger command."""
        return Stage(
            usage={Role.INDUCER: self.usage, Role.EMBEDDING: self.embedding_usage},
            stopped=self.stopped,
            made=len(self.skills),
            bad_replies=self.bad_replies,
        )


@command(InduceConfig)
def induce(config: InduceConfig) -> InduceResult:
    """Write skills from successes and failures, and add them to a bank.

    A model writes them from one contrasting pair of episodes for each task. Without a model, rules
    write them from the diagnosis. Running it again resumes it, and pays for no reply twice.

    Returns:
        All that the bank holds now, and what was added.

    Examples:
        >>> import envharness as eh
        >>> played = eh.run("migration", agent="scripted:loop=0.3", tasks=12, out="runs/loops")
        >>> eh.skills.induce(played.out, out="induced.bank").added > 0
        True
    """
    model = ChatModel(config.model, config.model_settings) if config.model else None
    config.check_prices([model])
    config.check_embedding_price(config.embedding, config.settings_for_embedding())
    config.check_destination()
    advice = skills_of_modes(config.modes) if config.modes else []
    episodes = _JudgedEpisodes(config)
    # The journal of replies says what these lessons have cost, so there is no other log.
    with metered(Path(config.out), config, keeps_log=False) as account:
        if model:
            lessons = _lessons(episodes, config.max_lessons, config.model_tokens)
            induced = _ask_model(config, model, lessons, account)
        else:
            lessons, induced = [], Induced(skills=induce_by_rules(episodes))
            episodes.check()
        stored = config.store([*advice, *induced.skills])
    caveats, stopped = episodes.caveats, induced.stopped
    if model:
        caveats += model.caveats()
    elif not (induced.skills or advice):
        caveats.append("The diagnosis found no cause of failure, so rules could write no skill.")
    if induced.bad_replies:
        problem = (
            f"{len(induced.bad_replies)} of {counted(len(lessons), 'lesson')} got no usable reply; "
            f"--retry-errors asks again. {induced.bad_replies[0]}"
        )
        if induced.answered or stopped:
            caveats.append(problem)
        else:
            stopped = problem
    return InduceResult(
        **dict(stored),
        method=Method.MODEL if model else Method.RULES,
        episodes=episodes.judged,
        lessons=dict(Counter(lesson.pairing for lesson in lessons)),
        bad_replies=len(induced.bad_replies),
        usage=induced.usage,
        caveats=caveats,
        stopped=stopped,
    )


def _lessons(episodes: "_JudgedEpisodes", most: int, max_tokens: int) -> list[Lesson]:
    lessons = choose_lessons(episodes, max_tokens)
    episodes.check()
    if len(lessons) > most:
        left_out = counted(len(lessons) - most, "task")
        episodes.caveats.append(f"--max-lessons {most} left out {left_out}.")
    return lessons[:most]


def _ask_model(
    config: InduceConfig, model: ChatModel, lessons: list[Lesson], account: Account
) -> Induced:
    Bank(config.out, create=True)
    folder = Path(f"{config.out}.replies")
    with asker_in(folder, model, account, config.concurrency, config.retry_errors) as asker:
        return induce_by_model(lessons, asker, config.progress)


class _JudgedEpisodes:
    """The episodes of rigs, runs and dumps, as one stream."""

    def __init__(self, config: InduceConfig) -> None:
        self._rigs = [Path(path) for path in as_list(config.paths) if RIG.is_at(Path(path))]
        others = [path for path in as_list(config.paths) if Path(path) not in self._rigs]
        self._dump = config.open_dump(others) if others else None
        self._progress = config.progress
        self.judged = 0
        self.caveats: list[str] = []

    def __iter__(self) -> Iterator[Episode]:
        streams: list[Iterable[Episode]] = [*map(_taught_by_rig, self._rigs), self._dump or ()]
        names = Counter[str]()
        for count, episode in enumerate(itertools.chain(*streams), 1):
            self._progress("Reading episodes", count, None)
            if episode.outcome in (Outcome.SUCCESS, Outcome.FAILURE) and episode.turns:
                self.judged += 1
                names[episode.id] += 1  # Two rigs may use the same ids.
                again = {"id": f"{episode.id}~{names[episode.id]}"}
                yield episode if names[episode.id] == 1 else episode.model_copy(update=again)

    def check(self) -> None:
        if not self.judged:
            raise InputError(
                "No episode has both steps and an outcome, so there is nothing to learn from. If "
                "the records hold an outcome, name it with --success."
            )
        self.caveats += self._dump.left_out() if self._dump else []


def _taught_by_rig(folder: Path) -> Iterator[Episode]:
    """Each task's accepted stack; or, where none was accepted, its baseline."""
    accepted = {
        task: result.accepted.stack
        for task, result in task_results(folder).items()
        if result.accepted and result.accepted.measured.rollouts  # A predicted one may have none.
    }
    for part in (BASELINE, TRIALS):
        if (folder / part / EPISODES).is_file():
            yield from (e for e in read_run(folder / part) if e.stack == accepted.get(e.task, ""))
