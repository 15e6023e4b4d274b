"""A protocol made concrete: who trains, who plays what with which bank, and on which tasks."""

import hashlib
import inspect
import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from envharness.agents.mcp.command import COMMAND, shown_command
from envharness.agents.spec import AgentKind, AgentSpec, module_of
from envharness.agents.threads import DEFAULT_TIMEOUT
from envharness.core.errors import InputError
from envharness.core.records import Record
from envharness.core.registry import is_known
from envharness.experiments.protocol import (
    OWN_MODEL,
    RULES,
    Entrant,
    Play,
    Protocol,
    Taught,
)
from envharness.experiments.tasks import TaskSet, choose_evaluation, choose_training, refuse_overlap
from envharness.layers.catalog import components_for
from envharness.models.chat import ChatModel
from envharness.models.settings import ModelSettings
from envharness.rigger.config import SEARCH
from envharness.rigger.objectives import choose_objective
from envharness.workspace.bank.store import Bank

Settings = TypeVar("Settings", bound=Record)


@dataclass(frozen=True)
class HelperModel:
    """The model that designs or induces. No name: `search`, or rules."""

    model: str | None
    settings: ModelSettings

    def chat_model(self) -> ChatModel | None:
        return ChatModel(self.model, self.settings) if self.model else None


@dataclass(frozen=True)
class EntrantPlan:
    """One of the protocol's agents, with the models that design and induce for it."""

    name: str
    agent: AgentSpec
    settings: ModelSettings
    designer: HelperModel
    inducer: HelperModel


@dataclass(frozen=True)
class Condition:
    """One arm, as one of the listed agents plays it."""

    group: str
    arm: str
    agent: AgentSpec
    settings: ModelSettings
    play: Play
    against: tuple[str, ...] = ()
    taught: Taught = Taught.NONE
    teacher: str = ""
    """The entrant whose episodes its skills come from."""
    bank: Path | None = None
    is_shared: bool = False
    """It is the same beside every listed agent, and so is played once."""

    @property
    def has_skills(self) -> bool:
        return bool(self.bank) or self.taught is not Taught.NONE


@dataclass(frozen=True)
class Plan:
    protocol: Protocol
    training: TaskSet | None
    evaluations: dict[str, TaskSet]
    entrants: list[EntrantPlan]
    conditions: list[Condition]
    trial_rollouts: int
    """The most that a task's candidates may play."""

    def hosted_models(self) -> list[ChatModel]:
        helpers = (one for planned in self.entrants for one in (planned.designer, planned.inducer))
        models = [*(c.agent.model() for c in self.conditions), *(h.chat_model() for h in helpers)]
        return [model for model in models if model]


def folder_name(name: str) -> str:
    """Safe on any file system, and different for different names."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,59}", name):
        return name
    slug = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:50]
    return f"{slug or 'x'}.{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}"


def make_plan(
    protocol: Protocol, home: Path, typed: Collection[str] = (), timeout: float = DEFAULT_TIMEOUT
) -> Plan:
    """Refuses, before anything is played, all that it can. Banks are found from `home`.

    `typed` are the agents that the user named, and not the file. `timeout` is every agent's.
    """
    _refuse_imports(protocol, typed)
    components_for(protocol.env.name, protocol.rig.withhold)  # Refuses a misspelt name.
    entrants = [_entrant_plan(entrant, protocol, timeout) for entrant in protocol.agents]
    conditions = [c for planned in entrants for c in _conditions(planned, entrants, protocol, home)]
    training = choose_training(protocol)
    evaluations = choose_evaluation(protocol, training)
    players = {condition.agent.name: condition.agent for condition in conditions}
    for chosen in evaluations.values():
        with chosen.stack.build() as env:
            for agent in players.values():
                agent.check(env)
    for bank in {condition.bank for condition in conditions if condition.bank}:
        sources = [source for skill in Bank(bank).read().skills for source in skill.sources]
        learnt = {task for s in sources if s.env in ("", protocol.env.name) for task in s.tasks}
        for name, chosen in evaluations.items():
            shared = learnt.intersection(chosen.tasks)
            refuse_overlap(name, shared, f"the bank {bank} was learnt from")
    trial_rollouts = _trial_rollouts(protocol)
    return Plan(protocol, training, evaluations, entrants, conditions, trial_rollouts)


def _refuse_imports(protocol: Protocol, typed: Collection[str]) -> None:
    named = [entrant.agent for entrant in protocol.agents]
    named += [arm.agent for arm in protocol.arms if arm.agent]
    for agent in named:
        if agent.startswith(COMMAND) and agent not in typed:
            raise InputError(
                f"The protocol names {shown_command(agent)!r}, and a protocol never starts a "
                "command. If you trust that command, give it yourself with --agent."
            )
    unknown = [agent for agent in named if agent not in typed and not _is_loaded(agent)]
    unknown += [] if is_known(protocol.env.name) else [protocol.env.name]
    for name in unknown:
        module, _, attribute = name.partition(":")
        if module in sys.modules:
            raise InputError(
                f"The protocol names {name}, but {attribute} is no agent class, env class or "
                f"function whose first parameter is named `episode`, at the top of {module}."
            )
        raise InputError(
            f"The protocol names {name}, and a protocol never imports code. If you trust that "
            f"module, import it first, or pass --import {module}."
        )


def _is_loaded(agent: str) -> bool:
    if (module := module_of(agent)) is None:
        return True
    found = (
        vars(sys.modules[module]).get(agent.partition(":")[2]) if module in sys.modules else None
    )
    if inspect.isfunction(found):  # Any other function of one argument may do anything.
        return list(inspect.signature(found).parameters)[:1] == ["episode"]
    return isinstance(found, type) and hasattr(found, "act")


def overlaid(base: Settings, changes: Settings | None) -> Settings:
    """`base`, with the fields that were written out in `changes`."""
    if changes is None:
        return base
    return base.model_copy(update={k: getattr(changes, k) for k in changes.model_fields_set})


def _entrant_plan(entrant: Entrant, protocol: Protocol, timeout: float) -> EntrantPlan:
    settings = overlaid(protocol.settings, entrant.settings)
    agent = AgentSpec.parse(entrant.agent, settings, timeout)
    is_model = agent.kind is AgentKind.MODEL

    def helper(role: str, name: str, modelless: str, own: ModelSettings | None) -> HelperModel:
        if name == modelless or not protocol.train:
            return HelperModel(None, settings)
        if name == OWN_MODEL:
            if not is_model:
                raise InputError(
                    f"The {role} is {OWN_MODEL}, but {agent.name} is no model. Name a model, "
                    f"or use {modelless}."
                )
            return HelperModel(entrant.agent, overlaid(settings, own))
        return HelperModel(ChatModel(name, merged := overlaid(protocol.settings, own)).name, merged)

    rig, skills = protocol.rig, protocol.skills
    inducer = skills.inducer or (OWN_MODEL if is_model else RULES)
    return EntrantPlan(
        entrant.name or agent.name,  # A command's name is without its secrets.
        agent,
        settings,
        helper("designer", rig.designer, SEARCH, rig.designer_settings),
        helper("inducer", inducer, RULES, skills.inducer_settings),
    )


def _conditions(
    planned: EntrantPlan, entrants: list[EntrantPlan], protocol: Protocol, home: Path
) -> Iterator[Condition]:
    plain = Condition(planned.name, "none", planned.agent, planned.settings, protocol.play)
    yield plain
    others = [other for other in entrants if other is not planned and protocol.transfer]
    for teacher in [planned, *others] if protocol.train else ():
        suffix = "" if teacher is planned else f" from {teacher.name}"
        original, pupil = f"original{suffix}", replace(plain, teacher=teacher.name)
        yield replace(pupil, arm=original, taught=Taught.ORIGINAL, against=(plain.arm,))
        against = plain.arm, original
        yield replace(pupil, arm=f"rigged{suffix}", taught=Taught.RIGGED, against=against)
    for arm in protocol.arms:
        settings = overlaid(protocol.settings if arm.agent else planned.settings, arm.settings)
        agent = planned.agent
        if arm.agent or not agent.command:
            agent = AgentSpec.parse(arm.agent or agent.name, settings, agent.timeout)
        yield Condition(
            planned.name,
            arm.name,
            agent,
            settings,
            overlaid(protocol.play, arm.play),
            against=(arm.against,),
            taught=arm.skills,
            teacher=planned.name,
            bank=home / Path(arm.bank).expanduser() if arm.bank else None,
            is_shared=bool(arm.agent) and arm.skills is Taught.NONE,
        )


def _trial_rollouts(protocol: Protocol) -> int:
    """In whole batches, since a trial never stops within one."""
    rig = protocol.rig
    if rig.band and rig.length:
        raise InputError("Give rig a band or a length, not both.")
    batch = choose_objective(rig.band, rig.length).batch
    if not protocol.train:
        return 0
    if (left := protocol.train.rollouts_per_task - rig.baseline_rollouts) < batch:
        raise InputError(
            f"train.rollouts_per_task leaves no rollouts for candidates after the baseline's "
            f"{rig.baseline_rollouts}. Accepting one takes 20 to 56."
        )
    return left - left % batch
