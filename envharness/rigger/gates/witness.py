"""Looks for a witness: actions that win the whole stack within its step limit."""

import contextlib
import random
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from envharness.agents.baselines import RandomAgent, ScriptedAgent
from envharness.agents.spec import AgentSpec
from envharness.core.env import Env, base_envs
from envharness.core.errors import AgentStopped, EnvHarnessError
from envharness.core.masking.mask import excerpt
from envharness.core.protocols import HasScriptedAgent, Solvable
from envharness.core.records import Action, Ending, Episode, Observation, Outcome, Step
from envharness.core.solving import plan_for
from envharness.layers.spec import Witness
from envharness.rigger.gates.bench import Bench
from envharness.rigger.gates.probes import FINISHING, idle_actions, mentioned
from envharness.rigger.gates.problems import Gate, GatesCouldNotRun, Rejected
from envharness.rollouts.loop import play_once

AGENT_ROLLOUTS = 10
_SOLVER_TRIES = 4
_SCRIPTED_TRIES = 4
_RANDOM_TRIES = 30
_RETRIES = 10
_PLANS_RETRIED = 3


class PersistentSolver:
    """Replans at every step. Where a layer stops it, it tries again, and then tries a way round.

    It reads the layer's reply for a command to obey, tries commands that resemble the blocked
    one, and remembers which verb got it past which.
    """

    def __init__(self, env: Env, seed: int, patience: int, ways_round: dict[str, str]) -> None:
        self._env, self._rng, self._patience = env, random.Random(seed), patience
        self._ways_round = ways_round
        self._stuck_on: Action | None = None
        self._times_stuck = self._plan_length = 0
        self._tried: list[str] = []

    def act(self, observation: Observation) -> Action | str:
        if (plan := plan_for(self._env)) == []:
            raise AgentStopped
        if plan is None:
            raise EnvHarnessError("the solver has no plan from here")
        wanted = Action.of(plan[0])
        if wanted != self._stuck_on or len(plan) < self._plan_length:
            if self._stuck_on and self._tried:
                self._ways_round[self._stuck_on.name] = Action(text=self._tried[-1]).name
            self._stuck_on, self._times_stuck, self._tried = wanted, 0, []
        self._plan_length = len(plan)
        self._times_stuck += 1
        patience = 0 if wanted.name in self._ways_round else self._patience
        if self._times_stuck <= patience or (self._times_stuck - patience) % 2 == 0:
            return wanted
        self._tried.append(self._way_round(wanted, observation))
        return self._tried[-1]

    def _way_round(self, wanted: Action, observation: Observation) -> str:
        words = set(wanted.text.split())
        told = [action for _, action in mentioned(observation.text[:500], observation)]
        reply = set(observation.text[:500].lower().replace(".", " ").split())
        idle = [
            name for name in idle_actions(observation)[1:] if name in ("look", "wait", "inventory")
        ]

        def promise(command: str) -> tuple[float, ...]:
            verb, *rest = command.split() or [""]
            parts = re.findall(r"[a-z]+", Action(text=command).name.lower())
            return (
                verb == self._ways_round.get(wanted.name),
                command in told,
                len(parts) > 1 and reply.issuperset(parts),  # "List the findings": list_findings.
                verb != wanted.name and any(word.startswith(verb) for word in reply),
                len(words.intersection(rest)) / (len(rest) or 1) if verb != wanted.name else 0.3,
                command in idle,
                self._rng.random(),
            )

        options = [
            *(observation.commands or []),
            *told,
            *idle,
            *self._other_calls(wanted, observation),
        ]
        untried = [c for c in options if c != wanted.text and c not in self._tried]
        return max(untried, key=promise, default=wanted.text)

    def _other_calls(self, wanted: Action, observation: Observation) -> Iterator[str]:
        """A call of each other tool, since a reply seldom spells one out."""
        for tool in observation.tools:
            if tool.name != wanted.name and tool.parameters.get("required"):
                yield str(RandomAgent().act(Observation(text="", tools=[tool])))
            elif tool.name != wanted.name and tool.name not in FINISHING:
                yield tool.name


def was_blocked(step: Step) -> bool:
    return bool(step.intervention and step.intervention.executed is None)


def with_retries(bench: Bench, plan: Sequence[Action], seed: int) -> list[Action]:
    """The actions of playing `plan`, where each that a layer blocks is tried until it works."""
    env, taken = bench.env, list[Action]()

    def is_blocked(action: Action | str) -> bool:
        taken.append(Action.of(action))
        step = env.step(action)
        if step.terminated or step.truncated or len(taken) >= env.max_steps:
            raise AgentStopped
        return was_blocked(step)

    with contextlib.suppress(AgentStopped, EnvHarnessError):  # A replay will meet the same fault.
        env.reset(bench.task, seed=seed)
        for action in plan:
            for number in range(_RETRIES):
                if not is_blocked(action):
                    break
                seen = env.observe()
                ways = [way for _, way in mentioned(seen.text[:500], seen) if way != action.text]
                ways += [name for name in idle_actions(seen) if name == "wait"]
                if number and ways:
                    is_blocked(ways[(number - 1) % len(ways)])
    return taken


def find_witness(
    bench: Bench, seed: int, known: Sequence[Sequence[Action]] = ()
) -> tuple[Witness | None, Episode | None]:
    """A witness for this seed, and otherwise the solver's first losing episode, if it has one."""
    solver_episode = None
    for found_by, attempt in _attempts(bench, seed, known):
        episode = attempt()
        if episode.outcome is Outcome.SUCCESS:
            return witness_of(episode, found_by), None
        if found_by == "solver":
            solver_episode = solver_episode or episode
    return None, solver_episode


def agent_witness(bench: Bench, seed: int, agent: AgentSpec) -> Witness | None:
    """Ask the user's agent, where the agents that cost nothing found no witness.

    Only a win goes on the bench, as a replay: the other gates repeat what is on it.
    """
    agent.check(bench.env)
    faults = []
    for number in range(AGENT_ROLLOUTS):
        episode = play_once(bench.env, agent.build(bench.env, number), bench.task, seed)
        if episode.outcome is Outcome.SUCCESS:
            again = bench.repeat(episode)
            if again.outcome is Outcome.SUCCESS:
                return witness_of(again, "rollout")
        elif fault := episode.error:
            if fault.source == "rules":
                raise Rejected(Gate.LOADS, f"{fault.message} It happened as {agent.name} played.")
            faults.append(fault)
    if len(faults) == AGENT_ROLLOUTS:  # An outage says nothing about the stack.
        raise GatesCouldNotRun(faults[0])
    return None


def witness_of(episode: Episode, found_by: str) -> Witness:
    actions = [turn.action for turn in episode.turns]
    return Witness(task=episode.task, seed=episode.seed or 0, actions=actions, found_by=found_by)


def has_solver(env: Env) -> bool:
    return all(isinstance(base, Solvable) for base in base_envs(env))


def _attempts(
    bench: Bench, seed: int, known: Sequence[Sequence[Action]]
) -> Iterator[tuple[str, Callable[[], Episode]]]:
    ways_round: dict[str, str] = {}
    can_solve = has_solver(bench.env)
    if can_solve:
        # Mere retrying comes first, since it wastes no step on a fault that passes by itself.
        solvers = [partial(PersistentSolver, seed=0, patience=bench.env.max_steps, ways_round={})]
        for number in range(1, _SOLVER_TRIES):
            solvers.append(
                partial(PersistentSolver, seed=number, patience=1, ways_round=ways_round)
            )
        for solver in solvers:
            yield "solver", partial(bench.play, solver, seed)
    for actions in known:
        yield "replayed success", partial(bench.replay, actions, seed)
    for actions in known[:_PLANS_RETRIED]:
        yield "replayed success", partial(_retried, bench, actions, seed)
    if all(isinstance(base, HasScriptedAgent) for base in base_envs(bench.env)):
        for number in range(_SCRIPTED_TRIES):
            scripted = partial(ScriptedAgent, seed=number, flaws={})
            yield "scripted rollout", partial(bench.play, scripted, seed)
    if not can_solve:
        for number in range(_RANDOM_TRIES):
            yield "random rollout", partial(bench.play, partial(_random, number), seed)


def _retried(bench: Bench, plan: Sequence[Action], seed: int) -> Episode:
    return bench.replay(with_retries(bench, plan, seed), seed)


def _random(seed: int, env: Env) -> RandomAgent:
    return RandomAgent(seed=seed)


def why_not_won(episode: Episode) -> str:
    """What stopped the solver, for a designer to act on."""
    blocked = [turn for turn in episode.turns if turn.executed != turn.action]
    if episode.error:
        return f"At step {len(episode.turns) + 1}, {episode.error.message}."
    if blocked:
        worst = max(blocked, key=lambda turn: sum(t.action == turn.action for t in blocked))
        times = sum(turn.action == worst.action for turn in blocked)
        how = (
            f"rewrote it to {excerpt(worst.executed.text, 100)!r}"
            if worst.executed
            else "blocked it"
        )
        return (
            f"The solver needs {excerpt(worst.action.text, 100)!r}, and Rules {how} {times} times "
            f"({excerpt(worst.observation.text, 100)!r}). Leave a way to win, and name it in "
            "the reply."
        )
    if episode.ending in (Ending.TERMINATED, Ending.AGENT_STOPPED):
        return f"The solver's plan ended after {len(episode.turns)} steps, and had not won."
    return f"The episode was cut off after {len(episode.turns)} steps. Allow more, or ask for less."
