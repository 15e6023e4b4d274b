import json
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import envharness as eh
from envharness.layers.stack import read_stack
from tests.fake_provider import Canned
from tests.rollouts.test_runs import lines, wait_until
from tests.toys import Corridor, Script

pytestmark = pytest.mark.slow

FLAWED = "scripted:blind_retry=0.1"


def stacks_in(folder):
    return {path.name: path.read_text() for path in (Path(folder) / "stacks").iterdir()}


@pytest.fixture(scope="module")
def rigged(tmp_path_factory):
    return eh.rig("migration", agent=FLAWED, out=tmp_path_factory.mktemp("rig"), tasks=3)


def test_accepted_stacks_are_in_the_band_and_only_for_the_flawed_agent(rigged, tmp_path):
    assert (rigged.accepted, [finding.mode for finding in rigged.findings]) == (3, ["blind_retry"])
    flawed = eh.run(stack=rigged.out, agent=FLAWED, out=tmp_path / "a", rollouts=30, seed=9)
    mended = eh.run(stack=rigged.out, agent="scripted", out=tmp_path / "b", rollouts=10, seed=9)
    assert 0.3 <= flawed.success_rate <= 0.7 and mended.success_rate == 1


def test_a_stack_records_its_finding_witness_rate_and_cost(rigged):
    spec = read_stack(Path(rigged.stacks[0]))
    record = spec.rigged
    assert record["finding"]["mode"] == "blind_retry" and record["confirmed"]["rollouts"] >= 12
    low, high = record["measured"]["interval"]
    assert low < record["measured"]["successes"] / record["measured"]["rollouts"] < high
    assert record["cost"]["rollouts"] >= record["measured"]["rollouts"]
    with spec.build() as env:
        assert eh.play(env, Script(*spec.witness.actions), seed=spec.witness.seed).score.success
    assert all(a.rejected and a.message for r in rigged.results for a in r.attempts[:-1])


def test_every_rollout_is_counted_and_only_a_control_shares_seeds(rigged):
    played = [e for part in ("baseline", "trials") for e in eh.read_run(Path(rigged.out) / part)]
    own = {(e.stack, e.seed, e.agent_seed) for e in played if not e.stack.endswith("-control")}
    twins = {(e.stack[:-8], e.seed, e.agent_seed) for e in played if e.stack.endswith("-control")}
    assert twins and twins <= own and len({seeds[2] for seeds in own}) == len(own)
    assert len(own) + len(twins) == len(played) == rigged.episodes


def test_a_later_task_starts_from_what_was_accepted(rigged):
    assert rigged.results[2].attempts[0].proposal.reused_from in {
        r.task for r in rigged.results[:2]
    }


def test_a_killed_rig_resumes_to_the_same_stacks_as_an_unbroken_one(rigged, tmp_path, envrigger):
    args = ["rig", "migration", "--agent", FLAWED, "--tasks", "3", "--out", tmp_path / "rig"]
    killed = subprocess.Popen(
        [sys.executable, "-m", "envharness", *args], stderr=subprocess.DEVNULL
    )
    wait_until(lambda: len(lines(tmp_path / "rig" / "trials")) >= 10)
    killed.send_signal(signal.SIGKILL)
    killed.wait()
    before = lines(tmp_path / "rig" / "trials")[:-1]
    result = envrigger(*args, "--workers", "2", "--json")
    assert lines(tmp_path / "rig" / "trials")[: len(before)] == before
    assert result["episodes"] == rigged.episodes
    assert stacks_in(tmp_path / "rig") == stacks_in(rigged.out)


def test_from_a_run_plays_no_baseline(rigged, tmp_path):
    baseline = Path(rigged.out) / "baseline"
    result = eh.rig("migration", agent=FLAWED, out=tmp_path, tasks=1, start_from=baseline)
    assert result.accepted == 1 and not (tmp_path / "baseline").exists()
    assert result.results[0].task in {r.task for r in rigged.results}
    assert eh.view(tmp_path).episodes == result.results[0].accepted.measured.rollouts
    with pytest.raises(eh.InputError, match=r"has none.*name .*trials"):
        eh.diagnose(tmp_path)


def test_from_a_foreign_dump(test_data, alfworld_data, tmp_path):
    dump = test_data / "dumps/react_text/knowagent_alfworld_llama2-13b_D0.jsonl"
    agent = "scripted:unseen_reference=0.2"
    result = eh.rig("alfworld", agent=agent, out=tmp_path, tasks=2, start_from=dump)
    assert {"unseen_reference", "acted_from_afar"} <= {finding.mode for finding in result.findings}
    assert result.accepted
    # One lost episode in the dump is no reason to begin by easing the task.
    assert all(r.attempts[0].proposal.component != "head_start" for r in result.results)
    assert result.results[0].task in dump.read_text()


def test_a_rig_from_a_damaged_log_says_what_it_skipped(tmp_path):
    lost = '{"steps": [{"action": "finish", "observation": "Done."}], "success": false}\n'
    (log := tmp_path / "log.jsonl").write_text(lost + '{"steps": [,]}\n')
    how = {"agent": "scripted", "tasks": 1, "max_attempts": 1, "probe": "never"}
    result = eh.rig("migration", start_from=log, out=tmp_path / "rig", **how)
    assert result.caveats == ["1 damaged record skipped."]


def test_the_loop_on_real_alfworld_games(envrigger, alfworld_data):
    agent = ["--agent", "scripted:loop=0.3"]
    result = envrigger("rig", "alfworld", *agent, "--split", "train", "--tasks", "3", "--json")
    assert result["tasks"] == 3 and result["accepted"] == len(result["stacks"]) >= 1
    assert envrigger("check", result["stacks"][0], "--json")["ok"]
    args = ["--stack", result["stacks"][0], *agent, "--rollouts", "40", "--out", "again", "--json"]
    played = envrigger("run", *args)
    assert played["errors"] == 0 and 0.15 < played["success_rate"] < 0.85


def test_a_task_that_is_too_hard_is_eased(tmp_path):
    result = eh.rig("migration", agent="scripted:blind_retry=0.9", out=tmp_path, tasks=3)
    eased = [r for r in result.results if r.accepted and r.baseline.successes <= 2]
    assert any(r.accepted.proposal.component == "head_start" for r in eased)


def test_an_agent_with_no_weakness_gets_no_stack(tmp_path):
    result = eh.rig(
        "migration", agent="scripted", out=tmp_path, tasks=1, max_attempts=4, probe="never"
    )
    assert (result.accepted, result.findings, sum(result.rejections.values())) == (0, [], 4)


def test_a_length_band_and_the_users_own_objective(tmp_path):
    same = {"agent": "scripted", "tasks": 1, "on_target": False, "baseline_rollouts": 2}
    by_length = eh.rig("migration", out=tmp_path / "a", length=(45, 60), **same)
    again = eh.run(stack=by_length.out, agent="scripted", out=tmp_path / "run", rollouts=10)
    assert 45 <= again.mean_steps <= 60

    def many_setbacks(episodes):
        return sum(turn.refused for e in episodes for turn in e.turns) / len(episodes) > 8

    assert eh.rig("migration", out=tmp_path / "b", objective=many_setbacks, **same).accepted == 1


class Stubborn:
    """After a refusal it may repeat the refused action's mistake for good."""

    def __init__(self, seed):
        self.rng, self.stuck = random.Random(seed), False

    def act(self, observation):
        self.stuck |= observation.text.startswith("Nothing") and self.rng.random() < 0.4
        return "push" if self.stuck else "right"


def test_a_users_env_without_a_solver_is_proven_solvable_by_a_rollout(tmp_path):
    result = eh.rig(Corridor(5), agent=Stubborn, out=tmp_path, tasks=1)
    spec = read_stack(Path(result.stacks[0]))
    assert spec.rigged["finding"]["mode"] in ("ignored_error", "repeated_failure")
    assert spec.witness.found_by in ("rollout", "replayed success", "random rollout")


# The designer's replies below are canned. They test our side of the exchange, not a model.

LOSES_REPLIES = """
class R(Rules):
    def modify_transition(self, action, step, state):
        if action.name != "insert" or step.refused or self.rng.random() > 0.4:
            return step
        lost = step.observation.model_copy(update={"text": "Error: timed out."})
        return step.model_copy(update={"observation": lost, "refused": True})
"""
COIN_TOSS = """
class R(Rules):
    def on_reset(self, state):
        self.doomed = self.rng.random() < 0.5
    def filter_action(self, action, state):
        return Blocked() if self.doomed and action.name == "submit" else action
"""


def design(**fields):
    return json.dumps({"rationale": "canned", "mode": "blind_retry", **fields})


def rig_with(provider, out, **more):
    settings = eh.ModelSettings(api_base=provider.url, price=(0, 11), max_reply_tokens=10)
    same = {"agent": FLAWED, "tasks": ["train-0397"], "baseline_rollouts": 24}
    same |= {"reviewer": "none", "probe": "never", **more}
    return eh.rig("migration", designer=provider.model, out=out, model_settings=settings, **same)


def test_the_designer_tries_actions_and_revises_from_what_went_wrong(provider, tmp_path):
    provider.script = [
        Canned(status=429, headers={"Retry-After": "0"}),
        "I accept this candidate.",
        design(try_first=['read_legacy(table="plans")', "fly"]),
        design(rules="class R(Rules):\n  def filter_action(self, a, state): return state['x']"),
        design(rules="class R(Rules):\n  def filter_action(self, a, state): return Blocked()"),
        design(rules=f"```python{LOSES_REPLIES}```", setup=['read_new(table="plans")']),
    ]
    result = rig_with(provider, tmp_path)
    assert [a.rejected for a in result.results[0].attempts] == ["loads", "solvable", None]
    brief = provider.requests[0]["messages"][1]["content"]
    assert all(
        part in brief for part in ("blind_retry", "calls_left", "read_new", "Outcome: success")
    )
    told = [request["messages"][-1]["content"] for request in provider.requests[2:]]
    assert "no JSON object" in told[0] and "next_cursor" in told[1] and "KeyError" in told[2]
    assert result.usage["designer"].tokens == 550 and result.usage["agent"].tokens == 0
    played = {e.stack.removesuffix("-control") for e in eh.read_run(tmp_path / "trials")}
    assert played == {Path(result.stacks[0]).stem}


def test_bad_replies_are_never_a_decision(provider, tmp_path):
    provider.script = [Canned(""), Canned(design(rules=LOSES_REPLIES), finish_reason="length")]
    provider.respond = lambda request: design()
    result = rig_with(provider, tmp_path, max_attempts=2)
    assert (result.accepted, result.rejections, len(provider.requests)) == (0, {"bad_reply": 2}, 7)


def test_difficulty_from_luck_is_rejected(provider, tmp_path):
    provider.respond = lambda request: design(rules=COIN_TOSS)
    result = rig_with(provider, tmp_path, max_attempts=1, on_target=False)
    assert result.accepted == 0 and result.rejections.keys() <= {"solvable", "luck"}


def test_a_budget_stops_the_designer_and_resuming_pays_for_nothing_twice(provider, tmp_path):
    provider.script = [design(setup=["fly"]), design(rules=LOSES_REPLIES)]
    stopped = rig_with(provider, tmp_path, max_cost=150e-6)
    assert "is spent" in stopped.stopped and len(provider.requests) == 1
    finished = rig_with(provider, tmp_path)
    assert (finished.accepted, len(provider.requests)) == (1, 2)
    assert finished.usage["designer"].cost == pytest.approx(220e-6)


def test_an_outage_leaves_the_task_to_be_tried_again(provider, tmp_path, monkeypatch):
    monkeypatch.setattr("envharness.models.hosted.backoff", lambda attempt: 0)
    provider.respond = lambda request: Canned(status=500)
    assert list(rig_with(provider, tmp_path).unfinished) == ["train-0397"]
    provider.respond = lambda request: design(rules=LOSES_REPLIES)
    assert rig_with(provider, tmp_path).accepted == 1


def test_accepted_layers_are_tried_on_later_tasks_before_a_design_is_paid_for(provider, tmp_path):
    provider.respond = lambda request: design(rules=LOSES_REPLIES)
    result = rig_with(provider, tmp_path, tasks=3, baseline_rollouts=8, max_attempts=1)
    last = result.results[2]
    assert last.accepted.proposal.reused_from and last.designer_usage.tokens == 0


def test_a_dry_run_estimates_without_a_request_or_a_file(provider, tmp_path):
    estimate = rig_with(provider, tmp_path / "out", agent=provider.model, dry_run=True).estimate
    assert not provider.requests and not (tmp_path / "out").exists()
    assert 0 < estimate.likely["agent"].cost < estimate.most["agent"].cost
    assert estimate.likely["designer"].tokens < estimate.likely["agent"].tokens
