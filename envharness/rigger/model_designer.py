"""The designer that asks a language model for Setup actions, Python Rules and a Link."""

import contextlib
import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from envharness.core.errors import ProviderError, describe
from envharness.core.masking.mask import excerpt, masked
from envharness.core.records import Action, Episode, Outcome
from envharness.core.registry import env_names, make
from envharness.core.templates import render
from envharness.core.text import shortened
from envharness.diagnosis.transcripts import as_data, transcript
from envharness.layers.kinds import RulesSpec
from envharness.layers.spec import EnvSpec, LayerSpec, LinkSpec
from envharness.models.chat import Model
from envharness.models.completions import Message
from envharness.models.structured import ask
from envharness.rigger.designs import Design
from envharness.rigger.records import Brief, Dial, Feedback, Proposal, Proposals
from envharness.rigger.search import first_strength
from envharness.rigger.tuning import USUAL_MISS, Tuner

SCRATCH_TURNS = 2
REUSES_TRIED = 2
_FIRST_STRENGTH = 0.5
_EARLIER_DESIGNS_SHOWN = 6
_TOKENS_PER_EPISODE = 8000
_EXCHANGES_KEPT = 3


class Written(BaseModel):
    """A model's reply."""

    rationale: str = ""
    mode: str | None = ""
    setup: list[str] | None = Field(default=None, max_length=100)
    rules: str | None = ""
    dials: list[Dial] | None = Field(default=None, max_length=8)
    link: str | None = ""
    try_first: list[str] | None = Field(default=None, max_length=30)

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.has_layers() or self.try_first):
            raise ValueError("give at least one of setup, rules and link, or try_first.")
        for dial in self.dials or []:
            if dial.name not in (self.rules or ""):
                raise ValueError(f"the rules never read self.params[{dial.name!r}].")
            if not math.isfinite(dial.strongest - dial.weakest):
                raise ValueError(f"the dial {dial.name!r} needs two ordinary numbers.")
        return self

    def has_layers(self) -> bool:
        return bool(self.setup or (self.rules or "").strip() or self.link)


class ModelDesigner:
    """For one task. Designs that were accepted for similar tasks come first, as they are free."""

    def __init__(self, model: Model, sandbox: str, linkable: Sequence[str]) -> None:
        self._model, self._sandbox, self._linkable = model, sandbox, linkable

    def proposals(self, brief: Brief) -> Proposals:
        miss = brief.plain_miss or USUAL_MISS
        for design in _reusable(brief)[:REUSES_TRIED] if miss > 0 else ():
            strength, origin = first_strength(brief, design, miss)
            yield from Tuner(brief).tune(design, strength, miss, origin)
        opening, chat = _opening(brief, self._linkable), list[Message]()
        for _ in range(brief.max_designs):
            try:
                written = self._written(brief, opening, chat)
            except ProviderError as error:
                if not error.was_reply:
                    raise
                yield Proposal(layers=[], mode=None, rationale=str(error))
                continue
            if problem := self._problem_with(written):
                results = [(yield Proposal(layers=[], mode=None, rationale=problem))]
            else:
                design = self._design_of(written, brief)
                results = yield from Tuner(brief).tune(design, _FIRST_STRENGTH, miss)
            chat += _exchange(written, _feedback_message(results))

    def _written(self, brief: Brief, opening: list[Message], chat: list[Message]) -> Written:
        for _ in range(SCRATCH_TURNS + 1):
            written, _ = ask(self._model, [*opening, *chat[-2 * _EXCHANGES_KEPT :]], Written)
            if written.has_layers():
                return written
            replies = as_data(_try_out(brief, written.try_first or []))
            chat += _exchange(written, f"<data>{replies}</data>\n\nNow give a design.")
        raise ProviderError("The designer only tried actions, and gave no design.", was_reply=True)

    def _problem_with(self, written: Written) -> str | None:
        if not written.link or written.link in self._linkable:
            return None
        return (
            f"There is no env {shortened(written.link, 80)!r} to link to. Leave `link` empty, "
            f"or name one of: {', '.join(self._linkable)}."
        )

    def _design_of(self, written: Written, brief: Brief) -> Design:
        layers = []
        if written.setup:
            layers.append(LayerSpec(setup=[Action(text=action) for action in written.setup]))
        if source := _without_fences(written.rules or ""):
            rules = RulesSpec.model_validate({"source": source, "sandbox": self._sandbox})
            layers.append(LayerSpec(rules=rules))
        if written.link:
            same = written.link == brief.base.env.name
            env = brief.base.env if same else EnvSpec(name=written.link)
            layers.append(LayerSpec(link=LinkSpec(env=env)))
        modes = [finding.mode for finding in brief.targets]
        mode = written.mode if written.mode in modes else next(iter(modes), None)
        rationale = shortened(written.rationale, 1000)
        return Design(mode, rationale, written=layers, dials=written.dials or [])


def _reusable(brief: Brief) -> list[Design]:
    distinct: dict[str, Design] = {}
    similar_last = sorted(brief.earlier, key=lambda result: result.task_type == brief.task_type)
    for result in reversed(similar_last):
        if result.accepted and (design := Design.behind(result.accepted.proposal, {})):
            distinct.setdefault(design.name, design)
    return list(distinct.values())


def linkable_envs(own: str) -> list[str]:
    """The env itself, with its options, and the others that need none. It builds each of those."""
    names = [own]
    for name in env_names():
        if name != own:
            with contextlib.suppress(Exception), make(name) as env:
                names += [name] if env.tasks() else []
    return names


def _opening(brief: Brief, linkable: Sequence[str]) -> list[Message]:
    with brief.base.build() as env:
        seen, state = masked((env.reset(brief.task, seed=0), env.state()))
        task = {
            "goal": seen.goal if seen.goal not in seen.text else "(in the text)",
            "text": shortened(seen.text, 4000),
            "system_prompt": shortened(seen.system_prompt, 8000),
            "on_message": seen.on_message,
            "commands": seen.commands and seen.commands[:60],
            "tools": [tool.model_dump() for tool in seen.tools],
            "tool_call_form": 'name(key="JSON value")' if seen.tools else None,
            "step_limit": env.max_steps,
            "state_keys": env.state_doc,
            "state_at_the_start": excerpt(json.dumps(state, default=str), 2000),
        }
    findings = [
        {
            "mode": finding.mode,
            "means": finding.summary,
            "recognised_by": finding.question or None,
            "examples": [e.model_dump(exclude={"episode"}) for e in finding.evidence[:2]],
        }
        for finding in brief.targets
    ]
    probes = [
        {"component": p.component, "halves_success_at_strength": p.strength, "how": p.how or None}
        for p in (brief.profile.probes if brief.profile else [])
        if p.breaks
    ]
    system = render(
        "rigger/prompts/designer.j2",
        objective=brief.objective,
        envs=linkable,
        scratch_turns=SCRATCH_TURNS,
    )
    user = render(
        "rigger/prompts/brief.j2",
        task=as_data({key: value for key, value in task.items() if value}),
        findings=findings and as_data(findings),
        components=as_data({each.name: each.summary for each in brief.components}),
        was_probed=brief.profile is not None,
        probes=as_data(probes),
        earlier=as_data(masked(earlier)) if (earlier := _earlier_designs(brief)) else "",
        baseline=brief.own_baseline and brief.baseline_rate.with_interval(),
        is_from_logs=brief.is_from_logs,
        is_too_hard=(brief.plain_miss or 0) < 0,
        episodes=_contrasting(brief.baseline),
    )
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def _earlier_designs(brief: Brief) -> list[dict[str, Any]]:
    """Each with how it last fared."""
    last = {
        attempt.proposal.design: attempt
        for result in brief.earlier
        for attempt in sorted(result.attempts, key=lambda attempt: not attempt.rejected)
        if attempt.proposal.design
    }
    accepted = Counter(r.accepted.proposal.design for r in brief.earlier if r.accepted)
    return [
        {
            "idea": attempt.proposal.rationale,
            "accepted_for_tasks": accepted[name],
            "last_result": attempt.message or f"The agent won {attempt.rate_text()}.",
        }
        for name, attempt in list(last.items())[-_EARLIER_DESIGNS_SHOWN:]
    ]


def _contrasting(episodes: Sequence[Episode]) -> str:
    """A failure and a success, as far as there are such."""
    pair = {episode.outcome: episode for episode in reversed(episodes)}
    chosen = [pair[outcome] for outcome in (Outcome.FAILURE, Outcome.SUCCESS) if outcome in pair]
    return "\n".join(transcript(episode, _TOKENS_PER_EPISODE) for episode in chosen)


def _feedback_message(results: Sequence[Feedback]) -> str:
    """The episodes are those of the setting that was played most."""
    settings = [
        {
            "dials": {d.name: d.at(each.proposal.strength or 1) for d in each.proposal.dials},
            "rejected": each.rejected,
            "why": each.message,
        }
        for each in (result.attempt for result in results)
    ]
    episodes = max((result.episodes for result in results), key=len, default=[])
    return render(
        "rigger/prompts/feedback.j2", settings=as_data(settings), episodes=_contrasting(episodes)
    )


def _exchange(written: Written, answer: str) -> list[Message]:
    return [
        {"role": "assistant", "content": written.model_dump_json(exclude_defaults=True)},
        {"role": "user", "content": answer},
    ]


def _try_out(brief: Brief, actions: list[str]) -> list[dict[str, Any]]:
    """On a scratch env, from the start of the task."""
    replies: list[dict[str, Any]] = []
    with brief.base.build() as env:
        env.reset(brief.task, seed=0)
        for action in actions:
            try:
                step = env.step(action)
            except Exception as error:
                return [*replies, {"action": action, "error": excerpt(describe(error), 600)}]
            reply = excerpt(step.observation.text, 600)
            replies.append({"action": action, "reply": reply, "refused": step.refused})
            if step.terminated or step.truncated:
                replies.append({"episode_ended": True})
                break
        if commands := env.observe().commands:
            replies.append({"commands_now": commands[:60]})
    return replies


def _without_fences(source: str) -> str:
    lines = source.strip("\n").split("\n")
    return "\n".join(line for line in lines if not line.startswith("```")).rstrip()
