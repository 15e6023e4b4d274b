"""The `tools` study: a small tool env, its scripted teacher, and its faults in production."""

import random
import re

import envharness as eh

DONE = {"refund": "refunded", "ship": "shipped", "cancel": "cancelled"}
TASKS = {"train": range(2000), "test": range(2000, 2200)}
TIMED_OUT = "Error: the request timed out."


class Orders(eh.ToolEnv):
    """Two to four orders each need one thing done to them, exactly once."""

    max_steps = 24

    def __init__(self, split="train"):
        self.split = split

    def tasks(self):
        return [str(number) for number in TASKS[self.split]]

    def start(self, task, seed):
        rng = random.Random(task)
        orders = rng.sample(range(10, 50), rng.randint(2, 4))
        self._wanted = {order: rng.choice(list(DONE)) for order in orders}
        self.done = {order: [] for order in orders}
        return "Please " + ", ".join(f"{verb} order {n}" for n, verb in self._wanted.items()) + "."

    def _write(self, verb, order):
        self._record_of(order).append(verb)
        return f"Order {order} {DONE[verb]}."

    def _record_of(self, order):
        if order not in self.done:
            raise eh.ToolError(f"there is no order {order}.")
        return self.done[order]

    @eh.tool
    def refund(self, order: int) -> str:
        """Refund an order."""
        return self._write("refund", order)

    @eh.tool
    def ship(self, order: int) -> str:
        """Ship an order."""
        return self._write("ship", order)

    @eh.tool
    def cancel(self, order: int) -> str:
        """Cancel an order."""
        return self._write("cancel", order)

    @eh.tool
    def status(self, order: int) -> str:
        """Say what was last done to an order."""
        record = self._record_of(order)
        return f"Order {order} is {DONE[record[-1]] if record else 'open'}."

    def expected_calls(self, task):
        return [f"{verb}(order={order})" for order, verb in self._wanted.items()]

    def score(self):
        return eh.Score(success=self.done == {n: [verb] for n, verb in self._wanted.items()})


def teacher(episode):
    """Now and then it botches a call, or looks an order up. It has never met a fault."""
    rng = random.Random(episode.seed)
    for verb, number in re.findall(r"(\w+) order (\d+)", episode.goal):
        is_open = True
        while is_open:
            # A refused call is not taught, but what follows it is.
            slips = [(verb, {"id": int(number)}), (verb, {"order": f"#{number}"}), (verb, {})]
            slips.append((f"{verb}_order", {"order": int(number)}))
            name, arguments = (
                rng.choice(slips) if rng.random() < 0.3 else (verb, {"order": int(number)})
            )
            is_open = episode.call(name, **arguments).startswith("Error")
            if rng.random() < 0.3:
                episode.call("status", order=int(number))
    return "Done."


class Production(eh.Rules):
    """Four writes in ten time out, and half of those land. One read in ten is turned away."""

    def filter_action(self, action, state):
        self.is_lost = False
        if action.name == "status" and self.rng.random() < 0.1:
            return eh.Blocked("Error: too many requests.")
        if action.name in DONE and self.rng.random() < 0.4:
            self.is_lost = self.rng.random() < 0.5
            return action if self.is_lost else eh.Blocked(TIMED_OUT)
        return action

    def modify_transition(self, action, step, state):
        if not self.is_lost:
            return step
        seen = step.observation.model_copy(update={"text": TIMED_OUT})
        return step.model_copy(update={"observation": seen, "refused": True})
