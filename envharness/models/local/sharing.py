"""One sampler for many threads, whose requests it answers in batches."""

import threading
from collections.abc import Hashable
from concurrent.futures import Future

from envharness.models.local.sampling import Request, Sample, Sampler

_SECONDS_FOR_STRAGGLERS = 0.05


class SharedSampler:
    """The first thread to find the model idle samples for all that are waiting."""

    def __init__(self, sampler: Sampler, model_lock: threading.Lock) -> None:
        self._sampler, self._model_lock = sampler, model_lock
        self._lock = threading.Lock()
        self._arrived = threading.Condition(self._lock)
        self._answered = threading.Condition(self._lock)
        self._waiting: list[tuple[Request, Future[Sample]]] = []
        self._is_busy = False
        self._expected = 1

    def sample(self, request: Request) -> Sample:
        answer = Future[Sample]()
        with self._lock:
            self._waiting.append((request, answer))
            if len(self._waiting) >= self._expected:
                self._arrived.notify()
            self._answered.wait_for(lambda: answer.done() or not self._is_busy)
            if not answer.done():
                self._answer_all()
        return answer.result()

    def _answer_all(self) -> None:
        """Called with the lock, which it lets go of while the model runs."""
        self._is_busy, batch = True, []
        try:
            # Those that were answered last are stepping their envs, and will soon ask again.
            self._arrived.wait_for(
                lambda: len(self._waiting) >= self._expected, _SECONDS_FOR_STRAGGLERS
            )
            batch, self._waiting = self._waiting, []
            self._lock.release()
            try:
                with self._model_lock:
                    samples = self._sampler.sample([request for request, _ in batch])
            finally:
                self._lock.acquire()
            for (_, answer), sample in zip(batch, samples, strict=True):
                answer.set_result(sample)
        except BaseException as error:
            for _, answer in batch:
                answer.set_exception(error)
            raise
        finally:
            self._is_busy, self._expected = False, len(batch) + len(self._waiting)
            self._answered.notify_all()

    def forget(self, key: Hashable) -> None:
        self._sampler.forget(key)
