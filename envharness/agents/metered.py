"""Counts the usage that an agent reports itself, since we do not see its requests."""

import contextlib
from collections.abc import Iterator
from typing import Any

from envharness.core.protocols import Agent
from envharness.core.records import Observation, Reply, Usage
from envharness.models.payer import current_payer


class Reports:
    """An agent cannot say what a step may cost, so the meter goes by the dearest step so far."""

    def __init__(self) -> None:
        self._payer, self._last = current_payer(), Usage()

    def add(self, usage: Usage) -> None:
        self._last += usage

    @contextlib.contextmanager
    def one_step(self, *, needs_leave: bool = True) -> Iterator[None]:
        """Pays for what is added meanwhile. With `needs_leave`, the budget is asked first."""
        payer = self._payer
        ticket = payer.reserve(self._last, self._last) if payer.has_limit and needs_leave else None
        self._last = Usage()
        try:
            yield
        finally:
            if ticket is None and (self._last.tokens or self._last.cost):
                ticket = payer.reserve(Usage(), self._last)  # It is spent already.
            if ticket is not None:
                payer.settle(ticket, self._last)


class Metered:
    """For an agent that returns a `Reply`."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._reports = agent, Reports()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._agent, name)

    def act(self, observation: Observation) -> Any:
        with self._reports.one_step():
            answer = self._agent.act(observation)
            if isinstance(answer, Reply):
                self._reports.add(answer.usage)
            return answer
