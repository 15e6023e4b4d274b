"""What a rig is likely to cost, worked out without calling any model."""

import json
import statistics
from collections.abc import Sequence
from typing import Any

from envharness.agents.baselines import RandomAgent, ScriptedAgent
from envharness.agents.chat import ChatAgent
from envharness.agents.spec import AgentKind, AgentSpec
from envharness.core.env import Env
from envharness.core.protocols import HasScriptedAgent
from envharness.core.records import Episode, Record, Tool, Usage
from envharness.diagnosis.transcripts import CHARACTERS_PER_TOKEN
from envharness.models.chat import ChatModel
from envharness.models.completions import Completion, Message
from envharness.rollouts.loop import play

_TASKS_SAMPLED = 3
_LIKELY_ROLLOUTS, _LIKELY_FOR_A_PREDICTION = 70, 8
_TASKS_MEASURED = 8
_LIKELY_PROBES = 200
_LIKELY_DESIGNS = 3
_TOKENS_OF_THOUGHT = 60
_DESIGN_TOKENS = (15_000, 600)
"""In and out, for one call: the brief, and a few exchanges of feedback."""


class Estimate(Record):
    likely_episodes: int
    most_episodes: int
    likely: dict[str, Usage]
    """By role."""
    most: dict[str, Usage]
    method: str


class _TokenCounter:
    """Stands where the model would, and answers with an episode's actions."""

    name = "counter"

    def __init__(self) -> None:
        self.action = ""

    def complete(
        self,
        messages: Sequence[Message],
        *,
        tools: Sequence[Tool] = (),
        schema: dict[str, Any] | None = None,
    ) -> Completion:
        sent = json.dumps([messages, [tool.model_dump() for tool in tools]])
        usage = Usage(
            input_tokens=len(sent) // CHARACTERS_PER_TOKEN,
            output_tokens=len(self.action) // CHARACTERS_PER_TOKEN + _TOKENS_OF_THOUGHT,
        )
        return Completion(text=self.action, tool_calls=[], usage=usage, cut_off=False)


def estimate(
    env: Env,
    tasks: Sequence[str],
    agent: AgentSpec,
    designer: ChatModel | None,
    baseline_rollouts: int,
    max_rollouts: int,
    max_attempts: int,
    *,
    predicts: bool = False,
    probe_rollouts: int = 0,
) -> Estimate:
    measured = min(len(tasks), _TASKS_MEASURED) if predicts else len(tasks)
    likely = len(tasks) * baseline_rollouts + measured * min(_LIKELY_ROLLOUTS, max_rollouts)
    likely += (len(tasks) - measured) * min(_LIKELY_FOR_A_PREDICTION, max_rollouts)
    likely += min(_LIKELY_PROBES, probe_rollouts)
    most = len(tasks) * (baseline_rollouts + max_rollouts) + probe_rollouts
    likely_usage, most_usage = {}, {}
    if agent.kind is AgentKind.MODEL:
        model, history = ChatModel(agent.name, agent.settings), agent.settings.history
        episodes = [_stand_in_episode(env, task) for task in tasks[:_TASKS_SAMPLED]]
        short = [_tokens(episode, len(episode.turns), history) for episode in episodes]
        long = [_tokens(episode, env.max_steps, history) for episode in episodes]
        likely_usage["agent"] = _priced(model, short + long, likely)
        most_usage["agent"] = _priced(model, long, most)
    if designer:
        designs = min(_LIKELY_DESIGNS, max_attempts)
        likely_usage["designer"] = _priced(designer, [_DESIGN_TOKENS], measured * designs)
        most_usage["designer"] = _priced(designer, [_DESIGN_TOKENS], len(tasks) * max_attempts * 3)
    return Estimate(
        likely_episodes=likely,
        most_episodes=most,
        likely=likely_usage,
        most=most_usage,
        method=(
            f"Prompts are sized on a stand-in agent's episodes, at {CHARACTERS_PER_TOKEN} "
            f"characters a token, with {_TOKENS_OF_THOUGHT} tokens of thought a step and no cache. "
            "Likely: half of the episodes reach the step limit. Most: all do, on every attempt."
        ),
    )


def _stand_in_episode(env: Env, task: str) -> Episode:
    scripted = isinstance(env.unwrapped, HasScriptedAgent)
    return play(env, ScriptedAgent(env, 0, {}) if scripted else RandomAgent(), task)


def _tokens(episode: Episode, steps: int, history: int) -> tuple[int, int]:
    """Of a chat of `steps` steps, going round the episode again if it is shorter."""
    counter, usage = _TokenCounter(), Usage()
    agent, seen = ChatAgent(counter, history=history), episode.first
    for step in range(steps if episode.turns else 0):
        turn = episode.turns[step % len(episode.turns)]
        counter.action = turn.action.text
        usage += agent.act(seen or turn.observation).usage
        seen = turn.observation
    return usage.input_tokens, usage.output_tokens


def _priced(model: ChatModel, samples: Sequence[tuple[int, int]], count: int) -> Usage:
    means = [round(statistics.fmean(column)) for column in zip(*samples, strict=True)]
    # Priced at a small size and scaled, since some models charge more for one long prompt.
    rates = model.priced(1000, 0), model.priced(0, 1000)
    return Usage(
        input_tokens=means[0] * count,
        output_tokens=means[1] * count,
        cost=count * (means[0] * rates[0].cost + means[1] * rates[1].cost) / 1000,
        unpriced_tokens=sum(means) * count if rates[0].unpriced_tokens else 0,
    )
