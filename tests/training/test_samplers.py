"""When GRPO turns to vLLM, and what happens if that fails. `with_vllm.py` runs the real one."""

import sys

import pytest
import torch

import envharness as eh
from envharness.models.local.vllm.process import PYTHON_VARIABLE, server_environment
from envharness.training import samplers
from envharness.training.metrics import read_updates
from envharness.training.recipe import Grpo
from envharness.training.samplers import python_for, spare_share

pytestmark = pytest.mark.integration


def train(model, out, sampler, updates=1):
    settings = {"grpo.updates": updates, "grpo.tasks_per_update": 1, "grpo.sampler": sampler}
    return eh.train_grpo("drill", model=model, out=out, settings=settings)


@pytest.fixture
def broken_vllm(tmp_path, monkeypatch):
    """The real server starts, and its `import vllm` runs the given line."""

    def install(line):
        (tmp_path / "vllm.py").write_text(line)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.setenv(PYTHON_VARIABLE, sys.executable)

    return install


@pytest.mark.parametrize(
    ("sampler", "on_gpu", "on_ray", "uses_vllm"),
    [
        ("auto", True, False, True),
        ("auto", False, False, False),
        ("auto", True, True, False),
        ("vllm", False, False, True),
        ("transformers", True, False, False),
    ],
)
def test_the_choice(monkeypatch, sampler, on_gpu, on_ray, uses_vllm):
    monkeypatch.setenv(PYTHON_VARIABLE, sys.executable)
    assert bool(python_for(Grpo(sampler=sampler), on_gpu=on_gpu, on_ray=on_ray)) == uses_vllm


def test_a_vllm_that_cannot_be_had_is_explained(monkeypatch):
    wanted = Grpo(sampler="vllm")
    with pytest.raises(eh.InputError, match="Ray's workers"):
        python_for(wanted, on_gpu=True, on_ray=True)
    monkeypatch.setenv(PYTHON_VARIABLE, "no/such/python")
    with pytest.raises(eh.InputError, match="which is no program"):
        python_for(wanted, on_gpu=True, on_ray=False)
    monkeypatch.delenv(PYTHON_VARIABLE)
    monkeypatch.setitem(sys.modules, "vllm", None)
    assert python_for(Grpo(), on_gpu=True, on_ray=False) is None
    with pytest.raises(eh.InputError, match="not installed"):
        python_for(wanted, on_gpu=True, on_ray=False)


def test_a_run_that_vllm_stopped_resumes_without_it(drill_model, tmp_path, broken_vllm):
    broken_vllm("import os; os.write(2, b'last words'); os._exit(1)")
    with pytest.raises(eh.EnvHarnessError, match=r"process died.*vllm-logs/0.log.*=transformers"):
        train(drill_model, tmp_path / "out", "vllm")
    assert (tmp_path / "out/vllm-logs/0.log").read_text() == "last words"
    assert train(drill_model, tmp_path / "out", "transformers").updates == 1


def test_auto_warns_once_and_goes_on(drill_model, tmp_path, broken_vllm, monkeypatch, caplog):
    broken_vllm("raise RuntimeError('the driver is too old')")
    monkeypatch.setattr(samplers, "python_for", lambda *_, **__: sys.executable)  # As on a GPU.
    train(drill_model, tmp_path / "out", "auto", updates=2)
    [warning] = [message for message in caplog.messages if "vLLM" in message]
    assert "the driver is too old" in warning
    assert [len(update.episodes) for update in read_updates(tmp_path / "out")] == [8, 8]


@pytest.mark.parametrize(("visible", "own"), [(None, "1"), ("4,6", "6")])
def test_an_engine_gets_only_its_own_gpu_and_reports_to_nobody(monkeypatch, visible, own):
    launched = {"RANK": "1", "MASTER_PORT": "29500", "TORCHELASTIC_USE_AGENT_STORE": "True"}
    launched |= {"OPENAI_API_KEY": "secret"}
    monkeypatch.setattr(
        "os.environ", launched | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    )
    variables = server_environment(sys.executable, torch.device("cuda", 1))
    assert variables["CUDA_VISIBLE_DEVICES"] == own and launched.keys().isdisjoint(variables)
    assert variables["VLLM_NO_USAGE_STATS"] == variables["DO_NOT_TRACK"] == "1"


def test_room_is_kept_for_an_optimiser_that_has_not_stepped_yet():
    weight = torch.zeros(25, requires_grad=True)
    optimiser = torch.optim.AdamW([weight])
    assert spare_share(800, 1000, optimiser) == pytest.approx(0.5)
    with pytest.raises(eh.EnvHarnessError, match="no room"):
        spare_share(250, 1000, optimiser)
    weight.sum().backward()
    optimiser.step()
    assert spare_share(600, 1000, optimiser) == pytest.approx(0.5)
