"""The parameters of the `mirrored_faults` component, which a stack file holds as plain data."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from envharness.core.records import Record
from envharness.rigger.mirror.history import Facts, check_fact
from envharness.rigger.mirror.templates import check_template, needs_the_reply, slots_in

Share = Annotated[float, Field(ge=0, le=1)]


class Bounds(Record):
    min: int | float | None = None
    max: int | float | None = None


Condition = dict[str, Bounds | str]
"""Facts about a call, each with its text, or with the bounds of its number."""


class Case(Record):
    """A fault's rate in one situation, such as the middle of a burst."""

    when: Condition
    rate: Share

    @field_validator("when")
    @classmethod
    def _names_facts(cls, when: Condition) -> Condition:
        for name in when:
            check_fact(name)
        return when

    def holds(self, facts: Facts) -> bool:
        return all(meets(facts.get(name), wanted) for name, wanted in self.when.items())


def meets(value: float | str | None, wanted: Bounds | str) -> bool:
    if isinstance(wanted, str) or not isinstance(value, int | float):
        return value == wanted
    least, most = wanted.min, wanted.max
    return (least is None or value >= least) and (most is None or value <= most)


class FaultParams(Record):
    tools: list[str]
    message: str
    rate: Share
    takes_effect: Share = 0.0
    cases: list[Case] = Field(default_factory=list)
    group: str = ""
    """Faults of one group are one trouble, so a burst goes on from one to another."""
    only: Literal["accepted", "refused"] | None = None
    silent: bool = False
    """The reply looks like a success."""

    @model_validator(mode="after")
    def _can_be_played(self) -> Self:
        check_template(self.message)
        if self.takes_effect < 1 and (needs_the_reply(self.message) or self.only == "refused"):
            raise ValueError("a fault that depends on the env's reply needs `takes_effect: 1`")
        return self

    def rate_given(self, facts: Facts) -> float:
        return next((case.rate for case in self.cases if case.holds(facts)), self.rate)


class Rewording(Record):
    """Words that production says in place of the env's. `${1}` in `old` stands for a value."""

    tools: list[str]
    old: str
    new: str
    at: Literal["anywhere", "start", "end", "whole"] = "anywhere"
    rate: Share = 1.0

    @model_validator(mode="after")
    def _can_be_played(self) -> Self:
        check_template(self.new, slots_in(self.old))
        if not self.old and self.at == "anywhere":
            raise ValueError("an empty `old` needs `at: start` or `at: end`")
        return self


class MirrorParams(Record):
    faults: list[FaultParams] = Field(default_factory=list)
    wording: list[Rewording] = Field(default_factory=list)
    scale: float = Field(default=1.0, ge=0)

    def layer(self) -> dict[str, object]:
        """As a stack file has it."""
        params = self.model_dump(mode="json", exclude_defaults=True)
        return {"rules": {"use": "mirrored_faults", "params": params}}

    def tools_by_group(self) -> dict[str, set[str]]:
        tools: dict[str, set[str]] = {}
        for fault in self.faults:
            tools.setdefault(group_of(fault), set()).update(fault.tools)
        return tools


def group_of(fault: FaultParams) -> str:
    return fault.group or fault.message
