"""Plays jobs in this thread, in many threads, or in worker processes."""

import contextlib
import itertools
import queue
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from envharness.core.errors import InputError
from envharness.rollouts.jobs import Job, Played, Player
from envharness.rollouts.worker import WorkerProcess

MAX_WORKERS = 512
MAX_CONCURRENCY = 4096
_SECONDS_PER_CHUNK = 0.05
"""Quick episodes go to a worker several at a time, so that it seldom waits for the pipe."""

_Results = queue.SimpleQueue[Played | BaseException | None]


class _ThreadPlayer:
    def __init__(self) -> None:
        self._player = Player()

    def play(self, jobs: Sequence[Job]) -> Iterator[Played]:
        return map(self._player.play, jobs)

    def interrupt(self) -> None:
        """A thread cannot be stopped. It is a daemon, so it does not keep the process alive."""

    def close(self) -> None:
        self._player.close()


class Executor:
    """`workers` are processes, for CPU. `concurrency` is threads, for waiting on a provider.

    An episode does not depend on where it is played. With more than one slot, several threads
    may call `play` at once.
    """

    def __init__(self, workers: int = 1, concurrency: int = 1) -> None:
        if not (1 <= workers <= MAX_WORKERS and 1 <= concurrency <= MAX_CONCURRENCY):
            raise InputError(
                f"--workers must be 1 to {MAX_WORKERS}, and --concurrency 1 to {MAX_CONCURRENCY}."
            )
        if workers > 1 and concurrency > 1:
            raise InputError(
                "Give --workers (processes, for an agent that needs the CPU) or --concurrency "
                "(threads, for one that waits on a model), not both."
            )
        self.slots = max(workers, concurrency)
        self._kind = WorkerProcess if workers > 1 else _ThreadPlayer
        self._inline = _ThreadPlayer()
        self._chunks: queue.SimpleQueue[tuple[list[Job], _Results] | None] = queue.SimpleQueue()
        self._players: dict[threading.Thread, WorkerProcess | _ThreadPlayer] = {}
        self._lock = threading.Lock()
        self._outstanding = 0
        self._abandoned = False
        self._mean_seconds = _SECONDS_PER_CHUNK

    def play(self, jobs: Iterable[Job]) -> Iterator[Played]:
        """Episodes as they finish. A job is drawn only when there is a slot to play it in."""
        if self.slots == 1:
            for job in jobs:
                yield from self._inline.play([job])
            return
        largest = -(-len(jobs) // self.slots) if isinstance(jobs, Sequence) else 32
        waiting, results, in_flight = iter(jobs), _Results(), 0
        failure: BaseException | None = None
        while True:
            # With quick episodes, one chunk waits ready, so that no worker waits for this thread.
            while in_flight < self.slots + (self._chunk_size(largest) > 1) and not failure:
                if not (chunk := list(itertools.islice(waiting, self._chunk_size(largest)))):
                    break
                self._submit(chunk, results)
                in_flight += 1
            if not in_flight:
                break
            if isinstance(result := results.get(), Played):
                self._mean_seconds += (result.seconds - self._mean_seconds) / 4
                yield result
            else:  # A chunk has ended. After a failure, those still in flight are worth keeping.
                in_flight -= 1
                failure = failure or result
        if failure:
            raise failure

    def _chunk_size(self, largest: int) -> int:
        if self._kind is _ThreadPlayer:
            return 1
        return max(1, min(largest, int(_SECONDS_PER_CHUNK / max(self._mean_seconds, 1e-4))))

    def _submit(self, chunk: list[Job], results: _Results) -> None:
        with self._lock:
            if self._abandoned:
                raise KeyboardInterrupt
            self._outstanding += 1
            if len(self._players) < min(self._outstanding, self.slots):
                player = self._kind()
                thread = threading.Thread(target=self._serve, args=(player,), daemon=True)
                self._players[thread] = player
                thread.start()
            self._chunks.put((chunk, results))

    def _serve(self, player: WorkerProcess | _ThreadPlayer) -> None:
        with contextlib.closing(player):
            while work := self._chunks.get():
                chunk, results = work
                failure: BaseException | None = None
                try:
                    for played in () if self._abandoned else player.play(chunk):
                        results.put(played)
                except BaseException as error:
                    failure = error
                with self._lock:
                    self._outstanding -= 1
                results.put(KeyboardInterrupt() if self._abandoned else failure)

    def close(self) -> None:
        with self._lock:
            self._abandoned, unfinished = True, self._outstanding > 0
        for player in self._players.values():
            if unfinished:
                player.interrupt()
            self._chunks.put(None)
        if not unfinished or self._kind is WorkerProcess:
            for thread in self._players:
                thread.join()
        self._inline.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
