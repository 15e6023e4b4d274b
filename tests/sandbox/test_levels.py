"""Where the kernel cannot confine, nothing runs unless the user says so."""

import os
import subprocess
import sys

import pytest

from envharness.sandbox.levels import OPT_IN
from envharness.sandbox.status import sandbox_status
from tests.sandbox.support import on_action, python, started

OLD_KERNEL = """
    import errno, pyseccomp
    old = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    old.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "landlock_create_ruleset")
    old.load()
    from envharness.sandbox.status import sandbox_status
    print(sandbox_status()[0].usable, sandbox_status()[0].detail)
    try:
        env = started(on_action(f"return Blocked(open({sys.argv[1]!r}).read())"), "process")
        print(env.step("go").observation.text)
    except eh.SandboxError as error:
        print(error)
"""


@pytest.fixture(autouse=True)
def no_docker_or_opt_in(no_docker, monkeypatch):
    monkeypatch.delenv(OPT_IN, raising=False)


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    return tmp_path / "secret"


@pytest.mark.parametrize("value", ["", "0"])
def test_an_old_kernel_is_refused_with_the_fix(secret, value):
    host = python(OLD_KERNEL, secret, env=os.environ | {OPT_IN: value})
    status, outcome = host.communicate()[0].splitlines()
    assert status == f"False {outcome}"
    assert all(part in outcome for part in ("no Landlock", 'sandbox="docker"', f"{OPT_IN}=1"))


def test_the_opt_in_runs_code_unconfined_and_says_so(secret):
    host = python(OLD_KERNEL, secret, env=os.environ | {OPT_IN: "1"}, stderr=subprocess.PIPE)
    said, warned = host.communicate()
    assert said.startswith("True UNCONFINED")
    assert said.endswith("hunter2\n")
    assert "can reach your files" in warned


def test_the_opt_in_never_weakens_a_kernel_that_can_confine(secret):
    script = 'started(on_action(f"open({sys.argv[1]!r})"), "process").step("go")'
    host = python(script, secret, env=os.environ | {OPT_IN: "1"}, stderr=subprocess.PIPE)
    assert "PermissionError" in host.communicate()[1]


def test_unconfined_is_not_a_sandbox_that_a_file_could_name():
    with pytest.raises(ValueError, match="Choose from: docker, process"):
        started(on_action("pass"), "unconfined")


def test_status_gives_the_level_or_the_fix():
    process, docker = sandbox_status()
    assert (process.name, process.usable) == ("process", True)
    assert "Landlock" in process.detail
    assert (docker.name, docker.usable) == ("docker", False)
    assert "DOCKER_HOST" in docker.detail


def test_the_host_side_imports_without_the_modules_that_windows_lacks():
    script = """
import os, sys
for name in ("fcntl", "resource", "termios", "pyseccomp", "py_landlock"):
    sys.modules[name] = None
del os.fork, os.register_at_fork
import envharness.layers.sandboxed, envharness.sandbox.commands
from envharness.sandbox.status import sandbox_status
envharness.sandbox.levels.sys = type("sys", (), {"platform": "win32"})
print(sandbox_status()[0].detail)
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'this is win32. Use sandbox="docker", or WSL 2' in said.stdout, said.stderr
