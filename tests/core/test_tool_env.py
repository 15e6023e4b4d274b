"""`ToolEnv`: schemas, calls, state, snapshots and the solver."""

import dataclasses
import datetime
import enum
import json
import pickle
import sqlite3
from typing import Annotated, Literal

import dill
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

import envharness as eh
from envharness.agents.baselines import RandomAgent
from envharness.rollouts.jobs import pack
from tests.shops import Desk, Shop, SolvableShop

REFUND = 'refund(order_id="A1", cents=500)'


class Cabin(enum.Enum):
    ECONOMY = "economy"
    FIRST = "first"


class Passenger(BaseModel):
    name: str
    born: datetime.date


@dataclasses.dataclass
class Booking:
    passengers: list[Passenger]
    cabin: Cabin


class Airline(eh.ToolEnv):
    def start(self, task, seed):
        self.bookings, self.tags = [], {"b", "a", "c"}
        return "Book a flight."

    @eh.tool
    def book(
        self,
        passengers: list[Passenger],
        cabin: Cabin,
        bags: Annotated[int, Field(ge=0, le=3)] = 0,
        meal: Literal["fish", "none"] | None = None,
    ):
        """Book a flight.

        It is paid at once.

        Args:
            passengers: Who flies.
            bags: How many bags.
        """
        self.bookings.append(Booking(passengers, cabin))
        return self.bookings[-1]

    @eh.tool
    async def list_tags(self):
        return self.tags

    @eh.tool(name="close")
    def close_booking(self, name="", json=None):
        self.end_episode()

    def score(self):
        return bool(self.bookings)


def started(env, task=None):
    env.reset(task)
    return env


def with_tool(method, **members):
    basics = {"start": lambda self, task, seed: "Go.", "score": lambda self: False}
    return type("Own", (eh.ToolEnv,), {**basics, method.__name__: eh.tool(method), **members})()


@pytest.mark.parametrize("cls", [Shop, SolvableShop, Desk, Airline])
def test_it_keeps_the_rules_of_an_env(cls):
    eh.check_env(cls())


def test_the_schema_comes_from_the_signature_and_the_docstring():
    book, tags, close = Airline().reset().tools
    properties = book.parameters["properties"]
    assert book.description == "Book a flight.\n\nIt is paid at once."
    assert book.parameters["required"] == ["passengers", "cabin"]
    assert properties["passengers"]["description"] == "Who flies."
    assert properties["bags"] == {
        "type": "integer",
        "default": 0,
        "minimum": 0,
        "maximum": 3,
        "description": "How many bags.",
    }
    assert book.parameters["$defs"]["Cabin"]["enum"] == ["economy", "first"]
    assert tags.parameters == {"type": "object", "properties": {}, "required": []}
    assert (close.name, list(close.parameters["properties"])) == ("close", ["name", "json"])


def test_arguments_arrive_as_their_types_and_results_leave_as_json():
    env, people = started(Airline()), [{"name": "Zoë", "born": "2001-02-03"}]
    step = env.step(
        eh.Action(name="book", args={"passengers": people, "cabin": "first", "bags": 2.0})
    )
    assert env.bookings[0].passengers[0].born == datetime.date(2001, 2, 3)
    assert json.loads(step.observation.text) == {"passengers": people, "cabin": "first"}
    assert "Zoë" in step.observation.text
    assert env.step("list_tags").observation.text == '["a", "b", "c"]'


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        ('refund(order_id="A1")', "cents is missing"),
        ('refund(order_id="A1", cents="500")', "cents: Input should be a valid integer"),
        ('refund(order_id="A1", cents=true)', "cents: Input should be a valid integer"),
        ('refund(order_id="A1", cents=1.5)', "cents: Input should be a valid integer"),
        ('refund(order_id="A1", cents=NaN)', "not JSON data"),
        ('refund(order_id="A1", cents=5, self=1)', "there is no 'self'"),
        ('refund(order_id="B7", cents=5)', "there is no order B7."),
        ('refund(order_id="A1", cents', "there is no tool"),
        ('start(task="A2", seed=0)', "there is no tool 'start'"),
        ("score", "The tools are: refund, list_refunds."),
        ("", "that is no call"),
        (eh.Action(name="refund", text="refund({oops)"), "cannot read the arguments"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(action, reason):
    env = started(Shop())
    step = env.step(action)
    assert step.refused and not step.terminated and reason in step.observation.text
    assert env.refunds == []


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
KEYS = st.sampled_from(["passengers", "cabin", "bags", "meal", "self", "text", ""])


@given(st.sampled_from(["book", "close", "respond"]), st.dictionaries(KEYS, JSON), st.text())
def test_no_action_raises(name, args, text):
    for action in (eh.Action(name=name, args=args), text):
        assert isinstance(started(Airline()).step(action), eh.Step)


def test_a_random_agent_makes_calls_that_fit_the_schema():
    class Cabins(Airline):
        @eh.tool
        def book(self, cabin: Cabin, meal: str | None):
            self.bookings.append(cabin)

    episodes = [eh.play(Cabins(), RandomAgent(seed=seed)) for seed in range(20)]
    assert not any(turn.refused for episode in episodes for turn in episode.turns)
    assert any(episode.score.success for episode in episodes)


def test_any_other_exception_is_the_envs_error():
    def divide(self, by: int):
        return 1 / by

    episode = eh.play(with_tool(divide), lambda episode: episode.call("divide", by=0))
    assert (episode.error.source, episode.score) == ("env", None)
    assert "ZeroDivisionError" in episode.error.message


def test_a_tool_cannot_edit_the_recorded_action():
    def drain(self, items):
        items.clear()

    [turn] = eh.play(
        with_tool(drain), lambda episode: episode.call("drain", items=[1]) and None
    ).turns
    assert turn.action.args == {"items": [1]}


def test_a_message_ends_the_episode_and_the_score_can_read_it():
    env = started(Shop())
    env.step(REFUND)
    step = env.step("Sure, refund A1 is done (500 cents).")
    assert (step.terminated, step.refused, step.reward) == (True, False, 1.0)
    assert env.agent_messages() == ["Sure, refund A1 is done (500 cents)."]
    late = env.step(REFUND)
    assert late.refused and not late.reward and env.score().success


def test_a_message_may_begin_with_a_tools_name():
    assert started(Shop()).step("refund is on its way").terminated


def test_a_tool_can_end_the_episode():
    assert started(Airline()).step("close").terminated


def test_a_subclass_overrides_and_drops_tools():
    class Strict(Shop):
        list_refunds = None

        def refund(self, order_id: str):
            return "Never."

    env = Strict()
    [refund] = env.reset().tools
    assert list(refund.parameters["properties"]) == ["order_id"]
    assert env.step('refund(order_id="A1")').observation.text == "Never."


def test_an_env_may_use_any_plain_name_for_its_attributes():
    class Busy(Shop):
        def start(self, task, seed):
            self.user = self.tools = self.goal = self.task = self.messages = self.text = 7
            self.state = self._episode = {"x": 1}
            return super().start(task, seed)

    eh.check_env(Busy())


def takes_anything(self, **anything): ...
def takes_a_connection(self, connection: sqlite3.Connection): ...
def takes_the_unknown(self, thing: "Missing"): ...  # noqa: F821
def close(self): ...


@pytest.mark.parametrize(
    ("method", "problem"),
    [
        (takes_anything, r"Own.takes_anything: .*\*\*kwargs"),
        (takes_a_connection, "Own.takes_a_connection: .*Connection"),
        (takes_the_unknown, "Own.takes_the_unknown: .*Missing"),
        (close, r'@tool\(name="close"\)'),
    ],
)
def test_a_method_that_cannot_be_a_tool_is_named(method, problem):
    with pytest.raises(eh.InputError, match=problem):
        with_tool(method).reset()


def test_other_mistakes_explain_themselves():
    def look(self): ...

    with pytest.raises(eh.InputError, match="start returned None"):
        with_tool(look, start=lambda self, task, seed: None).reset()
    with pytest.raises(eh.InputError, match=r"score\(\) returned 0.5"):
        with_tool(look, score=lambda self: 0.5).score()
    with pytest.raises(eh.InputError, match="Unknown task 'B1'"):
        Shop().reset("B1")
    with pytest.raises(eh.InputError, match="Unknown task 'B1'"):
        eh.Setup(Shop(), []).reset("B1")
    with pytest.raises(eh.InputError, match="name="):
        eh.tool("look")


def test_the_state_is_what_the_tools_work_on():
    class Game(eh.ToolEnv):
        def start(self, task, seed):
            self.guesses, self.seen, self.wanted = [], {2, 1}, "read by the score alone"
            self._number, self.secret, self.atlas = 7, 7, ["x" * 100] * 2000
            self.lines, self.database = iter("ab"), sqlite3.connect(":memory:")
            return "Guess."

        @eh.tool
        def guess(self, number: int):
            self.guesses.append(number)
            return self._helper(), self.score().success

        def _helper(self):
            _ = self.seen, self._number, self.secret, self.atlas, self.database
            return next(self.lines)

        def score(self):
            return self.guesses == [self.wanted]

    env = started(Game())
    env.state()["guesses"].append("an edit")
    assert env.step("guess(number=3)").observation.text == '["a", false]'
    assert env.state() == {"guesses": [3], "seen": [1, 2]}
    with pytest.raises(eh.InputError, match=r"snapshot of Game\.database"):
        env.snapshot()


def test_a_snapshot_holds_the_conversation_and_can_be_restored_twice():
    env = started(Desk(), "A2")
    snapshot = env.snapshot()
    for _ in range(2):
        assert env.step("Which order?").observation.text == "It is order A2."
        env.step('refund(order_id="A2", cents=5)')
        assert env.score().success and env.steps_taken == 2
        env.restore(snapshot)
        assert not env.score().success and env.observe().text == "I want a refund."
    assert pickle.loads(pickle.dumps(env)).step("Which order?").observation.speaker == "user"


def test_only_expected_calls_give_a_solver():
    assert not isinstance(Shop(), eh.Solvable | eh.HasExpectation)
    env = started(Desk())
    assert isinstance(env, eh.Solvable)
    assert [action.text for action in env.expectation().actions] == [REFUND]


def test_the_solver_goes_on_from_wherever_the_agent_is():
    env = started(SolvableShop())
    assert [action.name for action in env.solve()] == [
        "list_refunds",
        "refund",
        "list_refunds",
        "respond",
    ]
    env.step('refund(cents=500, order_id="A1")')
    env.step("nonsense")
    for action in (plan := env.solve()):
        step = env.step(action)
    assert len(plan) == 3 and step.terminated and env.solve() == []
    env.reset()
    env.step("I give up.")
    assert env.solve() is None


def test_the_solver_tries_a_refused_call_once_more():
    class ExpectsARefusal(Shop):
        def expected_calls(self, task):
            return ['refund(order_id="B7", cents=1)', REFUND]

    env = started(ExpectsARefusal())
    steps = [env.step(env.solve()[0]) for _ in range(4)]
    assert [step.refused for step in steps] == [True, True, False, False]
    assert env.score().success


class TwoRefunds(SolvableShop):
    def expected_calls(self, task):
        return [REFUND, 'refund(order_id="A2", cents=1)', *["list_refunds"] * 5]

    def score(self):
        return self.refunds == ["A1", "A2"]


@pytest.mark.parametrize("cls", [TwoRefunds, Desk])
@pytest.mark.parametrize("name", ["flaky_actions", "lost_replies", "head_start", "more_tasks"])
def test_a_component_has_a_witness(cls, name, tmp_path):
    from envharness.layers.catalog import components_for, layers_of
    from envharness.layers.stack import spec_of, write_stack

    [component] = [each for each in components_for("migration") if each.name == name]
    layers = layers_of(component, env := started(cls()), 0.5)
    write_stack(spec_of(env).with_layers(layers), tmp_path / "stack.yaml")
    result = eh.check(tmp_path / "stack.yaml")
    assert layers and result.ok and result.witness.found_by == "solver", result.problems


class Ledger:
    """Someone's own class."""

    def __init__(self):
        self.open = {"A1": 5, "A2": 7}

    def refund(self, order_id: str):
        return self.open.pop(order_id)


class Wrapped(eh.ToolEnv, Ledger):
    refund = eh.tool(Ledger.refund)

    def start(self, task, seed):
        Ledger.__init__(self)
        return "Refund A1."

    def expected_calls(self, task):
        return ['refund(order_id="A1")']

    def score(self):
        return list(self.open) == ["A2"]


def test_a_wrapped_class_keeps_its_tools_in_a_worker_and_may_name_its_refusals():
    class Local(eh.ToolEnv, Ledger):
        refund, tool_errors = eh.tool(Ledger.refund), (KeyError,)
        start, score = Wrapped.start, Wrapped.score

    env = started(dill.loads(pack(Local))())
    assert env.step('refund(order_id="B")').observation.text == "Error: KeyError: 'B'"
    assert not vars(Ledger.refund)


def test_a_tool_that_raises_on_made_up_arguments_does_not_stop_the_gates():
    from envharness.layers.library import ComponentRules

    assert eh.check(ComponentRules(Wrapped(), "flaky_actions", {"rate": 0.5})).ok
    idle = eh.check(ComponentRules(Wrapped(), "flaky_actions", {"rate": 0}))
    assert [problem.gate for problem in idle.problems] == ["changes"]
    episode = eh.play(Wrapped(), lambda episode: episode.call("refund", order_id="B"))
    assert "Raised by the tool refund" in episode.error.message


def test_state_that_start_leaves_behind_and_a_missing_decorator_are_told(caplog):
    class Leaky(Wrapped):
        def start(self, task, seed):
            return "Refund A1."

    class Unmarked(eh.ToolEnv):
        start, score, refund = Leaky.start, Wrapped.score, Ledger.refund

    sound, leaky = started(Wrapped()), started(Leaky())
    for env in (sound, leaky):
        env.step('refund(order_id="A1")')
    sound.reset()
    assert not caplog.text
    leaky.reset(), Unmarked().reset()
    assert "leaves `open`" in caplog.text and "If refund is one" in caplog.text
