"""`ToolEnv`: an env whose methods are its tools, and which may have a user to talk to."""

import copy
import functools
import inspect
import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from envharness.core.awaiting import awaited
from envharness.core.calls import parse_call
from envharness.core.env import Env
from envharness.core.errors import (
    RAISED_BY_A_TOOL,
    EnvHarnessError,
    InputError,
    ToolError,
    describe,
    unknown,
)
from envharness.core.messages import as_meant
from envharness.core.records import Action, Expected, Observation, Score, Step, Tool
from envharness.core.tool_env.mistakes import Leftovers, check_decorators
from envharness.core.tool_env.solver import CLOSING_MESSAGE, closing_messages, still_to_do
from envharness.core.tool_env.state import as_json_data, attributes, small_attributes
from envharness.core.tool_env.tools import marked_methods, tools_of
from envharness.core.users import User

_NOT_OF_AN_EPISODE = ("_built_with", "_made_as")


@dataclass
class _Episode:
    """In one attribute, so that a subclass may use any plain name for its own."""

    task: str
    goal: str
    user: User | None
    text: str
    speaker: Literal["env", "user"]
    taken: list[tuple[Action, bool]] = field(default_factory=list)
    """Each action, and whether it was refused."""
    is_over: bool = False


class ToolEnv(Env):
    """An env made of tools. Write `start`, `score`, and some methods marked `@tool`.

    A result that is not text is sent as JSON. Bad arguments, or raising `ToolError`, refuse the
    step, and any other exception is the env's error. A message from the agent goes to the env's
    user, or ends the episode if there is none. Write `expected_calls` to get a solver.

    Examples:
        >>> import envharness as eh
        >>> class Shop(eh.ToolEnv):
        ...     def tasks(self):
        ...         return ["A1", "A2"]
        ...
        ...     def start(self, task, seed):
        ...         self.order, self.refunds = task, []
        ...         return f"Refund order {task}, once."
        ...
        ...     @eh.tool
        ...     def refund(self, order_id: str, cents: int) -> str:
        ...         '''Refund an order.'''
        ...         self.refunds.append(order_id)
        ...         return "Refunded."
        ...
        ...     def score(self):
        ...         return eh.Score(success=self.refunds == [self.order])
        >>> env = Shop()
        >>> env.reset("A2").text
        'Refund order A2, once.'
        >>> env.step('refund(order_id="A2", cents=500)').observation.text
        'Refunded.'
        >>> env.state(), env.step("It is refunded.").terminated, env.score().success
        ({'refunds': ['A2']}, True, True)
    """

    system_prompt: str = ""
    """Standing instructions for the agent, such as a policy. Set it on the class, or in `start`."""
    tool_errors: tuple[type[Exception], ...] = ()
    """Exceptions of your own that refuse a call as `ToolError` does, such as `(KeyError,)`."""
    no_effect_text = "Error: the service is unavailable. Try again."
    state_doc = "Each key is an attribute that the env's tools work on."

    __episode: _Episode | None = None
    __state_keys: list[str] | None = None
    __leftovers: Leftovers | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Refuse a tool that would replace one of the env's own methods."""
        super().__init_subclass__(**kwargs)
        for name, method in marked_methods(cls).items():
            if method in dir(ToolEnv) or method in ("solve", "answers", "expectation"):
                raise InputError(
                    f"The tool {cls.__name__}.{method} has the name of something that every env "
                    f'has. Rename the method, and keep the tool\'s name with @tool(name="{name}").'
                )
        if "score" in vars(cls):
            cls.score = _giving_a_score(cls.score)  # type: ignore[method-assign]
        if cls.expected_calls is not ToolEnv.expected_calls:  # An ability is had by its method.
            for name, ability in (("solve", cls.__solve), ("expectation", cls.__expectation)):
                if not hasattr(cls, name):
                    setattr(cls, name, ability)

    @abstractmethod
    def start(self, task: str, seed: int) -> str | User:
        """Set up all that an episode changes.

        Args:
            task: One of `tasks()`.
            seed: Fixes all chance in the episode.

        Returns:
            The task's statement. Or a new user, such as a `ScriptedUser`, who then speaks first.
        """

    def expected_calls(self, task: str) -> Sequence[Action | str]:
        """The calls that solve the task. With them, the env has `solve` and `expectation`.

        Args:
            task: The present task. `start` has been called for it.

        Returns:
            Actions, or their text. Put `Action.say(...)` wherever the user is to speak again.
        """
        raise NotImplementedError

    def list_tools(self) -> list[Tool]:
        """The tools on offer now. Override this and `call_tool` for tools that are no methods."""
        return [method.tool for method in tools_of(type(self)).values()]

    def call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        """Carry out a call, and give its result.

        Args:
            name: One of `list_tools()`.
            arguments: As the agent gave them.

        Raises:
            ToolError: To refuse the call.
        """
        method = tools_of(type(self))[name]
        return method.function(self, **method.checked(arguments))

    def end_episode(self) -> None:
        """Call it in a tool, such as `submit`, to make that call the episode's last."""
        self.__live().is_over = True

    def agent_messages(self) -> list[str]:
        """What the agent has said so far, for a `score` that checks an answer."""
        messages = (action.message for action, refused in self.__live().taken if not refused)
        return [message for message in messages if message is not None]

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        if task is not None and task not in (known := self.tasks()):
            raise unknown("task", task, map(str, known))
        task = self.resolve_task(task)
        self.__episode, self.__state_keys, self.steps_taken = None, None, 0
        self.__leftovers = leftovers = self.__leftovers or Leftovers()
        with leftovers.watched(self):
            started = self.start(task, seed)
        if isinstance(started, str):
            self.__episode = _Episode(task, started, None, started, "env")
        elif isinstance(started, User):
            greeting = started.opening()
            self.__episode = _Episode(task, greeting, started, greeting, "user")
        else:
            raise InputError(
                f"{type(self).__name__}.start returned {started!r:.60}. It must return the task's "
                "statement as text, or a user such as envharness.ScriptedUser."
            )
        if not (opening := self.observe()).tools and type(self).list_tools is ToolEnv.list_tools:
            check_decorators(type(self), ToolEnv)
        return opening

    def step(self, action: Action | str) -> Step:
        episode, seen = self.__live(), self.observe()
        action, was_over, refused = as_meant(Action.of(action), seen), episode.is_over, False
        try:
            self.__answer(action, [offered.name for offered in seen.tools])
        except ToolError as error:
            episode.text, episode.speaker, refused = f"Error: {error}", "env", True
        episode.taken.append((action, refused))
        is_last = self.count_step()
        return Step(
            observation=self.observe(),
            reward=self.score().value if episode.is_over and not was_over else 0.0,
            terminated=episode.is_over,
            truncated=is_last and not episode.is_over,
            refused=refused,
        )

    def __answer(self, action: Action, names: list[str]) -> None:
        episode = self.__live()
        if episode.is_over:
            raise ToolError("the episode is over.")
        if action.name in names:
            episode.text, episode.speaker = self.__result_of(action), "env"
        elif action.message is None:
            problem = f"there is no tool {action.name!r:.60}" if action.name else "that is no call"
            raise ToolError(f"{problem}. The tools are: {', '.join(names) or 'none'}.")
        elif episode.user and (reply := episode.user.reply(action.message)) is not None:
            episode.text, episode.speaker = reply, "user"
        else:
            episode.text, episode.speaker, episode.is_over = "", "env", True

    def __result_of(self, action: Action) -> str:
        if not action.args and action.text.strip() != action.name and not parse_call(action.text):
            raise ToolError(f"cannot read the arguments. Write {action.name}(key=<JSON>, ...).")
        try:
            result = self.call_tool(action.name, copy.deepcopy(action.args))
            if inspect.iscoroutine(result):
                result = awaited(result)
        except EnvHarnessError:
            raise
        except self.tool_errors as error:
            raise ToolError(describe(error)) from None
        except Exception as error:
            error.add_note(
                f"{RAISED_BY_A_TOOL} {action.name}. If the call was at fault, raise "
                "envharness.ToolError, or list the exception in the env's tool_errors."
            )
            raise
        if isinstance(result, str):
            return result
        try:
            return json.dumps(as_json_data(result), ensure_ascii=False)
        except ValueError as error:
            raise EnvHarnessError(
                f"The tool {action.name} returned what is neither text nor JSON data: {error}."
            ) from None

    def observe(self) -> Observation:
        episode = self.__live()
        return Observation(
            text=episode.text,
            goal=episode.goal,
            tools=self.list_tools(),
            system_prompt=self.system_prompt,
            speaker=episode.speaker,
            on_message="reply" if episode.user else "end",
        )

    def state(self) -> dict[str, Any]:
        """The attributes that the tools' code names, as far as they are JSON data.

        Left out are those that begin with an underscore, those named like an answer, such as
        `expected` or `secret`, and those that are over 100 kB as the episode starts.
        """
        if self.__state_keys is None:
            self.__state_keys = small_attributes(self)
        return attributes(self, self.__state_keys)

    def snapshot(self) -> object:
        """A deep copy of the env's attributes. Override it if the state is kept elsewhere."""
        return self.__copied({k: v for k, v in vars(self).items() if k not in _NOT_OF_AN_EPISODE})

    def restore(self, snapshot: Any) -> None:
        """Go back to an earlier state.

        Args:
            snapshot: What `snapshot` returned.
        """
        kept = {name: vars(self)[name] for name in _NOT_OF_AN_EPISODE if name in vars(self)}
        self.__dict__ = self.__copied(snapshot) | kept

    def __copied(self, values: dict[str, Any]) -> dict[str, Any]:
        copies, memo = {}, {id(self): self}
        for name, value in values.items():
            try:
                copies[name] = copy.deepcopy(value, memo)
            except Exception as error:
                raise InputError(
                    f"Cannot take a snapshot of {type(self).__name__}.{name} ({describe(error)}). "
                    "Write snapshot(self) and restore(self, snapshot)."
                ) from None
        return copies

    def __expected(self) -> list[Action]:
        seen, calls = self.observe(), self.expected_calls(self.__live().task)
        if isinstance(calls, str | Action):
            raise InputError(f"{type(self).__name__}.expected_calls must return a list of calls.")
        return [as_meant(Action.of(call), seen) for call in calls]

    def __expectation(self) -> Expected:
        return Expected(actions=[due for due in self.__expected() if due.message is None])

    def __solve(self) -> list[Action] | None:
        """It tries nothing out, since a tool may change what no snapshot holds."""
        episode = self.__live()
        if episode.is_over:
            return [] if self.score().success else None
        left = still_to_do(self.__expected(), episode.taken)
        plan = left + closing_messages(left, episode.user)
        return plan if plan or self.score().success else [CLOSING_MESSAGE]

    def __live(self) -> _Episode:
        if self.__episode is None:
            raise EnvHarnessError("No episode is running. Call reset() first.")
        return self.__episode


def _giving_a_score(score: Callable[..., Any]) -> Callable[..., Score]:
    @functools.wraps(score)
    def as_record(self: ToolEnv) -> Score:
        verdict = score(self)
        if isinstance(verdict, Score):
            return verdict
        if isinstance(verdict, bool):
            return Score(success=verdict)
        raise InputError(
            f"{type(self).__name__}.score() returned {verdict!r:.60}, which does not say whether "
            "the task is won. Return a bool, or Score(success=..., value=...)."
        )

    return as_record
