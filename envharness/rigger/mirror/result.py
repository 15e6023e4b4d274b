"""What `mirror` returns."""

from typing import Literal

from pydantic import Field

from envharness.core.records import Record, Usage
from envharness.rigger.mirror.params import Case, Rewording

FaultShape = Literal["error", "empty", "cut", "added", "stale", "silent"]


class MirroredFault(Record):
    """One way in which one tool fails in production, and not in the clean env."""

    tool: str
    """A tool's name, or a command's first word."""
    message: str
    """The first such reply in the logs, without any secret."""
    rate: float
    """Its share of the tool's calls, bursts included."""
    takes_effect: float
    """The share of the struck calls that were carried out all the same, from 0 to 1."""
    kind: FaultShape
    """`added` is text around the reply, `stale` an earlier reply, and `silent` a false success."""
    template: str
    """The message with its blanks, as the stack has it."""
    count: int
    calls: int
    """The calls on which it would have shown."""
    interval: tuple[float, float]
    """A 95% interval for `rate`, if calls were independent. With bursts it is wider."""
    effect_evidence: int
    """How many calls `takes_effect` rests on. With none it is a guess."""
    cases: list[Case] = Field(default_factory=list)
    """The situations in which it has another rate, such as a burst."""


class Explained(Record):
    """How much of the replayed logs the env accounts for, clean and mirrored."""

    replies: int = 0
    replies_clean: int = 0
    """Those that the clean env gives, when the log's actions are played on it."""
    replies_mirrored: int = 0
    """Those that the stack can give."""
    episodes: int = 0
    episodes_clean: int = 0
    """Those whose every reply, and whose outcome, the clean env gives."""
    episodes_mirrored: int = 0
    left_to_chance: int = 0
    """Replies that were not compared, since they depend on a seed that the log lacks."""


class Difference(Record):
    """Where logs first part from the stack, for one tool or for the outcome."""

    tool: str
    """Empty for the outcome."""
    count: int
    """Of episodes."""
    episode: str
    step: int
    action: str
    logged: str
    replayed: str
    """What the env said in its place."""


class Design(Record):
    """Rules that a model wrote for the differences that remained."""

    rationale: str
    kept: bool
    verdict: str
    """How the logs that the model was not shown replayed with it."""


class MirrorResult(Record):
    stack: str
    """The stack file's path."""
    faults: list[MirroredFault]
    """The commonest first."""
    wording: list[Rewording]
    episodes: int
    replayed: int
    explained: Explained
    remaining: list[Difference]
    designs: list[Design] = Field(default_factory=list)
    usage: Usage = Field(default_factory=Usage)
    stopped: str | None = None
    """Why the designer could not finish. The same command goes on."""
    caveats: list[str] = Field(default_factory=list)
