"""The command: reads two logs side by side, and judges success and each failure mode."""

import itertools
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from envharness.core.config import Flag, ProgressOption, command
from envharness.core.errors import InputError
from envharness.core.masking.mask import masked
from envharness.core.records import Episode, Outcome
from envharness.core.stats import Z_95, Verdict
from envharness.core.text import counted
from envharness.diagnosis.by_model.options import QuestionOptions
from envharness.diagnosis.comparing.by_model import Answers, Questioner
from envharness.diagnosis.comparing.changes import LEAST_EPISODES, TwoLogs, z_for_modes
from envharness.diagnosis.comparing.page import COMPARISON_PAGE, write_comparison
from envharness.diagnosis.comparing.result import Change, LogComparison, LogSummary, ModeChange
from envharness.diagnosis.diagnoser import Diagnoser
from envharness.diagnosis.expectations import DIFFERENCES, VERDICTS, family_of
from envharness.diagnosis.failure_modes import FailureMode
from envharness.diagnosis.options import OwnParts, ToolHints
from envharness.dumps.config import LogOptions
from envharness.dumps.reading import Dump

_NEW = 1
"""The side of the new log. The old one is 0."""
_EXAMPLES = 3
_NOT_ERRORS = (Outcome.SUCCESS, Outcome.FAILURE, Outcome.UNKNOWN)
_AGENT_ERROR = FailureMode("agent_error", "The agent's own code raises an exception.")


class CompareConfig(LogOptions, ToolHints, QuestionOptions, OwnParts, ProgressOption):
    heading = "Comparing"
    main_fields = ("html", "success", "modes", "model")

    old: str | Path = Field(kw_only=False)
    """The run or the log from before the change: a file, a folder or a glob."""
    new: str | Path = Field(kw_only=False)
    """The one from after it."""
    html: Annotated[str | Path | None, Flag(metavar="FILE")] = None
    """Also write the comparison as a page, to this file."""


@command(CompareConfig)
def compare(config: CompareConfig) -> LogComparison:
    """Say whether a change to an agent made it better or worse, overall and in each failure mode.

    Returns:
        The success rate and each mode's share of the episodes, before and after, with a verdict.

    Examples:
        >>> import envharness as eh
        >>> before = eh.run("migration", agent="scripted:loop=0.8", tasks=30, out="runs/before")
        >>> after = eh.run("migration", agent="scripted", tasks=30, out="runs/after")
        >>> eh.compare(before.out, after.out).success.verdict.value
        'better'
    """
    paths = config.old, config.new
    if config.html:
        COMPARISON_PAGE.check(Path(config.html))
    if paths == ("-", "-"):
        raise InputError("Only one of the two logs can come from standard input.")
    questioner = _questioner(config)
    dumps = [config.open_dump([path]) for path in paths]
    logs = _Logs(Diagnoser(reads_answers=True, hints=config))
    for number, episode in enumerate(logs.reading(dumps)):
        if questioner:
            questioner.add(logs.sides[number], number, episode)
        config.progress("Reading episodes", number + 1, None)
    old, new = (logs.summary(side, path) for side, path in enumerate(paths))
    everyone = logs.among(logs.numbers_of(*_NOT_ERRORS))
    if everyone is None:
        empty = old if old.errors == old.episodes else new
        raise InputError(f"Nothing in {empty.path} can be compared. It holds {empty.counts()}.")
    traits = [_Trait(mode, showing, everyone) for mode, showing in logs.modes()]
    if logs.crashed and (played := logs.among([*logs.numbers_of(*_NOT_ERRORS), *logs.crashed])):
        # Otherwise an agent that crashes on the hard tasks would look better.
        traits.append(_Trait(_AGENT_ERROR, logs.crashed, played))
    answers = questioner.ask(config.progress) if questioner else Answers()
    if questioner and not answers.error:
        traits += _model_traits(questioner, answers, logs)
    success, modes = _success(logs), _mode_changes(traits, logs)
    caveats = [*logs.caveats(old, new), *answers.caveats, *_notes(dumps)]
    result = LogComparison(
        old=old,
        new=new,
        paired_tasks=len(everyone.paired_tasks),
        success=success,
        modes=modes,
        regressed=any(each and each.verdict is Verdict.WORSE for each in (success, *modes)),
        caveats=list(dict.fromkeys(caveats)),
        estimate=answers.estimate,
        usage=answers.usage,
        model_error=answers.error,
        report=str(config.html) if config.html else None,
    )
    if config.html:
        write_comparison(Path(config.html), result)
    return result


class _Trait(NamedTuple):
    mode: FailureMode
    showing: Collection[int]
    among: TwoLogs


class _Logs:
    """Both logs' episodes, numbered together."""

    def __init__(self, diagnoser: Diagnoser) -> None:
        self.diagnoser = diagnoser
        self.sides: list[int] = []
        self.crashed: list[int] = []
        """The errors that are the agent's own."""
        self._tasks: list[Hashable] = []
        self._with_answers = [0, 0]

    def reading(self, dumps: Sequence[Dump]) -> Iterator[Episode]:
        return (episode for episode, _ in self.diagnoser.reading(self._in_turns(dumps)))

    def _in_turns(self, dumps: Sequence[Dump]) -> Iterator[Episode]:
        """So that what is learnt about the tools applies to both logs alike."""
        for pair in itertools.zip_longest(*dumps):
            for side, episode in enumerate(pair):
                if episode is not None:
                    if episode.error and episode.error.source == "agent":
                        self.crashed.append(len(self.sides))
                    self._tasks.append(episode.task or len(self.sides))
                    self.sides.append(side)
                    self._with_answers[side] += bool(episode.expected or episode.grading)
                    yield episode

    def numbers_of(self, *outcomes: Outcome) -> list[int]:
        every = enumerate(self.diagnoser.population.outcomes)
        return [number for number, outcome in every if outcome in outcomes]

    def among(self, numbers: Iterable[int]) -> TwoLogs | None:
        """None unless these episodes are of both logs."""
        tasks: tuple[dict[int, Hashable], ...] = {}, {}
        for number in numbers:
            tasks[self.sides[number]][number] = self._tasks[number]
        return TwoLogs(*tasks) if all(tasks) else None

    def modes(self) -> Iterator[tuple[FailureMode, Collection[int]]]:
        seen = self.diagnoser.seen
        for name, each in seen.items():
            family, count = family_of(name), len(each.members)
            is_one_check = family in VERDICTS and family != name
            if is_one_check and not LEAST_EPISODES <= count < len(seen[family].members):
                continue  # It adds nothing to the mode of its whole family.
            if family not in (*DIFFERENCES, *VERDICTS) or all(self._with_answers):
                yield each.mode, each.members
        # Patterns are mined from both logs at once, so choosing them favours neither.
        mined = [finding for finding in self.diagnoser.findings() if finding.mode not in seen]
        marks = self.diagnoser.marks(mined)
        for finding in mined:
            yield FailureMode(finding.mode, finding.summary, kind=finding.kind), marks[finding.mode]

    def summary(self, side: int, path: str | Path) -> LogSummary:
        outcomes = zip(self.sides, self.diagnoser.population.outcomes, strict=True)
        totals = Counter(outcome for its_side, outcome in outcomes if its_side == side)
        return LogSummary(
            path=str(path),
            episodes=totals.total(),
            successes=totals[Outcome.SUCCESS],
            failures=totals[Outcome.FAILURE],
            errors=totals[Outcome.ERROR],
            unknown=totals[Outcome.UNKNOWN],
        )

    def caveats(self, old: LogSummary, new: LogSummary) -> Iterator[str]:
        if errors := old.errors + new.errors:
            own = ", except for those in agent_error" if self.crashed else ""
            yield f"The shares leave out {counted(errors, 'error')}{own}."
        if not any(isinstance(task, str) for task in self._tasks):
            yield (
                "The episodes name no task, so the logs cannot be paired. If a field such as `id` "
                "names it, give --field task=id."
            )
        for log in (old, new):
            if not log.successes + log.failures:
                yield f"No episode of {log.path} has an outcome. If it holds one, give --success."
        if any(self._with_answers) and not all(self._with_answers):
            yield (
                "Only one log says what its tasks expected, so the modes that need that are left "
                "out."
            )


def _questioner(config: CompareConfig) -> Questioner | None:
    modes = config.given_modes()
    if not config.model:
        return None
    if not modes:
        raise InputError("--model needs questions to answer. Give --modes or --ask.")
    return Questioner(config, config.model, modes, [config.old, config.new])


def _model_traits(questioner: Questioner, answers: Answers, logs: _Logs) -> Iterator[_Trait]:
    if not (asked := logs.among(each.number for each in answers.answered)):
        return
    for mode in questioner.modes:
        described = FailureMode(mode.label, mode.summary or mode.question, mode.blame, "model")
        showing = sorted(each.number for each in answers.answered if mode.label in each.shows)
        yield _Trait(described, showing, asked)


def _success(logs: _Logs) -> Change | None:
    judged = logs.among(logs.numbers_of(Outcome.SUCCESS, Outcome.FAILURE))
    if judged is None:
        return None
    shift = judged.shift(logs.numbers_of(Outcome.SUCCESS), Z_95)
    return Change(**shift._asdict(), verdict=Verdict.of_gain(*shift.interval))


def _mode_changes(traits: Sequence[_Trait], logs: _Logs) -> list[ModeChange]:
    z = z_for_modes(sum(len(trait.showing) >= LEAST_EPISODES for trait in traits))
    changes = []
    for mode, showing, among in traits:
        shift = among.shift(showing, z)
        low, high = shift.interval
        is_judged = len(showing) >= LEAST_EPISODES
        in_new = [number for number in showing if logs.sides[number] == _NEW]
        changes.append(
            ModeChange(
                **shift._asdict(),
                verdict=Verdict.of_gain(-high, -low) if is_judged else Verdict.UNCLEAR,
                mode=mode.name,
                summary=mode.summary,
                blame=mode.blame,
                old_episodes=len(showing) - len(in_new),
                new_episodes=len(in_new),
                examples=[masked(logs.diagnoser.population.ids[n]) for n in in_new[:_EXAMPLES]],
            )
        )
    order = [Verdict.WORSE, Verdict.BETTER, Verdict.UNCLEAR]
    return sorted(changes, key=lambda c: (order.index(c.verdict), -abs(c.change), -c.new, c.mode))


def _notes(dumps: Sequence[Dump]) -> Iterator[str]:
    for name, dump in zip(("Old", "New"), dumps, strict=True):
        yield from (f"{name}: {note}" for note in dump.left_out())
