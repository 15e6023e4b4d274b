"""Our errors. Each message names the cause and the fix, and is shown without a traceback."""

import difflib
from collections.abc import Iterable
from typing import ClassVar

from pydantic import ValidationError

from envharness.core.records import FaultSource, Usage

RAISED_BY_A_TOOL = "Raised by the tool"
"""How a `ToolEnv` begins its note on an exception."""


class EnvHarnessError(Exception):
    """The base of every error that envharness raises on purpose. Catch it to catch them all.

    Examples:
        >>> import envharness as eh
        >>> try:
        ...     eh.make("migraton")
        ... except eh.EnvHarnessError as error:
        ...     print(str(error).split(" Choose")[0])
        Unknown env 'migraton'. Did you mean 'migration'?
    """

    source: ClassVar[FaultSource | None] = None
    """Whose fault it is when it ends an episode. None: whoever was running."""


class InputError(EnvHarnessError, ValueError):
    """An argument, a file or the installation is wrong. The command line exits with status 2.

    It stops a whole run, since no other episode would fare better.

    Examples:
        >>> import envharness as eh
        >>> try:
        ...     eh.load("missing.yaml")
        ... except eh.InputError as error:
        ...     print("missing.yaml" in str(error))
        True
    """


class SetupError(EnvHarnessError):
    """One of a Setup's actions was refused, or ended the episode.

    Examples:
        >>> import envharness as eh
        >>> with eh.Setup(eh.make("migration"), ["no_such_tool"]) as env:
        ...     try:
        ...         env.reset()
        ...     except eh.SetupError as error:
        ...         print("no_such_tool" in str(error))
        True
    """

    source = "setup"


class RulesError(EnvHarnessError):
    """Rules did not load, or a hook raised, hung, crashed or returned the wrong type.

    Examples:
        >>> import envharness as eh
        >>> class Forgetful(eh.Rules):
        ...     def filter_observation(self, observation, state):
        ...         pass
        >>> with Forgetful(eh.make("migration")) as env:
        ...     try:
        ...         env.reset()
        ...     except eh.RulesError as error:
        ...         print(str(error).split(",")[0])
        Forgetful.filter_observation returned NoneType
    """

    source = "rules"


class SandboxError(EnvHarnessError):
    """The sandbox itself is unusable, whatever code it is given, as when Docker is not running.

    `envrigger doctor` says which sandboxes this machine can run.

    Examples:
        >>> import envharness as eh
        >>> source = "class Plain(Rules): pass"
        >>> try:
        ...     env = eh.Rules.from_source(eh.make("migration"), source)
        ... except eh.SandboxError:
        ...     env = eh.Rules.from_source(eh.make("migration"), source, "docker")
        >>> env.close()
    """

    source = "sandbox"


class ProviderError(EnvHarnessError):
    """A model gave no usable reply. Raised by an agent, it makes the episode an error.

    Args:
        message: What went wrong.
        usage: What the failed requests cost.
        was_reply: Whether the provider did answer, so that asking again may work.

    Examples:
        >>> import envharness as eh
        >>> class Offline:
        ...     def act(self, observation):
        ...         raise eh.ProviderError("The server is down.")
        >>> with eh.make("migration") as env:
        ...     episode = eh.play(env, Offline())
        >>> episode.outcome.value, episode.error.source
        ('error', 'provider')
    """

    source = "provider"

    def __init__(self, message: str, usage: Usage | None = None, was_reply: bool = False) -> None:
        super().__init__(message)
        self.was_reply = was_reply
        self.usage = usage or Usage()  # A useless reply is still paid for.


class ContextFull(ProviderError):
    """A prompt outgrew the model's context. It takes the arguments of `ProviderError`.

    That is the agent's own doing, so the episode is no error: it ends, and is scored as played.

    Examples:
        >>> import envharness as eh
        >>> class Wordy:
        ...     def act(self, observation):
        ...         raise eh.ContextFull("The prompt is too long.")
        >>> with eh.make("migration") as env:
        ...     episode = eh.play(env, Wordy())
        >>> episode.outcome.value, episode.ending.value
        ('failure', 'context_full')
    """


class BudgetSpent(EnvHarnessError):
    """A limit on cost, or a provider's credit, has run out.

    The command stops, and repeating it resumes. An episode that is cut short is not stored.

    Examples:
        >>> import envharness as eh
        >>> class Broke:
        ...     def act(self, observation):
        ...         raise eh.BudgetSpent("No credit is left.")
        >>> with eh.make("migration") as env:
        ...     try:
        ...         eh.play(env, Broke())
        ...     except eh.BudgetSpent as error:
        ...         print(error)
        No credit is left.
    """


class ToolError(EnvHarnessError):
    """Raised by a tool, it refuses the call. The agent reads the message, and plays on.

    Examples:
        >>> import envharness as eh
        >>> class Shop(eh.ToolEnv):
        ...     def start(self, task, seed):
        ...         return "Refund order A1."
        ...     @eh.tool
        ...     def refund(self, order_id: str):
        ...         raise eh.ToolError(f"There is no order {order_id}.")
        ...     def score(self):
        ...         return False
        >>> env = Shop()
        >>> _ = env.reset()
        >>> step = env.step('refund(order_id="B2")')
        >>> step.observation.text, step.refused
        ('Error: There is no order B2.', True)
    """


class AgentStopped(Exception):
    """Raised in place of an action. The episode ends, and is scored as played."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one as a hint."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed or '(none)'}.")


def missing_extra(what: str, extra: str) -> InputError:
    return InputError(
        f"{what} needs the {extra!r} extra. "
        f'Install it from the envharness checkout: pip install ".[{extra}]"'
    )


def describe(error: BaseException) -> str:
    """One readable line for any exception."""
    if isinstance(error, ValidationError):
        return "; ".join(
            f"{'.'.join(map(str, problem['loc'])) or error.title}: {problem['msg']}"
            for problem in error.errors()[:5]
        )
    if isinstance(error, EnvHarnessError):
        return str(error)
    notes = [n for n in getattr(error, "__notes__", ()) if n.startswith(RAISED_BY_A_TOOL)]
    return " ".join([f"{type(error).__name__}: {error}", *(f"({note})" for note in notes[:1])])
