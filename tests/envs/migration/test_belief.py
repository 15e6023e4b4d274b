import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import envharness as eh
from envharness.envs.migration.env import Migration
from tests.core.test_records import json_values


def call(name, **args):
    return eh.Action(name=name, args=args)


def moved(parser):
    return sum(f.subject.startswith("customer ") and "is moved" in f.state for f in parser.facts())


@pytest.mark.parametrize("task", ["train-0000", "train-0002"])
def test_it_never_claims_more_than_is_stored_and_ends_exact(task):
    env, parser = eh.make("migration"), Migration.belief_parser()
    agent, subgoals = env.scripted_agent(0, {}), []
    parser.update(None, seen := env.reset(task))
    while subgoal := parser.next_subgoal():
        subgoals.append(subgoal)
        seen = env.step(action := agent.act(seen)).observation
        parser.update(action, seen)
        assert moved(parser) <= env.state()["customers"]
    assert env.score().success and moved(parser) == env.state()["customers"]
    assert subgoals[0] == "read the legacy plans" and "move the customers" in subgoals
    assert ("a failed insert", "had stored some of its rows") in parser.lessons()


def test_a_failed_write_is_in_doubt_until_the_table_is_read_and_a_blind_retry_shows():
    env = eh.Workspace(eh.make("migration"))
    env.reset("train-0000")

    def track(query=""):
        return env.step(call("track", query=query)).observation.text

    for action in env.unwrapped.solve():
        if "connection lost" in env.step(action).observation.text:
            break
    email = action.args["rows"][0]["email"]
    assert f"{email} may have been stored" in track(email) and "a failed write" in track()
    for retry in ("wait", action, call("read_new", table="customers")):
        env.step(retry)
    assert f"{email} is stored 2 times" in track(email)


def test_the_plan_ticks_a_subgoal_only_when_its_records_are_moved():
    env = eh.Workspace(eh.make("migration"))
    env.reset("train-0000")
    env.step(call("commit", subgoal="move the plans; move the customers"))
    for action in env.unwrapped.solve():
        assert "[x]" not in env.observe().text
        if not env.step(action).refused and action.name == "insert":
            break
    assert "[x] move the plans" in env.observe().text
    assert "[x] move the customers" not in env.observe().text


rows = st.lists(st.dictionaries(st.sampled_from(["id", "email", "label"]), json_values), max_size=2)
values = json_values | rows


@settings(max_examples=60)
@given(
    st.sampled_from(["read_legacy", "read_new", "insert", "delete"]),
    st.dictionaries(st.sampled_from(["cursor", "rows", "ids"]), values, max_size=2),
    st.dictionaries(st.sampled_from(["rows", "ids", "deleted", "next_cursor"]), values, max_size=2),
)
def test_it_ignores_what_it_cannot_read(name, args, reply):
    parser = Migration.belief_parser()
    for _ in range(2):
        parser.update(call(name, table="customers", **args), eh.Observation(text=json.dumps(reply)))
    assert parser.facts() and parser.next_subgoal() == "read the legacy plans"
