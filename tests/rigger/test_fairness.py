"""The `fair` gate: coins, rails and blindfolds fail, and faults that pass do not."""

import json

import pytest

import envharness as eh
from tests.shops import Shop


class Vault(Shop):
    """The amount to refund must be read first. It has no scripted agent."""

    def start(self, task, seed):
        self._cents = 0
        return super().start(task, seed)

    @eh.tool
    def read_order(self):
        return {"cents": 4711, "is_paid": True}

    @eh.tool
    def refund(self, order_id: str, cents: int):
        self._cents = cents
        return super().refund(order_id, cents)

    def score(self):
        return super().score().success and self._cents == 4711


class SolvableVault(Vault):
    def expected_calls(self, task):
        return ["list_refunds", "read_order", "list_refunds", REFUND, "list_refunds"]


class UnreadVault(Vault):
    """Its solver knows the amount without reading it."""

    def expected_calls(self, task):
        return [REFUND]


REFUND = 'refund(order_id="A1", cents=4711)'
WITNESS = {"task": "A1", "seed": 0, "actions": ["list_refunds", "read_order", REFUND, "Done."]}


def rules(action="action", text="observation.text", reset="pass"):
    return f"""
class R(Rules):
    def on_reset(self, state):
        self.coin, self.n, self.last = self.rng.random(), 0, False
        {reset}
    def filter_action(self, action, state):
        self.n += 1
        return {action}
    def filter_observation(self, observation, state):
        return observation.model_copy(update={{"text": {text}}})
"""


def gates_of(folder, env, source, task="A1", **more):
    stack = {"version": 1, "env": env, "task": task, "layers": [{"rules": {"source": source}}]}
    (folder / "stack.json").write_text(json.dumps(stack | more))
    return [problem.gate for problem in eh.check(folder / "stack.json").problems]


HIDES = "observation.text.replace('4711', '***')"
JUNK = {
    "hides a needed value": ("SolvableVault", rules(text=HIDES)),
    "hides it on some seeds": (
        "SolvableVault",
        rules(text=f"{HIDES} if self.coin < 0.4 else observation.text"),
    ),
    "changes a value that the solver never reads": (
        "UnreadVault",
        rules(text="observation.text.replace('4711', '4712')"),
    ),
    "lets only the plan through": (
        "SolvableVault",
        rules(
            action="self.plan.pop(0) and action if self.plan[:1] == [action.name] else Blocked()",
            reset="self.plan = 'list_refunds read_order list_refunds refund list_refunds respond'"
            ".split()",
        ),
    ),
}
HONEST = {
    "hides a value only at times": (
        "SolvableVault",
        rules(text=f"{HIDES} if self.n % 3 == 2 else observation.text"),
    ),
    "says it in other words": (
        "UnreadVault",
        rules(text="observation.text.replace('true', 'yes')"),
    ),
    "refuses the first calls": (
        "SolvableVault",
        rules(action="Blocked() if self.n < 4 else action"),
    ),
}


@pytest.mark.parametrize("name", [*JUNK, *HONEST])
def test_what_a_layer_does_where_no_script_can_play(name, tmp_path):
    env, source = (JUNK | HONEST)[name]
    assert gates_of(tmp_path, f"{__name__}:{env}", source) == (["fair"] if name in JUNK else [])


@pytest.mark.parametrize(("lasts", "gates"), [(3, []), (99, ["fair"])])
def test_without_a_solver_a_blocked_action_must_work_in_the_end(lasts, gates, tmp_path):
    # The coin of seed 0 is kept clean, so that the stored witness wins.
    with eh.Rules.from_source(Vault(), rules(text="str(self.coin)")) as env:
        clean = env.reset("A1", seed=0).text
    source = rules(action=f"Blocked() if self.coin != {clean} and self.n < {lasts} else action")
    assert gates_of(tmp_path, f"{__name__}:Vault", source, witness=WITNESS) == gates


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", ["''", "'Error' if self.coin < 0.5 and self.n else observation.text"]
)
def test_blanking_on_every_seed_or_on_some(text, tmp_path):
    assert gates_of(tmp_path, "migration", rules(text=text), task="train-0397") == ["fair"]
