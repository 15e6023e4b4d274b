"""Verifiers' own runner, in its own venv, with uploads off and every model server on loopback."""

import json
import os
import subprocess

import pytest

import envharness as eh
from envharness.integrations.verifiers_export import export_verifiers, read_exported
from tests.conftest import CACHE, ROOT
from tests.fake_provider import Canned


@pytest.fixture
def in_venv(tmp_path):
    folder = CACHE / "verifiers" / "bin"
    if not (folder / "vf-eval").exists():
        pytest.skip("no verifiers: run .ci/verifiers.sh")
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PRIME_", "OPENAI_"))}
    env |= {"HOME": str(tmp_path), "PRIME_RUNS_MODE": "disabled", "HF_HUB_OFFLINE": "1"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(program, *args, **more):
        command = [folder / program, *map(str, args)]
        done = subprocess.run(command, cwd=tmp_path, env=env | more, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        (file,) = tmp_path.glob("outputs/*/traces.jsonl")
        episodes = map(json.loads, file.read_text(encoding="utf-8").splitlines())
        return {episode["task"]["data"]["name"]: episode for episode in episodes}

    return run


def test_the_example_evaluates_a_real_model(in_venv, model_server):
    model, url = model_server
    episodes = in_venv(
        "python", ROOT / "examples/verifiers_eval.py", model.removeprefix("openai/"), url
    )
    assert sorted(episodes) == ["far/default#0", "near/default#0"] and all(
        e["ok"] for e in episodes.values()
    )
    (far,) = episodes["far/default#0"]["traces"]  # Two steps cannot cross the lake.
    assert far["rewards"]["success"]["score"] == 0 and far["metrics"]["steps"] == 2


def test_rewards_are_the_verifiers_and_faults_are_errors(in_venv, lakes, provider, tmp_path):
    """The replies are canned, so that a win and an outage can be brought about."""
    far = (lakes / "far.yaml").read_text(encoding="utf-8")
    broken = far.replace("return Blocked", "return 1 / 0 if action.text == 'right' else Blocked")
    (lakes / "broken.yaml").write_text(broken, encoding="utf-8")
    (lakes / "tools.yaml").write_text("version: 1\nenv: migration\ntask: train-0000\n")
    export_verifiers(lakes, out=tmp_path / "out")

    def respond(request):
        is_tools = "read_legacy" in request["messages"][1]["content"]
        return Canned(status=401) if is_tools else "Thinking.\n<action>Right</action>"

    provider.respond = respond
    episodes = in_venv(
        *("vf-eval", "rigged-stacks", "-m", "canned", "--client.base-url", provider.url),
        *("--no-rich", "--no-push", "--env.agent.max-turns", 3),
        PYTHONPATH="out",
    )
    (near,), (far,) = episodes["near#0"]["traces"], episodes["far#0"]["traces"]
    assert near["rewards"]["success"]["score"] == 1 and near["metrics"]["steps"] == 1
    assert far["rewards"]["success"]["score"] == 0 and far["metrics"]["steps"] == 3
    assert "ZeroDivisionError" in str(episodes["broken#0"]["errors"])
    for name in ("broken#0", "tools#0"):
        assert not episodes[name]["ok"] and not any(t["rewards"] for t in episodes[name]["traces"])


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
