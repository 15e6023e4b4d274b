"""The designer that asks a language model for Setup actions, Python Rules and a Link."""

import contextlib
import json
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
from envharness.rigger.records import Brief, Feedback, Proposal, Proposals, Rate

SCRATCH_TURNS = 2
REUSES_TRIED = 2
_TOKENS_PER_EPISODE = 4000
_EXCHANGES_KEPT = 3


class Design(BaseModel):
    rationale: str = ""
    mode: str | None = ""
    setup: list[str] | None = Field(default=None, max_length=100)
    rules: str | None = ""
    link: str | None = ""
    try_first: list[str] | None = Field(default=None, max_length=30)

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.has_layers() or self.try_first):
            raise ValueError("give at least one of setup, rules and link, or try_first.")
        return self

    def has_layers(self) -> bool:
        return bool(self.setup or (self.rules or "").strip() or self.link)


class ModelDesigner:
    """For one task. Layers that were accepted for similar tasks come first, as they are free."""

    def __init__(self, model: Model, sandbox: str, linkable: Sequence[str]) -> None:
        self._model, self._sandbox, self._linkable = model, sandbox, linkable

    def proposals(self, brief: Brief) -> Proposals:
        for proposal in _reusable(brief)[:REUSES_TRIED]:  # noqa: UP028 - a list has no send()
            yield proposal
        opening, chat = _opening(brief, self._linkable), list[Message]()
        while True:
            try:
                design = self._design(brief, opening, chat)
            except ProviderError as error:
                if not error.was_reply:
                    raise
                yield Proposal(layers=[], mode=None, rationale=str(error))
                continue
            feedback = yield self._proposal(design, brief)
            chat += _exchange(design, _feedback_message(feedback))

    def _design(self, brief: Brief, opening: list[Message], chat: list[Message]) -> Design:
        for _ in range(SCRATCH_TURNS + 1):
            design, _ = ask(self._model, [*opening, *chat[-2 * _EXCHANGES_KEPT :]], Design)
            if design.has_layers():
                return design
            replies = as_data(_try_out(brief, design.try_first or []))
            chat += _exchange(design, f"<data>{replies}</data>\n\nNow give a design.")
        raise ProviderError("The designer only tried actions, and gave no design.", was_reply=True)

    def _proposal(self, design: Design, brief: Brief) -> Proposal:
        if design.link and design.link not in self._linkable:
            problem = (
                f"There is no env {shortened(design.link, 80)!r} to link to. Leave `link` empty, "
                f"or name one of: {', '.join(self._linkable)}."
            )
            return Proposal(layers=[], mode=None, rationale=problem)
        layers = []
        if design.setup:
            layers.append(LayerSpec(setup=[Action(text=action) for action in design.setup]))
        if source := _without_fences(design.rules or ""):
            rules = RulesSpec.model_validate({"source": source, "sandbox": self._sandbox})
            layers.append(LayerSpec(rules=rules))
        if design.link:
            same = design.link == brief.base.env.name
            env = brief.base.env if same else EnvSpec(name=design.link)
            layers.append(LayerSpec(link=LinkSpec(env=env)))
        modes = [finding.mode for finding in brief.targets]
        mode = design.mode if design.mode in modes else next(iter(modes), None)
        return Proposal(layers=layers, mode=mode, rationale=shortened(design.rationale, 1000))


def _reusable(brief: Brief) -> list[Proposal]:
    distinct: dict[str, Proposal] = {}
    similar_last = sorted(brief.earlier, key=lambda result: result.task_type == brief.task_type)
    for result in reversed(similar_last):
        if attempt := result.accepted:
            origin = {"reused_from": attempt.proposal.reused_from or result.task}
            distinct.setdefault(
                repr(attempt.proposal.layers), attempt.proposal.model_copy(update=origin)
            )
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
            "summary": finding.summary,
            "example": [e.model_dump(exclude={"episode"}) for e in finding.evidence[:1]],
        }
        for finding in brief.targets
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
        baseline=brief.own_baseline and Rate.of(brief.own_baseline),
        episodes=_contrasting(brief.baseline),
    )
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def _contrasting(episodes: Sequence[Episode]) -> str:
    """A failure and a success, as far as there are such."""
    pair = {episode.outcome: episode for episode in reversed(episodes)}
    chosen = [pair[outcome] for outcome in (Outcome.FAILURE, Outcome.SUCCESS) if outcome in pair]
    return "\n".join(transcript(episode, _TOKENS_PER_EPISODE) for episode in chosen)


def _feedback_message(feedback: Feedback) -> str:
    return render(
        "rigger/prompts/feedback.j2",
        attempt=feedback.attempt,
        message=as_data(feedback.attempt.message),
        episodes=_contrasting(feedback.episodes),
    )


def _exchange(design: Design, answer: str) -> list[Message]:
    return [
        {"role": "assistant", "content": design.model_dump_json(exclude_defaults=True)},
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
