"""What the tests of both sandboxes share."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import envharness as eh
from envharness.sandbox.daemon import LABEL, docker_client

ROOT = Path(__file__).parent.parent.parent


@pytest.fixture
def private_docker(monkeypatch):
    """Never the machine's own daemon."""
    if "ENVHARNESS_TEST_DOCKER_HOST" not in os.environ:
        pytest.skip("no private Docker daemon: run `source .ci/docker.sh; start_docker`")
    monkeypatch.setenv("DOCKER_HOST", os.environ["ENVHARNESS_TEST_DOCKER_HOST"])


@pytest.fixture(params=["process", "docker"])
def sandbox(request):
    if sys.platform != "linux":
        pytest.skip("these tests need Linux")
    if request.param == "docker":
        request.getfixturevalue("private_docker")
    return request.param


class Counter(eh.Env):
    """Won by three `up`s. Its goal and tools change after the second."""

    state_calls = 0

    def reset(self, task=None, seed=0):
        self.count = 0
        return self.observe()

    def step(self, action):
        self.count += action.name == "up"
        won = self.count == 3
        info = {"last": action.text}
        return eh.Step(observation=self.observe(), reward=float(won), terminated=won, info=info)

    def observe(self):
        phase = "late" if self.count >= 2 else "early"
        return eh.Observation(
            text=f"count {self.count}",
            goal=f"Reach 3, {phase}.",
            commands=["up", "wait"],
            tools=[eh.Tool(name="up", description=phase)],
            data={"seen": [self.count]},
        )

    def score(self):
        return eh.Score(success=self.count == 3)

    def state(self):
        self.state_calls += 1
        return {"count": self.count}


def on_action(body, trigger="go"):
    """Source whose `filter_action` runs `body`, from line 5, for one action."""
    return (
        "import os, sys\n"
        "class R(Rules):\n"
        "    def filter_action(self, action, state):\n"
        f"        if action.text == {trigger!r}:\n"
        f"{textwrap.indent(body, ' ' * 12)}\n"
        "        return action\n"
    )


def started(source, sandbox, **options):
    env = eh.Rules.from_source(Counter(), source, sandbox, **options)
    env.reset()
    return env


def python(script, *arguments, **options):
    """A fresh host process, which has `eh` and this module's names."""
    prelude = "import sys, os\nfrom tests.sandbox.support import *\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(script), *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, **options)


def containers(owner):
    with docker_client() as client:
        filters = {"label": f"{LABEL}={owner}"}
        return client.containers.list(all=True, filters=filters, ignore_removed=True)


def processes(owner, sandbox):
    """Every process that runs for `owner`, by its pid on this machine."""
    if sandbox == "docker":
        return {int(row[1]) for one in containers(owner) for row in one.top()["Processes"]}
    found = set()
    for path in Path(f"/proc/{owner}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, path.read_text().split()):
                found |= {child} | processes(child, sandbox)
    return found


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never became true"
        time.sleep(0.02)
