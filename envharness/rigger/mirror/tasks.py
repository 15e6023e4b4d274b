"""Finds the task that a log is of: by its id, or else by its opening and its first replies."""

from envharness.rigger.mirror.logs import Log
from envharness.rigger.mirror.replaying import Replayer
from envharness.rigger.mirror.texts import sounds_failed

_MOST_TASKS = 10_000
_MOST_PROBES = 30_000
_STEPS_PROBED = 6
_SEEDS_COMPARED = 3
_MOST_COMPARED = 20
"""If more tasks than this could be a log's, it is not replayed."""


class TaskFinder:
    def __init__(self, replayer: Replayer, seeds: int) -> None:
        self._replayer, self._seeds = replayer, seeds
        self._by_opening: dict[str, list[str]] = {}
        self._by_goal: dict[str, list[str]] = {}
        self._is_seeded: dict[str, bool] = {}
        self._first_replies: dict[tuple[str, str], str] = {}

    def placed(self, log: Log) -> Log | None:
        """`log`, under a task id that the env knows."""
        if named := self._replayer.adopted(log):
            return self._on_its_seed(named)
        tasks = self._narrowed(log, self._with_its_opening(log))
        if len(tasks) > _MOST_COMPARED:
            return None
        logs = [each for task in tasks if (each := self._replayer.adopted(log.changed(task=task)))]
        if len(logs) > 1:
            logs = [max(logs, key=self._agreement)]
        return self._on_its_seed(logs[0]) if logs else None

    def _agreement(self, log: Log) -> int:
        answers = enumerate(self._replayer.answers(log, 0))
        return sum(bool(answer and answer.text == log.reply(step)) for step, answer in answers)

    def _on_its_seed(self, log: Log) -> Log | None:
        """Where the seed makes the opening, the log's actions mean nothing on another seed."""
        if log.knows_seed or log.episode.first is None:
            return log
        task = log.episode.task
        if task not in self._is_seeded:
            openings = {self._replayer.start(log, seed).text for seed in range(_SEEDS_COMPARED)}
            self._is_seeded[task] = len(openings) > 1
        if not self._is_seeded[task]:
            return log
        logged = _plain(log.episode.first.text)
        for seed in (log.episode.seed or 0, *range(self._seeds)):
            if _holds(logged, _plain(self._replayer.start(log, seed).text)):
                return log.changed(seed=seed)
        return None

    def _with_its_opening(self, log: Log) -> list[str]:
        if (first := log.episode.first) is None:
            return []
        if not self._by_opening:
            self._read_openings(log)
        logged = _plain(first.text)
        if logged in self._by_opening:
            return self._by_opening[logged]
        # A prompt may stand around the opening, or the logger may have dropped a heading.
        for index in (self._by_opening, self._by_goal):
            if held := [text for text in index if text and _holds(logged, text)]:
                return index[max(held, key=len)]
        return self._replayer.tasks if len(self._replayer.tasks) == 1 else []

    def _read_openings(self, log: Log) -> None:
        for task in self._replayer.tasks[:_MOST_TASKS]:
            opening = self._replayer.reset(log, task, 0)
            self._by_opening.setdefault(_plain(opening.text), []).append(task)
            self._by_goal.setdefault(_plain(opening.goal), []).append(task)

    def _narrowed(self, log: Log, tasks: list[str]) -> list[str]:
        """Tasks with one opening differ in their data."""
        steps = [step for step in range(log.answered) if not sounds_failed(log.reply(step))]
        for step in steps[:_STEPS_PROBED]:
            if len(tasks) <= 1 or len(self._first_replies) > _MOST_PROBES:
                break
            logged = _plain(log.reply(step))
            if same := [task for task in tasks if self._first_reply(log, task, step) == logged]:
                tasks = same
        return tasks

    def _first_reply(self, log: Log, task: str, step: int) -> str:
        """To one of the log's actions, if it is the first of the episode."""
        key = task, log.action(step).text
        if key not in self._first_replies:
            self._replayer.reset(log, task, 0)
            answer = self._replayer.answer(log, log.action(step))
            self._first_replies[key] = _plain(answer.text) if answer else ""
        return self._first_replies[key]


def _plain(text: str) -> str:
    return " ".join(text.split())


def _holds(logged: str, opening: str) -> bool:
    if 2 * len(logged) > len(opening) and opening.endswith(logged):
        return True
    _, found, after = logged.partition(opening or "\0")
    # The opening "Refund order 1" is not that of order 12.
    return bool(found) and not (opening[-1].isalnum() and after[:1].isalnum())
