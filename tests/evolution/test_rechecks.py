import pytest

import envharness as eh
from envharness.agents.baselines import ReplayAgent
from envharness.core.errors import SandboxError
from envharness.evolution.rescues import rescues

TIMED_OUT = "Timed out."


class Payroll(eh.ToolEnv):
    """Two accounts are each to be paid exactly once."""

    def tasks(self):
        return ["payday"]

    def start(self, task, seed):
        self.paid, self.stamps = {"a": 0, "b": 0}, 0
        return "Pay a and b."

    @eh.tool
    def stamp(self, account: str) -> str:
        """Its answer tells too, but it changes the env."""
        self.stamps += 1
        return f"Stamp {self.stamps}, on {self.paid[account]} payments."

    @eh.tool
    def weather(self) -> str:
        """Its answer tells nothing."""
        return "It rains."

    @eh.tool
    def pay(self, account: str, memo: str = "") -> str:
        """Pay an account."""
        self.paid[account] += 1
        return "Paid."

    @eh.tool
    def balance(self, account: str) -> str:
        """Count its payments."""
        return f"{self.paid[account]} payments."

    def score(self):
        return eh.Score(success=self.paid == {"a": 1, "b": 1})


class LandsUnseen(eh.Rules):
    """The first payment lands, but its reply is lost."""

    def on_reset(self, state):
        self.payments = 0

    def modify_transition(self, action, step, state):
        self.payments += action.name == "pay"
        if self.payments != 1 or action.name != "pay":
            return step
        seen = step.observation.model_copy(update={"text": TIMED_OUT})
        return step.model_copy(update={"observation": seen, "refused": True})


class NeverLands(LandsUnseen):
    def filter_action(self, action, state):
        self.payments += action.name == "pay"
        return eh.Blocked(TIMED_OUT) if self.payments == 1 and action.name == "pay" else action

    def modify_transition(self, action, step, state):
        return step


def pay(account):
    return eh.Action(name="pay", args={"account": account, "memo": "wages"})


CHECK = eh.Action(name="balance", args={"account": "a"})


def guides_for(layer, *plays):
    group = [eh.play(layer(Payroll()), ReplayAgent(calls)) for calls in plays]
    return rescues(lambda: layer(Payroll()), group)


ONCE, TWICE = [pay("a"), pay("b")], [pay("a"), pay("a"), pay("b")]


def test_a_call_that_landed_is_checked_by_the_tool_that_only_reads_and_is_not_repeated():
    guides = guides_for(LandsUnseen, TWICE)
    assert all(guide.actions == (pay("a"), CHECK, pay("b")) for guide in guides)
    assert len({guide.seed for guide in guides}) == len(guides) > 1


def test_a_call_that_did_not_land_gets_the_same_check_and_is_then_repeated():
    assert guides_for(NeverLands, ONCE)[0].actions == (pay("a"), CHECK, pay("a"), pay("b"))


def test_a_lucky_win_beside_a_loss_gets_the_check_too_but_no_win_alone():
    assert guides_for(LandsUnseen, [pay("a")], ONCE)[0].actions == (pay("a"), CHECK, pay("b"))
    assert not guides_for(LandsUnseen, ONCE, ONCE)


def test_slips_and_needless_checks_are_not_taught():
    slip, needless = eh.Action(name="pay"), eh.Action(name="balance", args={"account": "b"})
    [guide, *_] = guides_for(LandsUnseen, [pay("a"), CHECK, slip, pay("a"), pay("b"), needless])
    assert guide.actions == (pay("a"), CHECK, pay("b"))


def test_there_is_no_guide_if_the_agent_would_have_lost_anyway():
    assert not guides_for(LandsUnseen, [pay("a"), pay("a")])
    assert not guides_for(eh.Layer, TWICE)


def test_a_sandbox_that_fails_is_reported_and_not_taken_for_a_dead_end():
    def build():
        raise SandboxError("Docker is not running.")

    with pytest.raises(SandboxError):
        rescues(build, [eh.play(LandsUnseen(Payroll()), ReplayAgent(TWICE))])
