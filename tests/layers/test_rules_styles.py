"""Rules written as people and models write them."""

import pytest

import envharness as eh
from envharness.layers.source import execute_source
from tests.toys import Corridor

COUNTS = """
    def filter_action(self, action, state):
        self.n += 1
        return Blocked(str(self.n))
"""
SOURCES = {
    "init with no env": f"""
class R(Rules):
    def __init__(self):
        super().__init__()
        self.n = 0{COUNTS}""",
    "init with only params": f"""
class R(Rules):
    def __init__(self, start=5):
        self.n = start{COUNTS}""",
    "init that draws, without super": f"""
class R(Rules):
    def __init__(self, env, **params):
        self.n = self.params["start"] * self.rng.randrange(9){COUNTS}""",
    "dataclass": f"""
from dataclasses import dataclass
@dataclass
class R(Rules):
    start: int = 5
    n: int = 0{COUNTS}""",
    "indented, through eh": """
        class R(eh.Rules):
            def filter_action(self, action, state):
                return eh.Blocked("1")
    """,
    "a count under the env's name": """
class R(Rules):
    def on_reset(self, state):
        self.steps_taken, self.task = 0, "mine"
    def filter_action(self, action, state):
        self.steps_taken += self.task == "mine"
        return Blocked(str(self.steps_taken))""",
    "helpers reached indirectly": """
from functools import cached_property
def ask(rules):
    return rules.answer()
class R(Rules):
    @cached_property
    def one(self):
        return self.make_one()
    def make_one(self):
        return "1"
    def answer(self):
        return self.one
    def _filter_text(self, text): ...
    def filter_action(self, action, state):
        return Blocked(ask(self))""",
    "dispatch by name": """
class R(Rules):
    def on_right(self):
        return Blocked("1")
    def filter_action(self, action, state):
        return getattr(self, "on_" + action.name)()""",
}


def first_replies(env):
    with env:
        return [env.reset() and env.step("right").observation.text for _ in range(2)]


@pytest.mark.parametrize("name", SOURCES)
def test_source_in_any_style_plays(name):
    params = {"start": 0} if "start" in SOURCES[name] else {}
    assert (
        first_replies(eh.Rules.from_source(Corridor(), SOURCES[name], params=params)) == ["1"] * 2
    )


def test_a_misspelt_hook_is_found_beside_dispatch_by_name():
    source = SOURCES["dispatch by name"] + "\n    def filter_observations(self, o, s): ..."
    with pytest.raises(eh.RulesError, match="Did you mean filter_observation"):
        eh.Rules.from_source(Corridor(), source)


def test_your_own_class_is_told_to_take_the_env():
    with pytest.raises(eh.RulesError, match="must take `env` first"):
        execute_source(SOURCES["init with only params"])(Corridor())


def test_a_deque_on_the_class_starts_fresh():
    from collections import deque

    class Remembers(eh.Rules):
        recent = deque(maxlen=3)  # noqa: RUF012

        def filter_action(self, action, state):
            self.recent.append(action)
            return eh.Blocked(str(len(self.recent)))

    assert first_replies(Remembers(Corridor())) == ["1", "1"]


@pytest.mark.parametrize("name", ["steps_taken", "max_steps", "task"])
def test_a_hook_never_reads_a_false_default(name):
    class Reads(eh.Rules):
        def filter_action(self, action, state):
            return eh.Blocked(str(getattr(self, name)))

    with pytest.raises(eh.RulesError, match="read their `state` argument"):
        first_replies(Reads(Corridor()))
