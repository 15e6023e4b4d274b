"""The command that began a folder under a release finishes it, and does nothing twice."""

import json
from pathlib import Path

import pytest

import envharness as eh
from envharness.rigger.records import task_results
from envharness.training.metrics import read_updates
from tests.released.commands import carry_out
from tests.released.test_opening import holds

REQUESTS_LEFT = {
    "run": 0,
    "run-workspace": 6,
    "run-hosted": 6,
    "run-tools": 2,
    "run-stack": 0,
    "run-skills": 0,
    "rig": 0,
    "rig-designer": 1,
    "experiment": 8,
    "evolve-skills": 30,
}
RIGS = ("rig", "rig-designer")


def records(folder):
    """The append-only files: episodes, journals and metrics."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*.jsonl")}


def plays(folder):
    return {
        (file.relative_to(folder), episode.id): (episode.outcome, [t.action for t in episode.turns])
        for file in Path(folder).rglob("episodes.jsonl")
        for episode in eh.read_run(file.parent)
    }


def resumed(name, url):
    before = records(out := f"half/{name}")
    result = carry_out(name, out, url)
    assert before and all(path.read_bytes().startswith(start) for path, start in before.items())
    return result


@pytest.mark.slow
@pytest.mark.parametrize("name", RIGS)
def test_a_half_finished_rig_keeps_its_results_and_decides_the_other_tasks(name, canned):
    """By today's tests, so it need not end as the release's own did."""
    before = task_results(Path("half", name))
    result = resumed(name, canned.url)
    after = task_results(Path("half", name))
    assert len(before) < len(after) == result["tasks"] and before.items() <= after.items()
    assert not (result["stopped"] or result["unfinished"])


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in REQUESTS_LEFT if name not in RIGS])
def test_a_half_finished_folder_ends_as_the_unbroken_one_did(name, canned):
    whole = plays(f"finished/{name}")
    assert len(plays(f"half/{name}")) < len(whole)
    resumed(name, canned.url)
    assert plays(f"half/{name}") == whole
    assert len(canned.requests) == REQUESTS_LEFT[name]


@pytest.mark.parametrize("name", REQUESTS_LEFT)
def test_a_finished_folder_plays_and_pays_for_nothing_more(name, canned):
    before = records(out := f"finished/{name}")
    carry_out(name, out, canned.url)
    assert records(out) == before and not canned.requests


@pytest.mark.parametrize(
    ("name", "key"), [("experiment", "comparisons"), ("evolve-skills", "rounds")]
)
def test_results_are_the_stored_ones(name, key, canned):
    stored = json.loads(Path("finished", name, "results.json").read_text())[key]
    assert len(stored) == 3 and holds(carry_out(name, f"finished/{name}", canned.url)[key], stored)


def test_a_half_finished_induction_ends_with_the_same_skills(canned):
    """Its prompts hold whole episodes now, so its stored replies answer none of them."""
    result = carry_out("induced.bank", "half/induced.bank", canned.url)
    assert (sum(result["lessons"].values()), len(canned.requests)) == (6, 3), "Three are repeats."
    assert (
        eh.skills.read("half/induced.bank").skills == eh.skills.read("finished/induced.bank").skills
    )


def test_sft_goes_on_from_its_checkpoint(with_weights):
    result = resumed("sft", url=None)
    assert (result["episodes"], result["steps"], result["parameters"]) == (12, 3, 7888)
    assert result["first_loss"] == pytest.approx(5.817437), "The first step is not taken again."
    assert Path("half/sft/model/model.safetensors").is_file()


def test_grpo_goes_on_from_its_checkpoint(with_weights):
    assert len(read_updates(Path("half/grpo"))) == 1
    result = resumed("grpo", url=None)
    assert (result["updates"], result["episodes"], result["errors"]) == (2, 12, 0)


def test_evolving_weights_goes_on_in_the_middle_of_a_round(with_weights):
    stored = json.loads(Path("half/evolve-weights/rounds/01/round.json").read_text())
    _, first, second = resumed("evolve-weights", url=None)["rounds"]
    assert holds(first, stored) and (second["batches"], second["spent"]) == (5, 30)
