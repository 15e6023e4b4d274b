"""Reading any tool's trajectories as episodes."""

import functools
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from envharness.core.errors import InputError
from envharness.core.plugins import PluginError
from envharness.core.records import Episode, Record
from envharness.core.text import counted
from envharness.dumps import limits
from envharness.dumps.copies import (
    Copies,
    fingerprint,
    has_own_id,
    has_unique_id,
    is_carried_over,
    repeats_within,
)
from envharness.dumps.episodes.draft import Context, Draft
from envharness.dumps.episodes.usual_fields import GOALS
from envharness.dumps.files.entries import Damage, Entry
from envharness.dumps.files.opening import NotADumpError, has_a_reader
from envharness.dumps.files.streams import DAMAGE
from envharness.dumps.formats.table import FILE_READERS
from envharness.dumps.loose_values import Json, as_bool, without_surrogates
from envharness.dumps.options import DumpOptions
from envharness.dumps.outcomes.grader_reports import GraderReports
from envharness.dumps.outcomes.verdicts import Doubts, as_path, is_a_grade
from envharness.dumps.paths import File, find_files
from envharness.dumps.readers import READERS, DumpReader, SkippedRecord
from envharness.dumps.records.finding import NO_EPISODE, EpisodeRecord, TracePart, read_records
from envharness.dumps.task_names import TaskNames
from envharness.dumps.traces import drafting
from envharness.dumps.traces.sessions import Origin, Sessions

_EXPECTED = (
    "Expected trajectories as JSON, JSON Lines, CSV, Parquet, an Inspect log or ReAct text: "
    "records with messages, steps or a transcript, a row for each step, or a tracing tool's spans. "
    "For another layout, name its fields with --field (id, steps, action, observation, success), "
    "or write an eh.DumpReader."
)
_NO_RULE = "no outcome is recorded"
_NO_AGENT = "it holds no span of a model or a tool, and no score of a trace that was read"
_RECORDS_TRIED = 1000
"""A file that was not named, and opens with this many other records, is no dump."""
_NAMED_IN_A_NOTE = 5
_WORDS_KEPT = 100
_STATUSES_SURVEYED = 1000


class FileSummary(Record):
    """A file that was read as a dump."""

    path: str
    format: str
    episodes: int
    rule: str
    """How its outcomes were decided, in plain words."""


class _Drafted(NamedTuple):
    """A draft, with the record that it was made from and that record's place."""

    draft: Draft
    record: Json
    source: str


@dataclass
class _FileTally:
    """What one file has given so far."""

    episodes: int = 0
    formats: dict[str, None] = field(default_factory=dict)
    rules: dict[str, None] = field(default_factory=dict)
    skipped: list[SkippedRecord] = field(default_factory=list)
    skipped_count: int = 0
    damaged: bool = False
    copies: int = 0
    copy_of: Path | None = None
    keep_spans: Callable[[TracePart], None] | None = None
    """Takes the file's spans. None while a file is read again, only to look for something."""
    has_spans: bool = False

    def skip(self, location: str, reason: str) -> None:
        self.skipped_count += 1
        if len(self.skipped) < limits.SKIPS_LISTED:
            reason = without_surrogates(reason[:500])
            self.skipped.append(SkippedRecord(location=without_surrogates(location), reason=reason))


class Dump:
    """The episodes in other tools' logs, or in our own runs. Loop over it to read them.

    Files are streamed, so a dump may be larger than memory. Each file's format and compression are
    told from its content. The attributes are complete once the loop has ended.

    Args:
        paths: Files, folders and globs, or `-` for standard input.
        success: Who won, as an expression over a record's fields, such as `reward>=1`. By default
            the log's own verdict is used.
        fields: Where an unknown layout keeps its parts, such as `{"action": "did.cmd"}`.
        encoding: For files that are not Unicode, such as `cp1252`.
        readers: Your own readers, beside those that are registered or installed.

    Attributes:
        sources: For each file that was read: its format, its number of episodes, and how their
            outcomes were decided.
        skipped: The first 1,000 damaged records, each with its place and the reason.
        skipped_count: How many damaged records there were in all.
        passed_over: Each file that gave no episode, with the reason.

    Raises:
        InputError: A path does not exist. Or, in the loop: nothing can be read, the log leaves
            open who won, or a reader of yours fails.

    Examples:
        >>> from pathlib import Path
        >>> import envharness as eh
        >>> line = '{"id": "a", "points": 7, "steps": [{"action": "look"}]}'
        >>> _ = Path("log.jsonl").write_text(line)
        >>> for episode in eh.Dump(["log.jsonl"], success="points>=5"):
        ...     print(episode.id, episode.outcome, episode.turns[0].action)
        a success look
    """

    def __init__(
        self,
        paths: str | Path | Sequence[str | Path],
        *,
        success: str | None = None,
        fields: Mapping[str, str] | None = None,
        encoding: str | None = None,
        readers: Sequence[DumpReader] = (),
    ) -> None:
        paths = [paths] if isinstance(paths, str | Path) else paths
        with READERS.using(readers):
            readers = [*READERS.all().values(), *FILE_READERS]
        self._new_options = functools.partial(DumpOptions, success, fields, encoding, readers)
        self._names = ", ".join(map(str, paths[:3]))
        self._begin()
        self._files = find_files(paths)
        if readers:
            self._files = [self._offered_to_readers(file) for file in self._files]

    def _offered_to_readers(self, file: File) -> File:
        """A file that a reader recognises is a dump, even if it looks like a report or a README."""
        is_open_to_them = not file.why_unread or file.is_unread_for_its_suffix
        if is_open_to_them and file.path and has_a_reader(file.path, self._options):
            return file._replace(has_reader=True, why_unread="")
        return file

    def _begin(self) -> None:
        """Forgets the last reading, so that a dump can be read again."""
        self._options = self._new_options()
        self._ids: dict[str, int] = {}
        self._unread_words = Counter[tuple[str, str]]()
        self._unread_scores = Counter[str]()
        self._caveats: dict[str, None] = {}
        self._other_traces = self._unrated_sessions = 0
        self._copy_count = 0
        self._unchecked_pipe = ""
        self._status_grades: bool | None = None
        self.skipped: list[SkippedRecord] = []
        self.skipped_count = 0
        self.sources: list[FileSummary] = []
        self.passed_over: dict[str, str] = {}

    def __iter__(self) -> Iterator[Episode]:
        self._begin()
        files = [file for file in self._files if not file.why_unread]
        reports = GraderReports(files)
        dumps = [file for file in files if file not in reports]
        if files and not dumps:
            raise InputError(
                f"{self._names} holds verdicts but no trajectories. Name the folder that has both."
            )
        doubts, tasks = Doubts(), TaskNames()
        for (draft, record, source), file, tally in self._drafts(dumps, reports):
            doubts.add(draft, source)
            if doubts.first is None:
                draft.task = tasks.name(draft, file.path, not record.keys().isdisjoint(GOALS))
                self._count(draft, tally)
                yield draft.finished(self._unique(draft.id or file.stem), source)
        self.passed_over |= {file.label: file.why_unread for file in self._files if file.why_unread}
        doubts.check()
        if self._options.maps_fields or any(source.episodes for source in self.sources):
            self._options.check()
        if not self.sources:
            raise self._nothing_readable()

    def notes(self) -> list[str]:
        """What was left out of the counts, besides damaged records: a sentence for each kind."""
        notes = []
        if self.passed_over:
            notes.append(f"{counted(len(self.passed_over), 'file')} not read: {self._unread()}.")
        if self._copy_count:
            notes.append(
                f"{counted(self._copy_count, 'episode')} had been read already, and counted once."
            )
        if self._unchecked_pipe:
            notes.append(
                f"Ids come more than once in {self._unchecked_pipe}, which cannot be read again to "
                "look for copies. If it holds a log twice, give it as a file."
            )
        if self._unread_words:
            common = self._unread_words.most_common(_NAMED_IN_A_NOTE)
            seen = ", ".join(f"{name} is {word!r} in {count:,}" for (name, word), count in common)
            notes.append(
                f"Of the episodes with no outcome, {seen}. If that is the verdict, name the "
                f"winning word, as in --success '{common[0][0][0]}==\"success\"'."
            )
        if self._unread_scores:
            names = [name for name, _ in self._unread_scores.most_common(_NAMED_IN_A_NOTE)]
            notes.append(
                f"Episodes with no outcome have the scores {', '.join(names)}. If one is the "
                f"verdict, name it, as in --success '{as_path(f'scores.{names[0]}')}>=1'."
            )
        if self._unrated_sessions:
            notes.append(
                f"No score says who won {counted(self._unrated_sessions, 'traced episode')}. Add "
                "a CSV with just the columns trace_id (or session_id) and success, or name a "
                "field, as in --success attributes.app.solved."
            )
        if self._other_traces:
            notes.append(f"{counted(self._other_traces, 'trace')} called no model and no tool.")
        return [*notes, *self._caveats]

    def left_out(self) -> list[str]:
        """`notes`, and a sentence that counts the damaged records, if there were any."""
        damaged = f"{counted(self.skipped_count, 'damaged record')} skipped."
        return [*self.notes(), damaged] if self.skipped_count else self.notes()

    def _unread(self) -> str:
        named = list(self.passed_over.items())[:_NAMED_IN_A_NOTE]
        parts = [f"{path} ({why})" for path, why in named]
        if more := len(self.passed_over) - len(named):
            parts.append(f"and {more:,} more")
        return "; ".join(parts)

    def _drafts(
        self, files: list[File], reports: GraderReports
    ) -> Iterator[tuple[_Drafted, File, _FileTally]]:
        """Each file's episodes, and last those that are made of spans, which may cross files."""
        copies = Copies([file.path for file in files if file.path])
        traced: dict[int, tuple[File, _FileTally]] = {}
        with closing(Sessions(self._options.fields.get("id"))) as sessions:
            for number, file in enumerate(files):
                tally = _FileTally(keep_spans=functools.partial(_keep, sessions, number))
                for read in self._originals(file, reports, copies, tally):
                    yield read, file, tally
                if tally.has_spans:
                    traced[number] = file, tally
                else:
                    self._sum_up(file, tally)
            try:
                yield from self._traced(sessions, traced, reports)
            except sqlite3.Error as error:
                raise InputError(f"Cannot read {self._names}: {limits.no_room(error)}.") from None
        for file, tally in traced.values():
            if not tally.formats and not tally.skipped:
                tally.skip(file.label, _NO_AGENT)
            self._sum_up(file, tally)

    def _traced(
        self, sessions: Sessions, files: dict[int, tuple[File, _FileTally]], reports: GraderReports
    ) -> Iterator[tuple[_Drafted, File, _FileTally]]:
        for session in sessions:
            if not drafting.is_an_agents(session):
                self._other_traces += len(session.traces)
                continue
            number, place, name = session.origin
            file, tally = files[number]
            record = drafting.record_of(session)
            if self._options.maps_fields:
                record = self._options.translate(record)
            found = EpisodeRecord(drafting.TRACES._replace(name=name), Entry(record, place))
            if read := self._draft(found, file, file.label, reports, tally):
                self._options.survey(record)
                draft = read.draft
                self._unrated_sessions += not (draft.score or draft.error or draft.unread_scores)
                for other in session.files:
                    files[other][1].formats[name] = None
                yield read, file, tally

    def _originals(
        self, file: File, reports: GraderReports, copies: Copies, tally: _FileTally
    ) -> Iterator[_Drafted]:
        """A file's episodes, without those that copy what has been read."""
        copied: set[int] | None = None
        for read in self._without_repeats(file, reports, tally):
            if len(self._files) == 1 and not has_unique_id(read.draft):
                yield read
                continue
            mark = fingerprint(read.record, read.draft)
            owner = copies.owner(mark)
            if copied is None and owner not in (None, file.path):
                copied = self._copies_in(file, reports, copies)
            if mark in copies and (
                mark in (copied or ())
                or has_unique_id(read.draft)
                or is_carried_over(read.record, owner, file.path)
            ):
                tally.copies, tally.copy_of = tally.copies + 1, owner
            else:
                copies.add(mark, file.path)
                yield read

    def _without_repeats(
        self, file: File, reports: GraderReports, tally: _FileTally
    ) -> Iterator[_Drafted]:
        """A file's episodes, without those that it holds twice.

        It takes the whole file to tell, so it is read again once an episode's id or the first
        record comes a second time.
        """
        first: Json | None = None
        own_ids: set[int] = set()
        repeats: set[int] | None = None
        for number, read in enumerate(self._read(file, reports, tally)):
            if repeats is None:
                mark = hash((read.draft.id, read.draft.task))
                may_repeat = mark in own_ids or (read.draft.id and read.record == first)
                if may_repeat:
                    repeats = self._repeats_in(file, reports)
                if has_own_id(read.record, read.draft):
                    own_ids.add(mark)
                first = first or read.record
            if repeats and number in repeats:
                tally.copies, tally.copy_of = tally.copies + 1, tally.copy_of or file.path
            else:
                yield read

    def _repeats_in(self, file: File, reports: GraderReports) -> set[int]:
        if not file.can_be_read_again:
            self._unchecked_pipe = file.label
            return set()
        again = self._read(file, reports, _FileTally())
        return repeats_within((read.record, read.draft) for read in again)

    def _copies_in(self, file: File, reports: GraderReports, copies: Copies) -> set[int]:
        """It takes the whole file to tell, so one that repeats an episode is read twice."""
        if file.path is None or not file.can_be_read_again:
            return set()
        again = self._read(file, reports, _FileTally())
        return copies.among({fingerprint(read.record, read.draft) for read in again}, file.path)

    def _read(self, file: File, reports: GraderReports, tally: _FileTally) -> Iterator[_Drafted]:
        label, in_a_row = file.label, 0
        try:
            for item in read_records(file, self._options):
                if isinstance(item, EpisodeRecord):
                    if read := self._draft(item, file, label, reports, tally):
                        in_a_row = 0
                        yield read
                    continue
                if isinstance(item, TracePart):
                    in_a_row, tally.has_spans = 0, True
                    if tally.keep_spans:
                        tally.keep_spans(item)
                    continue
                in_a_row += 1
                tally.damaged |= isinstance(item, Damage)
                tally.skip(f"{label}, {item.place}", item.reason)
                is_a_dump = file.named or tally.formats or tally.has_spans
                if not is_a_dump and in_a_row >= _RECORDS_TRIED:
                    return
                if in_a_row >= limits.SKIPS_IN_A_ROW:
                    raise limits.LimitError(f"gave up after {in_a_row:,} bad records in a row")
        except PluginError:
            raise
        except NotADumpError as error:
            tally.skip(label, str(error))
        except (limits.UnreadableError, InputError, *DAMAGE) as error:
            tally.damaged = True
            cause = getattr(error, "strerror", None) or str(error)
            tally.skip(label, f"the rest is unreadable: {cause}" if tally.episodes else cause)

    def _draft(
        self,
        found: EpisodeRecord,
        file: File,
        label: str,
        reports: GraderReports,
        tally: _FileTally,
    ) -> _Drafted | None:
        if found.entry is None:
            tally.formats[found.format.name] = None
            return None
        record, place, header, _ = found.entry
        source = f"{label}, {place}"
        try:
            draft = found.format.read(record, Context(file.path, header or {}))
            reports.judge(draft, file.path)
            self._options.overrule(draft, record)
            if (status := _unread_status(draft)) and self._status_is_the_verdict():
                draft.judge(as_bool(status), "status is true")
            draft.settle()
        except (*limits.WRONG_SHAPE, OSError) as error:
            tally.damaged = True
            tally.skip(source, limits.not_readable_as(found.format.name, error))
            return None
        tally.formats[found.format.name] = None
        return _Drafted(draft, record, source)

    def _status_is_the_verdict(self) -> bool:
        """`FAILED` is a loss in a dump that also says `PASSED`. Elsewhere it may be a crash."""
        if self._status_grades is None:
            self._status_grades = False  # For the reading below, which asks this too.
            files = [file for file in self._files if not file.why_unread and file.can_be_read_again]
            reads = (
                read for file in files for read in self._read(file, GraderReports([]), _FileTally())
            )
            statuses = (_unread_status(read.draft) for read in islice(reads, _STATUSES_SURVEYED))
            self._status_grades = any(map(is_a_grade, statuses))
        return self._status_grades

    def _count(self, draft: Draft, tally: _FileTally) -> None:
        tally.episodes += 1
        if draft.rule:
            tally.rules[draft.rule] = None
        if draft.caveat and len(self._caveats) < _NAMED_IN_A_NOTE:
            self._caveats[draft.caveat] = None
        if draft.unread_scores and not draft.rule and len(self._unread_scores) < _WORDS_KEPT:
            self._unread_scores.update(draft.unread_scores)
        word = draft.unread_word if draft.score is None and draft.error is None else None
        if word and (word in self._unread_words or len(self._unread_words) < _WORDS_KEPT):
            self._unread_words[word] += 1

    def _unique(self, name: str) -> str:
        """`name` the first time, and then `name#2`, `name#3` and so on."""
        unique = name
        while unique in self._ids:
            self._ids[name] += 1
            unique = f"{name}#{self._ids[name]}"
        self._ids[unique] = 1
        return unique

    def _sum_up(self, file: File, tally: _FileTally) -> None:
        if tally.copies and not tally.episodes:
            self.passed_over[file.label] = f"it is a copy of {File(tally.copy_of, False).label}"
            return
        self._copy_count += tally.copies
        if tally.formats:
            self.sources.append(
                FileSummary(
                    path=file.label,
                    format=", ".join(tally.formats),
                    episodes=tally.episodes,
                    rule="; ".join(list(tally.rules)[:10]) or _NO_RULE,
                )
            )
        else:
            self.passed_over[file.label] = (
                _most_telling(tally.skipped).reason if tally.skipped else "it holds no records"
            )
        if tally.formats or file.named or (tally.damaged and file.has_dump_suffix):
            self.skipped += tally.skipped[: limits.SKIPS_LISTED - len(self.skipped)]
            self.skipped_count += tally.skipped_count

    def _nothing_readable(self) -> InputError:
        message = f"No episodes could be read from {self._names}."
        if self.skipped:
            telling = _most_telling(self.skipped)
            message += f" {telling.location}: {telling.reason.rstrip('.')}."
        elif self.passed_over:
            message += f" Not read: {self._unread()}."
        if present := self._options.present:
            message += f" The fields found are: {present}."
        has_its_fix = "--field" in message or "--encoding" in message
        return InputError(without_surrogates(message if has_its_fix else f"{message} {_EXPECTED}"))


def _keep(sessions: Sessions, file: int, part: TracePart) -> None:
    try:
        sessions.add(part.pieces, Origin(file, part.place, part.format))
    except sqlite3.Error as error:
        raise limits.no_room(error) from None


def _unread_status(draft: Draft) -> str:
    name, word = draft.unread_word or ("", "")
    return word if name == "status" and not draft.is_judged else ""


def _most_telling(skipped: list[SkippedRecord]) -> SkippedRecord:
    """The first that has a reason more particular than "no episode"."""
    return min(skipped, key=lambda skip: skip.reason == NO_EPISODE)
