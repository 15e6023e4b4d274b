"""The production fault sets that `mirror` was developed on. No agent here is an LLM."""

import json
import random
import re
from collections.abc import Callable
from typing import NamedTuple

import envharness as eh


class Bank(eh.ToolEnv):
    """Pay some bills, each once, and set a note. The opening does not hold the task's id."""

    max_steps = 24

    def tasks(self):
        return [f"bank-{number}" for number in range(120)]

    def start(self, task, seed):
        rng = random.Random(task)
        self.customer = f"C{1000 + int(task[5:])}"
        count = rng.randint(1, 3)
        self.bills = {f"B-{n}": rng.randint(5, 900) for n in rng.sample(range(100, 999), count)}
        self.payments, self.note = [], ""
        return f"Pay every bill of customer {self.customer}, and set the note to paid."

    @eh.tool
    def list_bills(self, customer: str):
        """List a customer's bills."""
        if customer != self.customer:
            raise eh.ToolError(f"there is no customer {customer}.")
        return {"bills": [{"bill": bill, "cents": cents} for bill, cents in self.bills.items()]}

    @eh.tool
    def pay(self, bill: str, cents: int):
        """Pay a bill."""
        if bill not in self.bills:
            raise eh.ToolError(f"there is no bill {bill}.")
        self.payments.append(bill)
        return f"Paid {cents} cents for {bill}."

    @eh.tool
    def list_payments(self):
        """List the bills that were paid."""
        return {"paid": self.payments}

    @eh.tool
    def set_note(self, note: str):
        """Set the account's note."""
        self.note = note
        return "Saved."

    def score(self):
        return sorted(self.payments) == sorted(self.bills) and self.note == "paid"


def payer(tries, checks, verifies):
    """`checks`: how often it looks before it pays again. `verifies`: before it ends."""

    def play(episode):
        rng = random.Random(episode.seed)
        customer = re.search(r"C\d+", episode.goal)[0]

        def ask(tool, sign, **arguments):
            for _ in range(tries):
                if re.search(sign, reply := episode.call(tool, **arguments)):
                    return reply
            return ""

        if rng.random() < 0.1:
            episode.call("list_bills", customer=customer.lower())
        listing = ask("list_bills", r"\]\}", customer=customer)
        bills = re.findall(r'"(B-\d+)", "\w+": (\d+)', listing)
        for bill, cents in bills:
            for _ in range(tries):
                if re.search("Paid|settled", episode.call("pay", bill=bill, cents=int(cents))):
                    break
                if rng.random() < checks and bill in ask("list_payments", "paid"):
                    break
        if rng.random() < verifies and (paid := ask("list_payments", "paid")):
            for bill, cents in bills:
                if bill not in paid:
                    episode.call("pay", bill=bill, cents=int(cents))
        ask("set_note", "Saved", note="paid")

    return play


class Production(eh.Layer):
    """`behave(layer, action)` gives each step, by `run`, `fail` or `lose`."""

    def __init__(self, env, behave):
        super().__init__(env)
        self.behave = behave

    def reset(self, task=None, seed=0):
        self.rng, self.left, self.replies = random.Random(f"production {seed}"), 0, {}
        self.is_bad_day = self.rng.random() < 0.25
        return super().reset(task, seed)

    def step(self, action):
        return self.run(action) if action.message is not None else self.behave(self, action)

    def chance(self, rate):
        return self.rng.random() < rate

    def run(self, action, edit=lambda text: text):
        step = self.inner.step(action)
        seen = step.observation.model_copy(update={"text": edit(step.observation.text)})
        return step.model_copy(update={"observation": seen})

    def fail(self, text):
        seen = self.inner.observe().model_copy(update={"text": text})
        return eh.Step(observation=seen, refused=True, truncated=self.count_step())

    def lose(self, action, text, lands):
        return self.run(action, lambda _: text) if self.chance(lands) else self.fail(text)


def time_outs(p, action):
    request = f"{p.rng.getrandbits(32):08x}"
    if action.name in ("pay", "set_note") and p.chance(0.25):
        waited = p.rng.randint(3000, 9000)
        return p.lose(action, f"Error: timed out after {waited}ms (request {request})", 0.6)
    if action.name == "list_bills" and p.chance(0.15):
        return p.fail("")
    return p.run(action)


def outages(p, action):
    if not p.left and p.chance(0.12):
        p.left = p.rng.choice([2, 3, 3, 4])
    if p.left:
        p.left -= 1
        return p.fail(json.dumps({"error": "upstream unavailable", "tool": action.name}))
    return p.run(action)


def silent_and_reworded(p, action):
    def reword(text):
        text = re.sub(r"Paid (\d+) cents for (\S+)\.", r"Bill \2 settled: \1", text)
        return text.replace('"cents"', '"amount"')

    if action.name == "pay" and p.chance(0.2):
        return p.fail(f"Bill {action.args['bill']} settled: {action.args['cents']}")
    return p.run(action, reword)


def stale_cut_and_large(p, action):
    if action.name == "pay" and action.args["cents"] > 600 and p.chance(0.6):
        return p.lose(action, f"Held for review: {action.args['bill']}", 1.0)
    if action.name == "list_bills" and p.chance(0.3):
        return p.run(action, lambda text: text[:25] + "... [truncated]")
    if action.name == "set_note" and p.is_bad_day and p.chance(0.7):
        return p.fail("Error: the note store is read-only")
    return p.run(action)


def flaky_api(p, action):
    if action.name in ("insert", "file_finding") and p.chance(0.15):
        return p.lose(action, f"504 Gateway Timeout, trace {p.rng.getrandbits(24):06x}", 0.5)
    if action.name.startswith("read") and p.chance(0.08):
        return p.fail("Error: 503 Service Unavailable")
    return p.run(action)


def fumbles(p, action):
    if action.name in ("take", "open", "move") and p.chance(0.3):
        return p.fail("Nothing happens.")
    if action.name == "go" and p.chance(0.05):
        return p.fail(f"The robot is busy (job {p.rng.randint(1, 500)}).")
    return p.run(action)


class Practice(NamedTuple):
    name: str
    env: str
    build: Callable[[], eh.Env]
    logged_agent: object
    other_agent: object


def _practice(env, behave, logged_agent, other_agent):
    def build():
        return Production(eh.make(env), behave)

    return Practice(f"{env}, {behave.__name__}", env, build, logged_agent, other_agent)


eh.register("bank", Bank)
_HASTY, _CAREFUL = payer(tries=2, checks=0.3, verifies=0.2), payer(3, checks=0.8, verifies=0.7)
PRODUCTIONS = [
    _practice("bank", time_outs, _HASTY, _CAREFUL),
    _practice("bank", outages, _HASTY, _CAREFUL),
    _practice("bank", silent_and_reworded, _HASTY, _CAREFUL),
    _practice("bank", stale_cut_and_large, _HASTY, _CAREFUL),
    _practice("audit", flaky_api, "scripted:blind_retry=0.5", "scripted:ignored_error=0.4"),
    _practice("migration", flaky_api, "scripted:blind_retry=0.3", "scripted:ignored_error=0.3"),
    _practice("alfworld", fumbles, "scripted:loop=0.2", "scripted:loop=0.5,wrong_object=0.1"),
]
