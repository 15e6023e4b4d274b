"""skyrl-gym and SkyRL's generator drive our env, with scripted replies. Its trainer needs GPUs."""

import gc
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

import envharness as eh
from tests.integrations.buttons import ASK, CLOSING, Buttons, press, written_call
from tests.integrations.trainers import installed_trainers, run_with_trainers

pytestmark = pytest.mark.integration


@pytest.fixture
def envs_for(monkeypatch):
    """Registers a source, and gives a function that makes the env of a row."""
    monkeypatch.syspath_prepend(installed_trainers())
    gc.collect()  # It closes the episodes that other tests left halfway.
    monkeypatch.setattr(Buttons, "open_now", 0)
    import skyrl_gym

    from envharness.integrations.to_skyrl import register_skyrl

    def make(row):
        extras = {key: value for key, value in row.items() if key not in ("prompt", "env_class")}
        return skyrl_gym.make(row["env_class"], env_config={}, extras=extras | {"max_turns": 1})

    return lambda source: register_skyrl(source) or make


def on_a_new_thread(function, *args):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args).result()


def play(env, *replies):
    prompt, draw = on_a_new_thread(env.init, [])
    steps = [on_a_new_thread(env.step, reply) for reply in replies]
    on_a_new_thread(env.close)
    return prompt, draw, steps


def test_a_conversation_with_calls_earns_the_verifiers_reward(envs_for):
    make, [row, _] = envs_for(Buttons()), eh.task_rows(Buttons())
    garbled = written_call("press", "{oops")
    prompt, draw, steps = play(make(row), ASK, garbled, press("red"), f"{CLOSING}<|im_end|>")
    assert (
        prompt[0]["content"].startswith("Press one button.") and '"press"' in prompt[0]["content"]
    )
    assert prompt[1] == {"role": "user", "content": "Press a button."}
    assert draw.items() < row["extra_info"].items()
    assert steps[0]["observations"] == [{"role": "user", "content": "You choose."}]
    assert steps[2]["observations"] == [{"role": "tool", "content": "Click."}]
    assert [(step["reward"], step["done"]) for step in steps] == [(0, False)] * 3 + [(1, True)]
    assert steps[-1]["metadata"] == {"score": 1, "steps": 4, "refused": 1, "error": 0}
    assert Buttons.open_now == 0


@pytest.mark.slow
def test_skyrls_generator_trains_on_the_models_tokens_with_the_verifiers_reward(tmp_path):
    curriculum = eh.Curriculum(Buttons(breaks="blue"), path=tmp_path / "c.jsonl")
    scripts = [[ASK, press("red"), CLOSING], [ASK, CLOSING], [press("blue")]]
    printed = run_with_trainers("skyrl_generator.py", tmp_path, "c.jsonl", json.dumps(scripts))
    group = json.loads(printed.splitlines()[-1])
    assert group["rewards"] == [1, 0, 0] and group["metrics"]["environment/error"] == 1 / 3
    assert group["trained"] == ["<|im_end|>".join([*script, ""]) for script in scripts]
    assert "<tool_response>\nClick.\n</tool_response>" in group["texts"][0]
    assert curriculum.groups == 1 and curriculum.path.read_text().count('"outcomes"') == 2


def test_a_rig_of_command_envs_keeps_its_step_limit(envs_for, lakes):
    make = envs_for(lakes)
    rows = {row["extra_info"]["task"]: row for row in eh.task_rows(lakes)}
    right = written_call("step", '{"command": "right"}')
    assert play(make(rows["near"]), right)[2][0]["reward"] == 1
    assert [step["done"] for step in play(make(rows["far"]), *[right] * 8)[2]][-2:] == [False, True]


def test_a_group_shares_a_draw_and_reports_all_but_its_errors(envs_for, tmp_path):
    curriculum = eh.Curriculum(Buttons(breaks="blue"), path=tmp_path / "c.jsonl")
    make, rows = envs_for(curriculum.path), eh.task_rows(curriculum)
    _, won_draw, _ = play(make(rows[0]), ASK, press("red"), CLOSING)
    _, error_draw, [step] = play(make(rows[0]), press("blue"))
    _, unfinished_draw, _ = play(make(rows[0]), ASK)
    assert won_draw == error_draw == unfinished_draw != play(make(rows[1]), press("blue"))[1]
    assert (step["done"], step["reward"], step["metadata"]["error"]) == (True, 0, 1)
    play(make(eh.task_rows(Buttons())[0]), ASK)  # As for validation.
    assert curriculum.path.read_text().count('"outcomes"') == 2 and curriculum.groups == 1
    assert Buttons.open_now == 0


def test_an_env_stays_on_one_thread_and_is_closed_if_it_is_dropped(envs_for):
    class Ledger(Buttons):
        def start(self, task, seed):
            self._database = sqlite3.connect(":memory:")
            return super().start(task, seed)

        def score(self):
            return self._database.execute("select 1").fetchone() == (1,)

    make, [row, _] = envs_for(Ledger()), eh.task_rows(Ledger())
    assert play(make(row), ASK, CLOSING)[2][-1]["reward"] == 1
    env = make(row)
    env.init([])
    assert Buttons.open_now == 1
    del env
    gc.collect()
    assert Buttons.open_now == 0


def test_rows_that_do_not_fit_are_refused(envs_for):
    make = envs_for(Buttons())
    with pytest.raises(eh.InputError, match="Unknown task"):
        make(eh.task_rows("migration", 1)[0]).init([])
    with pytest.raises(eh.InputError, match="task_rows"):
        make({"env_class": "envharness"}).init([])
    with pytest.raises(eh.InputError, match="through its file"):
        eh.task_rows(eh.Curriculum(Buttons()))
