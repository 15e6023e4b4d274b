"""Work as Ray tasks. Ray places them, and runs them again when a worker or a node dies."""

import contextlib
import functools
import math
import socket
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import ray
from ray import exceptions

from envharness.agents.threads import has_hung_agent
from envharness.core.errors import EnvHarnessError, InputError, describe
from envharness.core.processes import exit_at_once
from envharness.core.secrets import without_secrets
from envharness.core.text import shortened
from envharness.rollouts.jobs import Shared
from envharness.rollouts.ray.cluster import connected
from envharness.rollouts.ray.shipping import RayValue
from envharness.rollouts.ray.site import Site, check_code, code_digest
from envharness.rollouts.ray.tabs import start_mailbox

T = TypeVar("T")
TRIES = 4
_SECONDS_TO_NOTICE_CTRL_C = 2
_SECONDS_TO_ANSWER = 0.2
_WHAT_A_NODE_NEEDS = (
    "Each node needs the packages and data folders that the driver has, and any provider's key in "
    "the environment of its `ray start`."
)


class WorkerDied(EnvHarnessError):
    """In every one of Ray's tries, so the work itself is the likely cause."""


class Failure(NamedTuple):
    """A value, since Ray would log an exception's text, and wrap it in a traceback."""

    is_bad_input: bool
    message: str
    node: str

    @staticmethod
    def of(error: Exception) -> "Failure":
        node = socket.gethostname()
        return Failure(isinstance(error, InputError), without_secrets(describe(error)), node)


class _Retiring:
    """From a worker that holds a hung agent: it is about to exit, so ask another."""


class Cluster:
    """Safe to share between threads."""

    def __init__(self, is_private: bool, workers: int | None) -> None:
        resources = ray.cluster_resources()
        self.workers = workers or int(resources.get("CPU", 0))
        self.gpus = int(resources.get("GPU", 0))
        if not self.workers:
            raise InputError("The Ray cluster has no CPUs. Give --workers, to wait for that many.")
        self._is_private = is_private
        # A private cluster runs these very files, which may be edited while it does.
        self._code = None if is_private else code_digest()
        self._site = self.ship(Site.here())
        self._shipped: weakref.WeakKeyDictionary[Shared[Any], RayValue[Any]]
        self._shipped = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()
        self._mailbox: Any = None

    def mailbox(self) -> Any:
        with self._lock:
            self._mailbox = self._mailbox or start_mailbox()
            return self._mailbox

    def gpu_share(self) -> float:
        """What each worker that runs a model asks for, so that all of them fit."""
        if not self.gpus:
            return 0
        workers_on_each = math.ceil(self.workers / self.gpus)
        return (10_000 // workers_on_each) / 10_000  # Rounded down to Ray's four decimals.

    def ship(self, value: T) -> RayValue[T]:
        return RayValue.of(value, is_one_machine=self._is_private)

    def ship_once(self, shared: Shared[T]) -> RayValue[T]:
        """Packed once, for as long as `shared` lives."""
        with self._lock:
            if shared not in self._shipped:
                self._shipped[shared] = self.ship(shared.value)
            return self._shipped[shared]

    @contextlib.contextmanager
    def task(
        self, work: Callable[..., T], *args: Any, gpus: float = 0
    ) -> Iterator[Callable[[threading.Event | None], T]]:
        """Starts `work`, and gives a function that waits for it. Leaving sooner cancels it."""
        remote = _remote(gpus)
        running = [remote.remote(self._code, self._site, work, args)]

        def result(abandoned: threading.Event | None) -> T:
            while not (abandoned and abandoned.is_set()):
                try:
                    outcome = _outcome(running[0])
                except exceptions.GetTimeoutError:
                    continue
                except (exceptions.NodeDiedError, exceptions.ObjectLostError):
                    # However often that happens, it is no fault of the work's.
                    running[0] = remote.remote(self._code, self._site, work, args)
                    continue
                if isinstance(outcome, _Retiring):
                    running[0] = remote.remote(self._code, self._site, work, args)
                    continue
                running.clear()
                if isinstance(outcome, Failure):
                    raise self.explained(outcome)
                return outcome  # type: ignore[no-any-return]
            raise KeyboardInterrupt

        try:
            yield result
        finally:
            for task in running:
                ray.cancel(task, force=True)

    def explained(self, failure: Failure) -> EnvHarnessError:
        kind = InputError if failure.is_bad_input else EnvHarnessError
        if self._is_private:
            return kind(failure.message)
        hint = f" {_WHAT_A_NODE_NEEDS}" if "every node" not in failure.message else ""
        return kind(f"On the Ray node {failure.node}: {failure.message}{hint}")


@contextlib.contextmanager
def cluster_at(address: str | None, workers: int | None) -> Iterator[Cluster]:
    """With no address, a private one. `workers` is by default the number of its CPUs."""
    with connected(address, workers):
        yield Cluster(address is None, workers)


def _outcome(task: Any) -> Any:
    try:
        return ray.get(task, timeout=_SECONDS_TO_NOTICE_CTRL_C)
    except (exceptions.GetTimeoutError, exceptions.NodeDiedError, exceptions.ObjectLostError):
        raise
    except (exceptions.WorkerCrashedError, exceptions.OutOfMemoryError):
        raise WorkerDied(f"The worker died, in each of {TRIES} tries.") from None
    except exceptions.RayError as error:
        cause = shortened(without_secrets(str(error)).strip().rpartition("\n")[2], 300)
        raise InputError(
            f"A Ray worker could not run envharness ({cause}). Install the same version, with its "
            "ray extra, on every node."
        ) from None


@functools.cache
def _remote(gpus: float) -> Any:
    # With a GPU, Ray would by default end the worker after each task, and with it the model.
    options: dict[str, Any] = {"num_gpus": gpus, "max_calls": 0, "enable_task_events": False}
    return ray.remote(num_cpus=1, max_retries=TRIES - 1, **options)(_work)


def _work(code: str | None, site: RayValue[Site], work: Callable[..., Any], args: Any) -> Any:
    if has_hung_agent():
        threading.Timer(_SECONDS_TO_ANSWER, exit_at_once, [0]).start()
        return _Retiring()
    try:
        _settle(code, site)
        return work(*args)
    except Exception as error:
        return Failure.of(error)


@functools.lru_cache(maxsize=1)
def _settle(code: str | None, site: RayValue[Site]) -> None:
    if code:
        check_code(code)
    site.open().settle()
