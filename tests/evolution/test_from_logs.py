import functools
import json
from pathlib import Path

import pytest

import envharness as eh
from envharness.cli.evolution import EvolveCommand
from tests.evolution.support import Student, interrupted_everywhere, without_times
from tests.shops import Shop, careless

TIMED_OUT = "Error: <b>timed out</b>"
SMALL = {"survey.tasks": 2, "rig.tasks": 0, "mix.stacks": 0, "evaluate.held.tasks": ["A4"]}
SMALL |= {"evaluate.held.held_out": True, "evaluate.held.rollouts": 40}


class LostReplies(eh.Rules):
    def modify_transition(self, action, step, state):
        if action.name != "refund" or self.rng.random() < 0.5:
            return step
        seen = step.observation.model_copy(update={"text": TIMED_OUT})
        return step.model_copy(update={"observation": seen, "refused": True})


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    out = tmp_path_factory.mktemp("logs")
    eh.run(LostReplies(Shop()), agent=careless, tasks=["A1", "A2"], rollouts=40, out=out)
    return out


def evolve(out, logs, **more):
    how = {"agent": careless, "rounds": 1, "episodes": 104, "settings": SMALL, **more}
    return eh.evolve(Shop(), start_from=logs, out=out, **how)


@pytest.fixture(scope="module")
def aimed(logs, tmp_path_factory):
    return evolve(tmp_path_factory.mktemp("aimed"), logs)


def rates(result, name):
    return [each.scores[name].success.value for each in result.rounds]


def test_it_goes_from_logs_to_an_agent_that_copes_with_their_faults(aimed):
    [fault] = aimed.production.faults
    assert (fault.tool, fault.message) == ("refund", TIMED_OUT) and fault.takes_effect > 0.8
    assert aimed.production.findings[0].mode == "blind_retry"
    before, after = rates(aimed, "held, mirrored")
    assert before < 0.75 < 0.95 < after and rates(aimed, "held") == [1, 1]
    trained = aimed.rounds[1]
    assert trained.on_production.mixed > trained.on_original.mixed == 0
    assert not any("No rigged task" in caveat for caveat in aimed.caveats)


def test_the_page_and_the_summary_compare_before_and_after(aimed):
    page = Path(aimed.report).read_text()
    assert "Before and after" in page and "held, mirrored" in page and "blind_retry" in page
    assert "&lt;b&gt;timed out" in page and "<b>timed out" not in page
    assert Path(aimed.out, "diagnosis.html").is_file()
    summary = "\n".join(EvolveCommand({}).summary(aimed))
    assert "Causes: blind_retry" in summary and "Mirrored: 1 fault and 0 rewordings." in summary


def test_a_control_is_evaluated_under_the_faults_but_never_meets_them(aimed, tmp_path):
    control = evolve(tmp_path, Path(aimed.out, "mirror"), designer="none")
    assert control.rounds[1].on_production.groups == 0
    assert rates(control, "held, mirrored")[0] == rates(aimed, "held, mirrored")[0]


@pytest.mark.slow
def test_it_resumes_to_the_same_result(aimed, logs, tmp_path):
    result, _ = interrupted_everywhere(functools.partial(evolve, tmp_path, logs))
    assert without_times(result) == without_times(aimed)


def test_logs_with_no_fault_are_said_to_have_none(tmp_path):
    eh.run(Shop(), agent=careless, out=tmp_path / "clean")
    result = evolve(tmp_path / "out", tmp_path / "clean")
    assert "shows no fault" in result.caveats[0] and list(result.rounds[0].scores) == ["held"]


@pytest.mark.parametrize(("name", "message"), [("-", "more than once"), ("gone", "gone")])
def test_logs_that_cannot_be_read_are_refused_before_anything_is_written(tmp_path, name, message):
    with pytest.raises(eh.InputError, match=message):
        evolve(tmp_path / "out", name)
    assert not (tmp_path / "out").exists()


def test_another_envs_mirror_is_refused(aimed, tmp_path):
    with pytest.raises(eh.InputError, match="mirrors the env"):
        eh.evolve("vault", agent=Student, start_from=Path(aimed.out, "mirror"), out=tmp_path)


def test_it_says_when_the_plain_env_already_teaches(aimed, tmp_path):
    how = {"agent": Student, "designer": "random", "rounds": 1, "episodes": 128}
    result = eh.evolve("vault", out=tmp_path, settings={"mix.stacks": 0}, **how)
    assert any("already teaches" in caveat for caveat in result.caveats)
    assert "already teaches" not in json.dumps(aimed.caveats)
