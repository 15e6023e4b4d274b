"""`McpEnv`, on a published server, on our own, and on one that injects faults."""

import gc
import json
import socket
import sys
from pathlib import Path

import pytest
import yaml

import envharness as eh
from envharness.integrations.from_mcp.tasks import read_tasks
from tests.integrations.mcp_parts.shop import Shop
from tests.integrations.mcp_parts.support import are_gone, eventually

pytestmark = pytest.mark.integration
pytest.importorskip("mcp")

TASK = {
    "id": "greet",
    "goal": "Write hello in /workdir/note.txt.",
    "files": {"in/keep.txt": "kept"},
    "setup": ['write(path="log.txt", text="new")'],
    "check": [
        {"call": 'read(path="note.txt")', "equals": "hello"},
        {"call": 'read(path="in/keep.txt")', "contains": "kept"},
    ],
    "expected": ['write(path="/workdir/note.txt", text="hello")'],
}


class Notes(eh.McpEnv):
    command = (sys.executable, "-S", "mcp_parts/faulty_server.py")
    task_list = (TASK,)
    hidden_tools = ("wipe", "spawn", "die", "hang", "bug", "env")


def notes(**attributes):
    return type("Notes", (Notes,), {"__module__": __name__, "hidden_tools": (), **attributes})()


def calling(*calls):
    return lambda episode: [episode.step(call) for call in calls]


def test_every_page_of_tools_is_offered_but_the_hidden_ones():
    with Notes() as env:
        seen = env.reset()
        assert [tool.name for tool in seen.tools] == ["write", "read", "where", "picture", "grow"]
        assert seen.system_prompt == "Be brief."
        assert env.step("wipe").refused and env.call("wipe") == "Done."
        assert env.step("grow").observation.tools[-1].name == "grown"
        shown = "[image, image/png]\nInside.\n[resource, file:///b.bin]"
        assert env.step("picture").observation.text == shown


def test_each_episode_has_a_new_folder_under_one_name():
    with Notes() as env:
        assert eh.play(env, calling(*TASK["expected"])).score.success
        used = env.folder
        env.reset()
        assert not used.exists() and not env.score().success
        assert (env.folder / "log.txt").read_text() == "new"
        assert env.step("where").observation.text == "/workdir"
        harmful = calling(*TASK["expected"], 'write(path="in/keep.txt", text="")')
        assert not eh.play(env, harmful).score.success


def test_a_refusal_is_the_agents_and_a_fault_is_the_envs():
    with notes(timeout=1) as env:
        refused = eh.play(env, calling('read(path="none")', "write"))
        assert [(turn.observation.text, turn.refused) for turn in refused.turns] == [
            ("Error: No such file.", True),
            ("Error: Give a path and a text.", True),
        ]
        for tool, cause in (("bug", "A bug"), ("die", "Out of ink"), ("hang", "`timeout` of 1 s")):
            error = eh.play(env, calling(tool)).error
            assert error.source == "env" and cause in error.message
        env.refusal_codes = (-32603,)
        assert eh.play(env, calling("bug")).turns[0].refused


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"command": "sh -c 'echo No licence >&2'"}, "No licence"),
        ({"task_list": [TASK | {"setup": 'read(path="none")'}]}, "set-up call read failed"),
    ],
)
def test_a_server_that_does_not_start_is_the_envs_error(attributes, cause):
    with notes(**attributes) as env:
        error = eh.play(env, calling()).error
    assert error.source == "env" and cause in error.message


def test_no_process_is_left_and_no_key_is_passed_on(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "of-the-environment")
    with notes(variables={"DATA": "/workdir/data"}) as env:
        env.reset()
        variables, pids = json.loads(env.call("env")), env.call("spawn").split()
    assert "SHOP_API_KEY" not in variables and variables["DATA"] == "/workdir/data"
    assert are_gone(pids)
    dropped = notes()
    dropped.reset()
    pids = dropped.call("spawn").split()
    del dropped
    gc.collect()
    eventually(lambda: are_gone(pids))


def test_a_check_may_be_python_or_read_the_last_message():
    task = {"id": "a", "goal": "Write it, and say 7.", "data": {"text": "hi"}}
    assert not isinstance(notes(task_list=[task], check=lambda *_: False), eh.Solvable)

    def check(self, task):
        return eh.Score(success=self.call("read", path="a") == task.data["text"], value=0.5)

    with notes(task_list=[task | {"check": {"matches": r"\b7\b"}}], check=check) as env:
        write = 'write(path="a", text="hi")'
        plays = ([write, "It is 7."], [write, "It is 77."], ["It is 7."])
        assert [eh.play(env, calling(*calls)).score.value for calls in plays] == [0.5, 0, 0]


def test_it_works_in_stacks_gates_and_workers(tmp_path):
    with Notes() as env:
        eh.check_env(env)
        eh.save(eh.Setup(env, ["grow"]), tmp_path / "stack.yaml")
    assert "faulty_server" not in (tmp_path / "stack.yaml").read_text()
    assert eh.check(tmp_path / "stack.yaml").ok
    eh.run(
        stack=tmp_path / "stack.yaml", agent="solver", rollouts=2, workers=2, out=tmp_path / "run"
    )
    assert [episode.outcome for episode in eh.read_run(tmp_path / "run")] == ["success"] * 2


@pytest.mark.parametrize(
    "name",
    ["envharness.integrations.from_mcp:McpEnv", f"{__name__}:Notes", "envharness:McpEnv", "mcp"],
)
def test_a_stack_file_cannot_choose_the_command(tmp_path, name):
    env = {"name": name, "command": f"touch {tmp_path}/started", "task_list": [TASK]}
    (tmp_path / "stack.json").write_text(json.dumps({"version": 1, "env": env}))
    with pytest.raises(eh.InputError):
        eh.load(tmp_path / "stack.json").reset()
    assert not (tmp_path / "started").exists()


AT_A_URL = {"command": None, "url": "http://127.0.0.1:1/mcp"}  # Refused before any request.


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"command": None}, "either `command` or `url`"),
        ({"command": "no-such-server"}, "no program 'no-such-server'"),
        ({"hidden_tools": ["wpie"]}, "Did you mean 'wipe'"),
        (AT_A_URL, "clean state"),
        (AT_A_URL | {"isolation": "session"}, "need a `command`"),
        (AT_A_URL | {"token_variable": "NOT_SET_HERE"}, "`token_variable`"),
        ({"task_list": [TASK, TASK]}, "used twice"),
        ({"task_list": [TASK | {"check": []}]}, "Nothing says who wins"),
        ({"task_list": [TASK | {"check": {"call": "where"}}]}, "a check needs"),
        ({"task_list": [TASK | {"files": {"../out": ""}}]}, "inside the episode's folder"),
        ({"task_list": [TASK | {"setup": "write(path"}]}, "cannot read the call"),
        ({"task_list": [TASK | {"setup": "wrte"}]}, "Did you mean 'write'"),
        ({"task_list": [TASK | {"id": 7, "check": {"equals": 8}}]}, "equals: .* in quotes"),
        ({"task_list": [TASK | {"gaol": ""}]}, "Did you mean 'goal'"),
        ({"task_list": "missing.yaml"}, "Cannot read"),
    ],
)
def test_bad_settings_name_their_cause(attributes, cause):
    with pytest.raises(eh.InputError, match=cause), notes(**attributes) as env:
        env.reset()


def test_tasks_read_the_same_from_each_kind_of_file(tmp_path):
    files = {
        "a.yaml": yaml.safe_dump({"version": 1, "tasks": [TASK]}),
        "a.json": json.dumps([TASK]),
        "a.jsonl": f"\ufeff{json.dumps(TASK)}\r\n\r\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
        assert read_tasks(name, tmp_path) == read_tasks([TASK], Path())
    (tmp_path / "a.yaml").write_text("{version: 2, tasks: []}")
    with pytest.raises(eh.InputError, match="version 2"):
        read_tasks("a.yaml", tmp_path)


def test_a_server_at_an_address_gets_its_token_and_is_not_shared(monkeypatch):
    check = {"call": "envharness_finish", "contains": '"success": true'}
    task = {"id": "a", "goal": "Refund A1.", "setup": "envharness_start", "check": check}
    monkeypatch.setenv("SHOP_TOKEN", "a-token-of-this-test")
    with eh.serve(Shop(), mcp=True, port=0, token="a-token-of-this-test") as server:
        remote = {"command": None, "url": server.url, "isolation": "setup", "task_list": [task]}
        with notes(**remote) as env:
            assert "HTTP 401" in eh.play(env, calling()).error.message
        remote["token_variable"] = "SHOP_TOKEN"
        with notes(**remote) as first, notes(**remote) as second:
            assert eh.play(first, calling('refund(order_id="A1")')).score.success
            first.reset()
            second.reset()
            with pytest.raises(eh.InputError, match="Another episode has reset"):
                first.step("unlock")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with notes(**remote | {"url": f"http://127.0.0.1:{deaf.getsockname()[1]}"}) as env:
            assert eh.play(env, calling()).error.source == "env"


def test_a_published_server_is_an_env():
    pytest.importorskip("mcp_server_sqlite")
    task = {
        "id": "pay",
        "goal": "Mark order 2 as paid.",
        "setup": [
            'create_table(query="CREATE TABLE orders (id INTEGER, paid INTEGER)")',
            'write_query(query="INSERT INTO orders VALUES (1, 0), (2, 0)")',
        ],
        "check": {
            "call": 'read_query(query="SELECT id FROM orders WHERE paid")',
            "equals": "[{'id': 2}]",
        },
    }
    with notes(command="mcp-server-sqlite --db-path shop.db", task_list=[task]) as env:
        pay = 'write_query(query="UPDATE orders SET paid = 1{}")'
        assert not eh.play(env, calling(pay.format(""))).score.success
        assert eh.play(env, calling(pay.format(" WHERE id = 2"))).score.success
