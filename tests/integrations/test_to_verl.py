"""verl's own config, dataset and agent-loop worker drive our loop. Its trainer needs GPUs."""

import json
import os
import subprocess
import sys

import pytest

import envharness as eh
from tests.conftest import CACHE, ROOT
from tests.integrations.buttons import ASK, CLOSING, Buttons, chatml_tokenizer, press, written_call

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


def write_model(folder):
    pytest.importorskip("trl", reason="the train extra is not installed")
    from transformers import Qwen3Config
    from trl.chat_template_utils import qwen3_instruct_2507_chat_template

    tokenizer = chatml_tokenizer()
    tokenizer.chat_template = qwen3_instruct_2507_chat_template
    tokenizer.save_pretrained(folder)
    Qwen3Config(architectures=["Qwen3ForCausalLM"]).save_pretrained(folder)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    if not (CACHE / "trainers/verl").is_dir():
        pytest.skip("no verl: run .ci/trainers.sh")
    folder, cases = tmp_path_factory.mktemp("verl"), []
    write_model(folder / "model")
    curriculum = eh.Curriculum(Buttons(breaks=None), path=folder / "c.jsonl")
    eh.save(Buttons(breaks="blue"), folder / "stuck.yaml")
    plain = "tests.integrations.buttons:Buttons"

    def case(name, env, *scripts, settings=()):
        (loop := folder / f"{name}.loop.yaml").write_text(LOOP.format(env=env))
        rows = eh.task_rows(env)
        cases.append(dict(name=name, loop=str(loop), rows=rows, scripts=scripts, settings=settings))

    case("group", curriculum.path, WIN, LOSS, WIN)
    case("cut off", plain, [*WIN[:2], CLOSING])
    case("full", plain, WIN, settings=["data.max_response_length=30"])
    case("garbled", plain, [written_call("press", "{oops") + END, *WIN])
    case("error", folder / "stuck.yaml", LOSS)
    case("long prompt", plain, WIN, settings=["data.max_prompt_length=100"])
    done = subprocess.run(
        [sys.executable, ROOT / "tests/integrations/verl_worker.py"],
        input=json.dumps(cases),
        cwd=folder,
        env=os.environ
        | {"PYTHONPATH": f"{ROOT}{os.pathsep}{CACHE / 'trainers'}", "HOME": str(folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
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
