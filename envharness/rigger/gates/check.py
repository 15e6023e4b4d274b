"""Runs every gate on a stack."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

from envharness.agents.spec import AgentSpec
from envharness.core.env import Env
from envharness.core.errors import RulesError, SetupError
from envharness.core.protocols import Solvable
from envharness.core.records import Action, Episode, Outcome
from envharness.core.solving import plan_for
from envharness.layers.rules import overreach
from envharness.layers.spec import StackSpec, Witness
from envharness.rigger.gates.bench import Bench
from envharness.rigger.gates.effects import idle_layers, nondeterminism
from envharness.rigger.gates.fairness import SeedJudge, blanking, rail
from envharness.rigger.gates.probes import (
    Repeater,
    VerbRandomAgent,
    idle_actions,
    malformed_actions,
)
from envharness.rigger.gates.problems import (
    CheckResult,
    Gate,
    GatesCouldNotRun,
    LayersBreakTheEnv,
    Problem,
    Rejected,
)
from envharness.rigger.gates.shortcut import shortcuts
from envharness.rigger.gates.witness import (
    AGENT_ROLLOUTS,
    agent_witness,
    find_witness,
    has_solver,
    why_not_won,
    witness_of,
)

SEEDS = (0, 1, 2)
"""A Setup must work, and a solver must win, on each of these."""
_SEEDS_FOR_UNKNOWN_CODE = 12
"""A coin that dooms one seed in five is then found nine times in ten."""


def _walker(seed: int, env: Env) -> VerbRandomAgent:
    return VerbRandomAgent(seed=seed)


class _TaskGates:
    """The gates on one task."""

    def __init__(
        self, bench: Bench, known: Sequence[Sequence[Action]], agent: AgentSpec | None
    ) -> None:
        self._bench, self._known, self._agent = bench, known, agent
        self.solvable: Literal["proven", "not_proven", "impossible"] = "not_proven"
        self.witness: Witness | None = None

    def problems(self) -> Iterator[tuple[Gate, str]]:
        bench = self._bench
        walks = [bench.play(partial(_walker, seed), seed) for seed in SEEDS]
        self._reset(SEEDS[0])
        bench.survive(malformed_actions(bench.env.observe()))
        self._reset(SEEDS[0])
        idle = idle_actions(bench.env.unwrapped.observe())
        yield from ((Gate.UNSOLVED, message) for message in self._already_solved(idle))
        yield from ((Gate.SOLVABLE, message) for message in self._no_witness())
        yield from ((Gate.SHORTCUT, message) for message in shortcuts(bench, idle))
        if unsteady := next(nondeterminism(bench), None):
            yield Gate.DETERMINISTIC, unsteady
        else:
            yield from ((Gate.FAIR, message) for message in self._unfairness(walks))
            yield from ((Gate.CHANGES, message) for message in idle_layers(bench, self._known))
        for field in sorted(overreach(bench.env)):
            yield (
                Gate.LOADS,
                (
                    f"modify_transition changes `{field}`, which only the env decides, so that "
                    "is ignored. Remove it. To end an episode, set `truncated`."
                ),
            )

    def _unfairness(self, walks: list[Episode]) -> Iterator[str]:
        bench, witness = self._bench, self.witness
        judged = bench.spec.with_layers(bench.spec.layers[bench.given :]).all_layers()
        steering = [layer for layer in judged if layer.settings.steers_play]
        if not steering:
            return
        if self.solvable != "proven" or witness is None:
            yield from itertools.islice(filter(None, map(blanking, walks)), 1)
            return
        is_shipped = all(layer.rules and layer.rules.use for layer in steering)
        seeds = SEEDS if is_shipped else range(_SEEDS_FOR_UNKNOWN_CODE)
        railed = next(rail(bench, witness, walks), None)
        if problem := railed or SeedJudge(bench, witness).problem_on(seeds):
            yield problem

    def _reset(self, seed: int) -> None:
        try:
            self._bench.env.reset(self._bench.task, seed=seed)
        except (RulesError, SetupError) as error:  # It worked a moment ago.
            raise Rejected(Gate.DETERMINISTIC, f"A reset failed only sometimes: {error}") from None

    def _already_solved(self, idle: list[str]) -> Iterator[str]:
        fix = "Leave the agent some of the work."
        if self._bench.env.score().success:
            yield f"The task is won before the agent acts. {fix}"
            return
        for action in idle:
            episode = self._bench.play(lambda env: Repeater(action), SEEDS[0])  # noqa: B023
            if episode.outcome is Outcome.SUCCESS:
                yield f"An agent that only says {action!r} wins. {fix}"
                return

    def _no_witness(self) -> Iterator[str]:
        bench = self._bench
        if (saved := bench.spec.witness) and saved.task == bench.task:
            episode = bench.replay(saved.actions, saved.seed)
            if episode.outcome is Outcome.SUCCESS:
                self.witness = witness_of(episode, saved.found_by or "saved witness")
                self.solvable = "proven"
                return
        # Without a solver, a miss on a further seed would say little, so one witness is enough.
        seeds = SEEDS if has_solver(bench.env) else SEEDS[:1]
        for seed in seeds:
            if self._is_dead_end(seed):
                self.solvable = "impossible"
                yield (
                    "Impossible: the solver finds that no sequence of actions wins from the "
                    "starting state. If Setup destroys what the task needs, leave that out."
                )
                return
            known = list(self._known)
            if self.witness:
                known.append(self.witness.actions)
            witness, lost = find_witness(bench, seed, known)
            if witness is None and self._agent:
                witness = agent_witness(bench, seed, self._agent)
            if witness is None:
                yield f"Not proven solvable with seed {seed}, though it may be. {self._why(lost)}"
                return
            self.witness = self.witness or witness
        self.solvable = "proven"

    def _why(self, lost_by_solver: Episode | None) -> str:
        tried = f"{self._agent.name} won none of {AGENT_ROLLOUTS} rollouts. " if self._agent else ""
        if lost_by_solver:
            return tried + why_not_won(lost_by_solver)
        fix = (
            "try a stronger agent" if self._agent else "name an agent that can win it with --agent"
        )
        cause = tried or "No rollout won. "
        return f"The env has no solver. {cause}Add a `witness` to the stack file, or {fix}."

    def _is_dead_end(self, seed: int) -> bool:
        self._reset(seed)
        base = self._bench.env.unwrapped
        try:
            return isinstance(base, Solvable) and plan_for(base) is None
        except Exception:
            return False  # A solver's crash proves nothing.


def run_gates(
    spec: StackSpec,
    tasks: Sequence[str],
    known: Sequence[Sequence[Action]] = (),
    agent: AgentSpec | None = None,
    given: int = 0,
) -> CheckResult:
    """`known` are action sequences of real episodes, to try as witnesses and to provoke layers.

    `agent` plays only where nothing else finds a witness. The first `given` layers are the user's
    env: they need not have an effect, and may help the agent.
    """
    problems: list[Problem] = []
    idle_on: list[list[Problem]] = []
    checked, episodes = [], 0
    for task in tasks:
        found: list[Problem] = []
        try:
            with Bench(spec, task, given=given) as bench:
                checked.append(_TaskGates(bench, known, agent))
                try:
                    found.extend(Problem(gate=g, message=m) for g, m in checked[-1].problems())
                finally:
                    episodes += bench.count()
        except Rejected as rejection:
            found.append(rejection.problem)
        idle_on.append([problem for problem in found if problem.gate is Gate.CHANGES])
        where = f"On {task}: " if len(tasks) > 1 else ""
        problems += [
            Problem(gate=problem.gate, message=where + problem.message)
            for problem in found
            if problem.gate is not Gate.CHANGES
        ]
        if problems:
            break
    problems += _idle_everywhere(idle_on)
    return CheckResult(
        ok=not problems,
        problems=problems,
        solvable=checked[-1].solvable if checked else "not_proven",
        witness=checked[0].witness if checked else None,
        tasks=list(tasks),
        episodes=episodes,
    )


def run_gates_on_design(
    spec: StackSpec, plain: StackSpec, task: str, known: Sequence[Sequence[Action]]
) -> CheckResult:
    """`spec` is `plain` with new layers. If the env breaks, this finds whether they are why."""
    try:
        return run_gates(spec, [task], known, given=len(plain.layers))
    except GatesCouldNotRun as error:
        if error.fault.source != "env":
            raise
        run_gates(plain, [task], known, given=len(plain.layers))
        raise LayersBreakTheEnv(error.fault) from None


def _idle_everywhere(idle_on: list[list[Problem]]) -> list[Problem]:
    """A layer for any task need only matter on one of those that were tried."""

    def layer(problem: Problem) -> str:
        return problem.message.split(",", 1)[0]

    return [p for p in idle_on[0] if all(layer(p) in map(layer, other) for other in idle_on)]
