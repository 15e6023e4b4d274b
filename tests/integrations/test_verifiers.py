"""Verifiers' own runner, in its own venv, with uploads off and every model server on loopback."""

import itertools
import json
import os
import subprocess

import pytest

import envharness as eh
from envharness.integrations.verifiers_export import export_verifiers, read_exported
from tests.conftest import CACHE, ROOT
from tests.fake_provider import Canned
from tests.integrations.buttons import ASK, CLOSING, Buttons, chatml_tokenizer, press


@pytest.fixture
def in_venv(tmp_path):
    folder = CACHE / "verifiers" / "bin"
    if not (folder / "vf-eval").exists():
        pytest.skip("no verifiers: run .ci/verifiers.sh")
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PRIME_", "OPENAI_"))}
    env |= {"HOME": str(tmp_path), "PRIME_RUNS_MODE": "disabled", "HF_HUB_OFFLINE": "1"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)

    env["PYTHONPATH"] = f"{ROOT}{os.pathsep}out"

    def run(program, *args):
        command = [folder / program, *map(str, args)]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def evaluated(folder):
    (file,) = folder.glob("outputs/*/traces.jsonl")
    episodes = map(json.loads, file.read_text(encoding="utf-8").splitlines())
    return {episode["task"]["data"]["name"]: episode for episode in episodes}


def test_the_example_evaluates_a_real_model(in_venv, model_server, tmp_path):
    model, url = model_server
    in_venv("python", ROOT / "examples/verifiers_eval.py", model.removeprefix("openai/"), url)
    episodes = evaluated(tmp_path)
    assert sorted(episodes) == ["far/default#0", "near/default#0"] and all(
        e["ok"] for e in episodes.values()
    )
    (far,) = episodes["far/default#0"]["traces"]  # Two steps cannot cross the lake.
    assert far["rewards"]["success"]["score"] == 0 and far["metrics"]["steps"] <= 2


def test_rewards_are_the_verifiers_and_faults_are_errors(in_venv, lakes, provider, tmp_path):
    """The replies are canned, so that a win and an outage can be brought about."""
    far = (lakes / "far.yaml").read_text(encoding="utf-8")
    broken = far.replace("return Blocked", "return 1 / 0 if action.text == 'right' else Blocked")
    (lakes / "broken.yaml").write_text(broken, encoding="utf-8")
    (lakes / "tools.yaml").write_text("version: 1\nenv: migration\ntask: train-0000\n")
    near = (lakes / "near.yaml").read_text(encoding="utf-8")
    for name in ("cut", "full"):
        (lakes / f"{name}.yaml").write_text(near.replace("  id:", f"  goal: Be {name}.\n  id:"))
    export_verifiers(lakes, out=tmp_path / "out")

    def respond(request):
        right, opening = [("step", '{"command": "right"}')], request["messages"][1]["content"]
        if request["tools"][0]["function"]["name"] == "read_legacy":
            return Canned(status=401)
        if "Be full." in opening:
            return Canned("This model's maximum context length is 9 tokens.", status=400)
        return Canned(calls=right, finish_reason="length" if "Be cut." in opening else "tool_calls")

    provider.respond = respond
    in_venv(
        *("vf-eval", "rigged-stacks", "-m", "canned", "--client.base-url", provider.url),
        *("--no-rich", "--no-push", "--env.agent.max-turns", 3),
    )
    episodes = evaluated(tmp_path)
    (near,), (far,) = episodes["near#0"]["traces"], episodes["far#0"]["traces"]
    assert near["rewards"]["success"]["score"] == 1 and near["metrics"]["steps"] == 1
    assert far["rewards"]["success"]["score"] == 0 and far["metrics"]["steps"] == 3
    for name in ("cut#0", "full#0"):  # One step would win.
        (trace,) = episodes[name]["traces"]
        assert episodes[name]["ok"] and trace["rewards"]["success"]["score"] == 0
    assert "ZeroDivisionError" in str(episodes["broken#0"]["traces"][0]["errors"])
    for name in ("broken#0", "tools#0"):
        assert not episodes[name]["ok"] and not any(t["rewards"] for t in episodes[name]["traces"])


def test_a_conversation_is_one_training_row_drawn_from_a_curriculum(in_venv, provider, tmp_path):
    """The token server is a stand-in for vLLM, which sends the tokens of scripted replies."""
    pytest.importorskip("transformers", reason="the train extra is not installed")
    (tokenizer := chatml_tokenizer()).save_pretrained(tmp_path / "model")
    curriculum = eh.Curriculum(Buttons(breaks="blue"), path=tmp_path / "c.jsonl")
    export_verifiers("tests.integrations.buttons:Buttons", out=tmp_path / "out")
    scripts = [[ASK, press("red"), CLOSING], [ASK, CLOSING], [press("blue")]]
    for reply in itertools.chain(*scripts):
        tokens = tokenizer.encode(reply + tokenizer.eos_token)
        logprobs = {"content": [{"token": f"token_id:{t}", "logprob": -1} for t in tokens]}
        choice = {"token_ids": tokens, "logprobs": logprobs, "finish_reason": "stop"}
        provider.script.append(Canned(body={"choices": [choice]}))
    printed = in_venv("python", ROOT / "tests/integrations/verifiers_training.py", provider.url, 3)
    won, lost, broken = map(json.loads, printed.splitlines())
    assert (won["rewards"], lost["rewards"]) == ({"success": 1}, {"success": 0})
    assert not broken["ok"] and not broken["rewards"] and "stuck" in broken["errors"][0]
    [(tokens, is_sampled)] = won["rows"]
    trained = tokenizer.decode(list(itertools.compress(tokens, is_sampled)))
    assert trained == "".join(reply + tokenizer.eos_token for reply in scripts[0])
    for shown in ("Press one button.", '"name": "press"', "You choose.", "response>\nClick."):
        assert shown in tokenizer.decode(tokens)
    assert curriculum.groups == 1 and curriculum.path.read_text().count('"outcomes"') == 2


def test_exporting_twice_replaces_the_stacks_and_nothing_else(lakes, envrigger, tmp_path):
    result = envrigger("export", "verifiers", lakes, "--out", "out", "--json")
    assert (result["stacks"], result["tasks"]) == (2, 2)
    (project := tmp_path / "out/pyproject.toml").write_text("# edited")
    export_verifiers(lakes / "far.yaml", out=tmp_path / "out")
    assert list(read_exported(tmp_path / "out/rigged_stacks/stacks.json")) == ["far"]
    assert project.read_text() == "# edited"
    with pytest.raises(eh.InputError, match="Choose another --out"):
        export_verifiers(lakes, out=lakes)


@pytest.mark.parametrize(
    "name", ["../up", "json", "yaml", "verifiers", "Has Space", "class", "a\n"]
)
def test_a_name_that_cannot_be_imported_is_refused(lakes, tmp_path, name):
    with pytest.raises(eh.InputError, match="cannot name the package"):
        export_verifiers(lakes, out=tmp_path / "out", name=name)
