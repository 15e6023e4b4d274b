import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForCausalLM, AutoTokenizer

import envharness as eh
from envharness.training.metrics import read_updates
from envharness.workspace.bank.experience import ExperienceStore
from tests.training.support import ONE_THREAD, Drill, largest_difference, launcher

pytestmark = pytest.mark.integration

SHORT = {"grpo.updates": 4, "grpo.save_every": 1, "grpo.tasks_per_update": 2, "grpo.group": 3}


def command(model, out, settings, launch=()):
    sets = [
        word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")
    ]
    flags = ["--import", "tests.training.support", "--model", str(model), "--out", str(out), *sets]
    return [sys.executable, *launch, "-m", "envharness", "train", "grpo", "drill", *flags, "--json"]


def played(out):
    return [update.episodes for update in read_updates(out)]


@pytest.fixture(scope="module")
def unbroken(drill_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    eh.train_grpo("drill", model=drill_model, out=out, settings=SHORT)
    return out


def test_the_trainers_own_check_passes_on_a_cpu():
    check = eh.check_trainer(cpu=True)
    assert [test for test in check.tests if not test.ok] == [] and len(
        check.tests
    ) == 7 + 3 * check.tested_vllm


def test_a_run_leaves_an_ordinary_model_logs_and_plots(unbroken, drill_model):
    model = AutoModelForCausalLM.from_pretrained(unbroken / "model")
    assert model.config.vocab_size == len(AutoTokenizer.from_pretrained(unbroken / "model"))
    assert largest_difference(unbroken / "model", drill_model) > 1e-3
    board = EventAccumulator(str(unbroken / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("grpo/recall")] == [1, 2, 3, 4]
    assert all(
        (unbroken / name).read_bytes().startswith(b"\x89PNG")
        for name in ("annealing.png", "calls.png")
    )
    assert [path.name for path in sorted((unbroken / "checkpoints").iterdir())] == [
        "step-0000003",
        "step-0000004",
    ]


def test_a_killed_run_resumes_to_the_same_weights_episodes_and_bank(
    unbroken, drill_model, tmp_path
):
    training = subprocess.Popen(
        command(drill_model, tmp_path, {**SHORT, "grpo.save_every": 2}), env=ONE_THREAD
    )
    while training.poll() is None and len(played(tmp_path)) < 3:
        time.sleep(0.005)
    training.kill()
    assert training.wait() == -signal.SIGKILL and not (tmp_path / "model").exists()
    assert eh.run("drill", agent=f"hf:{tmp_path}", out=tmp_path / "midway", max_steps=4).errors == 0
    eh.train_grpo("drill", model=drill_model, out=tmp_path, settings=SHORT)
    assert largest_difference(tmp_path / "model", unbroken / "model") == 0
    assert played(tmp_path) == played(unbroken)
    banks = [
        ExperienceStore(out / "model/experience.bank").backlog(9) for out in (tmp_path, unbroken)
    ]
    assert banks[0] == banks[1] and banks[0].entries


@pytest.mark.parametrize("shard", [False, True])
def test_two_processes_take_the_step_that_one_takes(drill_model, tmp_path, shard):
    # Nine episodes of unequal lengths, a row a turn, so that the processes' shares are uneven.
    settings = {
        **SHORT,
        "grpo.updates": 2,
        "grpo.tasks_per_update": 3,
        "grpo.minibatches": 2,
        "grpo.micro_batch_tokens": 150,
        "grpo.learning_rate": 1e-4,
        "grpo.shard": shard,
        "prompt.context": "per_turn",
    }
    one = eh.train_grpo("drill", model=drill_model, out=tmp_path / "one", settings=settings)
    eh.train_grpo(
        "drill", model=drill_model, out=tmp_path / "two", settings={**settings, "grpo.updates": 1}
    )
    done = subprocess.run(
        command(drill_model, tmp_path / "two", settings, launcher()),
        env=ONE_THREAD,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert json.loads(done.stdout)["last"] == pytest.approx(one.last)
    assert len({tick.env_steps + tick.meta_actions for tick in played(tmp_path / "two")[1]}) > 1
    assert read_updates(tmp_path / "two")[1].learning == pytest.approx(
        read_updates(tmp_path / "one")[1].learning, abs=1e-5
    )
    moved = largest_difference(tmp_path / "one/model", tmp_path / "one/checkpoints/step-0000001")
    assert largest_difference(tmp_path / "one/model", tmp_path / "two/model") < moved / 50


class Flaky(Drill):
    def step(self, action):
        if action.text == "press blue":
            raise RuntimeError("the blue button is broken")
        return super().step(action)


class Broken(Drill):
    def reset(self, task=None, seed=0):
        raise RuntimeError("no power")


def test_errors_are_counted_and_left_out(drill_model, tmp_path):
    result = eh.train_grpo(
        Flaky(), model=drill_model, out=tmp_path, settings={**SHORT, "grpo.group": 8}
    )
    assert 0 < result.errors == 64 - sum(map(len, played(tmp_path)))
    with pytest.raises(
        eh.EnvHarnessError, match=r"Every episode of update 1 was an error.*no power"
    ):
        eh.train_grpo(Broken(), model=drill_model, out=tmp_path / "broken", settings=SHORT)


def test_envs_and_stacks_are_mixed_by_weight(drill_model, tmp_path):
    (tmp_path / "late.yaml").write_text(
        "version: 1\nenv: drill\ntask: red\nlayers: [{setup: [press blue]}]\n"
    )
    settings = {"grpo.updates": 1, "grpo.tasks_per_update": 100, "grpo.group": 2, "max_steps": 1}
    eh.train_grpo(
        "drill",
        stacks={tmp_path / "late.yaml": 3},
        model=drill_model,
        out=tmp_path / "out",
        settings=settings,
    )
    assert 120 < sum(tick.stack == "late" for tick in played(tmp_path / "out")[0]) < 180


def test_a_checkpoint_brings_its_workspace_and_bank_wherever_it_is_moved(unbroken, tmp_path):
    moved = Path(shutil.copytree(unbroken / "model", tmp_path / "moved"))
    before = (moved / "experience.bank").read_bytes()
    eh.run("drill", agent=f"hf:{moved}", out=tmp_path / "with", max_steps=6)
    eh.run("drill", agent=f"hf:{moved}", out=tmp_path / "without", max_steps=6, workspace="off")
    assert all(episode.first.workspace for episode in eh.read_run(tmp_path / "with"))
    assert not any(episode.first.workspace for episode in eh.read_run(tmp_path / "without"))
    assert (moved / "experience.bank").read_bytes() == before and eh.verify(tmp_path / "with").ok
    with pytest.raises(eh.InputError, match="would change the checkpoint"):
        eh.run("drill", agent=f"hf:{moved}", out=tmp_path / "learning", learn=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"settings": {"grpo.update": 1}}, "Did you mean 'updates'"),
        ({"settings": {"grpo.group": 1}}, "grpo.group"),
        ({"settings": {"grpo.reward": "papr"}}, "Did you mean 'paper'"),
        ({"settings": {"constrain.x": 1}}, "has no keys under it"),
        ({"recipe": "tini"}, "Did you mean 'tiny'"),
        ({"model": "./nowhere"}, "no model folder"),
        ({"stacks": {"s.yaml": 0}}, "above 0"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(drill_model, tmp_path, arguments, message):
    with pytest.raises(eh.InputError, match=message):
        eh.train_grpo("drill", **{"model": drill_model, "out": tmp_path / "out", **arguments})
    assert not (tmp_path / "out").exists()


def test_a_folder_resumes_only_its_own_run(unbroken, drill_model):
    with pytest.raises(eh.InputError, match="different config"):
        eh.train_grpo("drill", model=drill_model, out=unbroken, settings=SHORT, seed=1)


@pytest.mark.parametrize("needs_a_win", [False, True])
def test_a_group_that_nobody_won_can_be_left_out(drill_model, tmp_path, needs_a_win):
    class Unwinnable(Drill):
        def score(self):
            return eh.Score(success=False)

    settings = {**SHORT, "grpo.updates": 1, "grpo.needs_a_win": needs_a_win}
    result = eh.train_grpo(Unwinnable(), model=drill_model, out=tmp_path, settings=settings)
    assert (largest_difference(result.model, drill_model) == 0) is needs_a_win
