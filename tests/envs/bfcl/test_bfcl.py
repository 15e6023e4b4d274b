import decimal
import gc
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import envharness as eh
from envharness.envs.bfcl import package
from envharness.envs.bfcl.tasks import all_tasks
from tests.fake_provider import Canned

pytestmark = pytest.mark.integration

FILES = "multi_turn_base_0"
HELD_OUT = "multi_turn_miss_func_0"
DONE = eh.Action.say("Done.")


def task_with(class_name, category="base"):
    return next(
        task.id
        for task in all_tasks().values()
        if task.category == category and class_name in task.entry["involved_classes"]
    )


def play(env, actions):
    return [env.step(action) for action in actions]


def test_the_splits_keep_each_problem_together(env):
    train, test = (eh.make("bfcl", split=split).tasks() for split in ("train", "test"))
    assert (len(train), len(test)) == (640, 160)
    assert sorted(train + test) == sorted(env.tasks())
    assert {case for task in test for case in env.cases(task)} == set(test)
    assert [env.task_type(task) for task in env.cases(FILES)] == [
        f"multi_turn_{name}" for name in ("base", "miss_func", "miss_param", "long_context")
    ]


def test_bad_options_and_tasks_are_named(env):
    with pytest.raises(eh.InputError, match="Did you mean 'test'"):
        eh.make("bfcl", split="tests")
    with pytest.raises(eh.InputError, match="calls_per_turn is a whole number"):
        eh.make("bfcl", calls_per_turn="many")
    with pytest.raises(eh.InputError, match="is in the test split"):
        eh.play(eh.make("bfcl"), lambda episode: None, "multi_turn_base_4")


def test_a_missing_or_other_package_gets_the_command_that_installs_it(env, monkeypatch):
    monkeypatch.setattr(package.metadata, "version", lambda name: "2025.6.8")
    with pytest.raises(eh.InputError, match=r"not 2025\.6\.8.*pip install --no-deps"):
        eh.make("bfcl")
    monkeypatch.setitem(sys.modules, "bfcl_eval", None)
    with pytest.raises(eh.InputError, match=r"needs BFCL's package.*pip install --no-deps"):
        eh.make("bfcl")


@pytest.mark.slow
def test_it_keeps_the_rules_of_an_env(env):
    for task in (FILES, "multi_turn_miss_func_60", "multi_turn_long_context_160"):
        env.reset(task)
        eh.check_env(env)


def test_a_held_out_function_appears_at_its_turn_and_runs_before_it(env):
    assert "sort" not in [tool.name for tool in env.reset(HELD_OUT).tools]
    env.step('cd(folder="document")')
    early = env.step('sort(file_name="final_report.pdf")')
    assert "sorted_content" in early.observation.text and not early.refused
    assert "sort" not in [tool.name for tool in early.observation.tools]
    seen = play(env, [DONE] * 3)[-1].observation
    assert seen.tools[-1].name == "sort" and seen.speaker == "user"
    assert "more functions" in seen.text


def test_an_error_is_refused_in_bfcls_own_words(env):
    env.reset(FILES)
    steps = play(env, ['cd(folder="nowhere")', "cd(place=1)", "_load_scenario(scenario={})", "pwd"])
    assert [step.refused for step in steps] == [True, True, True, False]
    assert list(json.loads(steps[0].observation.text)) == ["error"]
    assert steps[2].observation.text.endswith("name '_load_scenario' is not defined")


def test_nothing_that_an_agent_writes_runs_as_code(env, tmp_path):
    env.reset(FILES)
    code = f"open({str(tmp_path / 'made')!r}, 'w')"
    calls = [
        eh.Action(name="open", args={"file": str(tmp_path / "made"), "mode": "w"}),
        eh.Action(name="ls", args={f"a={code},b": 1}),
        eh.Action(name=f"{code} and ls", args={"a": True}),
        eh.Action(text=f"ls(a={code})"),
    ]
    assert all(step.refused for step in play(env, calls))
    assert code in env.step(eh.Action(name="echo", args={"content": code})).observation.text
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "call",
    [
        "power(base=10, exponent=10000000000)",
        "logarithm(value=3, base=2, precision=1000000000)",
        'logarithm(value=3, base=2, precision="1000000000")',
        "square_root(number=2, precision=1000000000)",
        "round_number(number=5, decimal_places=-1000000000)",
    ],
)
def test_a_sum_that_would_hang_the_process_is_refused(env, call):
    env.reset(task_with("MathAPI"))
    step = env.step(call)
    assert step.refused and "digits" in step.observation.text


def test_a_precision_does_not_reach_the_rest_of_the_process(env):
    import mpmath

    before = mpmath.mp.dps, decimal.getcontext().prec
    env.reset(task_with("MathAPI"))
    steps = play(
        env, ["logarithm(value=20, base=10, precision=2)", "square_root(number=2, precision=3)"]
    )
    assert "1.3027" in steps[0].observation.text and "'1.41'" in steps[1].observation.text
    assert (mpmath.mp.dps, decimal.getcontext().prec) == before


def tweet_and_mention(env, name):
    """`post_tweet` stores its default list of mentions, and `mention` then extends that list."""
    tweet = json.loads(env.step('post_tweet(content="Hello")').observation.text)
    env.step(
        eh.Action(name="mention", args={"tweet_id": tweet["id"], "mentioned_usernames": [name]})
    )
    return json.loads(env.step(f"get_tweet(tweet_id={tweet['id']})").observation.text)["mentions"]


def log_in(env):
    env.reset(FILES)
    account = env.state()["objects"]["TwitterAPI"]
    arguments = {key: account[key] for key in ("username", "password")}
    env.step(eh.Action(name="authenticate_twitter", args=arguments))


def test_episodes_in_many_threads_share_nothing(env):
    def episode(name):
        log_in(own := eh.make("bfcl"))
        return tweet_and_mention(own, name)

    names = [f"user{number}" for number in range(32)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(episode, names)) == [[name] for name in names]


def test_the_padding_of_a_long_context_is_new_in_each_episode(env):
    def cards():
        env.reset(task_with("TravelAPI", "long_context"))
        return env._world.objects["TravelAPI"].credit_card_list

    before = json.dumps(first := cards())
    for card in first.values():
        card["balance"] = -1
    assert json.dumps(cards()) == before


def test_a_snapshot_can_be_restored_many_times(env):
    log_in(env)
    env.step(DONE)
    saved, state = env.snapshot(), env.state()
    for name in ("ann", "bob"):
        assert tweet_and_mention(env, name) == [name]
        env.step(DONE)
        env.restore(saved)
        assert env.state() == state
    assert state["turn"] == 1 and env.step(DONE).observation.text == all_tasks()[FILES].requests[2]


@pytest.mark.slow
def test_finished_episodes_leave_no_objects_behind(env):
    def objects_after(episodes):
        for task in episodes:
            env.reset(task)
            play(env, env.solve())
        gc.collect()
        return len(gc.get_objects())

    tasks = [task_with("MathAPI"), task_with("TravelAPI", "long_context")]
    before = objects_after(tasks * 3)
    assert objects_after(tasks * 30) - before < 60


@pytest.mark.slow
def test_errors_read_the_same_in_every_process(env):
    program = f"""
import envharness as eh
from envharness.envs.bfcl.tasks import all_tasks
env = eh.make("bfcl", split="all")
for name, wrong in [("book_flight", "travel_class"), ("edit_ticket", "updates")]:
    task = next(t for t in all_tasks().values() if name in str(t.ground_truth))
    env.reset(task.id)
    for call in env.solve():
        if call.name == name:
            value = "cargo" if wrong == "travel_class" else {dict.fromkeys("abcdef", 1)}
            step = env.step(eh.Action(name=name, args=call.args | {{wrong: value}}))
            print(step.observation.text)
        env.step(call)
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
        )
        for seed in "12"
    )
    assert first == second
    assert "{'business', 'economy', 'first'}" in first and "a, b, c, d, e, f" in first


def test_the_21st_call_of_a_turn_ends_the_episode(env):
    env.reset(FILES)
    steps = play(env, ["pwd"] * 21)
    assert [step.terminated for step in steps] == [False] * 20 + [True]
    assert env.explain_score().reason.startswith("multi_turn:force_terminated")
    assert env.solve() is None
    roomy = eh.make("bfcl", calls_per_turn=40)
    roomy.reset(FILES)
    play(roomy, ["pwd"] * 21)
    assert play(roomy, roomy.solve())[-1].reward == 1


def test_an_agent_may_return_in_the_last_turn_but_not_before(env):
    env.reset(FILES)
    plan = env.solve()

    def stopping_after(actions):
        return eh.play(
            env, lambda episode: [episode.step(each) for each in actions] and None, FILES
        )

    assert stopping_after(plan[:-1]).score.success
    assert not stopping_after(plan[: plan.index(DONE)]).score.success


def test_the_checker_explains_a_loss(env):
    env.reset(FILES)
    play(env, ['touch(file_name="stray")', *env.solve()])
    grading = env.explain_score()
    assert "multi_turn:instance_state_mismatch" in grading.reason
    assert [(c.kind, c.name, "stray" in c.reason) for c in grading.criteria] == [
        ("state", "root", True)
    ]
    assert env.expectation().actions[0].text == 'cd(folder="document")'


def test_the_solver_goes_on_from_where_the_agent_is(env):
    env.reset(FILES)
    whole = env.solve()
    play(env, ["ls", 'cd(folder="document/")'])
    assert env.solve() == whole[1:]
    env.step(DONE)  # The first request is left undone, and no later call makes up for that.
    assert env.solve() is None


def test_a_head_start_may_cross_turns(env):
    env.reset(FILES)
    plan = env.solve()
    with eh.Setup(env, plan[:5]) as stack:
        assert all_tasks()[FILES].requests[1] in stack.reset(FILES).text
        play(stack, plan[5:])
        assert stack.score().success


def test_the_state_holds_nothing_of_later_turns(env):
    env.reset(FILES)
    state = env.state()
    assert state["objects"]["GorillaFileSystem"]["current_working_directory"] == "/workspace"
    assert "temp" not in json.dumps(state) and "grep" not in json.dumps(state)


def test_metrics_weigh_the_categories_alike(env):
    won, lost = eh.Score(success=True), eh.Score(success=False)
    scores = dict(zip(env.cases(FILES), [won, lost, lost, won], strict=True))
    assert env.metrics([scores, {FILES: lost}]) == {
        "base": 0.5,
        "miss_func": 0,
        "miss_param": 0,
        "long_context": 1,
        "overall": 0.375,
    }
    assert env.metrics([{FILES: won}]) == {"base": 1}


@pytest.mark.slow
def test_a_chat_model_plays_with_several_calls_in_a_reply(env, provider, tmp_path):
    for calls in all_tasks()[HELD_OUT].ground_truth:
        made = [(call.name, json.dumps(call.args)) for call in calls]
        provider.script += [Canned(None, made), "Done."] if calls else ["I have no such tool."]
    settings = eh.ModelSettings(api_base=provider.url)
    eh.run("bfcl", agent=provider.model, model_settings=settings, tasks=[HELD_OUT], out=tmp_path)
    [episode] = eh.read_run(tmp_path)
    assert episode.score.success
    assert len(provider.requests[-1]["tools"]) == len(provider.requests[0]["tools"]) + 1
