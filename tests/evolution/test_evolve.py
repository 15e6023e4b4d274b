import functools
import json
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import envharness as eh
from envharness.cli.evolution import EvolveCommand
from envharness.layers import library
from envharness.layers.stack import read_stacks
from tests.evolution.support import (
    LEVERS,
    ONLY_TELLTALE,
    TELLTALE,
    Cheat,
    Student,
    Vault,
    interrupted_everywhere,
    right_lever,
    without_times,
)
from tests.skill_support import DOOR, drafted, embeddings

SMALL = {
    **ONLY_TELLTALE,
    "survey.tasks": 16,
    "survey.rollouts": 2,
    "rig.rollouts": 8,
    "mix.stacks": 4,
    "audit.rollouts": 8,
}


def evolve(out, agent=Cheat, settings=None, **more):
    arguments = {"rounds": 2, "episodes": 100, "evaluate": ["test"], **more}
    return eh.evolve("vault", agent=agent, out=out, settings=SMALL | (settings or {}), **arguments)


def played(folder, pattern):
    return [e for run in sorted(Path(folder).glob(pattern)) for e in eh.read_run(run)]


@pytest.fixture(scope="module", autouse=True)
def telltale_is_a_component(tmp_path_factory):
    """So it runs in process. In a sandbox its gates would take most of these tests' time."""
    folder = tmp_path_factory.mktemp("components")
    (folder / "telltale.py").write_text(TELLTALE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "FOLDER", folder)
        library.component_names.cache_clear()
        yield
    for cached in (library.component_names, library.component_source, library.component_class):
        cached.cache_clear()


@pytest.fixture(scope="module")
def cheated(tmp_path_factory):
    return evolve(tmp_path_factory.mktemp("cheated"))


def test_a_policy_that_only_learns_a_layers_cue_is_flagged(cheated):
    audit = cheated.rounds[1].audit
    assert 1 in cheated.flagged and audit.verdict == "exploits"
    assert audit.gains["rigged"].value > 0.5
    assert audit.gains["no_cues"].value == audit.gains["untouched"].value == 0
    assert audit.cues[0].startswith("It ")
    assert cheated.rounds[-1].gains["test"].success.value == 0
    assert "found exploitation in round 1" in Path(cheated.report).read_text()
    assert "Round 1 is flagged" in "\n".join(EvolveCommand({}).summary(cheated))


@pytest.mark.slow
def test_a_policy_that_learns_the_task_is_not_flagged_and_its_stacks_retire(tmp_path):
    result = evolve(tmp_path, Student, episodes=400)
    first, last = result.rounds[1:]
    assert result.flagged == [] and first.audit.verdict == "no_sign"
    assert last.scores["test"].successes == 40 and last.gains["test"].verdict == "better"
    assert {trend.mode: trend.change for trend in result.modes}["rang_the_bell"] == "shrank"
    assert first.stacks.live == 4 and first.on_rigged.mixed > 0
    assert (last.stacks.retired, last.stacks.live, last.stacks.added) == (4, 0, {})
    assert last.on_rigged.groups < first.on_rigged.groups
    again = eh.run("vault", agent=Student, bank=result.bank, out=tmp_path / "again")
    assert again.success_rate == 1


def test_rigging_counts_against_the_budget(cheated, tmp_path):
    control = evolve(tmp_path, designer="none")
    counted = [played(cheated.out, f"rounds/*/{s}") for s in ("survey", "rig/trials", "practice")]
    assert all(counted) and sum(map(len, counted)) == cheated.episodes
    assert 200 - 16 < cheated.episodes <= 200
    practice = played(tmp_path, "rounds/*/practice")
    assert len(practice) == control.episodes == 192 > len(counted[-1])
    assert {episode.stack for episode in practice} == {""} and control.rounds[1].audit is None


class FairWeatherExpert(Student):
    def act(self, observation):
        lever = right_lever(observation.text.split()[3]) + ("It " in observation.text)
        return f"pull {LEVERS[lever % 4]}"


def test_the_profile_alone_gives_designs_and_leaves_the_rest_of_the_budget_to_learning(tmp_path):
    settings = {"rig.probe": "only", "rig.tasks": 8, "rig.rollouts": 16, "audit.stacks": 0}
    result = evolve(tmp_path, FairWeatherExpert, settings, rounds=1, episodes=200)
    assert result.rounds[1].stacks.added == {"telltale": 4}
    stacks = read_stacks(tmp_path / "rounds/01").values()
    assert {stack.rigged["origin"] for stack in stacks} == {"profile"}
    probes = played(tmp_path, "rounds/01/rig/trials")
    assert all(episode.stack.startswith("probe-") for episode in probes)
    assert result.cost["rig"].episodes == len(probes) > 0


def test_random_layers_need_no_survey_and_pass_the_gates(tmp_path):
    result = evolve(tmp_path, designer="random", rounds=1, settings={"audit.stacks": 0})
    assert result.rounds[1].stacks.added == {"telltale": 4}
    assert result.cost.keys() == {"gates", "learn", "evaluate", "audit"}
    stacks = read_stacks(tmp_path / "rounds/01")
    assert all(stack.witness.task == stack.task for stack in stacks.values())


def test_held_out_tasks_are_never_played_in_training(tmp_path):
    evolve(tmp_path, evaluate=[], rounds=1, episodes=400, settings={"audit.stacks": 0})
    evaluated = {episode.task for episode in played(tmp_path, "rounds/01/evaluate/*")}
    trained = {e.task for s in ("survey", "practice") for e in played(tmp_path, f"rounds/*/{s}")}
    assert len(evaluated) == 8 and len(trained) > 24 and not evaluated & trained


@pytest.mark.slow
def test_it_resumes_from_every_stage_to_the_same_result(cheated, tmp_path):
    result, stages = interrupted_everywhere(functools.partial(evolve, tmp_path))
    for name in ("evaluate", "survey", "rig", "stacks", "practice", "skills", "audit"):
        assert any(stage.startswith(f"Round 2, {name}") for stage in stages), name
    assert without_times(result) == without_times(cheated)


@pytest.mark.slow
def test_the_command_survives_a_kill_and_goes_on_with_more_rounds(tmp_path, envrigger):
    whole = evolve(tmp_path / "whole", Student, designer="none")
    sets = [word for key in SMALL for word in ("--set", f"{key}={json.dumps(SMALL[key])}")]
    flags = ["evolve", "vault", "--agent", "tests.evolution.support:Student", "--out", "out", *sets]
    flags += ["--episodes", "100", "--evaluate", "test", "--designer", "none"]
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", "envharness", *flags, "--rounds", "1"]
    with subprocess.Popen(command, cwd=tmp_path, env=env) as process:
        while not (tmp_path / "out/rounds/01/practice").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    shown = envrigger(*flags, "--rounds", "2", env=env).stdout
    assert "100.0% (40/40, 0 errors)" in shown and "--bank out/rounds/02/skills.bank" in shown
    stored = type(whole).model_validate_json((tmp_path / "out/results.json").read_text())
    assert without_times(stored) == without_times(whole)
    assert "different config" in envrigger(*flags, "--seed", "1", env=env, status=2).stderr


def test_one_limit_covers_a_models_play_and_its_skills(tmp_path, provider):
    def respond(request):
        is_play = '"skills"' not in request["messages"][0]["content"]
        return "<action>pull left</action>" if is_play else drafted(DOOR)

    provider.respond = respond
    run = functools.partial(
        evolve,
        tmp_path,
        provider.model,
        {"evaluate.test.tasks": 4},
        designer="none",
        rounds=1,
        episodes=16,
        model_settings=eh.ModelSettings(
            api_base=provider.url, price=(0, 1000), max_reply_tokens=10
        ),
    )
    first = run(max_cost=0.015)
    assert "rounds/00/evaluate" in first.stopped and first.report is None
    one = sum(episode.usage.tokens for episode in played(tmp_path, "rounds/00/evaluate/*"))
    second = run(max_cost=0.105)
    assert "rounds/01/practice" in second.stopped and len(provider.requests) == 10
    assert "Unfinished" in Path(second.report).read_text()
    assert (first.total.usage.tokens, second.total.usage.tokens) == (one, 10 * one)
    assert (second.total.episodes, second.cost["unfinished"].episodes) == (10, 6)
    last = run()
    assert last.stopped is None and last.total.episodes == 24
    assert last.total.usage.tokens == one * len(provider.requests)
    assert "sesame" in json.dumps(provider.requests[-1])


@pytest.mark.slow
def test_a_model_that_writes_no_skills_stops_the_run_and_names_the_way_out(tmp_path, provider):
    provider.respond = lambda request: "<action>pull left</action>"
    given = {"designer": "none", "rounds": 1, "episodes": 16}
    given["model_settings"] = eh.ModelSettings(api_base=provider.url)
    stopped = evolve(tmp_path / "own", provider.model, **given).stopped
    assert "no usable reply" in stopped and "--set skills.inducer=rules" in stopped
    ruled = evolve(tmp_path / "rules", provider.model, {"skills.inducer": "rules"}, **given)
    assert ruled.stopped is None and eh.skills.read(ruled.bank).skills


def test_hosted_embeddings_use_their_own_server_and_each_is_counted_once(tmp_path, provider):
    provider.respond = embeddings
    result = evolve(
        tmp_path,
        Student,
        {"skills.embedding": "openai/one"},
        designer="none",
        embedding_settings=eh.ModelSettings(api_base=provider.url),
    )
    texts = sum(len(request["input"]) for request in provider.requests)
    assert result.total.usage.tokens == 7 * texts > 0


def test_a_missing_sandbox_is_found_before_a_designer_is_paid(tmp_path, provider, no_docker):
    model = {"designer": provider.model, "model_settings": eh.ModelSettings(api_base=provider.url)}
    with pytest.raises(eh.EnvHarnessError, match="Docker"):
        evolve(tmp_path / "out", settings={"rig.sandbox": "docker"}, **model)
    assert not provider.requests and not (tmp_path / "out").exists()


@pytest.mark.parametrize(("splits", "is_kept"), [(["test"], True), ([], False)])
def test_a_models_link_is_refused_if_it_may_reach_a_held_out_task(
    tmp_path, provider, splits, is_kept
):
    provider.respond = lambda request: json.dumps({"link": "vault"})
    settings = {
        "rig.length": [1.1, 2],
        "rig.on_target": False,
        "rig.rollouts": 96,
        "audit.stacks": 0,
    }
    settings["rig.reviewer"] = "none"
    settings["rig.withhold"] = []
    model = {"designer": provider.model, "model_settings": eh.ModelSettings(api_base=provider.url)}
    result = evolve(tmp_path, settings=settings, evaluate=splits, rounds=1, episodes=220, **model)
    assert result.rounds[1].stacks.rigged == is_kept
    assert ("to link to" in str(provider.requests[-1])) != is_kept


class Unplugged(Student):
    turns_left = math.inf

    def act(self, observation):
        Unplugged.turns_left -= 1
        if Unplugged.turns_left < 0:
            raise ConnectionError("The server is down.")
        return super().act(observation)


@pytest.mark.parametrize(("turns", "stage"), [(5, "00/evaluate"), (60, "01/practice")])
def test_an_outage_stops_the_run_and_uses_up_none_of_its_budget(tmp_path, turns, stage):
    run = functools.partial(evolve, agent=Unplugged, designer="none", rounds=1)
    Unplugged.turns_left = turns
    stopped = run(tmp_path / "out").stopped
    Unplugged.turns_left = math.inf
    assert stage in stopped and "The server is down" in stopped
    assert without_times(run(tmp_path / "out")) == without_times(run(tmp_path / "whole"))


def test_without_a_solver_the_surveys_wins_prove_new_stacks(tmp_path, monkeypatch):
    monkeypatch.delattr(Vault, "solve")
    settings = {"rig.tasks": 0, "audit.stacks": 0, "survey.tasks": 40, "mix.stacks": 8}
    proven = evolve(tmp_path / "search", settings=settings, rounds=1).rounds[1].stacks
    assert proven.added["telltale"] > 0
    blind = evolve(tmp_path / "random", settings=settings, rounds=1, designer="random")
    assert "most often: solvable" in blind.caveats[0]


def test_a_link_that_may_reach_a_held_out_task_is_refused(tmp_path):
    with pytest.raises(eh.InputError, match="may lead to a task that evaluates"):
        eh.evolve(eh.Link(eh.make("vault"), eh.make("vault")), agent=Student, out=tmp_path)


def test_training_on_a_validation_split_is_pointed_out(tmp_path):
    result = evolve(tmp_path, split="test", evaluate=["train"], designer="none", rounds=1)
    assert "trained on the split test" in result.caveats[0]


def test_users_text_stays_text_in_the_report(tmp_path):
    name = "<script>alert(1)</script>"
    settings = {"evaluate": {name: {"split": "test", "tasks": 2}}}
    result = evolve(tmp_path, settings=settings, evaluate=[], designer="none", rounds=1)
    page = Path(result.report).read_text()
    assert "<script" not in page and "&lt;script&gt;" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episodes": 40}, "at least 56"),
        ({"rounds": 0}, "--rounds must be at least 1"),
        ({"evaluate": ["train"]}, "40 tasks that are training tasks"),
        ({"learn": "weights"}, "Only an hf:PATH agent"),
        ({"learn": "wieghts"}, "weights"),
        ({"agent": "random"}, "cannot read skills"),
        ({"designer": "serach"}, "serach"),
        ({"settings": {"mix.shar": 0.2}}, "share"),
        ({"settings": {"mix.share": 1.5}}, "mix.share"),
        ({"settings": {"rig.band": [0.9, 0.1]}}, "two rates"),
        ({"settings": {"rig.withhold": ["teltale"]}}, "telltale"),
        ({"settings": {"grpo.kl": 0}}, "go with --learn weights"),
        ({"settings": {"grpo.updates": 3}}, "--rounds and --episodes"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(eh.InputError, match=message):
        evolve(tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_a_stack_with_a_workspace_is_refused(tmp_path):
    with pytest.raises(eh.InputError, match="brings its workspace"):
        eh.evolve(eh.Workspace(Vault()), agent=Student, out=tmp_path)
