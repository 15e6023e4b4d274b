"""Plays jobs in this thread, in many threads, in worker processes, or on a Ray cluster."""

import contextlib
import functools
import itertools
import math
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol, Self

from envharness.rollouts.accounts import Account, Tab, current_account
from envharness.rollouts.jobs import Job, Played, Player
from envharness.rollouts.options import LOCAL, MAX_WORKERS, RAY, Placement
from envharness.rollouts.worker import WorkerProcess

if TYPE_CHECKING:
    from envharness.rollouts.ray.tasks import Cluster

_SECONDS_PER_CHUNK = {LOCAL: 0.05, RAY: 0.5}
"""Quick episodes go to a worker several at a time, so that it seldom waits for the next."""
_LARGEST_CHUNK = {LOCAL: 32, RAY: 128}

_SECONDS_TO_CLOSE_AGENTS = 5.0

_Results = queue.SimpleQueue[Played | BaseException | None]
_Chunk = tuple[list[Job], Account, _Results]


class _Slot(Protocol):
    """A place that plays one episode at a time: a thread, a process or a Ray task."""

    def play(self, jobs: Sequence[Job], tab: Tab) -> Iterator[Played]: ...

    def interrupt(self) -> None: ...

    def close(self) -> None: ...


class _ThreadPlayer:
    def __init__(self) -> None:
        self._player = Player()
        self.is_stopping = False

    def play(self, jobs: Sequence[Job], tab: Tab) -> Iterator[Played]:
        return self._player.play_all(jobs, tab)

    def interrupt(self) -> None:
        """A thread that cannot be stopped is a daemon, so it does not keep the process alive."""
        self.is_stopping = self._player.interrupt()

    def close(self) -> None:
        self._player.close()


def _play_if_affordable(slot: _Slot, jobs: Sequence[Job], account: Account) -> Iterator[Played]:
    if account.meter.start_playing():
        with contextlib.closing(Tab(account)) as tab:
            yield from slot.play(jobs, tab)


class Executor:
    """An episode does not depend on where it is played. Enter it before playing.

    With more than one slot, several threads may call `play` at once.
    """

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self.processes = placement.workers or 1
        self._new_slot: Callable[[], _Slot] = (
            _ThreadPlayer if placement.is_in_process else WorkerProcess
        )
        self.cluster: Cluster | None = None
        self._connection = contextlib.ExitStack()
        self._chunk_seconds = _SECONDS_PER_CHUNK[placement.executor]
        self._inline = _ThreadPlayer()
        self._chunks: queue.SimpleQueue[_Chunk | None] = queue.SimpleQueue()
        self._players: dict[threading.Thread, _Slot] = {}
        self._lock = threading.Lock()
        self._outstanding = 0
        self._abandoned = False
        self._mean_seconds = self._chunk_seconds

    @property
    def slots(self) -> int:
        return max(self.processes, self._placement.concurrency)

    def play(self, jobs: Iterable[Job]) -> Iterator[Played]:
        """Episodes as they finish. A job is drawn only when there is a slot to play it in.

        The calling thread's account pays. Once that has stopped, the other jobs are not played.
        """
        account = current_account()
        waiting = itertools.takewhile(lambda _: not account.stopped, jobs)
        if self.slots == 1 and self._placement.is_in_process:
            for job in waiting:
                yield from list(_play_if_affordable(self._inline, [job], account))
            return
        largest = _LARGEST_CHUNK[self._placement.executor]
        if isinstance(jobs, Sequence):
            largest = math.ceil(len(jobs) / self.slots)
        results, in_flight = _Results(), 0
        failure: BaseException | None = None
        while True:
            size = self._chunk_size(largest)
            # With quick episodes, one chunk waits ready, so that no worker waits for this thread.
            wanted = self.slots + 1 if size > 1 else self.slots
            while in_flight < wanted and not failure:
                if not (chunk := list(itertools.islice(waiting, size))):
                    break
                self._submit((chunk, account, results))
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
        if self._new_slot is _ThreadPlayer:
            return 1
        return max(1, min(largest, int(self._chunk_seconds / max(self._mean_seconds, 1e-4))))

    def _submit(self, chunk: _Chunk) -> None:
        with self._lock:
            if self._abandoned:
                raise KeyboardInterrupt
            self._outstanding += 1
            if len(self._players) < min(self._outstanding, self.slots):
                player = self._new_slot()
                thread = threading.Thread(target=self._serve, args=(player,), daemon=True)
                self._players[thread] = player
                thread.start()
            self._chunks.put(chunk)

    def _serve(self, player: _Slot) -> None:
        with contextlib.closing(player):
            while work := self._chunks.get():
                jobs, account, results = work
                failure: BaseException | None = None
                try:
                    if not self._abandoned:
                        for played in _play_if_affordable(player, jobs, account):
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
        if not unfinished or self._new_slot is not _ThreadPlayer:
            for thread in self._players:
                thread.join()
        deadline = time.monotonic() + _SECONDS_TO_CLOSE_AGENTS
        for thread, player in self._players.items():
            if isinstance(player, _ThreadPlayer) and player.is_stopping:
                thread.join(max(0, deadline - time.monotonic()))
        self._inline.close()
        self._connection.close()

    def __enter__(self) -> Self:
        if (placement := self._placement).executor == RAY:
            from envharness.rollouts.ray.player import RayPlayer
            from envharness.rollouts.ray.tasks import cluster_at

            self.cluster = cluster = self._connection.enter_context(
                cluster_at(placement.ray_address, placement.workers)
            )
            self.processes = min(cluster.workers, MAX_WORKERS[RAY])
            self._new_slot = functools.partial(RayPlayer, cluster)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
