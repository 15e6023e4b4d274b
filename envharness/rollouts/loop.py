"""The one episode loop. It is a generator, so threads, asyncio or a trainer can drive it."""

import asyncio
import inspect
import time
from collections.abc import Callable, Generator
from typing import Any

from pydantic import ValidationError

from envharness.agents.programs import Program, ProgramAgent, is_program
from envharness.agents.spec import name_of
from envharness.core.awaiting import awaited
from envharness.core.context import names_full_context
from envharness.core.env import LAYER_USAGE, Env, base_envs, check_methods, is_free, verified_score
from envharness.core.errors import (
    AgentStopped,
    BudgetSpent,
    ContextFull,
    EnvHarnessError,
    InputError,
    ProviderError,
    describe,
)
from envharness.core.messages import as_meant
from envharness.core.protocols import Agent
from envharness.core.records import (
    Action,
    Ending,
    Episode,
    Fault,
    FaultSource,
    Observation,
    Reply,
    Step,
    Turn,
    Usage,
)
from envharness.core.secrets import without_secrets
from envharness.core.users import USER_BILLS
from envharness.rollouts.explanations import explanation_of

EpisodeLoop = Generator[Observation, str | Action | Reply, Episode]


def episode_loop(
    env: Env, task: str | None = None, seed: int = 0, on_step: Callable[[Step], None] | None = None
) -> EpisodeLoop:
    """Yields observations, is sent actions, and returns the `Episode`.

    Throw an agent's exception in. Any fault becomes an error episode that keeps its steps so
    far. `InputError` and `BudgetSpent` are raised, since no other episode would fare better.
    `on_step` is for a driver that must know more than the observation, such as a refusal.
    """
    started = time.perf_counter()
    turns: list[Turn] = []
    usage = Usage()
    result: dict[str, Any] = {"ending": Ending.STEP_LIMIT}
    running: FaultSource = "env"
    USER_BILLS.unpaid.clear()
    try:
        task = env.resolve_task(task)
        result["task_type"] = env.task_type(task)
        observation = result["first"] = env.reset(task, seed=seed)
        if env.unwrapped is not env and (original := env.unwrapped.observe()) != observation:
            result["env_first"] = original
        result["policy"] = observation.system_prompt and without_secrets(observation.system_prompt)
        limit, spent = env.max_steps, 0
        while spent < limit:
            usage, running = USER_BILLS.added_to(usage), "agent"
            try:
                answer = yield observation
            except AgentStopped:
                if observation.on_message != "end" or env.unwrapped is base_envs(env)[-1]:
                    result["ending"] = Ending.AGENT_STOPPED
                    break
                answer = Action.say("")  # Only this task is over. A Link has another to follow.
            except Exception as error:
                if not _is_full_context(error):
                    raise
                usage += error.usage if isinstance(error, ProviderError) else Usage()
                result["ending"] = Ending.CONTEXT_FULL
                break
            reply = answer if isinstance(answer, Reply) else None
            action = answer.action if isinstance(answer, Reply) else Action.of(answer)
            action = as_meant(action, observation)
            if reply:
                usage += reply.usage
            running = "env"
            step = env.step(action)
            observation = step.observation
            if on_step:
                on_step(step)
            if not (is_free(step) and len(turns) - spent < limit):
                spent += 1
            if isinstance(paid := step.info.get(LAYER_USAGE), Usage):
                usage += paid
            turns.append(
                Turn(
                    action=action,
                    observation=observation,
                    intervention=step.intervention,
                    reward=step.reward,
                    refused=step.refused,
                    reply=reply,
                )
            )
            if step.terminated or (step.truncated and spent < limit):
                result["ending"] = Ending.TERMINATED if step.terminated else Ending.TRUNCATED
                break
        result["score"] = verified_score(env)
        result |= explanation_of(env)
    except (InputError, BudgetSpent):
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, TypeError):
            check_methods(env)
            check_methods(env.unwrapped)
        result["error"] = fault_of(error, running)
        result["ending"] = Ending.ERROR
        if isinstance(error, ProviderError):
            usage += error.usage
    try:
        return Episode(
            **result,
            id=f"{task}#{seed}",
            task=task or "",
            seed=seed,
            turns=turns,
            usage=USER_BILLS.added_to(usage),
            seconds=time.perf_counter() - started,
        )
    except ValidationError as error:
        raise InputError(
            f"Cannot record an episode of {env!r}: {describe(error)}. An Env returns Observation, "
            "Step and Score records, and its task ids are strings. envharness.check_env tests that."
        ) from None


def _is_full_context(error: Exception) -> bool:
    """A user's own agent raises whatever its client does."""
    if isinstance(error, EnvHarnessError):
        return isinstance(error, ContextFull)
    return names_full_context(describe(error))


def fault_of(error: BaseException, running: FaultSource) -> Fault:
    """It is the fault of whoever was `running`, unless the error names its own source."""
    source = error.source if isinstance(error, EnvHarnessError) else None
    return Fault(source=source or running, message=without_secrets(describe(error)))


def play(env: Env, agent: Agent | Program, task: str | None = None, seed: int = 0) -> Episode:
    """Play one episode, and store nothing. An async agent gets an event loop of its own.

    Args:
        env: The env or stack to play in.
        agent: An object whose `act(observation)` returns an action, or a function that is handed
            an `AgentEpisode`. Either may be async.
        task: A task's id. The default is the env's own task, or else its first.
        seed: The env's seed.

    Examples:
        >>> import envharness as eh
        >>> class Hasty:
        ...     def act(self, observation):
        ...         return "submit"
        >>> episode = eh.play(eh.make("migration"), Hasty())
        >>> print(episode.outcome, len(episode.turns))
        failure 1
    """
    if not hasattr(agent, "act"):
        return play_once(env, _program_agent(agent, seed), task, seed)
    if inspect.iscoroutinefunction(agent.act):
        return awaited(play_async(env, agent, task, seed))
    loop = episode_loop(env, task, seed, getattr(agent, "note_step", None))
    try:
        observation = next(loop)
        while True:
            try:
                answer: Any = agent.act(observation)
            except (Exception, SystemExit) as error:
                observation = loop.throw(error)
            else:
                observation = loop.send(answer)
    except StopIteration as finished:
        return _with_policy(finished.value, agent)


async def play_async(
    env: Env, agent: Agent | Program, task: str | None = None, seed: int = 0
) -> Episode:
    """`play`, for many episodes on one event loop. Each needs its own env.

    Args:
        env: The env or stack to play in.
        agent: An object whose `act(observation)` returns an action, or a function that is handed
            an `AgentEpisode`. Either may be async.
        task: A task's id. The default is the env's own task, or else its first.
        seed: The env's seed.

    Examples:
        >>> import asyncio
        >>> import envharness as eh
        >>> class Hasty:
        ...     async def act(self, observation):
        ...         return "submit"
        >>> print(asyncio.run(eh.play_async(eh.make("migration"), Hasty())).outcome)
        failure
    """
    if not hasattr(agent, "act"):
        return await asyncio.to_thread(play, env, agent, task, seed)
    loop = episode_loop(env, task, seed)
    try:
        observation = next(loop)
        while True:
            try:
                answer = agent.act(observation)
                action = await answer if inspect.isawaitable(answer) else answer
            except (Exception, SystemExit) as error:
                observation = loop.throw(error)
            else:
                observation = loop.send(action)
    except StopIteration as finished:
        return _with_policy(finished.value, agent)


def _program_agent(program: Any, seed: int) -> ProgramAgent:
    if not is_program(program):
        raise InputError(
            f"Cannot play {program!r:.80}. Pass an object with a method act(observation), or a "
            "function of one argument, the episode."
        )
    return ProgramAgent(program, seed, name_of(program))


def play_once(env: Env, agent: Agent, task: str | None, seed: int) -> Episode:
    """`play`, for an agent that was built for this episode alone, and is closed after it."""
    if (finish := getattr(agent, "finish", None)) is None:
        return play(env, agent, task, seed)
    try:
        episode = play(env, agent, task, seed)
    except BaseException:
        finish(None)
        raise
    return episode.model_copy(update={"usage": episode.usage + finish(episode)})


def _with_policy(episode: Episode, agent: Agent) -> Episode:
    prompt = getattr(agent, "system_prompt", None)
    if prompt and isinstance(prompt, str):
        return episode.model_copy(update={"policy": without_secrets(prompt)})
    return episode
