"""The vocabulary: what envs, agents, layers and reports say to each other."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from envharness.core.calls import format_call, parse_call


class Record(BaseModel):
    """Frozen data. Edit one with `model_copy(update=...)`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


R = TypeVar("R", bound=Record)


def constructor_of(kind: type[R]) -> Callable[[dict[str, Any]], R]:
    """`kind.model_validate` at two thirds of the cost, for records that are made on every step."""
    return _validator_of(kind)


@functools.cache
def _validator_of(kind: type[BaseModel]) -> Callable[[dict[str, Any]], Any]:
    kind.model_rebuild()
    adapter = TypeAdapter(kind)
    adapter.rebuild()
    return adapter.validator.validate_python


class Tool(Record):
    """A function that an agent may call. An env lists its tools in each `Observation`.

    Examples:
        >>> import envharness as eh
        >>> schema = {"type": "object", "properties": {"order": {"type": "string"}}}
        >>> eh.Tool(name="refund", description="Refund an order.", parameters=schema).name
        'refund'
    """

    name: str
    """The name that a call gives."""
    description: str = ""
    """What it does, for the agent to read."""
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object", "properties": {}})
    """A JSON Schema of its arguments. By default it takes none."""


MESSAGE = "respond"
"""The name of the action that is a message from the agent."""


class Action(Record):
    """What an agent does in one step: a text command, a tool call, or a message to its user.

    Give `text`, or `name` and `args`, and the other fields are filled in. Wherever an action is
    expected, its text will do.

    Examples:
        >>> import envharness as eh
        >>> eh.Action(text="go to desk 1").name
        'go'
        >>> eh.Action(name="refund", args={"order": "A1"}).text
        'refund(order="A1")'
        >>> eh.Action(text='refund(order="A1")').args
        {'order': 'A1'}
    """

    name: str = ""
    """The tool's name, or a command's first word."""
    args: dict[str, Any] = Field(default_factory=dict)
    """A call's arguments. Empty for a command."""
    text: str = ""
    """The command, or the call as `name(key=<JSON>, ...)`. With no arguments, the bare name."""

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, fields: Any) -> Any:
        if type(fields) is dict and fields.get("name") and fields.get("text"):
            return fields
        if isinstance(fields, str):
            fields = {"text": fields}
        if not isinstance(fields, dict):
            return fields
        name, args, text = fields.get("name"), fields.get("args", {}), fields.get("text")
        if name is None and isinstance(text, str):
            name, args = parse_call(text) or ("".join(text.split(None, 1)[:1]), {})
            return {"name": name, "args": args, **fields}
        if name is None and text is None:
            raise ValueError("an action needs a text or a name")
        if text is None and isinstance(name, str) and isinstance(args, dict):
            return {**fields, "text": format_call(name, args)}
        return fields

    @staticmethod
    def of(action: Action | str) -> Action:
        """Make sure of having an `Action`.

        Args:
            action: An action, or the text of one.

        Returns:
            `action` itself, or the action that the text spells.

        Raises:
            TypeError: It is neither.
        """
        if isinstance(action, Action):
            return action
        if isinstance(action, str):
            return Action(text=action)
        raise TypeError(f"An action is a string or an Action, not {type(action).__name__}.")

    @staticmethod
    def say(text: str) -> Action:
        """A message from the agent. It is written as the call `respond(text=...)`.

        Args:
            text: What the agent says.
        """
        return Action(name=MESSAGE, args={"text": text})

    @property
    def message(self) -> str | None:
        """What the agent says, if this action is a message."""
        text = self.args.get("text") if self.name == MESSAGE else None
        return text if isinstance(text, str) else None

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Copy the action, so that its text and its call still agree, whichever was edited.

        Args:
            update: New values for `text`, or for `name` and `args`.
            deep: Whether an unedited copy gets its own `args`.

        Returns:
            The new action.
        """
        if not update:
            return super().model_copy(deep=deep)
        kept = {} if "text" in update else {"name": self.name, "args": self.args}
        return self.model_validate({**kept, **update})

    def __str__(self) -> str:
        return self.text


class Blocked(Record):
    """What `Rules.filter_action` returns to stop an action before the env sees it.

    Examples:
        >>> import envharness as eh
        >>> class NoDeleting(eh.Rules):
        ...     def filter_action(self, action, state):
        ...         return eh.Blocked("Not here.") if action.name == "delete" else action
        >>> with NoDeleting(eh.make("migration")) as env:
        ...     _ = env.reset()
        ...     step = env.step("delete")
        >>> step.observation.text, step.refused
        ('Not here.', True)
    """

    reason: str = ""
    """What the agent reads. If empty, the env's own reply to an action that has no effect."""

    def __init__(self, reason: str = "", **fields: Any) -> None:
        super().__init__(reason=reason, **fields)  # type: ignore[call-arg]


class WorkspaceView(Record):
    """What a Workspace has done to an observation."""

    verbs: list[str] = Field(default_factory=list)
    """The meta-actions on offer."""
    answers: str = ""
    """The meta-action that it answers. Empty if it is the env's reply."""
    panel: str = ""
    """The lines that stand under the text: the plan, and all else that is always on."""


class Observation(Record):
    """All that an agent sees at one step.

    Examples:
        >>> import envharness as eh
        >>> seen = eh.Observation(text="A locked door.", goal="Leave.", commands=["knock"])
        >>> seen.model_copy(update={"text": "It is dark."}).goal
        'Leave.'
    """

    text: str
    """The env's reply to the last action, or the task's opening."""
    goal: str = ""
    """The task's statement."""
    commands: list[str] | None = None
    """The commands that are valid now. None if the env does not list them."""
    tools: list[Tool] = Field(default_factory=list)
    """The tools that the agent may call."""
    data: dict[str, Any] = Field(default_factory=dict)
    """Anything else that the agent may see, as JSON data."""
    workspace: WorkspaceView | None = None
    """What a `Workspace` has added. None without one."""
    system_prompt: str = ""
    """The env's standing instructions, such as a policy. A model gets them as a system message."""
    speaker: Literal["env", "user"] = "env"
    """Whose words `text` is."""
    on_message: Literal["reply", "end"] | None = None
    """What a message from the agent brings about: a user's reply, or the episode's end.

    None if the env takes only commands and calls.
    """
    history: list[PastStep] = Field(default_factory=list)
    """The steps that a visible `Setup` has taken for the agent. `text` tells them too."""


class PastStep(Record):
    """A step that a visible `Setup` took for the agent.

    Examples:
        >>> import envharness as eh
        >>> env = eh.Setup(eh.make("migration"), ['read_legacy(table="plans")'], visible=True)
        >>> [step.action.name for step in env.reset().history]
        ['read_legacy']
    """

    seen: Observation
    """What the agent would have seen before it."""
    action: Action
    """What was done."""
    refused: bool = False
    """Whether the action was invalid, failed or was blocked."""
    awaits_workspace: bool = False
    """Whether it is a meta-action that no `Workspace` has answered. If so, pass over it."""


class Intervention(Record):
    """What layers did to one step, told from the base env's side.

    Examples:
        >>> import envharness as eh
        >>> class NoWaiting(eh.Rules):
        ...     def filter_action(self, action, state):
        ...         return eh.Blocked("Keep going.") if action.name == "wait" else action
        >>> env = NoWaiting(eh.make("migration"))
        >>> _ = env.reset()
        >>> env.step("wait").intervention
        Intervention(executed=None, observation=None)
    """

    executed: Action | None
    """The action that the env received. None if it was blocked."""
    observation: Observation | None
    """The observation that the env gave. None if the action was blocked."""


class Step(Record):
    """The result of one action. Neither `terminated` nor `reward` means success: ask `Env.score`.

    Examples:
        >>> import envharness as eh
        >>> step = eh.Step(observation=eh.Observation(text="Nothing happens."), refused=True)
        >>> step.terminated, step.reward
        (False, 0.0)
    """

    observation: Observation
    """What the agent sees next."""
    reward: float = 0.0
    """The env's reward for this step. No layer can change it."""
    terminated: bool = False
    """Whether the task has reached its end, won or lost."""
    truncated: bool = False
    """Whether the episode was cut off, as by a step limit."""
    refused: bool = False
    """Whether the action was invalid, failed or was blocked."""
    info: dict[str, Any] = Field(default_factory=dict)
    """Details for the caller, which the agent does not see."""
    intervention: Intervention | None = None
    """What layers did. None if they changed neither the action nor the observation."""


class Score(Record):
    """What the env's verifier says of an episode.

    Examples:
        >>> import envharness as eh
        >>> eh.Score(success=True).value
        1.0
        >>> eh.Score(success=False, value=0.4)
        Score(success=False, value=0.4)
    """

    success: bool
    """Whether the task was won. Nothing else decides that."""
    value: float = 0.0
    """Partial credit. By default 1 for a success and 0 for a failure."""

    @model_validator(mode="before")
    @classmethod
    def _default_value(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and "value" not in fields:
            return {**fields, "value": float(bool(fields.get("success")))}
        return fields


class Usage(Record):
    """What requests to models used. Usages can be added, subtracted and scaled.

    Examples:
        >>> import envharness as eh
        >>> request = eh.Usage(input_tokens=900, output_tokens=100, cost=0.25)
        >>> total = request + request
        >>> total.tokens, total.cost
        (2000, 0.5)
    """

    input_tokens: int = 0
    """The tokens of the prompts."""
    output_tokens: int = 0
    """The tokens of the replies, with their reasoning."""
    cost: float = 0.0
    """In US dollars."""
    unpriced_tokens: int = 0
    """How many of the tokens have no known price, and so are missing from `cost`."""

    @property
    def tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(**{name: mine + getattr(other, name) for name, mine in self})

    def __sub__(self, other: Usage) -> Usage:
        return Usage(**{name: mine - getattr(other, name) for name, mine in self})

    def __mul__(self, times: float) -> Usage:
        counts = {name: round(mine * times) for name, mine in self if name != "cost"}
        return Usage(**counts, cost=self.cost * times)


class Reply(Record):
    """An action, with the model output that it came from.

    An agent returns one in place of a bare action, to have that output and its cost recorded.

    Examples:
        >>> import envharness as eh
        >>> reply = eh.Reply(action="look", text="I will look.", usage=eh.Usage(output_tokens=4))
        >>> reply.action.name, reply.usage.tokens
        ('look', 4)
    """

    action: Action
    """What the agent does."""
    text: str = ""
    """All that the model wrote."""
    usage: Usage = Field(default_factory=Usage)
    """What the reply cost."""
    finish_reason: str = ""
    """Why the model stopped writing, such as "stop", "tool_calls" or "length"."""
    prompt_token_ids: list[int] | None = None
    """The prompt's tokens, from a local model."""
    token_ids: list[int] | None = None
    """The tokens that a local model sampled."""
    logprobs: list[float] | None = None
    """The log-probability of each of `token_ids`."""


class Turn(Record):
    """One step of a recorded episode. Wherever a step is cited, the first is step 1.

    Examples:
        >>> import envharness as eh
        >>> turn = eh.Turn(action="look", observation=eh.Observation(text="A desk."))
        >>> turn.executed.text, turn.env_observation.text
        ('look', 'A desk.')
    """

    action: Action
    """As the agent proposed it."""
    observation: Observation
    """As the agent saw it, after the action."""
    intervention: Intervention | None = None
    """What layers did. None if they changed neither the action nor the observation."""
    reward: float = 0.0
    """The env's reward for this step."""
    refused: bool = False
    """Whether the action was invalid, failed or was blocked."""
    reply: Reply | None = None
    """The model output behind the action, if the agent gave it."""
    thought: str = ""
    """Reasoning that another tool's log holds beside the action."""

    @property
    def message(self) -> str | None:
        """What the agent said to its user, if that is what this step did.

        The observation is then the user's reply.
        """
        return self.action.message

    @property
    def executed(self) -> Action | None:
        """The action that the env received, or None if a layer blocked it."""
        return self.intervention.executed if self.intervention else self.action

    @property
    def env_observation(self) -> Observation | None:
        """The observation that the env gave, or None if a layer blocked the action."""
        return self.intervention.observation if self.intervention else self.observation


class Outcome(StrEnum):
    """How an episode turned out. Only successes and failures count in a success rate.

    Examples:
        >>> import envharness as eh
        >>> episode = eh.Episode(id="e1", score=eh.Score(success=False))
        >>> episode.outcome is eh.Outcome.FAILURE
        True
        >>> episode.outcome == "failure"
        True
    """

    SUCCESS = "success"
    """The verifier says that the task was won."""
    FAILURE = "failure"
    """The verifier says that it was not."""
    ERROR = "error"
    """Something broke, such as the provider or the env. `Episode.error` says what."""
    UNKNOWN = "unknown"
    """It comes from a log that does not say who won."""


class Ending(StrEnum):
    """Why an episode stopped, whatever its outcome.

    Examples:
        >>> import envharness as eh
        >>> eh.Episode(id="e1", ending="step_limit").ending is eh.Ending.STEP_LIMIT
        True
    """

    TERMINATED = "terminated"
    """The task reached its end, won or lost."""
    TRUNCATED = "truncated"
    """The env or a layer cut it off before the step limit."""
    STEP_LIMIT = "step_limit"
    """The agent ran out of steps."""
    AGENT_STOPPED = "agent_stopped"
    """The agent had no more to do, as when its function returned. It is scored as played."""
    CONTEXT_FULL = "context_full"
    """The agent's chat outgrew its model's context. That is its own doing, and not an error."""
    ERROR = "error"
    """Something broke. `Episode.error` says what."""
    UNKNOWN = "unknown"
    """It comes from a log that does not say."""


FaultSource = Literal["agent", "provider", "env", "setup", "rules", "sandbox", "worker"]


class Fault(Record):
    """What went wrong in an episode that is an error, and so neither a success nor a failure.

    Examples:
        >>> import envharness as eh
        >>> outage = eh.Fault(source="provider", message="503 Service Unavailable")
        >>> eh.Episode(id="e1", error=outage).outcome.value
        'error'
    """

    source: FaultSource
    """The part that broke."""
    message: str
    """Its error, without any secret."""


class Expected(Record):
    """What a task wanted. It tells the answer, so it never reaches an agent or Rules.

    Examples:
        >>> import envharness as eh
        >>> refund = eh.Action(name="refund", args={"order_id": "A1"})
        >>> eh.Expected(actions=[refund], told=["$5"]).actions[0].text
        'refund(order_id="A1")'
    """

    actions: list[Action] | None = None
    """The calls that solve the task. Empty: it wanted nothing changed. None: not known."""
    unchecked: list[str] = Field(default_factory=list)
    """Arguments of `actions` that may have any value, each as `TOOL.ARGUMENT`."""
    told: list[str] = Field(default_factory=list)
    """What the agent had to tell the user, each as a text that a message must hold."""
    answer: str = ""
    """The right final answer, where the task is a question."""


class Criterion(Record):
    """One thing that a grader checked, such as a test.

    Examples:
        >>> import envharness as eh
        >>> eh.Criterion(kind="test", name="tests/test_io.py::test_read", passed=False).passed
        False
    """

    kind: Literal["test", "action", "told", "state", "assertion"]
    """What was checked: a test, an expected call, something told to the user, the env's final
    state, or a statement that a judge weighed."""
    name: str
    """Which one, such as the test's name."""
    passed: bool
    """Whether it held."""
    reason: str = ""
    """What the grader said of it."""


class Grading(Record):
    """Why a grader decided as it did. It may tell the answer, so no agent or Rules sees it.

    Examples:
        >>> import envharness as eh
        >>> eh.Grading(reason="The patch did not apply.").criteria
        []
    """

    reason: str = ""
    """The grader's own words."""
    criteria: list[Criterion] = Field(default_factory=list)
    """What it checked."""


class Episode(Record):
    """One attempt at one task: played here, or read from another tool's log.

    Examples:
        >>> import envharness as eh
        >>> class Quitter:
        ...     def act(self, observation):
        ...         return "finish"
        >>> with eh.make("migration") as env:
        ...     episode = eh.play(env, Quitter())
        >>> episode.outcome.value, episode.turns[0].action.text
        ('failure', 'finish')
    """

    id: str
    """Unique within its run or log."""
    task: str = ""
    """The task's id."""
    task_type: str = ""
    """The group that the env puts the task in."""
    env: str = ""
    """The base env's registered name, where it is known."""
    stack: str = ""
    """The name of the stack that was played. Empty for a bare env."""
    agent: str = ""
    """The agent's name."""
    seed: int | None = None
    """The seed that the env was reset with."""
    agent_seed: int | None = None
    """The seed that the agent was built with."""
    policy: str = ""
    """The system prompt, or the policy that the agent had to follow, where it is known."""
    first: Observation | None = None
    """The opening, as the agent saw it. None if the reset failed, or a log does not hold it."""
    env_first: Observation | None = None
    """The opening as the env gave it, if layers changed it."""
    turns: list[Turn] = Field(default_factory=list)
    """Its steps, in order."""
    ending: Ending = Ending.UNKNOWN
    """Why it stopped."""
    score: Score | None = None
    """What the verifier said. None after an error, or if a log does not say."""
    expected: Expected | None = None
    """What the task wanted, where that is known."""
    grading: Grading | None = None
    """The reasons for the score, where they are known."""
    error: Fault | None = None
    """What broke, if anything did."""
    usage: Usage = Field(default_factory=Usage)
    """What its requests to models used."""
    seconds: float = 0.0
    """How long it took to play."""
    source: str = ""
    """The file, and the place in it, that another tool's episode was read from."""

    @property
    def outcome(self) -> Outcome:
        """It follows from `error` and `score`."""
        if self.error:
            return Outcome.ERROR
        if self.score is None:
            return Outcome.UNKNOWN
        return Outcome.SUCCESS if self.score.success else Outcome.FAILURE


def without_answers(episode: Episode) -> Episode:
    """For code whose results reach an agent or a designer, and which runs a user's detectors."""
    if episode.expected or episode.grading:
        return episode.model_copy(update={"expected": None, "grading": None})
    return episode


Blame = Literal["agent", "user", "env", "grader"]


class Evidence(Record):
    """A step quoted from an episode."""

    episode: str
    """The episode's id."""
    step: int
    """The step's number, from 1."""
    action: str
    """What the agent did."""
    observation: str
    """What it saw next."""
    note: str = ""
    """What the step shows."""


class Finding(Record):
    """A failure mode, and how well it separates failures from successes.

    `diagnose` returns these, with the most important first.

    Examples:
        >>> import envharness as eh
        >>> _ = eh.run("migration", agent="scripted:loop=0.5", tasks=20, out="run")
        >>> finding = eh.diagnose("run").findings[0]
        >>> finding.mode, finding.blame
        ('loop', 'agent')
    """

    mode: str
    """Its name, such as `loop`."""
    summary: str
    """What happens, in one sentence."""
    episodes: list[str]
    """The id of every failed episode that shows it."""
    evidence: list[Evidence]
    """A few steps that show it."""
    blame: Blame = "agent"
    """Whose fault it is."""
    kind: Literal["cause", "symptom", "pattern", "model"] = "cause"
    """Where it comes from.

    A detector finds a `cause`, or a `symptom` such as running out of steps. A `pattern` is a run
    of verbs that was mined from the failures, and `model` is a question that a model answered.
    """
    in_successes: int = 0
    """How many successful episodes show it too."""
    in_unknown: int = 0
    """How many episodes with no outcome show it."""
    explains: float = 0.0
    """How many failures are put down to it, beyond chance and the causes ranked above it."""
    gap: float = 0.0
    """Its share of the failures minus its share of the successes."""
    interval: tuple[float, float] = (-1.0, 1.0)
    """A 95% interval for `gap`."""
    within_task_gap: float | None = None
    """`gap` over the tasks that have both outcomes, compared task by task."""
    confident: bool = False
    """Whether the gap is too large to put down to chance."""
    components: list[str] = Field(default_factory=list)
    """The ready-made layers that exercise it."""
    question: str = ""
    """For a `model` finding, what the model was asked about each episode."""
    asked_of: dict[Outcome, int] | None = None
    """For a `model` finding, how many episodes were asked about. Its counts are out of these."""
