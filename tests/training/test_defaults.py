"""What training and local models do when nobody sets anything."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import envharness as eh
from envharness.training.objective import GroupMember, token_advantages
from envharness.training.recipe import Grpo, read_recipe, recipe_for
from tests.training.panels import evolve
from tests.training.support import DRILL_SETTINGS, largest_difference

pytestmark = pytest.mark.integration

SHORT = {"grpo.tasks_per_update": 2, "grpo.group": 3}
FIRST_DEFAULTS = {
    "grpo.normalise": True,
    "grpo.needs_a_win": False,
    "grpo.average": "tokens",
    "grpo.temperature": 1.0,
    "grpo.minibatches": 2,
    "grpo.reward.diversity": 1.0,
    "grpo.reward.meta_action_price": 0.3,
    "grpo.kl": 0.03,
    "grpo.thrift": None,
    "grpo.replace_after": 0,
}
GROUPS = [
    *(GroupMember(0, 0.0, False, 4), GroupMember(0, -0.1, False, 4)),  # Nobody won.
    *(GroupMember(1, 10.0, True, 4), GroupMember(1, 9.9, True, 4)),  # Only a cost differs.
    *(
        GroupMember(2, 10.0, True, 2),
        GroupMember(2, 0.0, False, 6),
    ),  # A short win, a long loss.
]


@pytest.mark.parametrize("recipe", [None, "tiny", "smollm2"])
def test_a_cost_counts_for_what_it_weighs(recipe):
    found = token_advantages(GROUPS, read_recipe(recipe).grpo if recipe else Grpo())
    assert found[:2] == [None, None]
    assert found[2:] == pytest.approx([0.05, -0.05, 5 * 4 / 2, -5 * 4 / 6])


def test_the_papers_recipe_keeps_the_papers_advantage():
    found = token_advantages(GROUPS, read_recipe("qwen3-8b").grpo)
    assert found == pytest.approx([0.7071, -0.7071] * 3, abs=1e-3)


def as_first_version(model, copy, settings):
    """A copy of `model`, with the recipe file that version 1 would have left in it."""
    shutil.copytree(model, copy)
    recipe = read_recipe(copy / "recipe.yaml").overridden(settings).model_dump(mode="json")
    del recipe["prompt"]["keep_replies"]
    (copy / "recipe.yaml").write_text(yaml.safe_dump({"version": 1, **recipe}))
    return str(copy)


def test_a_new_run_from_a_first_version_model_gets_todays_defaults(drill_model, tmp_path):
    def grpo_of(name, settings):
        return recipe_for(as_first_version(drill_model, tmp_path / name, settings), None, None).grpo

    today, old = read_recipe("tiny"), read_recipe("tiny").overridden(FIRST_DEFAULTS)
    assert grpo_of("untouched", {"grpo": old.grpo.model_dump()}) == today.grpo
    chosen = grpo_of("chosen", FIRST_DEFAULTS | {"grpo.reward.meta_action_price": 2})
    assert (chosen.reward.meta_action_price, chosen.normalise) == (2, False)
    paper = read_recipe("qwen3-8b").grpo
    assert grpo_of("paper", {"grpo": paper.model_dump()}) == paper


def make_first_version(manifest, section=None):
    data = json.loads(manifest.read_text())
    recipe = data["config"][section] if section else data["config"]
    del recipe["recipe_version"], recipe["prompt"]["keep_replies"]
    manifest.write_text(json.dumps(data))


def test_a_first_version_run_resumes_under_its_own_settings(drill_model, tmp_path):
    def train(name, updates, settings):
        settings = SHORT | settings | {"grpo.updates": updates}
        return eh.train_grpo("drill", model=drill_model, out=tmp_path / name, settings=settings)

    train("old", 1, FIRST_DEFAULTS)
    make_first_version(tmp_path / "old/training.json")
    with pytest.raises(eh.InputError, match="different config"):
        train("old", 2, {"grpo.normalise": False})
    resumed, unbroken = train("old", 2, {}), train("unbroken", 2, FIRST_DEFAULTS)
    assert largest_difference(resumed.model, unbroken.model) == 0


def test_a_first_version_evolve_resumes_under_its_own_settings(drill_model, tmp_path):
    start = as_first_version(drill_model, tmp_path / "start", {})
    recipe = tmp_path / "recipe.yaml"
    first = read_recipe(drill_model / "recipe.yaml").overridden(FIRST_DEFAULTS)
    recipe.write_text(yaml.safe_dump({"version": 2, **first.model_dump(mode="json")}))
    how = {"designer": "none", "episodes": 12}
    evolve(start, tmp_path / "out", recipe=recipe, rounds=1, **how)
    make_first_version(tmp_path / "out/evolve.json", "recipe")
    resumed = evolve(start, tmp_path / "out", rounds=2, **how)
    grpo = read_recipe(Path(resumed.model, "recipe.yaml")).grpo
    assert (len(resumed.rounds), grpo.normalise, grpo.temperature) == (3, True, 1.0)


def distinct_plays(folder):
    episodes = eh.read_run(folder)
    return len({(e.task, *(turn.action.text for turn in e.turns)) for e in episodes})


def test_a_local_model_samples_wherever_it_plays_a_task_again(drill_model, tmp_path):
    how = {"agent": f"hf:{drill_model}", "tasks": ["red"]}
    eh.rig("drill", out=tmp_path / "rig", max_attempts=1, max_rollouts=4, **how)
    eh.run("drill", out=tmp_path / "run", rollouts=8, **how)
    assert distinct_plays(tmp_path / "rig/baseline") > 1 < distinct_plays(tmp_path / "run")

    greedy = eh.ModelSettings(temperature=0)
    eh.run("drill", out=tmp_path / "greedy", rollouts=8, model_settings=greedy, **how)
    eh.run("drill", out=tmp_path / "greedy", rollouts=8, **how)  # It resumes as it was begun.
    assert distinct_plays(tmp_path / "greedy") == 1
    eh.run("drill", out=tmp_path / "once", **how)
    assert json.loads((tmp_path / "once/run.json").read_text())["config"]["temperature"] == 0


def test_sft_uses_one_of_two_visible_gpus(drill_model, tmp_path, monkeypatch):
    # The trainer counts GPUs by this alone, so the CPU can stand in for the first of them.
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    settings = DRILL_SETTINGS | {"teacher.rollouts": 4, "sft.epochs": 1, "sft.batch": 2}
    result = eh.train_sft("drill", teacher="random", out=tmp_path, settings=settings)
    assert result.steps == -(-result.episodes // 2)


def test_broken_weights_are_refused_before_the_teacher_plays(drill_model, tmp_path):
    broken = Path(shutil.copytree(drill_model, tmp_path / "broken"))
    (broken / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(eh.InputError, match="Cannot load the model"):
        eh.train_sft(
            "drill", teacher="random", out=tmp_path / "out", settings={"model": str(broken)}
        )
    assert not (tmp_path / "out").exists()


def test_a_small_model_takes_one_thread_unless_the_user_chose(drill_model):
    script = """
import os, sys
from envharness.models.local.loading import load_model
import torch
for chosen in ({"OMP_NUM_THREADS": "3"}, {"OMP_NUM_THREADS": ""}):
    os.environ.update(chosen)
    torch.set_num_threads(3)
    load_model(sys.argv[1])
    print(torch.get_num_threads())
print(os.environ["OMP_WAIT_POLICY"])
"""
    plain = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    command = [sys.executable, "-c", script, drill_model]
    assert subprocess.check_output(command, env=plain, text=True).split() == ["3", "1", "PASSIVE"]


def test_a_large_model_takes_only_idle_cores(monkeypatch):
    import torch

    from envharness.models.local import threads

    class Large:
        def num_parameters(self):
            return 10**9

    taken = []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(threads, "_TORCHS_CHOICE", 4)
    monkeypatch.setattr(torch, "set_num_threads", taken.append)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4), raising=False)
    for load in ([0, 0, 0, 0], [100, 5, 95, 0], [100] * 4):
        monkeypatch.setattr("psutil.cpu_percent", lambda *_, busy=load, **__: busy)
        threads.fit_threads_to(Large())
    assert taken == [4, 2, 1]
