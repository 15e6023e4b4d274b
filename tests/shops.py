"""Small tool envs, and agents for them that are programs. None of the agents is an LLM."""

import random
import re

import envharness as eh


class Shop(eh.ToolEnv):
    def tasks(self):
        return ["A1", "A2", "A3", "A4"]

    def start(self, task, seed):
        self.order, self.refunds = task, []
        return f"Refund order {task}, once."

    @eh.tool
    def refund(self, order_id: str, cents: int) -> str:
        """Refund an order."""
        if order_id not in self.tasks():
            raise eh.ToolError(f"there is no order {order_id}.")
        self.refunds.append(order_id)
        return "Refunded."

    @eh.tool
    def list_refunds(self):
        """List the refunds so far."""
        return self.refunds

    def score(self):
        return eh.Score(success=self.refunds == [self.order])


class BigShop(Shop):
    def tasks(self):
        return [f"A{number}" for number in range(10)]


class SolvableShop(Shop):
    def expected_calls(self, task):
        return ["list_refunds", f'refund(order_id="{task}", cents=500)', "list_refunds"]


class Desk(Shop):
    """The order's number comes only in the user's second line."""

    system_prompt = "Ask for the order before you refund it."

    def start(self, task, seed):
        super().start(task, seed)
        return eh.ScriptedUser(["I want a refund.", f"It is order {task}."])

    def expected_calls(self, task):
        return [eh.Action.say("Which order?"), f'refund(order_id="{task}", cents=500)']


class ModelDesk(Desk):
    def __init__(self, api_base, store, model="openai/canned"):
        self.model, self.api_base, self.store = model, api_base, store

    def start(self, task, seed):
        super().start(task, seed)
        settings = eh.ModelSettings(api_base=self.api_base, price=(1000, 0), retries=0)
        wish = f"You want order {task} refunded."
        return eh.ModelUser(self.model, wish, seed=seed, settings=settings, store=self.store)


def order_in(text):
    return re.search(r"A\d", text)[0]


def refunder(episode):
    episode.call("refund", order_id=order_in(episode.goal), cents=500)


def clerk(episode):
    order = order_in(episode.say("Sure. Could you give me your order's number?"))
    episode.call("refund", order_id=order, cents=500)
    return "It is refunded."


def careless(episode):
    """After an error it may send the refund again without a look, unless a skill warns it."""
    rng, order = random.Random(episode.seed), order_in(episode.goal)
    while episode.call("refund", order_id=order, cents=500).startswith("Error"):
        looks = episode.skills or rng.random() < 0.2
        if looks and order in episode.call("list_refunds"):
            return
