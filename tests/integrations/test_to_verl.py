"""verl's own config, dataset and agent-loop worker drive our loop. Its trainer needs GPUs."""

import json

import pytest

import envharness as eh
from tests.integrations.buttons import ASK, CLOSING, Buttons, press, written_call
from tests.integrations.trainers import run_with_trainers

pytestmark = pytest.mark.integration
END = "<|im_end|>"
WIN = [ASK + END, press("red") + END, CLOSING + END]
LOSS = [ASK + END, press("blue") + END, CLOSING + END]
LOOP = """\
- name: envharness
  _target_: envharness.integrations.to_verl.EpisodeLoop
  env: {env}
  imports: [tests.integrations.buttons]
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, cases = tmp_path_factory.mktemp("verl"), []
    curriculum = eh.Curriculum(Buttons(), path=folder / "c.jsonl")
    eh.save(Buttons(breaks="blue"), folder / "stuck.yaml")
    plain = "tests.integrations.buttons:Buttons"

    def case(name, env, *scripts, settings=()):
        (loop := folder / f"{name}.loop.yaml").write_text(LOOP.format(env=env))
        rows = eh.task_rows(env)
        cases.append(
            {
                "name": name,
                "loop": str(loop),
                "rows": rows,
                "scripts": scripts,
                "settings": settings,
            }
        )

    case("group", curriculum.path, WIN, LOSS, WIN)
    case("cut off", plain, [*WIN[:2], CLOSING])
    case("full", plain, WIN, settings=["data.max_response_length=30"])
    case("garbled", plain, [written_call("press", "{oops") + END, *WIN])
    case("error", folder / "stuck.yaml", LOSS)
    case("long prompt", plain, WIN, settings=["data.max_prompt_length=100"])
    run_with_trainers("verl_worker.py", folder, json.dumps(cases))
    return json.loads((folder / "results.json").read_text()) | {"curriculum": curriculum}


@pytest.mark.slow
def test_a_group_trains_on_the_models_tokens_with_the_verifiers_reward(results):
    by_reward = sorted(results["group"], key=lambda each: each["reward"])
    assert [each["reward"] for each in by_reward] == [0, 1, 1]
    assert [each["trained"] for each in by_reward] == ["".join(s) for s in (LOSS, WIN, WIN)]
    won = by_reward[-1]
    assert won["logprobs_fit"] and won["steps"] == 3 and won["versions"] == [1, 3]
    assert won["text"].startswith("<|im_start|>system\nPress one button.")
    assert json.dumps(Buttons().list_tools()[0].parameters) in won["text"]
    assert f"{ASK}{END}\n<|im_start|>user\nYou choose.{END}\n" in won["text"]
    assert "<tool_response>\nClick.\n</tool_response>" in won["text"]
    _, draw, *reports = map(json.loads, results["curriculum"].path.read_text().splitlines())
    assert [(r["task"], r["seed"]) for r in reports] == [(draw["task"], draw["seed"])] * 3


@pytest.mark.slow
def test_what_was_cut_off_or_garbled_is_not_played(results):
    played = [results[name][0] for name in ("cut off", "full", "garbled")]
    assert [(each["reward"], each["steps"]) for each in played] == [(0, 2), (0, 1), (1, 4)]


@pytest.mark.slow
def test_an_error_gives_no_sample(results):
    assert "The button is stuck" in results["error"]
    assert "data.max_prompt_length" in results["long prompt"]
