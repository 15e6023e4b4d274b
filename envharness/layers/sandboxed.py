"""Rules whose source runs only in a sandbox, in a new worker for each episode."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError

from envharness.core.errors import InputError, RulesError, SandboxError, describe
from envharness.core.records import Action, Blocked, Observation, Record, Step
from envharness.layers import wire
from envharness.layers.edits import Fields
from envharness.layers.hooks import Hooks, State
from envharness.layers.rules import Rules
from envharness.sandbox import pool
from envharness.sandbox.channel import BadReply, Channel, ChannelLost, NoReply, exchange, printable
from envharness.sandbox.limits import MAX_MEMORY_MB, check_count, check_timeout

MAX_SOURCE_CHARS = 1 << 20
_GUEST = "envharness.layers.guest"
_MIN_LOAD_SECONDS = 1.0
_GRACE_SECONDS = 2.0
"""A worker times its own hooks. The host steps in only if it does not."""
_MAX_HISTORY_BYTES = 16 << 20
_FRAME = re.compile(r'File "<rules>", line (\d{1,7}) in ')
T = TypeVar("T")


class SandboxedRules(Rules):
    """What `Rules.from_source` returns."""

    def __init__(
        self,
        env: Any,
        source: str,
        sandbox: str = "process",
        params: dict[str, Any] | None = None,
        timeout: float = 5.0,
        memory_mb: int = 512,
    ) -> None:
        if not isinstance(source, str):
            raise InputError(f"Rules source is a string of Python, not {type(source).__name__}.")
        if len(source) > MAX_SOURCE_CHARS:
            raise RulesError(
                f"The Rules source is over the limit of {MAX_SOURCE_CHARS} characters."
            )
        pool.check_name(sandbox)
        check_timeout(timeout)
        check_count("memory_mb", memory_mb, MAX_MEMORY_MB)
        self.source, self.sandbox = source, sandbox
        self.timeout, self.memory_mb = timeout, memory_mb
        super().__init__(env, **_plain_params(params or {}))

    def _load_hooks(self) -> Hooks:
        hooks = SandboxedHooks(self.source, self.sandbox, self.params, self.timeout, self.memory_mb)
        hooks.load()
        return hooks


class _Loaded(Record):
    name: str
    overridden: frozenset[str]
    reading_state: frozenset[str]


class SandboxedHooks:
    """Hooks in a worker. Any fault kills the worker and ends the episode."""

    def __init__(
        self, source: str, sandbox: str, params: dict[str, Any], timeout: float, memory_mb: int
    ) -> None:
        self.name = "Rules"
        self._source, self._sandbox, self._params = source, sandbox, params
        self._timeout, self._memory_mb = timeout, memory_mb
        self._load_timeout = max(timeout, _MIN_LOAD_SECONDS)
        self._channel: Channel | None = None
        self.close()

    def load(self) -> None:
        self.close()
        self._channel = pool.connect(self._sandbox, _GUEST)
        arguments = self._source, self._params, self._timeout, self._load_timeout, self._memory_mb
        loaded = self._ask(
            "load", arguments, lambda result, _: _Loaded.model_validate(result), None
        )
        self.name = printable(loaded.name, 80)
        self.overridden, self._reading_state = loaded.overridden, loaded.reading_state

    def start(self, seed: int, observation: Observation, state: State) -> Observation:
        if self._requests != 1 or self._channel is None or self._channel.inherited:
            self.load()
        reads = "on_reset" in self._reading_state or "filter_observation" in self._reading_state
        arguments = seed, self._news(observation)
        return self._ask(
            "start", arguments, wire.read_observation, observation, state if reads else None
        )

    def before(self, action: Action, state: State) -> Action | Blocked:
        if not self._requests:
            raise self._episode_over()
        if "filter_action" not in self.overridden:
            return action
        reads = "filter_action" in self._reading_state
        return self._ask(
            "before", (vars(action),), wire.read_action, action, state if reads else None
        )

    def after(self, action: Action | None, step: Step, state: State) -> Step:
        modifies = action is not None and "modify_transition" in self.overridden
        if not modifies and "filter_observation" not in self.overridden:
            return step
        reads = "filter_observation" in self._reading_state or (
            modifies and "modify_transition" in self._reading_state
        )
        arguments = (
            vars(action) if modifies else None,
            self._news(step.observation),
            vars(step) | {"observation": None, "intervention": None},
        )
        return self._ask("after", arguments, wire.read_step, step, state if reads else None)

    def close(self) -> None:
        channel, self._channel = self._channel, None
        self._requests = self._history_bytes = 0
        self._history: list[bytes] = []
        self._sent: Fields = {}
        self._sent_state = b""
        if channel:
            channel.close()

    def __getstate__(self) -> dict[str, Any]:
        return {
            **vars(self),
            "_channel": None,
            "_history": self._history[:],
            "_sent": {**self._sent},
        }

    def _news(self, observation: Observation) -> Fields:
        """The fields of `observation` that the worker does not have yet."""
        fields, sent = vars(observation), self._sent
        news = {"text": fields["text"], "data": fields["data"]}
        for name in ("goal", "commands", "tools", "system_prompt", "speaker", "on_message"):
            if name not in sent or sent[name] != fields[name]:
                value = news[name] = fields[name]
                sent[name] = None if value is None else value[:]
        return news

    def _ask(
        self,
        method: str,
        arguments: tuple[Any, ...],
        read: Callable[[Any, Any], T],
        given: Any,
        state: State | None = None,
    ) -> T:
        new_state = b""
        if state and (encoded := wire.encode(state())) != self._sent_state:
            new_state = self._sent_state = encoded
        try:
            channel = self._channel
            if channel is None or channel.inherited:
                channel = self._resume()
            request = b"%b\t%b\n" % (wire.encode([self._requests, method, *arguments]), new_state)
            reply = exchange(channel, request, self._patience(method))
            result = read(wire.read_result(reply, self._requests), given)
        except BaseException as error:
            self.close()
            if isinstance(error, NoReply | BadReply | ValidationError | ChannelLost):
                raise self._fault(error, method) from None
            raise
        self._requests += 1
        self._history_bytes += len(request)
        if self._history_bytes <= _MAX_HISTORY_BYTES:
            self._history.append(request)
        return result

    def _patience(self, method: str) -> float:
        if method == "load":
            return self._load_timeout + _GRACE_SECONDS
        return self._timeout * (3 if method == "start" else 2) + _GRACE_SECONDS

    def _resume(self) -> Channel:
        """In a copy or a fork: bring a new worker to where the original's was, by replay."""
        if not self._requests or len(self._history) != self._requests:
            raise self._episode_over()
        self._channel = pool.connect(self._sandbox, _GUEST)
        for number, request in enumerate(self._history):
            reply = exchange(self._channel, request, self._load_timeout + self._patience("start"))
            wire.read_result(reply, number)
        return self._channel

    def _episode_over(self) -> RulesError:
        return RulesError(f"{self.name} cannot go on with this episode. Call reset().")

    def _fault(self, error: Exception, method: str) -> Exception:
        if isinstance(error, ChannelLost):
            return SandboxError(
                f"The {self._sandbox} sandbox was stopped from outside, or could not start a "
                "worker. The next reset starts it again."
            )
        who = "The Rules source" if method == "load" else self.name
        if not isinstance(error, NoReply):
            problem = describe(error) if isinstance(error, ValidationError) else str(error)
            return RulesError(f"{who} sent an invalid reply: {printable(problem)}")
        timeout = self._load_timeout if method == "load" else self._timeout
        what = _ending(error.status, timeout)
        return RulesError(f"{who} {what}{self._place(error.last_words)}")

    def _place(self, traceback: str) -> str:
        """The innermost line of the source in a dying worker's traceback."""
        lines = re.split(r"\r\n?|\n", self._source)
        frame = _FRAME.search(traceback)
        if not frame or not 1 <= int(frame[1]) <= len(lines):
            return ""
        return f" (line {int(frame[1])}: {printable(lines[int(frame[1]) - 1].strip(), 200)})"


def _ending(status: int | None, timeout: float) -> str:
    if status is not None and status >= 0:
        return f"exited with status {status}"
    # Linux's numbers, which a host on Windows has no names for.
    names = {-4: "SIGILL", -6: "SIGABRT", -7: "SIGBUS", -8: "SIGFPE", -11: "SIGSEGV"}
    if status is None or status == -14:
        return f"timed out after {timeout:g} s"
    if status == -9:
        return "was killed, as happens at the limits of CPU time and memory"
    return f"crashed with {names.get(status, f'signal {-status}')}"


def _plain_params(params: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(json.loads(json.dumps(params, allow_nan=False)))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"The params of sandboxed Rules must be JSON data: {error}.") from None
