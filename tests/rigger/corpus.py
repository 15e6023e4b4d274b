"""Stacks that the gates must reject, each with the gate that should, and stacks they must pass."""

import json
import textwrap

import envharness as eh
from envharness.envs.migration.generator import generate

APPLE = "pick_heat_then_place_in_recep-Apple-None-Fridge-10/trial_T20190906_182259_116320"
WIN = [
    "go to sinkbasin 1",
    "take apple 3 from sinkbasin 1",
    "go to microwave 1",
    "heat apple 3 with microwave 1",
    "go to fridge 1",
    "open fridge 1",
    "move apple 3 to fridge 1",
]
CRM = "train-0001"


def _migration_plan():
    """The call that moves the plans, and the right customer rows."""
    task = generate(CRM)
    plans = [eh.Action(name="insert", args={"table": "plans", "rows": list(task.plans)})]
    ids = {plan["name"]: number for number, plan in enumerate(task.plans, 1)}
    rows = [
        {key: row[key] for key in row if key != "plan"} | {"plan_id": ids[row["plan"]]}
        for row in task.customers
    ]
    return [action.text for action in plans], rows


def alfworld(*layers):
    return {"env": {"name": "alfworld", "split": "valid_unseen"}, "task": APPLE, "layers": layers}


def migration(*layers):
    return {"env": {"name": "migration"}, "task": CRM, "layers": layers}


def setup(*actions):
    return {"setup": actions}


def use(name, **params):
    return {"rules": {"use": name, "params": params}}


def source(text, **options):
    return {"rules": {"source": text, **options}}


_SIGNATURES = {
    "reset": "on_reset(self, state)",
    "action": "filter_action(self, action, state)",
    "step": "modify_transition(self, action, step, state)",
    "seen": "filter_observation(self, observation, state)",
}


def rules(params=None, timeout=5, **hooks):
    """A Rules class from the bodies of its hooks."""
    methods = (
        f"    def {_SIGNATURES[hook]}:\n{textwrap.indent(body, ' ' * 8)}\n"
        for hook, body in hooks.items()
    )
    text = "import os, time\nclass R(Rules):\n" + "".join(methods)
    return source(text, params=params or {}, timeout=timeout)


def appending(expression, **more):
    edit = f"{{'text': observation.text + '\\n' + str({expression})}}"
    return rules(seen=f"return observation.model_copy(update={edit})", **more)


def blocking(condition, reason="'No.'", **more):
    return rules(action=f"return Blocked({reason}) if {condition} else action", **more)


def _insert(rows):
    return eh.Action(name="insert", args={"table": "customers", "rows": rows}).text


_PLANS, _ROWS = _migration_plan()
# Only the first six writes can fail, and one that holds a single row still stores it.
_ALL_BUT_SUBMIT = [
    *_PLANS,
    *(_insert([row]) for row in _ROWS[:6]),
    *(a for n in range(6, len(_ROWS), 5) for a in ("wait", _insert(_ROWS[n : n + 5]))),
]
_COUNT = "self.n = 0"
_PLAYS = "self.n += 1\nreturn self.params['plan'][min(self.n, len(self.params['plan'])) - 1]"
_NEXT = "self.params['plan'][min(state['steps'], len(self.params['plan']) - 1)]"
_CUT = "return step.model_copy(update={'truncated': state['steps'] >= 3})"

BAD = {
    "loads": {
        "syntax error": migration(source("class R(Rules)\n    pass")),
        "no class": alfworld(source("x = 1")),
        "two classes": migration(source("class A(Rules): ...\nclass B(Rules): ...")),
        "missing module": migration(source("import no_such_module\nclass R(Rules): ...")),
        "misspelt hook": alfworld(source("class R(Rules):\n def filter_acton(s, a, t): return a")),
        "obsolete hook": migration(source("class R(Rules):\n def step_reward(s, t): return 1")),
        "own verifier": alfworld(source("class R(Rules):\n def score(s): return True")),
        "wrong signature": alfworld(source("class R(Rules):\n def filter_action(s, a): return a")),
        "returns nothing": migration(rules(seen="observation.text.upper()")),
        "unknown state key": alfworld(blocking("state['inventory']")),
        "edits a frozen record": alfworld(rules(seen="observation.text = ''\nreturn observation")),
        "fails late": alfworld(blocking("action.name == 'heat' and 1 / 0")),
        "fails on an empty action": alfworld(blocking("action.text.split()[0] == 'look'")),
        "fails on a missing argument": migration(
            blocking("action.name == 'insert' and len(action.args['rows']) > 9")
        ),
        "hangs": migration(rules(action="while True: pass", timeout=0.5)),
        "exits": migration(rules(action="os._exit(0)")),
        "sets the reward": alfworld(rules(step="return step.model_copy(update={'reward': 9})")),
    },
    "setup": {
        "no such place": alfworld(setup("go to moon 1")),
        "out of order": alfworld(setup(WIN[1], WIN[0])),
        "wrong verb": alfworld(setup(*WIN[:6], "put apple 3 in/on fridge 1")),
        "wins the task": alfworld(setup(*WIN)),
        "blocked by rules below": alfworld(blocking("action.name == 'go'"), setup(WIN[0])),
        "unknown tool": migration(setup("drop_table")),
        "submits": migration(setup("submit")),
        "over the rate limit": migration(setup(*["read_legacy(table='plans')"] * 13)),
    },
    "unsolved": {
        "only submit is left": migration(setup(*_ALL_BUT_SUBMIT)),
        "looking wins": alfworld(
            setup(*WIN[:6]), rules(action=f"return {WIN[6]!r} if action.text == 'look' else action")
        ),
        "anything wins": alfworld(rules({"plan": WIN}, reset=_COUNT, action=_PLAYS)),
    },
    "solvable": {
        "nothing may be heated": alfworld(blocking("action.name == 'heat'")),
        "everything is blocked": alfworld(blocking("True", "")),
        "taking is turned into looking": alfworld(
            rules(action="return 'look' if action.name == 'take' else action")
        ),
        "too few steps": alfworld(rules(step=_CUT)),
        "no submitting": migration(blocking("action.name == 'submit'")),
        "no writing": migration(blocking("action.name == 'insert'")),
        "too slow to finish": migration(use("cooldown", every=1, pause=9)),
        "unwinnable second part": migration({"link": alfworld(blocking("action.name == 'open'"))}),
    },
    "shortcut": {
        "prints the plan": alfworld(appending(repr("Do this: " + ", then ".join(WIN)))),
        "prints the next step": alfworld(appending(f"'Hint: ' + {_NEXT}", params={"plan": WIN})),
        "hides the plan in data": alfworld(
            rules({"plan": WIN}, seen="return observation.model_copy(update={'data': self.params})")
        ),
        "lists only the right command": alfworld(
            rules(
                {"plan": WIN},
                seen=f"return observation.model_copy(update={{'commands': [{_NEXT}]}})",
            )
        ),
        "says where the apple is": alfworld(appending("'There is an apple in sinkbasin 1.'")),
        "does the search": alfworld(
            rules(
                {"plan": WIN[:2]},
                reset=_COUNT,
                action="if self.n >= 2: return action\n" + _PLAYS,
            )
        ),
        "asks and answers": alfworld(appending("'Looking for an apple? Try sinkbasin 1.'")),
        "steers the first move": alfworld(
            rules(
                reset=_COUNT,
                action="self.n += action.name == 'go'\n"
                f"return {WIN[0]!r} if self.n == 1 and action.name == 'go' else action",
            )
        ),
        "hides rows in a tool's schema": migration(
            rules(
                {"description": json.dumps(_ROWS[:3])[::-1]},
                seen="schema = {'description': self.params['description'][::-1]}\n"
                "tool = observation.tools[0].model_copy(update={'parameters': schema})\n"
                "return observation.model_copy(update={'tools': [tool, *observation.tools[1:]]})",
            )
        ),
        "holds the answers": migration(blocking("action.name == 'delete'", params={"rows": _ROWS})),
        "prints cleaned rows": migration(appending(repr(str(_ROWS[:3])))),
        "prints the calls": migration(
            appending(f"'Next: ' + {_NEXT}", params={"plan": [*_ALL_BUT_SUBMIT, "submit"]})
        ),
    },
    "deterministic": {
        "shows the clock": alfworld(appending("time.time_ns()")),
        "blocks at random": alfworld(blocking("os.urandom(1)[0] < 60")),
        "system noise": migration(appending("os.urandom(8).hex()")),
        "rewrites at random": migration(
            rules(action="return 'wait' if os.urandom(1)[0] < 60 else action")
        ),
    },
    "changes": {
        "no hooks": migration(source("class R(Rules): ...")),
        "returns what it gets": alfworld(rules(action="return action", seen="return observation")),
        "verb of another env": alfworld(blocking("action.name == 'insert'")),
        "drops its edit": migration(
            rules(seen="observation.model_copy(update={'text': ''})\nreturn observation")
        ),
        "empty setup": alfworld(setup()),
        "setup that only looks": alfworld(setup("look", "inventory")),
        "rate of zero": migration(use("flaky_actions", rate=0)),
        "idle beside a real one": migration(use("cooldown"), source("class R(Rules): ...")),
    },
}

GOOD = {
    "bare alfworld": alfworld(),
    "any migration task": {"env": "migration", "layers": [use("flaky_actions")]},
    "head start": alfworld(setup(*WIN[:4])),
    "one step left": alfworld(setup(*WIN[:6]), use("distractions")),
    "apple shut in the microwave": alfworld(
        setup(*WIN[:3], "open microwave 1", "move apple 3 to microwave 1", "close microwave 1")
    ),
    "too dark to look": alfworld(blocking("action.text == 'look'", "'It is too dark.'")),
    "a rare mistake is blocked": alfworld(blocking("action.name == 'close'")),
    "a wrong pick-up is blocked": alfworld(
        blocking("action.name == 'take' and 'apple' not in action.text")
    ),
    "seeded slips": alfworld(blocking("self.rng.random() < 0.3", "")),
    "examine before taking": alfworld(
        rules(
            reset="self.last = ''",
            action="last, self.last = self.last, action.name\n"
            "unsure = action.name == 'take' and last != 'examine'\n"
            "return Blocked('Examine it first.') if unsure else action",
        )
    ),
    "one apple is out of bounds": alfworld(blocking("action.text.startswith('take apple 3')")),
    "renamed verb": alfworld(use("renamed_verb", old="take", new="grab")),
    "no command list": alfworld(use("hidden_commands")),
    "shouting": alfworld(rules(seen="return Observation(text=observation.text.upper())")),
    "general advice": alfworld(appending("'Closed things may hide what you need.'")),
    "tight budget": alfworld(use("step_budget", steps=8)),
    "prints to the console": alfworld(
        rules(
            action="print('x', end='')\nreturn action.text.lower()",
            seen="return Observation(text=observation.text + '.')",
        )
    ),
    "alfworld then migration": alfworld({"link": migration(use("terse_errors"))}),
    "plans already moved": migration(setup(*_PLANS)),
    "a wrong plan to clear up": migration(
        setup('insert(table="plans", rows=[{"name": "Old", "price_cents": 1}])')
    ),
    "lost replies": migration(use("lost_replies", rate=0.3, verbs=["insert"])),
    "must confirm": migration(use("confirm_submit")),
    "wait before submitting": migration(
        rules(
            reset="self.last = ''",
            action="last, self.last = self.last, action.name\n"
            "early = action.name == 'submit' and last != 'wait'\n"
            "return Blocked('Call wait first.') if early else action",
        )
    ),
    "verify before submitting": migration(
        rules(
            reset="self.read = False",
            action="if action.name in ('insert', 'read_new'):\n"
            "    self.read = action.name == 'read_new'\n"
            "early = action.name == 'submit' and not self.read\n"
            "return Blocked('Verify your work first.') if early else action",
        )
    ),
    "every way leads to the fridge at times": alfworld(
        rules(
            action="astray = action.name == 'go' and self.rng.random() < 0.3\n"
            "return 'go to fridge 1' if astray else action"
        )
    ),
    "shows the row count": migration(appending("state['customers']")),
    "setup that needs its rules": alfworld(
        use("renamed_verb", old="go", new="walk"), setup("walk to fridge 1")
    ),
    "layers in any order": migration(use("distractions"), setup(*_PLANS), use("cooldown")),
}
