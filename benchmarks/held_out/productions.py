"""Production versions of clean envs, each with the faults of some real deployment."""

import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass

import envharness as eh

from . import agents

WITH_SOLVER = "benchmarks.held_out.envs:WithSolver"
WITHOUT_SOLVER = "benchmarks.held_out.envs:WithoutSolver"


class Production(eh.Layer):
    """A layer whose `serve` answers each action, with chance from the task and the seed."""

    def reset(self, task=None, seed=0):
        self._shown = super().reset(task, seed)
        self._rng = random.Random(f"{type(self).__name__}/{self.inner.task}/{seed}")
        self._down_for = 0
        return self._shown

    def step(self, action):
        step = self.serve(eh.Action.of(action))
        self._shown = step.observation
        return step

    def observe(self):
        return self._shown

    def serve(self, action):
        raise NotImplementedError

    def chance(self, probability):
        return self._rng.random() < probability

    def is_down(self, rate, shortest, longest):
        """Say whether this call falls in an outage. One begins at the given rate."""
        if not self._down_for and self.chance(rate):
            self._down_for = self._rng.randint(shortest, longest)
        if not self._down_for:
            return False
        self._down_for -= 1
        return True

    def request_id(self):
        return f"{self._rng.getrandbits(32):08x}"

    def drop(self, text, refused=True):
        """Answer without passing the action on."""
        observation = self.inner.observe().model_copy(update={"text": text})
        return eh.Step(observation=observation, refused=refused, truncated=self.count_step())

    def reword(self, step, text, refused=False):
        """Replace the reply to an action that was carried out, unless it failed or was the last."""
        if step.refused or step.terminated:
            return step
        observation = step.observation.model_copy(update={"text": text})
        return step.model_copy(update={"observation": observation, "refused": refused})


class BusyDatabase(Production):
    """Inserts deadlock or time out after committing, and the legacy pool runs dry."""

    def serve(self, action):
        if action.name == "read_legacy" and self.chance(0.07):
            waited = self._rng.randint(5000, 5400)
            return self.drop(f"Error: no free connection in pool crm-ro after {waited} ms.")
        if action.name == "insert":
            if self.chance(0.07):
                process = self._rng.randint(2000, 32000)
                return self.drop(f"Error: deadlock detected; process {process} was rolled back.")
            if self.chance(0.13):
                text = f"Error: 504 Gateway Timeout (request {self.request_id()})."
                return self.reword(self.inner.step(action), text, refused=True)
        return self.inner.step(action)


class OldLedgerHost(Production):
    """The books go offline in bursts, and filings are refused while the register is locked."""

    def serve(self, action):
        if action.name in ("read_invoices", "read_ledger") and self.is_down(0.035, 2, 4):
            return self.drop("Error: ERP-0503 the archive is being reindexed.")
        if action.name == "file_finding" and self.chance(0.22):
            session = self._rng.randint(100, 999)
            return self.drop(f"Error: the register is locked by session {session}.")
        return self.inner.step(action)


class WornRobot(Production):
    """The gripper slips, the base stalls in bursts, and some replies are worded otherwise."""

    def serve(self, action):
        verb = action.text.partition(" ")[0]
        if verb == "go" and self.is_down(0.12, 1, 3):
            return self.drop(f"Navigation aborted: planner timeout (code {self.request_id()[:4]}).")
        if verb == "take" and self.chance(0.4):
            return self.drop("The gripper closes on nothing.")
        if verb in ("put", "move") and self.chance(0.45):
            return self.drop("Nothing happens.")
        step = self.inner.step(action)
        if verb == "close":
            return self.reword(step, step.observation.text.replace("You close", "You shut"))
        return step


class VoucherGateway(Production):
    """One time-out text hides both outcomes of a write, and any call can meet an outage."""

    def serve(self, action):
        if action.name != "close_case" and self.is_down(0.06, 2, 3):
            return self.drop("Error: 503 no healthy upstream")
        if action.name == "issue_voucher" and self.chance(0.25):
            text = f"Error: payments-api timed out after 30s [trace={self.request_id()}]"
            if self.chance(0.35):
                return self.drop(text)
            return self.reword(self.inner.step(action), text, refused=True)
        return self.inner.step(action)


class QuietQueue(Production):
    """Nothing is ever reported as an error: pages come back empty, and queued writes get lost."""

    def serve(self, action):
        if action.name == "list_passengers" and self.chance(0.12):
            return self.drop("", refused=False)
        if action.name == "issue_voucher" and self.chance(0.22):
            text = json.dumps({"status": "accepted", "job": self._rng.randint(40000, 49999)})
            if self.chance(0.45):
                return self.drop(text, refused=False)
            return self.reword(self.inner.step(action), text)
        return self.inner.step(action)


class FieldKit(Production):
    """Some cans never reach the soil, and the probe drops out or answers in a terse format."""

    def serve(self, action):
        if action.text == "water bed" and self.inner.state()["at"] and self.chance(0.13):
            return self.drop(f"You pour a can over {self.inner.state()['at']}.", refused=False)
        if action.text == "probe soil" and self.chance(0.12):
            return self.drop(f"Probe error E{self._rng.randint(10, 19)}: no contact.")
        step = self.inner.step(action)
        reading = re.fullmatch(r"The probe in (bed \d) reads (\d+)%\.", step.observation.text)
        if reading and self.chance(0.2):
            return self.reword(step, f"Moisture {reading[2]} percent ({reading[1]}).")
        return step


@dataclass(frozen=True)
class Case:
    """A production env, the agent whose logs are given, and another to test on."""

    name: str
    env: str
    build: Callable[[], eh.Env]
    logged_agent: str | type
    other_agent: str | type


def _case(name, env, layer, logged_agent, other_agent):
    return Case(name, env, lambda: layer(eh.make(env)), logged_agent, other_agent)


PRODUCTIONS = [
    _case(
        "busy_database",
        "migration",
        BusyDatabase,
        "scripted:blind_retry=0.2",
        "scripted:early_stop=0.08,skipped_page=0.05",
    ),
    _case(
        "old_ledger_host",
        "audit",
        OldLedgerHost,
        "scripted:ignored_error=0.35",
        "scripted:loop=0.15",
    ),
    _case("worn_robot", "alfworld", WornRobot, "scripted:loop=0.2", agents.HastyHousekeeper),
    _case(
        "voucher_gateway",
        WITH_SOLVER,
        VoucherGateway,
        agents.ResendingClerk,
        agents.ImpatientClerk,
    ),
    _case("quiet_queue", WITH_SOLVER, QuietQueue, agents.GullibleClerk, agents.ResendingClerk),
    _case("field_kit", WITHOUT_SOLVER, FieldKit, agents.CountingGardener, agents.LiteralGardener),
]
