"""`--agent cmd:...`. Every agent here is scripted, and every model's reply is canned."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import envharness as eh
from envharness.agents.spec import AgentSpec
from envharness.rollouts.loop import play_once
from tests.conftest import ROOT
from tests.fake_provider import Canned
from tests.integrations.mcp_parts.shop import Counter, Hall, Shop, Wordy
from tests.integrations.mcp_parts.support import agent_running, are_gone, eventually
from tests.shell import invoke

pytestmark = pytest.mark.integration
pytest.importorskip("mcp")

SHOP = "tests.integrations.mcp_parts.shop:Shop"
REFUND = "call('refund', order_id=goal[13:15])"
WITH_CHILDREN = """
import subprocess, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
daemon = subprocess.check_output('setsid sleep 600 >/dev/null & echo $!', shell=True, text=True)
child = subprocess.Popen(['sleep', '600'])
folder = os.path.dirname(os.environ['ENVHARNESS_GOAL_FILE'])
open('started', 'w').write(json.dumps([folder, os.getppid(), os.getpid(), child.pid, daemon]))
os.rename('started', 'pids')
"""


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def played(env, code, task=None, timeout=20, agent=None):
    spec = AgentSpec.parse(agent or agent_running(code), timeout=timeout)
    return play_once(env, spec.build(env, 7), task, 0)


def passed(env, code, task=None):
    """An assert that fails after the episode's end would go unnoticed without the file."""
    episode = played(env, f"{code}\nopen('passed', 'w')", task)
    assert not episode.error, episode.error.message
    Path("passed").unlink()
    return episode


def nothing_is_left():
    folder, *pids = json.loads(Path("pids").read_text())
    return are_gone(pids) and not Path(folder).exists()


def test_a_process_gets_its_task_and_the_envs_own_tools():
    code = """
assert (goal, os.environ['ENVHARNESS_SEED']) == ('Refund order A2. Seed 0.', '7')
assert client.tools() == ['refund', 'unlock', 'crash']
greeting = client.greet()
assert greeting['instructions'] == os.environ['ENVHARNESS_SYSTEM_PROMPT'] == 'Refund only once.'
assert greeting['capabilities']['tools']['listChanged']
assert call('refund', order_id=2)[1] and call('fly')[1]
assert call('refund', order_id='A2') == ('Refunded.', False)
"""
    episode = passed(Shop(), code, "A2")
    assert episode.score.success and episode.ending == "agent_stopped"
    assert [turn.refused for turn in episode.turns] == [True, True, False]


def test_respond_is_listed_only_with_a_user():
    code = """
assert goal == 'I want a refund.' and client.tools()[-1] == 'respond'
assert call('respond', words='Which?')[1]
assert call('respond', text='Which?') == ('It is A1.', False)
"""
    assert len(passed(Counter(), code).turns) == 1
    code = """
assert 'respond' not in client.tools() and call('respond', text='Done.') == ('', False)
assert call('unlock') == ('The episode is over.', True)
"""
    assert passed(Shop(), code).ending == "terminated"


def test_a_command_env_has_one_tool():
    code = """
assert client.tools() == ['step'] and 'Reach 2.' in goal and '- go on' in goal
assert call('step', command='fly')[1] and call('step')[1] and call('go on')[1]
assert call('respond', text='Hello.')[1]
text, is_error = call('step', command='go on')
assert text.startswith('At 1.') and '- go on' in text and not is_error
assert call('step', command='go on')[0].startswith('At 2.')
"""
    episode = passed(Hall(), code)
    assert episode.score.success and len(episode.turns) == 3


def test_a_change_of_tools_is_announced_to_a_client_that_reads_events():
    code = """
client.headers['accept'] = 'application/json, text/event-stream'
assert call('refund', order_id='A1') == ('Refunded.', False)
_, text, headers = client.post('tools/call', name='unlock')
news, reply = [json.loads(line[5:]) for line in text.splitlines() if line.startswith('data:')]
assert headers['content-type'].startswith('text/event-stream') and reply['id'] == 1
assert news['method'] == 'notifications/tools/list_changed' and 'leave' in client.tools()
"""
    passed(Shop(), code)


def test_calls_at_once_each_get_their_own_result():
    code = """
from concurrent.futures import ThreadPoolExecutor
orders = ['A1', 1, 'A1', 2, 'A1']
results = ThreadPoolExecutor(5).map(lambda order: call('refund', order_id=order), orders)
assert [is_error for _, is_error in results] == [False, True, False, True, False]
"""
    assert len(passed(Shop(), code).turns) == 5


def test_only_a_local_caller_with_the_url_is_answered():
    code = """
assert urlsplit(client.url).hostname == '127.0.0.1' and '127.0.0.1' in os.environ['NO_PROXY']
assert Client(client.url[:-1]).post('tools/list')[0] == 404
assert Client(client.url, origin='http://site.example').post('tools/list')[0] == 403
assert http_request(client.url, b'{')[0] == 400 and http_request(client.url, method='GET')[0] == 405
assert http_request(client.url, {'jsonrpc': '2.0', 'method': 'notifications/initialized'})[0] == 202
"""
    assert not passed(Shop(), code).turns


def test_a_links_next_task_gets_a_new_process():
    code = "call('step', command='go on'); call('step', command='go on')"
    episode = played(eh.Link(Shop(), Hall()), f"{REFUND} if 'Refund' in goal else exec({code!r})")
    assert episode.score.success


def test_a_goal_that_no_variable_holds_is_in_a_file():
    whole = "whole = open(os.environ['ENVHARNESS_GOAL_FILE'], encoding='utf-8').read()\n"
    passed(Wordy(), whole + "assert len(whole) == 200_000 and 'cut short' in goal", "A1")
    passed(Wordy(), whole + r"assert (whole, goal) == ('a\0b', 'a\ufffdb')", "A2")


def test_a_bad_status_is_the_agents_error_until_the_episode_is_over(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "of-the-environment")
    noise = "print('x' * 3_000_000); print('y ' * 2_000_000, file=sys.stderr)\n"
    fail = "sys.exit(f'Lost {os.environ[\"SHOP_API_KEY\"]} {sys.argv[-1]} {client.url}')"
    error = played(Shop(), "", agent=agent_running(noise + fail, "--key", "swordfish")).error
    assert error.source == "agent" and "status 1" in error.message and len(error.message) < 2500
    assert "Lost [hidden] [hidden] http" in error.message and error.message.endswith("/[hidden]")
    assert "swordfish" not in error.message
    episode = played(Shop(), f"{REFUND}; call('respond', text='Done.'); sys.exit(3)")
    assert episode.score.success and not episode.error


def test_a_full_context_is_a_failure_and_an_envs_fault_is_the_envs():
    full = played(Shop(), "sys.exit('Error: maximum context ' + 'length is 8192 tokens')")
    assert full.ending == "context_full" and not full.error
    assert played(Shop(), "call('crash'); sys.exit(1)").error.source == "env"


def test_a_process_that_goes_on_calling_is_stopped():
    episode = played(Shop(), "while True: call('unlock'); print(file=open('calls', 'a'))")
    assert not episode.error and len(episode.turns) == 6
    assert len(Path("calls").read_text()) < 100


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        ("cmd:no-such-program --fast", "there is no program 'no-such-program'"),
        ("cmd:agent.py", "cmd:python agent.py"),
        ("cmd:A=1 python", "cmd:env NAME=VALUE"),
        ("cmd: ", "must be a program"),
        ("cmd:python 'agent.py", "No closing quotation"),
    ],
)
def test_a_bad_command_is_refused_before_any_episode(agent, cause):
    Path("agent.py").touch()
    done = invoke(["run", SHOP, "--agent", agent, "--out", "run"])
    assert done.status == 2 and cause in done.stderr and not Path("run").exists()


def test_nothing_outlives_a_normal_end_or_a_hang():
    threads = threading.active_count()
    assert not played(Shop(), WITH_CHILDREN).error and nothing_is_left()
    Path("pids").unlink()
    error = played(Shop(), WITH_CHILDREN + "time.sleep(600)", timeout=1).error
    assert error.source == "agent" and "hung" in error.message
    eventually(nothing_is_left, 3)
    eventually(lambda: threading.active_count() <= threads, 3)


@pytest.mark.parametrize(
    ("how", "flags"),
    [
        (signal.SIGINT, ["--concurrency", "2"]),
        (signal.SIGKILL, []),
        (signal.SIGTERM, ["--workers", "2"]),
    ],
)
def test_nothing_outlives_the_command(how, flags):
    agent = agent_running(WITH_CHILDREN + "time.sleep(600)")
    words = [sys.executable, "-m", "envharness", "run", SHOP, "--tasks", "1", "--agent", agent]
    with subprocess.Popen(
        [*words, "--out", "run", *flags],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        try:
            eventually(Path("pids").exists)
        finally:
            command.send_signal(how)
        eventually(nothing_is_left, 10)


def test_nothing_outlives_a_keeper_that_is_killed():
    """As Ray kills the children of a worker that it stops."""
    kill = "os.kill(int(open(f'/proc/{os.getppid()}/stat').read().split()[3]), 9); time.sleep(600)"
    assert played(Shop(), WITH_CHILDREN + kill).error
    eventually(nothing_is_left, 3)


@pytest.mark.parametrize("flags", [["--concurrency", "4"], ["--workers", "2"]])
def test_episodes_are_kept_apart_and_no_secret_is_stored(flags, capfd):
    agent = agent_running(f"print('noise'); {REFUND}", "--api-key=swordfish")
    done = invoke(
        ["run", SHOP, "--agent", agent, "--rollouts", 2, "--out", "run", "--json", *flags]
    )
    assert json.loads(done.stdout) and "noise" not in capfd.readouterr().out
    assert [episode.score.success for episode in eh.read_run("run")] == [True] * 4
    assert not [f for f in Path("run").rglob("*") if f.is_file() and b"swordfish" in f.read_bytes()]


def test_an_edited_script_does_not_inherit_episodes():
    Path("agent.sh").write_text("exit 0")
    eh.run(Shop(), agent="cmd:sh agent.sh", out="run", tasks=1)
    Path("agent.sh").write_text("exit 1")
    with pytest.raises(eh.InputError, match="agent"):
        eh.run(Shop(), agent="cmd:sh agent.sh", out="run", tasks=1)


def test_a_protocol_starts_only_a_command_that_was_typed():
    protocol = {"version": 1, "env": SHOP, "seeds": [0], "evaluate": {"tasks": 2}}
    for named in (
        {"agents": ["cmd:touch started"], "arms": [{"name": "a"}]},
        {"agents": ["random"], "arms": [{"name": "a", "agent": "cmd:touch started"}]},
    ):
        Path("protocol.json").write_text(json.dumps(protocol | named))
        with pytest.raises(eh.InputError, match="never starts a command"):
            eh.experiment("protocol.json")
    assert not Path("started").exists()
    Path("protocol.json").write_text(json.dumps(protocol | {"arms": [{"name": "again"}]}))
    agent = agent_running(
        f"assert sys.argv[-1] == 'sword' + 'fish'; {REFUND}", "--key", "swordfish"
    )
    result = eh.experiment("protocol.json", agents=[agent], out="out")
    assert [arm.successes for arm in result.arms] == [2, 2], result.stopped
    for path in Path("out").rglob("*"):
        assert "swordfish" not in str(path)
        assert path.is_dir() or b"swordfish" not in path.read_bytes(), path


def test_the_sdks_client_plays():
    example = f"cmd:{sys.executable} {ROOT}/examples/mcp_sdk_agent.py wait submit"
    episode = played(eh.make("migration"), "", agent=example)
    assert [turn.action.name for turn in episode.turns] == ["wait", "submit"] and not episode.error


@pytest.fixture
def refunding_model(provider, monkeypatch):
    pytest.importorskip("agents")

    def respond(request):
        policy, task, *rest = request["messages"]
        assert policy["content"] == "Refund only once."
        arguments = json.dumps({"order_id": task["content"][13:15]})
        return "It is refunded." if rest else Canned(calls=[("refund", arguments)])

    provider.respond = respond
    for name, value in (("OPENAI_BASE_URL", provider.url), ("OPENAI_API_KEY", "canned")):
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("MODEL", "canned")


def test_the_openai_agents_sdk_plays_as_a_process(refunding_model):
    example = f"cmd:{sys.executable} {ROOT}/examples/openai_agents_process.py canned"
    episode = played(Shop(), "", timeout=120, agent=example)
    assert episode.score.success and episode.turns[-1].action.message == "It is refunded."


@pytest.mark.parametrize("function", ["play", "play_async"])
def test_the_openai_agents_sdk_plays_as_a_function(refunding_model, monkeypatch, function):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.delitem(sys.modules, "openai_agents_function", raising=False)
    eh.run(Shop(), agent=f"openai_agents_function:{function}", rollouts=3, concurrency=2, out="run")
    endings = [(e.error, e.outcome, e.turns[-1].action.message) for e in eh.read_run("run")]
    assert endings == [(None, "success", "It is refunded.")] * 6


def test_all_three_uses_work_with_the_sdks_2_x(tmp_path):
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    if not (python := cache / "envharness-tests/verifiers/bin/python").exists():
        pytest.skip("no venv with mcp 2.x: run .ci/verifiers.sh")
    script = [python, "-m", "tests.integrations.mcp_parts.with_sdk_2", tmp_path]
    done = subprocess.run(script, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
