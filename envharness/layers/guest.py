"""The worker's side of SandboxedRules: loads the source and runs its hooks for one episode.

Nothing here is a boundary. The source shares this process, and the host trusts none of it.
"""

import dis
import faulthandler
import importlib
import json
import math
import mmap
import os
import random
import re
import select
import signal
import sys
import traceback
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from pydantic_core import from_json, to_json, to_jsonable_python

from envharness.core.errors import RulesError, describe
from envharness.core.records import Action, Blocked, Observation, Record, Step, Tool
from envharness.layers.edits import Fields, assembled, differences
from envharness.layers.hooks import HOOKS, LocalHooks
from envharness.layers.rules import Rules
from envharness.layers.source import MODULE, execute_source
from envharness.sandbox.cell import Cell
from envharness.sandbox.levels import Level
from envharness.sandbox.template import CHANNEL

_MODULES_FOR_RULES = (
    "core.belief",
    "core.errors",
    "core.protocols",
    "core.records",
    "core.registry",
    "layers.link",
    "layers.rules",
    "layers.setup",
)
STOP_SIGNAL = signal.SIGKILL
_FILENAME = "<rules>"
_CPU_IN_TIMEOUTS = 200
"""An episode's CPU time, which also bounds a worker that computes between hooks."""
_RESERVE_MB = 8
_SURROGATE = re.compile("[\ud800-\udfff]")
# With any of these, a hook might reach its `state` argument without naming it.
_INTROSPECTION = re.compile(
    r"\b(locals|vars|eval|exec|[gs]etattr|inspect|sys|gc|traceback|f_locals|(?!__init__)__\w+__)\b"
    rf"|\.({'|'.join(HOOKS)})\b"
)
_ON_LOCALS = frozenset(dis.haslocal)
_WARM_UP = """
class WarmUp(Rules):
    def filter_action(self, action, state):
        return Blocked("no") if state else action.model_copy(update={"text": "b"})
    def modify_transition(self, action, step, state):
        return step.model_copy(update={"truncated": True})
    def filter_observation(self, observation, state):
        return observation.model_copy(update={"text": "b"})
"""

_cell: Cell


class _TimedHooks(LocalHooks):
    timeout = 0.0
    running = ""

    def _guarded(self, hook: str, function: Callable[..., Any], *args: Any) -> Any:
        self.running = hook
        signal.setitimer(signal.ITIMER_REAL, self.timeout)
        try:
            return function(*args)
        except MemoryError:
            raise  # There may be no room to describe it until `Session` has made some.
        except (Exception, SystemExit) as error:
            raise self._raised(hook, error) from error

    def place(self) -> str:
        return self._place(self.running)


class Session:
    """The methods that the host calls."""

    def __init__(self, cell: Cell | None) -> None:
        self._cell = cell
        self._seen: Fields = dict.fromkeys(Observation.model_fields) | {"history": []}
        self._state_json = b"{}"
        self._memory_mb = 0
        # Given back when memory runs out, so that there is room to say so.
        self._reserve = mmap.mmap(-1, _RESERVE_MB << 20, flags=mmap.MAP_PRIVATE)

    def load(
        self, source: str, params: Fields, timeout: float, load_timeout: float, memory_mb: int
    ) -> Fields:
        self._memory_mb = memory_mb
        if self._cell:
            self._cell.limit(memory_mb + _RESERVE_MB, math.ceil(_CPU_IN_TIMEOUTS * load_timeout))
        signal.setitimer(signal.ITIMER_REAL, load_timeout)
        random.seed(0)
        cls = execute_source(source, _FILENAME)
        self._hooks = _TimedHooks(cls, Rules, (), params)
        self._hooks.timeout = timeout
        hooks = sorted(self._hooks.overridden)
        opaque = bool(_INTROSPECTION.search(source))
        reading = [hook for hook in hooks if opaque or _reads_state(cls, hook)]
        return {"name": cls.__name__, "overridden": hooks, "reading_state": reading}

    def start(self, seed: int, news: Fields) -> Fields:
        random.seed(seed + (1 << 32))  # Not the stream of `self.rng`.
        given = self._observation(news)
        return differences(self._hooks.start(seed, given, self._state), given)

    def before(self, action: Fields) -> Fields:
        given = assembled(Action, action)
        result = self._hooks.before(given, self._state)
        if result is given:
            return {}
        return vars(result) if isinstance(result, Blocked) else differences(result, given)

    def after(self, action: Fields | None, news: Fields, step: Fields) -> Fields:
        given = assembled(Step, step | {"observation": self._observation(news)})
        executed = None if action is None else assembled(Action, action)
        result = self._hooks.after(executed, given, self._state)
        if result is given:
            return {}
        edits = differences(result, given, "observation")
        edits.pop("intervention", None)
        edits["observation"] = differences(result.observation, given.observation)
        return edits

    def _observation(self, news: Fields) -> Observation:
        if "tools" in news:
            news["tools"] = [assembled(Tool, tool) for tool in news["tools"]]
        self._seen = self._seen | news
        return assembled(Observation, self._seen)

    def _state(self) -> Any:
        return _decode(self._state_json)

    def answer(self, line: bytes) -> bytes:
        number = None
        try:
            request, _, state = line[:-1].partition(b"\t")
            self._state_json = state or self._state_json
            number, method, *arguments = _decode(request)
            return _encode({"to": number, "result": getattr(self, method)(*arguments)})
        except BaseException as error:
            self._reserve.close()
            return _encode({"to": number, "error": self._explain(error)})
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _explain(self, error: BaseException) -> str:
        cause: BaseException | None = error
        while cause and not (isinstance(cause, MemoryError) and _place(cause)):
            cause = cause.__context__
        if cause or isinstance(error, MemoryError):
            limit = f"The Rules ran out of memory: MemoryError at the limit of {self._memory_mb} MB"
            # Without memory, Python may have kept no traceback.
            hooks = vars(self).get("_hooks")
            return limit + (_place(cause or error) or (f" ({hooks.place()})" if hooks else ""))
        if isinstance(error, RulesError):
            message = str(error)
        else:
            message = f"The Rules raised {describe(error)}{_place(error)}"
        return message if len(message) < 4000 else message[:2000] + message[-2000:]


def _import_public_names() -> None:
    """A worker cannot read our modules, so what Rules may take from `eh` is imported first."""
    package = sys.modules["envharness"]
    modules = [importlib.import_module(f"envharness.{name}") for name in _MODULES_FOR_RULES]
    names = [name for name in package.__all__ if any(name in vars(m) for m in modules)]
    vars(package).update({name: getattr(package, name) for name in names}, __all__=names)


def prepare(level: Level) -> None:
    """Do once what every worker would otherwise do: build validators and fill caches."""
    global _cell
    _import_public_names()
    sys.modules[MODULE] = ModuleType(MODULE)  # Dataclasses look their module up.
    for record in (Action, Blocked, Observation, Step, Tool):
        record.model_rebuild()
    observation = Observation(text="a", tools=[Tool(name="a")])
    action, step = Action(text="a"), Step(observation=observation)
    for _ in range(10):  # The interpreter specialises code that has run a few times.
        session = Session(None)
        session.answer(_encode([0, "load", _WARM_UP, {}, 0, 0, 0]))
        session.answer(_encode([0, "start", 0, observation]))
        session.answer(_encode([0, "before", action]))
        session.answer(_encode([0, "after", action, observation, step]))
    _cell = Cell(level)


def serve() -> None:
    _cell.enter()
    # A crash or an expired timer writes the traceback to the host, even from inside C code.
    faulthandler.enable(CHANNEL, all_threads=False)
    faulthandler.register(signal.SIGALRM, CHANNEL, all_threads=False, chain=True)
    _leave_last_words("_exit")
    _leave_last_words("abort")
    session = Session(_cell)
    # A blocked read of a socket is also woken, for nothing, when the host takes a reply.
    request_ready = select.poll()
    request_ready.register(CHANNEL, select.POLLIN)
    with os.fdopen(CHANNEL, "rb", buffering=64 << 10, closefd=False) as requests:
        while request_ready.poll() and (line := requests.readline()):
            reply = session.answer(line)
            while reply:
                reply = reply[os.write(CHANNEL, reply) :]


def _leave_last_words(name: str) -> None:
    leave: Callable[..., NoReturn] = getattr(os, name)

    def traced(*args: Any) -> NoReturn:
        try:
            faulthandler.dump_traceback(CHANNEL, all_threads=False)
        finally:
            leave(*args)

    setattr(os, name, traced)


def _reads_state(cls: type, hook: str) -> bool:
    """False only for a plain method whose bytecode never names its `state` argument."""
    function = next(vars(parent)[hook] for parent in cls.__mro__ if hook in vars(parent))
    position = getattr(Rules, hook).__code__.co_argcount - 1
    if type(function) is not FunctionType or function.__code__.co_argcount <= position:
        return True
    code = function.__code__
    # Since Python 3.13, one instruction can name two locals, in half a byte each.
    return code.co_varnames[position] in code.co_cellvars or any(
        operation in _ON_LOCALS and position in (argument, argument >> 4, argument & 15)
        for operation, argument in zip(code.co_code[::2], code.co_code[1::2], strict=True)
    )


def _place(error: BaseException) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == _FILENAME]
    return f" (line {frames[-1].lineno}: {frames[-1].line})" if frames else ""


def _decode(line: bytes) -> Any:
    try:
        return from_json(line)
    except ValueError:
        return json.loads(line)


def _encode(reply: Any) -> bytes:
    try:
        return to_json(reply) + b"\n"
    except ValueError:
        pass
    try:
        text = json.dumps(reply, ensure_ascii=False, default=_as_plain)
    except (ValueError, TypeError, RecursionError) as error:
        raise RulesError(f"A hook returned data that is not JSON: {error}") from None
    return _SURROGATE.sub("\ufffd", text).encode() + b"\n"


def _as_plain(value: Any) -> Any:
    return vars(value) if isinstance(value, Record) else to_jsonable_python(value)
