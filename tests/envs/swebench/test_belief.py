import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import envharness as eh
from envharness.envs.swebench.belief import RepositoryBelief


def after(*exchanges):
    belief = RepositoryBelief()
    for command, reply in exchanges:
        belief.update(eh.Action(name="bash", args={"command": command}), eh.Observation(text=reply))
    return belief


@pytest.mark.parametrize(
    ("command", "facts"),
    [
        ("cd /testbed && nl -ba ./a/b.py | sed -n '1,5p'", ["a/b.py was read"]),
        ("head -5 /testbed/a.py b.py 2>/dev/null", ["a.py was read", "b.py was read"]),
        ("sed -i.bak 's/a; b/c/' a.py", ["a.py was edited"]),
        (
            "cat > new.py <<'END'\ncat other.py\nit's\nEND\ncat b.py",
            ["new.py was edited", "b.py was read"],
        ),
        ("cat a.py > /tmp/copy.py", ["a.py was read"]),
        ("echo 'cat a.py; pytest'", []),
        ("X=1 python -m pytest -q a.py 2>&1", ["`python -m pytest -q a.py` passed"]),
    ],
)
def test_commands(command, facts):
    assert list(map(str, after((command, "Exit code 0.")).facts())) == facts


@pytest.mark.parametrize("reply", ["", "Exit code 1.\nNo such file", "Error: timed out."])
def test_a_command_with_no_sign_of_success_teaches_nothing(reply):
    belief = after(("cat a.py", reply))
    assert belief.facts() == []
    assert (belief.confirms("read a.py"), belief.confirms("think it over")) == (False, None)


@pytest.mark.parametrize("runner", ["pytest -rA test_a.py", "pytest -v", "unittest -v test_a"])
def test_real_runners_are_read_even_through_a_pipe(runner, tmp_path):
    (tmp_path / "test_a.py").write_text(
        "import unittest\nclass T(unittest.TestCase):\n"
        "    def test_good(self): pass\n    def test_bad(self): assert 0\n"
    )
    bare = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        [sys.executable, "-m", *runner.split()], cwd=tmp_path, capture_output=True, env=bare
    )
    run = f"python -m {runner} | tail -50"
    failing = (run, "Exit code 0.\n" + (done.stdout + done.stderr).decode())
    facts = after(failing).facts()
    assert [fact.state for fact in facts] == ["failed", "failed", "passed"]
    assert "test_bad" in facts[1].subject and "test_good" in facts[2].subject
    assert {f.state for f in after(failing, (run, "Exit code 0.\n2 passed")).facts()} == {"passed"}


WORDS = st.sampled_from("cat sed -i a.py > >> << END ' \" \\ | && ( \n pytest git apply".split(" "))


@given(st.lists(WORDS | st.text(max_size=5)).map(" ".join), st.text(), st.text())
def test_any_text_is_survived(command, output, subgoal):
    belief = after((command, f"Exit code 0.\n{output}"))
    assert all(fact.subject and fact.state for fact in belief.facts())
    assert belief.confirms(subgoal) in (True, False, None)
