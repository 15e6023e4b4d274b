import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT

RUN = ["run", "migration", "--out", "run"]


@pytest.mark.parametrize("code", ["import envharness", "import envharness.cli.main"])
def test_starting_loads_nothing_heavy(code):
    heavy = "{'litellm', 'torch', 'gymnasium', 'docker', 'numpy', 'jinja2', 'loky'}"
    check = f"{code}; import sys; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


@pytest.mark.slow
def test_the_demo(envrigger, tmp_path):
    result = envrigger("demo", "--out", "demo", "--json")
    assert result["accepted"] == len(result["stacks"]) == result["tasks"] and result["episodes"]
    assert "<h2>Rigged tasks" in (tmp_path / result["report"]).read_text()
    printed = " ".join(envrigger("demo", "--out", "demo").stdout.split())
    assert all(words in printed for words in ("not an LLM", "before", "after", "0 errors"))


@pytest.mark.slow
def test_json_is_alone_on_standard_output_whoever_prints(envrigger, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os\nprint('importing')\nclass Agent:\n    def __init__(self, seed): ...\n"
        "    def act(self, observation):\n        os.write(1, b'acting')\n        return 'submit'\n"
    )
    result = envrigger(*RUN, "--agent", "mine:Agent", "--tasks", "3", "--workers", "2", "--json")
    keys = ("episodes", "successes", "failures", "errors", "success_rate")
    assert [result[key] for key in keys] == [3, 0, 3, 0, 0]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["run", "alfword", "--agent", "random", "--out", "run"], "Did you mean 'alfworld'"),
        (["run", "alfworld", "--agent", "random", "--out", "run"], "envrigger data alfworld"),
        (["run", "--agent", "random", "--out", "run"], "Name an env"),
        ([*RUN, "--agent", "scriptd"], "Did you mean 'scripted'"),
        ([*RUN, "--agent", "scripted:lop=0.3"], "Did you mean 'loop'"),
        ([*RUN, "--agent", "scripted:loop=3"], "from 0 to 1"),
        ([*RUN, "--agent", "nowhere:Agent"], "Cannot import 'nowhere'"),
        ([*RUN, "--agent", "random", "--tasks", "0"], "at least 1"),
        ([*RUN, "--agent", "random", "--workers", "0"], "--workers must be"),
        ([*RUN, "--agent", "random", "--option", "splt=test"], "Did you mean 'split'"),
        ([*RUN, "--agent", "random", "--retries", "-1"], "retries"),
        (["run", "--stack", "broken.yaml", "--agent", "random", "--out", "run"], "line 1"),
        (["check", "missing.yaml"], "Cannot read missing.yaml"),
        (["diagnose", "missing.jsonl"], "missing.jsonl"),
        (["rig", "migration", "--agent", "random", "--band", "30", "70"], "such as 0.3 0.7"),
        (["verify", "."], "not a run folder"),
        (["data", "migration"], "no data to download"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(envrigger, tmp_path, args, message):
    (tmp_path / "broken.yaml").write_text(
        "version: 1\nenv: migration\nlayers: [{rules: {source: 'class R(Rules)'}}]"
    )
    done = envrigger(*args, status=2, env=os.environ | {"ALFWORLD_DATA": str(tmp_path)})
    assert message in done.stderr and done.stderr.count("\n") == 1 and not done.stdout
    assert os.listdir(tmp_path) == ["broken.yaml"]  # noqa: PTH208


@pytest.mark.slow
def test_a_failed_check_and_a_run_of_nothing_but_errors_exit_with_1(envrigger, tmp_path):
    (tmp_path / "s.yaml").write_text("version: 1\nenv: migration\nlayers: [{setup: [fly]}]")
    result = envrigger("check", "s.yaml", "--json", status=1)
    assert (result["ok"], result["problems"][0]["gate"]) == (False, "setup")
    args = ["--stack", "s.yaml", "--agent", "random", "--tasks", "2", "--out", "run"]
    assert "2 errors from setup" in envrigger("run", *args, status=1).stdout


@pytest.mark.slow
def test_a_stack_of_the_users_own_env_needs_their_word_to_import_it(envrigger, tmp_path):
    (tmp_path / "s.yaml").write_text("version: 1\nenv: {name: 'tests.toys:Corridor', length: 2}")
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    assert "--import tests.toys" in envrigger("check", "s.yaml", status=2, env=env).stderr
    assert envrigger("check", "s.yaml", "--import", "tests.toys", "--json", env=env)["ok"]


def test_doctor_lists_what_is_usable_and_shows_no_key(envrigger, tmp_path):
    env = os.environ | {"ALFWORLD_DATA": str(tmp_path), "SOME_API_KEY": "made-up-0123456789"}
    env["DOCKER_HOST"] = f"unix://{tmp_path}/none.sock"
    result = envrigger("doctor", "--json", env=env)
    usable = {(check["group"], check["name"]): check["usable"] for check in result["checks"]}
    assert usable["env", "migration"] and not usable["env", "alfworld"]
    assert ("sandbox", "process") in usable and ("extra", "alfworld") in usable
    assert "SOME_API_KEY" in str(result) and "made-up" not in str(result)


# The others are a server and agents, which tests/integrations/test_mcp_*.py play.
PROGRAMS = [p for p in ROOT.glob("examples/*.py") if not p.name.startswith(("mcp_", "openai_"))]


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(PROGRAMS), ids=lambda p: p.name)
def test_the_examples_run(example: Path, tmp_path):
    done = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout, done.stderr


def test_a_reader_that_leaves_early_gets_no_traceback():
    command = [sys.executable, "-m", "envharness", "doctor", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert b"BrokenPipe" not in child.stderr.read()
