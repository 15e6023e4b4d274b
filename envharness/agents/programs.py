"""An agent that is a function with a loop of its own, and the episode that it is handed.

The function runs in a thread. Each of its calls crosses to the episode loop as an action, so the
env is only ever touched by the thread that built it.
"""

import contextlib
import inspect
import queue
import threading
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

from envharness.agents.metered import Reports
from envharness.agents.prompting import opening_text, skills_as_data
from envharness.agents.skills import begins_task
from envharness.agents.supervised import MOST_SECONDS_TO_FINISH, Supervised
from envharness.agents.threads import DEFAULT_TIMEOUT, AgentHung, AgentThread, Done, Stop
from envharness.core.awaiting import is_loop_running
from envharness.core.errors import AgentStopped, BudgetSpent, EnvHarnessError
from envharness.core.progress import tell_once
from envharness.core.records import Action, Episode, Observation, Tool, Usage
from envharness.core.templates import render
from envharness.core.tool_env.state import as_json_data
from envharness.layers.link import HANDOFF_NOTICE
from envharness.workspace.bank.records import Skill

Program = Callable[["AgentEpisode"], Any]

_MOST_LATE_CALLS = 3
"""A framework may catch `EpisodeOver` as a tool's error, and go on asking its model."""


class EpisodeOver(EnvHarnessError):
    """An agent's function acted after its episode had ended. It need not catch this.

    Examples:
        >>> import envharness as eh
        >>> def hasty(episode):
        ...     episode.call("submit")
        ...     try:
        ...         episode.call("wait")
        ...     except eh.EpisodeOver:
        ...         pass
        >>> len(eh.play(eh.make("migration"), hasty).turns)
        1
    """


class _Request(NamedTuple):
    action: Action
    answers: queue.SimpleQueue[Observation | None]


class _AwaitableText(str):
    """So that an async function may write a call with `await`, or without."""

    def __await__(self) -> Generator[None, None, str]:
        yield
        return str(self)


class AgentEpisode:
    """What an agent's function is handed. Returning from the function ends the episode.

    `call`, `step` and `say` work from any thread, one at a time, and an async function may await
    them. A text that the function returns is said last, where the env takes messages.

    Args:
        seed: The agent's seed. A command builds this object, and you never need to.
        inbox: Where its requests go.

    Examples:
        >>> import envharness as eh
        >>> def reader(episode):
        ...     page = episode.call("read_legacy", table="plans")
        ...     assert "rows" in page and "legacy CRM" in episode.goal
        >>> played = eh.play(eh.make("migration"), reader)
        >>> print(played.outcome, played.ending, len(played.turns))
        failure agent_stopped 1
    """

    goal: str
    """The task, with all that the agent is shown at the start. With a user, their first words."""
    seed: int
    """The agent's seed, which differs from one rollout to the next."""
    observation: Observation
    """All that the agent sees now."""
    skills: list[Skill]
    """Advice from a bank, best first, if the command has one."""
    is_over: bool
    """Whether the episode has ended."""

    def __init__(self, seed: int, inbox: queue.SimpleQueue[Any]) -> None:
        self.seed, self.skills, self.is_over = seed, [], False
        self._inbox, self._lock, self._late_calls = inbox, threading.Lock(), 0

    @property
    def tools(self) -> list[Tool]:
        """The tools on offer now, each with its `name`, `description` and `parameters`."""
        return self.observation.tools

    @property
    def system_prompt(self) -> str:
        """The env's standing instructions, and then `skills`. Give this to your model."""
        skills = render("agents/prompts/skills.j2", skills=skills_as_data(self.skills))
        return f"{self.observation.system_prompt}\n\n{skills}".strip()

    def call(self, tool: str, /, **arguments: Any) -> str:
        """Call a tool.

        Args:
            tool: Its name.
            **arguments: Its arguments, as JSON data.

        Returns:
            The reply. For a refused call, that is the error's text.

        Raises:
            EpisodeOver: The episode had ended before this call.
        """
        return self.step(Action(name=tool, args=as_json_data(arguments)))

    def say(self, text: str) -> str:
        """Send a message to the env's user. In a `ToolEnv` with no user, that ends the episode.

        Args:
            text: The message.

        Returns:
            The user's reply. It is empty if the user has left.
        """
        if not isinstance(text, str):
            raise TypeError(f"say takes text, not {type(text).__name__}.")
        return self.step(Action.say(text))

    def step(self, action: Action | str) -> str:
        """Give a command.

        Args:
            action: Its text, or any `Action`.

        Returns:
            The reply. `observation.commands` then lists what is valid, if the env says.
        """
        text = self.act(Action.of(action)).text
        return _AwaitableText(text) if is_loop_running() else text

    def act(self, action: Action) -> Observation:
        """`step`, for a caller that wants more than the reply's text.

        Args:
            action: What to do.
        """
        request = _Request(action, queue.SimpleQueue())
        with self._lock:
            if self.is_over:
                self._late_calls += 1
                request.answers.put(None)
            else:
                self._inbox.put(request)
        if (seen := request.answers.get()) is not None:
            return seen
        raise Stop if self._late_calls > _MOST_LATE_CALLS else EpisodeOver("The episode is over.")

    def add_usage(self, usage: Usage) -> None:
        """Report what your own requests to models used, for the episode's cost and `--max-cost`.

        Args:
            usage: What has been used since the last report.
        """
        if not isinstance(usage, Usage):
            raise TypeError(f"add_usage takes an envharness.Usage, not {type(usage).__name__}.")
        self._inbox.put(usage)

    def _end(self) -> None:
        with self._lock:
            self.is_over = True


def is_program(agent: object) -> bool:
    """A function of the episode, as against a class or a factory that is called with `seed=`."""
    if isinstance(getattr(agent, "func", agent), type) or hasattr(agent, "act"):
        return False
    return _can_call(agent, None) and not _can_call(agent, seed=0)


def _can_call(function: Any, *arguments: Any, **keywords: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except (TypeError, ValueError):
        return False
    return True


class ProgramAgent(Supervised):
    """If the function returns just as a Link's next task begins, it is called again for that."""

    def __init__(
        self, program: Program, seed: int, name: str, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        self._program, self._reports = program, Reports()
        self._thread = AgentThread(name, timeout)
        self._episode = AgentEpisode(seed, self._thread.inbox)
        self._opening: Observation | None = None
        self._waiting: _Request | None = None
        self._has_hung, self._usage = False, Usage()

    def read_skills(self, skills: Sequence[Skill]) -> None:
        self._episode.skills = list(skills)

    def act(self, observation: Observation) -> Action:
        with self._reports.one_step():
            return self._next_action(observation)

    def _next_action(self, observation: Observation) -> Action:
        is_new_task = self._show(observation)
        while self._thread.is_busy or is_new_task:
            if not self._thread.is_busy:
                is_new_task = False
                self._thread.start(lambda: self._program(self._episode))
            try:
                message = self._next_message(self._thread.timeout)
            except AgentHung:
                self._has_hung = True
                raise
            if isinstance(message, _Request):
                self._waiting = message
                return message.action
            last_words = None if isinstance(message.error, EpisodeOver) else message.result()
            if isinstance(last_words, str) and observation.on_message and not is_new_task:
                return Action.say(str(last_words))
        raise AgentStopped

    def _show(self, observation: Observation) -> bool:
        """Answers the function's last call, and says whether a task begins here."""
        _, handoff, rest = observation.text.partition(HANDOFF_NOTICE)
        is_new_task = bool(handoff) or begins_task(self._opening, observation)
        if is_new_task:
            self._opening = observation
            opening = observation.model_copy(update={"text": rest.strip() or observation.text})
            self._episode.goal = opening_text(opening)
        self._episode.observation = observation
        if waiting := self._waiting:
            self._waiting = None
            waiting.answers.put(observation)
        return is_new_task

    def _next_message(self, seconds: float) -> _Request | Done:
        """Reports of usage are counted on the way. They do not put the deadline off."""
        deadline = time.monotonic() + seconds
        while isinstance(message := self._thread.next_message(seconds), Usage):
            self._usage += message
            self._reports.add(message)
            seconds = deadline - time.monotonic()
        return message  # type: ignore[no-any-return]

    def finish(self, episode: Episode | None) -> Usage:
        self._episode._end()
        try:
            if self._waiting:
                was_played = episode and episode.turns and not episode.error
                last = episode.turns[-1].observation if episode and was_played else None
                self._episode.observation = last or self._episode.observation
                self._waiting.answers.put(last)
            if episode and not self._has_hung:
                # The episode is whole, and its record holds what the budget has no room for.
                with contextlib.suppress(BudgetSpent), self._reports.one_step(needs_leave=False):
                    self._let_it_return()
        finally:
            self._refuse_the_rest()
            self._thread.close()
        return self._usage

    def _let_it_return(self) -> None:
        """Whatever it does now, the verdict stands."""
        seconds = min(self._thread.timeout, MOST_SECONDS_TO_FINISH)
        deadline = time.monotonic() + seconds
        try:
            while self._thread.is_busy:
                if isinstance(late := self._next_message(deadline - time.monotonic()), _Request):
                    late.answers.put(None)
        except AgentHung:
            tell_once(
                f"The agent {self._thread.name} had not returned {seconds:g} s after its episode "
                "ended, and was stopped."
            )

    def _refuse_the_rest(self) -> None:
        """Another of the function's threads may be waiting for an answer."""
        with contextlib.suppress(queue.Empty):
            while True:
                if isinstance(late := self._thread.inbox.get_nowait(), _Request):
                    late.answers.put(None)
