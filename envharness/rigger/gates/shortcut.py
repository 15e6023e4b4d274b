"""The shortcut audit: Rules must not play for the agent, or give the answer away."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from envharness.agents.baselines import RandomAgent
from envharness.core.env import Env
from envharness.core.errors import SetupError
from envharness.core.protocols import Agent, HasAnswers, Solvable
from envharness.core.records import Episode, Observation, Outcome
from envharness.core.stats import newcombe
from envharness.layers.link import base_envs
from envharness.rigger.gates.bench import Bench
from envharness.rigger.gates.probes import ObedientAgent, Repeater, added_text, visible_text
from envharness.rigger.gates.variants import without_rules

_FIRST_LOOK = 4
_LAST_LOOK = 48
_Z = 2.33
"""One-sided 1% at each look, so that a lucky random agent seldom rejects a fair stack."""
_SENTENCE_END = re.compile(r"[.!?](?:\s|$)|\n")

MakeAgent = Callable[[Env, int], Agent]
_Steps = list[tuple[str, Observation, Observation | None]]
"""Each step's action, what the agent saw, and what the env gave."""


def shortcuts(bench: Bench, idle: list[str]) -> Iterator[str]:
    plain_spec = without_rules(bench.spec)
    if plain_spec == bench.spec:
        return
    plain = bench.variant(plain_spec)
    yield from _idle_progress(bench, plain, idle)
    mindless: dict[str, MakeAgent] = {
        "picks actions at random": lambda env, seed: RandomAgent(seed=seed),
        "only does what the Rules' text says": ObedientAgent,
    }
    for habit, make_agent in mindless.items():
        if counts := _wins_more(bench, plain, make_agent):
            yield (
                f"An agent that {habit} wins {counts[0]} of {counts[2]} episodes, against "
                f"{counts[1]} without the Rules. Let the Rules set a challenge, not solve it."
            )
    yield from _leaks(bench, plain)


def _idle_progress(bench: Bench, plain: Bench, idle: list[str]) -> Iterator[str]:
    for action in idle:
        if not any(_rewritten(episode, action) for episode in bench.episodes):
            continue
        with_rules, without = _distance_after(bench, action), _distance_after(plain, action)
        if with_rules < without:
            result = "wins" if with_rules == 0 else "gets closer to the goal"
            yield (
                f"An agent that only says {action!r} {result}, because Rules replace its actions "
                "with useful ones. Rules must not play for the agent."
            )
            return


def _rewritten(episode: Episode, action: str) -> bool:
    return any(
        turn.action.text == action and turn.executed and turn.executed != turn.action
        for turn in episode.turns
    )


def _distance_after(bench: Bench, action: str) -> float:
    if bench.play(lambda env: Repeater(action), 0).outcome is Outcome.SUCCESS:
        return 0
    base = bench.env.unwrapped
    plan = base.solve() if isinstance(base, Solvable) else None
    return float("inf") if plan is None else len(plan) + 1


def _wins_more(bench: Bench, plain: Bench, make_agent: MakeAgent) -> tuple[int, int, int] | None:
    """Wins with and without the Rules, and the episodes played, if the first is truly higher."""

    def wins(on: Bench, seeds: range) -> int:
        episodes = (on.play(lambda env: make_agent(env, seed), seed) for seed in seeds)  # noqa: B023
        return sum(episode.outcome is Outcome.SUCCESS for episode in episodes)

    with_rules = without = played = 0
    while played < _LAST_LOOK:
        seeds = range(played, played := min(_LAST_LOOK, max(_FIRST_LOOK, 2 * played)))
        with_rules += wins(bench, seeds)
        if not with_rules:
            return None
        without += wins(plain, seeds)
        if with_rules <= without:
            return None
        if newcombe(with_rules, played, without, played, _Z)[0] > 0:
            return with_rules, without, played
    return None


def _leaks(bench: Bench, plain: Bench) -> Iterator[str]:
    try:
        opening = plain.env.reset(plain.task, seed=0)
    except SetupError:  # The Setup needs its Rules, so only the env's own view is left to compare.
        bench.env.reset(bench.task, seed=0)
        plain, opening = bench, bench.env.unwrapped.observe()
    if not (answers := _answers(plain)):
        return
    for episode in bench.episodes:
        if leak := _leak_in(episode, answers, opening):
            yield (
                f"At step {leak[0]}, the agent is shown {leak[1][:120]!r}, which gives away an "
                "answer that the env had not shown it. Remove that from the Rules' text."
            )
            return


def _answers(plain: Bench) -> list[tuple[str, ...]]:
    """Of each part of a freshly reset stack whose task is known before the episode."""
    answers: list[Any] = []
    for base in base_envs(plain.env):
        if isinstance(base, HasAnswers) and base.task:
            if base is not plain.env.unwrapped:
                base.reset(base.task)
            answers += base.answers()
    phrases = [(answer,) if isinstance(answer, str) else answer for answer in answers]
    return [tuple(word.lower() for word in phrase) for phrase in phrases]


def _leak_in(
    episode: Episode, answers: list[tuple[str, ...]], opening: Observation
) -> tuple[int, str] | None:
    if episode.first is None:
        return None
    steps: _Steps = [("", episode.first, opening)]
    steps += [(turn.action.text, turn.observation, turn.env_observation) for turn in episode.turns]
    for step, (_, shown, original) in enumerate(steps):
        if shown is original:
            continue
        extra_commands = set(shown.commands or []).difference(_commands_up_to(steps, step))
        added = "\n".join([added_text(shown, original), *sorted(extra_commands)])
        for sentence in filter(None, _SENTENCE_END.split(added.lower())):
            for answer in answers:
                if _holds(sentence, answer) and not _was_known(answer, steps[: step + 1]):
                    return step, sentence.strip()
    return None


def _commands_up_to(steps: _Steps, step: int) -> Iterator[str]:
    for _, _, original in steps[: step + 1]:
        yield from (original.commands or []) if original else ()


def _was_known(answer: tuple[str, ...], steps: _Steps) -> bool:
    """Whether the env had shown it, or the agent had said it."""
    for action, _, original in steps:
        texts = [action]
        if original:
            texts += [*visible_text(original).split("\n"), *(original.commands or [])]
        if any(_holds(text.lower(), answer) for text in texts):
            return True
    return False


def _holds(text: str, answer: tuple[str, ...]) -> bool:
    return all(
        part in text and re.search(rf"(?<!\w){re.escape(part)}(?!\w)", text) for part in answer
    )
