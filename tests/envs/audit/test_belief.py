import json

from hypothesis import given, settings
from hypothesis import strategies as st

import envharness as eh
from envharness.envs.audit.api import filing
from envharness.envs.audit.env import Audit
from envharness.envs.audit.generator import generate
from tests.core.test_records import json_values

TASK = generate("train-0000")


def call(name, **args):
    return eh.Action(name=name, args=args)


def reads(vendor):
    pages = range(0, len(TASK.ledger[vendor]), 5)
    ledger = [call("read_ledger", vendor=vendor, cursor=cursor) for cursor in pages]
    return [call("read_invoices", vendor=vendor), *ledger]


def followed(*actions):
    env, parser = eh.make("audit"), Audit.belief_parser()
    parser.update(None, env.reset("train-0000"))
    for action in map(eh.Action.of, actions):
        env.steps_taken = 0  # So that no filing times out.
        parser.update(action, env.step(action).observation)
    return parser


def test_track_shows_rules_evidence_and_findings():
    breach, env = TASK.breaches[0], eh.Workspace(eh.make("audit"))
    env.reset("train-0000")

    def track(query):
        return env.step(call("track", query=query)).observation.text

    env.step(filing(breach))
    assert f"finding 1 is {breach.rule} at {breach.vendor}" in track("finding 1")
    assert "days" not in track("rule late_payment")
    for action in ["read_policies", *reads(breach.vendor), call("withdraw_finding", finding=1)]:
        env.step(action)
    assert f"within {TASK.policy.days_to_pay} days" in track("rule late_payment")
    assert f"{breach.evidence[0]} of {breach.vendor}" in track(breach.evidence[0])
    assert breach.rule not in track(breach.vendor)


def test_subgoals_are_confirmed_only_on_evidence():
    breach, other = TASK.breaches[:2]
    parser = followed("read_policies", *reads(breach.vendor), filing(breach))
    expected = {
        "read the policies": True,
        "list the vendors": False,
        f"check {breach.vendor}": True,
        f"check {other.vendor.lower()}": False,
        "check every vendor": False,
        f"file {breach.rule} for {breach.vendor}": True,
        f"file {other.rule}": False,
        "file the findings": False,
        "submit": False,
        "have lunch": None,
    }
    assert {subgoal: parser.confirms(subgoal) for subgoal in expected} == expected


def test_each_next_subgoal_is_confirmed_before_the_next():
    env, parser, subgoals = eh.make("audit"), Audit.belief_parser(), []
    parser.update(None, env.reset("train-0002"))
    for action in env.solve():
        subgoals.append(subgoal := parser.next_subgoal())
        assert parser.confirms(subgoal) is False
        parser.update(action, env.step(action).observation)
    assert len(set(subgoals)) == 4 and all(map(parser.confirms, subgoals))


def test_lessons_are_only_findings_that_the_records_bear_out():
    right, unread, wrong = *TASK.breaches[:2], TASK.near_misses[0]
    looks = [*reads(right.vendor), *reads(wrong.vendor)]
    assert unread.vendor != wrong.vendor
    parser = followed("read_policies", *looks, *map(filing, (right, unread, wrong)))
    assert parser.lessons() == [(right.rule, f"found at {right.vendor}")]


def test_experience_saves_steps_on_unseen_tasks(tmp_path):
    bank = {"workspace": "inline", "bank": tmp_path / "audit.bank"}
    eh.run("audit", agent="scripted", tasks=12, learn=True, out=tmp_path / "learn", **bank)
    bare, taught = (
        eh.run("audit", split="test", agent="scripted", tasks=16, out=tmp_path / name, **settings)
        for name, settings in (("bare", {}), ("taught", bank))
    )
    assert bare.successes == taught.successes == 16
    assert taught.mean_steps < bare.mean_steps - 4


keys = st.sampled_from("policies vendors invoices entries findings filed withdrawn".split())
fields = st.sampled_from("vendor cursor next_cursor finding rule evidence id".split())
rows = st.dictionaries(fields, json_values | st.just("V-10"), max_size=4)


@settings(max_examples=60)
@given(keys, json_values | st.lists(rows, max_size=2), rows, st.integers(0, 200))
def test_it_ignores_what_it_cannot_read(key, value, rest, cut):
    parser, text = Audit.belief_parser(), json.dumps({key: value, **rest})
    for shown in (text, text[:cut]):
        parser.update(call("list_findings"), eh.Observation(text=shown))
    assert all(isinstance(part, str) for fact in parser.facts() for part in fact)
    assert parser.lessons() == [] and not parser.confirms("submit")
