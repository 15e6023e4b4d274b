"""What `--agent` names, as something that can build that agent in any worker."""

from __future__ import annotations

import ast
import contextlib
import difflib
import hashlib
import inspect
import re
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from envharness.agents.baselines import Manner, RandomAgent, ScriptedAgent, SolverAgent
from envharness.agents.card import Card, find_model, fingerprint, has_card, need_torch, read_card
from envharness.agents.chat import ChatAgent
from envharness.agents.mcp.command import COMMAND, AgentCommand
from envharness.agents.metered import Metered
from envharness.agents.programs import ProgramAgent, is_program
from envharness.agents.skills import WithSkills
from envharness.agents.supervised import ClassAgent
from envharness.agents.threads import DEFAULT_TIMEOUT
from envharness.core.config import AGENT_CODE
from envharness.core.env import Env, base_envs
from envharness.core.errors import InputError, unknown
from envharness.core.protocols import Agent, HasScriptedAgent, Solvable
from envharness.core.registry import import_named
from envharness.models.chat import ChatModel
from envharness.models.payer import current_payer
from envharness.models.settings import ModelSettings
from envharness.workspace.bank.store import Bank
from envharness.workspace.layer import Workspace, has_workspace
from envharness.workspace.settings import Mode, WorkspaceSettings

if TYPE_CHECKING:
    from envharness.workspace.bank.retrieval import Retriever

AgentClass = Callable[..., Any]
"""A class or a factory that builds an agent, or a function that plays an episode."""

LOCAL = "hf:"
_BUILT_IN = ("random", "solver", "scripted")
_IMPORT_PATH = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")


class AgentKind(Enum):
    SOLVER = auto()
    SCRIPTED = auto()
    MODEL = auto()
    LOCAL = auto()
    CLASS = auto()
    PROGRAM = auto()
    PROCESS = auto()


class Checkpoint(NamedTuple):
    model: str
    fingerprint: str
    card: Card
    reply_limit: int | None = None
    """None: the card's."""


@dataclass(frozen=True)
class AgentSpec:
    name: str
    kind: AgentKind
    cls: AgentClass | None = None
    flaws: dict[str, float] = field(default_factory=dict)
    settings: ModelSettings = field(default_factory=ModelSettings)
    skills: Retriever | None = None
    workspace: WorkspaceSettings | None = None
    """Put around each stack that has none."""
    manner: Manner | None = None
    checkpoint: Checkpoint | None = None
    command: AgentCommand | None = None
    timeout: float = DEFAULT_TIMEOUT
    """The seconds that the user's own code has for each action."""

    @staticmethod
    def parse(
        agent: AgentName, settings: ModelSettings | None = None, timeout: float = DEFAULT_TIMEOUT
    ) -> AgentSpec:
        if isinstance(agent, AgentSpec):
            return agent
        return replace(AgentSpec._named(agent, settings), timeout=timeout)

    @staticmethod
    def _named(agent: str | AgentClass, settings: ModelSettings | None) -> AgentSpec:
        if not isinstance(agent, str):
            return _class_spec(agent, name_of(agent))
        head, _, flaws = agent.partition(":")
        if agent == "random":
            return AgentSpec(agent, AgentKind.CLASS, RandomAgent)
        if agent == "solver":
            return AgentSpec(agent, AgentKind.SOLVER)
        if head == "scripted":
            return AgentSpec(agent, AgentKind.SCRIPTED, flaws=_parse_flaws(flaws))
        if agent.startswith(LOCAL):
            return local_spec(agent, settings or ModelSettings())
        if agent.startswith(COMMAND):
            command = AgentCommand.parse(agent)
            return AgentSpec(command.name, AgentKind.PROCESS, command=command)
        if _IMPORT_PATH.fullmatch(agent):
            return _class_spec(import_named(agent), agent)
        if agent.endswith(".py"):
            raise InputError(
                f"Name the agent as module:Class or module:function, not by its file {agent!r}."
            )
        if not agent or difflib.get_close_matches(head, _BUILT_IN, n=1):
            forms = ["PROVIDER/MODEL", "hf:PATH", "module:Class", "cmd:PROGRAM"]
            raise unknown("agent", agent, [*_BUILT_IN, *forms])
        ChatModel(agent, settings)
        return AgentSpec(agent, AgentKind.MODEL, settings=settings or ModelSettings())

    def check(self, env: Env) -> None:
        """Refuse, before any episode, an agent that this stack cannot have."""
        bases = base_envs(env)
        needs = {AgentKind.SOLVER: Solvable, AgentKind.SCRIPTED: HasScriptedAgent}.get(self.kind)
        for base in bases:
            if needs and not isinstance(base, needs):
                raise InputError(
                    f"{base!r} has no {self.name.split(':')[0]} agent. Use random, a model, or "
                    "your own module:Class."
                )
        known = {flaw for b in bases if isinstance(b, HasScriptedAgent) for flaw in b.flaws}
        for flaw in sorted(self.flaws.keys() - known):
            raise unknown("flaw", flaw, known)

    def equip(self, env: Env) -> Env:
        """The stack, in the agent's workspace."""
        if self.workspace is None or has_workspace(env):
            return env
        return Workspace(env, **dict(self.workspace))

    @property
    def reads_skills(self) -> bool:
        cls = getattr(self.cls, "func", self.cls)
        always = (AgentKind.MODEL, AgentKind.PROGRAM, AgentKind.PROCESS)
        return self.kind in always or hasattr(cls, "read_skills")

    @property
    def _is_users_code(self) -> bool:
        return self.cls not in (None, RandomAgent)

    def model(self) -> ChatModel | None:
        return ChatModel(self.name, self.settings) if self.kind is AgentKind.MODEL else None

    def hosted_models(self) -> list[ChatModel]:
        """Its own, and those that its workspace calls."""
        models = [self.model()]
        if workspace := self.workspace:
            helpers = workspace.extractor, workspace.consolidator
            models += [ChatModel(name, workspace.model_settings) for name in helpers if name]
        return [model for model in models if model]

    @property
    def may_pay(self) -> bool:
        helper = self.workspace and (self.workspace.extractor or self.workspace.consolidator)
        return self.kind is AgentKind.MODEL or self._is_users_code or bool(helper)

    def build(self, env: Env, seed: int) -> Agent:
        """For one episode. Play it with `play_once`, which closes it."""
        agent = self._bare(env, seed)
        is_users_class = self.kind is AgentKind.CLASS and self._is_users_code
        if is_users_class or (self.checkpoint and current_payer().has_limit):
            agent = Metered(agent)
        return WithSkills(agent, self.skills) if self.skills and self.reads_skills else agent

    def _bare(self, env: Env, seed: int) -> Agent:
        if self.cls is RandomAgent:
            return RandomAgent(seed=seed)
        if self.command:
            from envharness.agents.mcp.process import ProcessAgent

            return ProcessAgent(self.command, seed, self.timeout)
        if self.cls and self.kind is AgentKind.PROGRAM:
            return ProgramAgent(self.cls, seed, self.name, self.timeout)
        if self.cls:
            return ClassAgent(partial(self.cls, seed=seed), self.name, self.timeout)
        if self.kind is AgentKind.SOLVER:
            return SolverAgent(env)
        if self.kind is AgentKind.SCRIPTED:
            scripted = partial(ScriptedAgent, env, seed, self.flaws, self.manner)
            is_ours = all(_is_ours(type(base)) for base in base_envs(env))
            return scripted() if is_ours else ClassAgent(scripted, self.name, self.timeout)
        if self.checkpoint:
            from envharness.agents.local import LocalAgent

            return LocalAgent(*self.checkpoint, self.settings.temperature or 0.0, seed)
        return ChatAgent(ChatModel(self.name, self.settings), history=self.settings.history)

    def shared_by(self, processes: int) -> AgentSpec:
        """The spec for each of several processes, which together keep to the rate limit."""
        if not (limit := self.settings.requests_per_minute):
            return self
        share = {"requests_per_minute": limit / processes}
        return replace(self, settings=self.settings.model_copy(update=share))

    def config(self) -> dict[str, Any]:
        model = self.model()
        return {
            "agent": self.name,
            **({**model.behaviour(), "history": self.settings.history} if model else {}),
            **({"bank": self.skills.config} if self.skills else {}),
            **({"workspace": _workspace_config(self.workspace)} if self.workspace else {}),
            **({"manner": self.manner.model_dump()} if self.manner else {}),
            **(self._local_config(self.checkpoint) if self.checkpoint else {}),
        }

    def code(self) -> dict[str, str]:
        """For a manifest, so that an edited class does not inherit the old one's episodes."""
        source = _source_of(self.cls) if self._is_users_code else ""
        source = self.command.script_text() if self.command else source
        return {AGENT_CODE: hashlib.sha256(source.encode()).hexdigest()[:12]} if source else {}

    def _local_config(self, checkpoint: Checkpoint) -> dict[str, Any]:
        return {
            "weights": checkpoint.fingerprint,
            "temperature": self.settings.temperature or 0.0,
            **checkpoint.card.model_dump(exclude={"workspace": True, "prompt": {"keep_replies"}}),
        }


AgentName = str | AgentClass | AgentSpec


def _workspace_config(settings: WorkspaceSettings) -> dict[str, Any]:
    """A frozen bank is named by its content, so that a resumed run recalls the same."""
    config = settings.model_dump(exclude={"model_settings"})
    if settings.bank and not settings.learn:
        config["bank"] = Bank(settings.bank).read().fingerprint()
    return config


def local_spec(name: str, settings: ModelSettings, card: Card | None = None) -> AgentSpec:
    """`card` takes the place of the model's own."""
    need_torch(f"The agent {name}")
    model = find_model(name.removeprefix(LOCAL))
    is_default = settings.max_reply_tokens == ModelSettings().max_reply_tokens
    reply_limit = None if is_default and (card or has_card(model)) else settings.max_reply_tokens
    card = card or read_card(model)
    is_off = card.workspace.mode is Mode.OFF
    return AgentSpec(
        name,
        AgentKind.LOCAL,
        settings=settings,
        workspace=None if is_off else WorkspaceSettings(**dict(card.workspace)),
        checkpoint=Checkpoint(model, fingerprint(model), card, reply_limit),
    )


def module_of(agent: str) -> str | None:
    """The module that parsing `agent` would import, if any."""
    module = agent.partition(":")[0]
    is_path = module not in ("scripted", "hf", "cmd") and _IMPORT_PATH.fullmatch(agent)
    return module if is_path else None


def _is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "envharness"


def name_of(cls: Any) -> str:
    cls = getattr(cls, "func", cls)  # A functools.partial.
    return f"{getattr(cls, '__module__', '')}:{getattr(cls, '__qualname__', type(cls).__name__)}"


def _source_of(agent_class: Any) -> str:
    """With its bases, and without comments or layout. A notebook's class may have none."""
    agent_class = getattr(agent_class, "func", agent_class)  # A functools.partial.
    sources = []
    for part in getattr(agent_class, "__mro__", [agent_class]):
        package = str(getattr(part, "__module__", "")).partition(".")[0]
        if package != "envharness" and package not in sys.stdlib_module_names:
            with contextlib.suppress(OSError, TypeError, SyntaxError):
                sources.append(ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(part)))))
    return "\n".join(sources)


def _class_spec(cls: AgentClass, name: str) -> AgentSpec:
    if inspect.isgeneratorfunction(cls) or inspect.isasyncgenfunction(cls):
        raise InputError(f"The agent {name} is a generator. Call the episode, and do not yield.")
    if is_program(cls):
        return AgentSpec(name, AgentKind.PROGRAM, cls)
    try:
        inspect.signature(cls).bind(seed=0)
    except (TypeError, ValueError):
        if inspect.isfunction(cls):
            raise InputError(
                f"The agent {name} must take one argument, the episode. Wrap it in a function "
                "`def agent(episode): ...`."
            ) from None
        raise InputError(
            f"The agent {name} cannot be built as Agent(seed=...). Pass a class, not an instance, "
            "and give it `def __init__(self, seed): ...`. Or pass a function of one argument, "
            "`def agent(episode): ...`."
        ) from None
    if isinstance(cls, type) and not hasattr(cls, "act"):
        raise InputError(f"The agent {name} needs a method `act(self, observation)`.")
    return AgentSpec(name, AgentKind.CLASS, cls)


def _parse_flaws(text: str) -> dict[str, float]:
    flaws = {}
    for item in filter(None, text.split(",")):
        name, _, rate = item.partition("=")
        try:
            flaws[name.strip()] = float(rate)
        except ValueError:
            flaws[name.strip()] = -1
        if not 0 <= flaws[name.strip()] <= 1:
            raise InputError(
                f"Cannot read the flaw {item!r}. Give each a rate from 0 to 1, as in "
                "scripted:loop=0.3,early_stop=0.1."
            )
    return flaws
