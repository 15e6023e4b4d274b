"""Small envs for MCP clients to play."""

import envharness as eh


class Shop(eh.ToolEnv):
    system_prompt = "Refund only once."
    max_steps = 6

    def tasks(self):
        return ["A1", "A2"]

    def start(self, task, seed):
        self.order, self.refunds, self.is_open = task, [], False
        return f"Refund order {task}. Seed {seed}."

    @eh.tool
    def refund(self, order_id: str) -> str:
        """Refund an order."""
        self.refunds.append(order_id)
        return "Refunded."

    @eh.tool
    def unlock(self):
        self.is_open = True
        return "Unlocked."

    @eh.tool
    def crash(self):
        raise RuntimeError("The till broke, with password=hunter2hunter2")

    @eh.tool
    def leave(self):
        self.end_episode()
        return "Bye."

    def list_tools(self):
        return [tool for tool in super().list_tools() if tool.name != "leave" or self.is_open]

    def expected_calls(self, task):
        return [f'refund(order_id="{task}")']

    def score(self):
        return self.refunds == [self.order]


class Counter(Shop):
    def start(self, task, seed):
        super().start(task, seed)
        return eh.ScriptedUser(["I want a refund.", f"It is {task}."])


class Wordy(Shop):
    def start(self, task, seed):
        super().start(task, seed)
        return {"A1": "é" * 200_000, "A2": "a\0b"}[task]


class Hall(eh.Env):
    def reset(self, task=None, seed=0):
        self.place = 0
        return self.observe()

    def step(self, action):
        self.place += action.text == "go on"
        refused = action.text != "go on"
        return eh.Step(observation=self.observe(), refused=refused, terminated=self.place == 2)

    def observe(self):
        return eh.Observation(text=f"At {self.place}.", goal="Reach 2.", commands=["go on"])

    def score(self):
        return eh.Score(success=self.place == 2)
