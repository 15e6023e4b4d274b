"""From logs and a clean env to the mirror's parameters. It needs no model and no agent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from envharness.core.env import Env
from envharness.core.masking.mask import excerpt, masked
from envharness.core.progress import Progress, no_progress
from envharness.core.records import MESSAGE
from envharness.core.text import counted
from envharness.rigger.mirror.alignment import Aligner, Alignment
from envharness.rigger.mirror.explaining import Comparison, compared
from envharness.rigger.mirror.faults import FaultFitter
from envharness.rigger.mirror.grouping import groups_of
from envharness.rigger.mirror.logs import Log
from envharness.rigger.mirror.logs_alone import faults_standing_out
from envharness.rigger.mirror.params import MirrorParams, Rewording
from envharness.rigger.mirror.replaying import Answer, Replayer, without_models
from envharness.rigger.mirror.survey import Survey, Vocabulary
from envharness.rigger.mirror.tasks import TaskFinder
from envharness.rigger.mirror.wording import Pair, learn_wording

_PILOT = 40
"""So many logs are aligned twice: at first only to learn the wording, and what to try."""
_ROUNDS = 4
_STAND_INS = 100


@dataclass
class Fit:
    """It is of use only while its env is open."""

    logs: list[Log]
    alignments: dict[Log, Alignment]
    replayer: Replayer
    vocabulary: Vocabulary
    faults: FaultFitter

    @property
    def params(self) -> MirrorParams:
        return MirrorParams(faults=self.faults.params, wording=list(self.vocabulary.wording))

    def comparisons(self, *, clean: bool = False) -> list[Comparison]:
        mirrored = None if clean else self.faults.mirrored
        with without_models():
            return [
                compared(found, self.replayer, self.vocabulary, mirrored)
                for found in self.alignments.values()
            ]

    def caveats(self) -> list[str]:
        notes, faults = [], self.faults
        if left := len(self.logs) - len(self.alignments):
            notes.append(
                f"{counted(left, 'episode')} of {len(self.logs):,} could not be replayed, since "
                "no task of the env's has the id or the opening. Of those, only the faults that "
                "stand out in the logs alone are mirrored: no silent no-ops, and no wording. Check "
                "--split, or name the task's id with --field task=PATH."
            )
        if chance := sum(found.is_left_to_chance for found in self.alignments.values()):
            notes.append(
                f"The env depends on a seed that the logs lack, so {counted(chance, 'episode')} "
                "could be replayed only in part. The env's own faults are not mirrored."
            )
        if faults.by_chance_alone():
            notes.append(
                "Some of these faults look like a rule of production's, and not like chance. Rates "
                "and templates copy a rule badly. With --designer MODEL, a model writes Rules."
            )
        if crashes := self.replayer.crashes:
            example = excerpt(next(iter(crashes.values())))
            notes.append(f"The env raised an error in {counted(len(crashes), 'replay')}: {example}")
        if not self.vocabulary.compares_messages:
            notes.append("The users in the logs are not the env's, so their words were left out.")
        called = {action.name for log in self.logs for action, _ in log.shown} - {MESSAGE}
        by_tools = {
            "The logs call {}, which the env does not offer.": (
                called - self.replayer.tools if self.replayer.tools else set()
            ),
            "Numbers in the replies of {} are never the env's, so they were not compared.": (
                self.vocabulary.own_numbers
            ),
            "Nothing shows whether failed calls of {} took effect, so that share is a guess.": (
                faults.guessed_effects
            ),
            "Silent no-ops of {} rest mostly on outcomes. A grader that is stricter than the "
            "env's would look the same.": faults.silent_by_outcome,
            "The logs hardly call {}. A fault that strikes most tools is taken to strike those "
            "too.": faults.assumed_tools,
        }
        return notes + [
            note.format(excerpt(", ".join(sorted(tools))))
            for note, tools in by_tools.items()
            if tools
        ]


def fit(
    logs: Sequence[Log],
    env: Env,
    *,
    seeds: int,
    progress: Progress = no_progress,
) -> Fit:
    """`seeds` is how many are tried for a log that lacks its own, if the env depends on one."""
    with without_models():
        replayer = Replayer(env)
        finder = TaskFinder(replayer, seeds)
        placed, unplaced = [], []
        for done, log in enumerate(logs, 1):
            if on_its_task := finder.placed(log):
                placed.append(on_its_task)
            else:
                unplaced.append(log)
            progress("Finding tasks", done, len(logs))
        survey = Survey(replayer, placed)
        # On any task, a log's calls bring out some of the env's own errors.
        survey.listen([log.changed(task=replayer.tasks[0]) for log in unplaced[:_STAND_INS]])
        vocabulary, aligner = _prepared(survey, replayer, seeds)
        alignments = {}
        for done, log in enumerate(placed, 1):
            alignments[log] = aligner.align(log)
            progress("Replaying", done, len(placed))
        everything = placed + unplaced
        standing_out = faults_standing_out(everything)
        groups = groups_of(everything, alignments, vocabulary, standing_out, replayer.tools)
        faults = FaultFitter(everything, alignments, aligner, vocabulary)
        faults.fit(groups, replayer.tools | replayer.verbs)
    return Fit(everything, alignments, replayer, vocabulary, faults)


def _prepared(survey: Survey, replayer: Replayer, seeds: int) -> tuple[Vocabulary, Aligner]:
    """In rounds, since aligning needs the wording, which is best learnt from aligned logs."""
    plain = Vocabulary(survey, [])
    steps = {(log, step): answer for log, step, answer in survey.steps_before_trouble()}
    wording = _wording(steps, plain)
    for _ in range(_ROUNDS):
        vocabulary = Vocabulary(survey, wording) if wording else plain
        aligner = Aligner(replayer, vocabulary, seeds)
        # The first wording may rest on replays that had gone astray, so those steps are dropped.
        steps = {(log, step): answer for log, step, answer in survey.steps_in_line(vocabulary)}
        for log in list(survey.straight)[:_PILOT]:
            found = aligner.align(log)
            last = min(found.reach - found.is_left_to_chance, log.answered - 1)
            steps |= {(log, n): answer for n, answer in found.answers.items() if n <= last}
        before, wording = wording, _wording(steps, plain)
        if [rule.old for rule in wording] == [rule.old for rule in before]:
            break
    return vocabulary, aligner


def _wording(steps: Mapping[tuple[Log, int], Answer], plain: Vocabulary) -> list[Rewording]:
    pairs, seen = [], set()
    for (log, step), answer in steps.items():
        action, logged = log.shown[step]
        # An agent that goes in circles gives one piece of evidence, and not many.
        if action.message is not None or (log, answer.text, logged) in seen:
            continue
        seen.add((log, answer.text, logged))
        if answer.text == log.reply(step):
            pairs.append(Pair(action, logged, logged, answer.refused))
        elif not plain.may_say(action, logged, answer):  # That would be another state, or a fault.
            pairs.append(Pair(action, masked(answer.text), logged, answer.refused))
    return learn_wording(pairs)
