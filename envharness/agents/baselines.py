"""Agents that need no model: random, the env's solver, and the env's scripted agent."""

import random
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import Field

from envharness.agents.coach import CoachedAgent, RuleCoach
from envharness.core.env import Env
from envharness.core.errors import AgentStopped, InputError
from envharness.core.protocols import Agent, HasScriptedAgent, Solvable
from envharness.core.records import Action, Observation, Record, Reply
from envharness.core.seeds import derive_seed
from envharness.core.solving import plan_for
from envharness.workspace.belief import parser_for

NOISE = "(a random action)"
"""The text of a reply that a teacher did not choose, and that nobody should learn."""


class RandomAgent:
    """Picks a listed command, or a tool with made-up arguments, or else a word that it has read."""

    def __init__(self, *, seed: int = 0) -> None:
        self._rng = random.Random(seed)
        self._definitions: Mapping[str, Any] = {}

    def act(self, observation: Observation) -> Action | str:
        if observation.commands:
            return self._rng.choice(observation.commands)
        words = observation.text.split()[:200] or ["wait"]
        if observation.on_message and self._rng.random() < 1 / (len(observation.tools) + 1):
            return Action.say("Done.")
        if not observation.tools:
            return self._rng.choice(words)
        tool = self._rng.choice(observation.tools)
        self._definitions = tool.parameters.get("$defs", {})
        return Action(
            name=tool.name, args=self._value({**tool.parameters, "type": "object"}, words)
        )

    def _value(self, schema: Mapping[str, Any], words: list[str]) -> Any:
        if choices := schema.get("anyOf"):
            schema = choices[-1]  # As a rule that is null, which ends a model that holds itself.
        if isinstance(reference := schema.get("$ref"), str):
            schema = self._definitions.get(reference.rpartition("/")[2], {})
        if schema.get("enum"):
            return self._rng.choice(schema["enum"])
        match schema.get("type"):
            case "object":
                known = schema.get("properties", {})
                return {k: self._value(known.get(k, {}), words) for k in schema.get("required", [])}
            case "array":
                return [self._value(schema.get("items", {}), words)]
            case "integer" | "number":
                return self._rng.randrange(10)
            case "null":
                return None
            case "boolean":
                return self._rng.random() < 0.5
        return self._rng.choice(words)


class SolverAgent:
    """Plays the solver's next action. It reads hidden state, so it is no baseline for an LLM."""

    def __init__(self, env: Env) -> None:
        self._env = env

    def act(self, observation: Observation) -> Action | str:
        base = self._env.unwrapped
        if not isinstance(base, Solvable):
            raise InputError(f"{base!r} has no solver. Choose another agent.")
        if (plan := plan_for(base)) == []:
            raise AgentStopped
        return plan[0] if plan else ""


class Manner(Record):
    """How a scripted agent plays when it teaches."""

    varied: bool = False
    """It chooses among good actions by chance, if it has a method `vary(seed)`."""
    noise: float = Field(default=0.0, ge=0, le=1)
    """How often it plays a random command. Those turns carry no loss."""


class ScriptedAgent:
    """The base env's scripted agent, and the next env's after a Link hands over.

    A coach uses the workspace for it, unless it says that it `uses_workspace` itself.
    """

    def __init__(
        self, env: Env, seed: int, flaws: Mapping[str, float], manner: Manner | None = None
    ) -> None:
        self._env, self._seed, self._flaws, self._manner = env, seed, flaws, manner or Manner()
        self._part: Env | None = None
        self._agent: Agent

    def act(self, observation: Observation) -> Any:
        if (base := self._env.unwrapped) is not self._part:
            if not isinstance(base, HasScriptedAgent):
                raise InputError(f"{base!r} has no scripted agent. Choose another agent.")
            flaws = {name: rate for name, rate in self._flaws.items() if name in base.flaws}
            self._seed = self._seed if self._part is None else derive_seed("part", self._seed)
            self._agent = base.scripted_agent(self._seed, flaws)
            self._part, is_coached = base, not getattr(self._agent, "uses_workspace", False)
            if self._manner.varied and (vary := getattr(self._agent, "vary", None)):
                vary(derive_seed("variety", self._seed))
            if self._manner.noise:
                self._agent = _NoisyAgent(
                    self._agent, self._manner.noise, derive_seed("noise", self._seed)
                )
            if observation.workspace and is_coached:
                coach = RuleCoach(parser_for(base), derive_seed("coach", self._seed))
                self._agent = CoachedAgent(self._agent, coach)
        return self._agent.act(observation)


class _NoisyAgent:
    """Now and then it plays a random command, so that a student sees how to recover."""

    def __init__(self, agent: Agent, rate: float, seed: int) -> None:
        self._agent, self._rate, self._rng = agent, rate, random.Random(seed)

    def act(self, observation: Observation) -> Any:
        answer = self._agent.act(observation)
        if not observation.commands or self._rng.random() >= self._rate:
            return answer
        return Reply(action=Action(text=self._rng.choice(observation.commands)), text=NOISE)


class ReplayAgent:
    """Plays the given actions, whatever it sees, and then stops."""

    def __init__(self, actions: Iterable[Action]) -> None:
        self._actions = iter(actions)

    def act(self, observation: Observation) -> Action:
        if (action := next(self._actions, None)) is None:
            raise AgentStopped
        return action
