"""Tests against a real vLLM, which is too heavy for CI. pytest runs this file only if named.

    ENVHARNESS_VLLM_PYTHON=~/vllm/bin/python pytest tests/training/with_vllm.py -s

`envrigger train check` has the others: new weights, the prefix cache, and GRPO itself.
"""

import contextlib
import random
import subprocess
import sys
import time

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import envharness as eh
from envharness.models.local.loading import best_device, load_for_training, load_tokenizer
from envharness.models.local.sampling import Request, Sampler
from envharness.models.local.tokens import ChatTokenizer
from envharness.models.local.vllm.engine import Engine, Limits
from envharness.models.local.vllm.process import VllmError, vllm_python
from envharness.models.local.vllm.sampler import VllmSampler
from envharness.training.adapters import with_lora
from envharness.training.metrics import read_updates
from envharness.training.policy_trainer import target_logprobs
from envharness.training.recipe import Lora
from envharness.training.rows import rows_of
from tests.training.support import ONE_THREAD, launcher, small_tokenizer

LIMITS = Limits(tokens=256, sequences=64, memory=0.3)
ROUNDING = 0.05 if torch.cuda.is_available() else 1e-4
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}


@contextlib.contextmanager
def awake(model, folder):
    assert vllm_python(), "Install vLLM, or set ENVHARNESS_VLLM_PYTHON."
    with contextlib.closing(Engine(model, vllm_python(), LIMITS, folder / "vllm.log")) as engine:
        engine.wake()
        yield engine


def loaded(name):
    model = load_for_training(str(name), frozen=True).to(best_device()).eval()
    return model, ChatTokenizer.of(model, load_tokenizer(str(name)))


@torch.no_grad()
def drift(model, samples, temperature):
    rows = [row for sample in samples for row in rows_of([sample])]
    found = target_logprobs(model, rows, temperature, model.device)[0].cpu()
    return (found - torch.tensor([p for row in rows for p in row.logprobs])).abs().mean().item()


def requests(count, max_tokens, choices=None, prompt=(20, 21)):
    return [Request(n, [*prompt], random.Random(n), max_tokens, choices) for n in range(count)]


class TestOneEngine:
    @pytest.fixture(scope="class")
    @classmethod
    def parts(cls, drill_model, tmp_path_factory):
        model, tokenizer = loaded(drill_model)
        with awake(model, tmp_path_factory.mktemp("vllm")) as engine:
            yield model, tokenizer, engine

    def test_choices_follow_the_models_distribution(self, parts):
        model, tokenizer, engine = parts
        choices = [(30, 40, tokenizer.end), (31, tokenizer.end)]
        samples = VllmSampler(engine, tokenizer, 2.0).sample(requests(1000, 1, choices))
        logits = model(torch.tensor([[20, 21]], device=model.device)).logits[0, -1]
        chance = (logits[[30, 31]] / 2).softmax(0)[0].item()
        assert {tuple(sample.tokens) for sample in samples} == set(choices)
        share = sum(sample.tokens[0] == 30 for sample in samples) / 1000
        assert share == pytest.approx(chance, abs=0.05) and drift(model, samples, 2.0) < ROUNDING

    def test_greedy_replies_and_masks_are_those_of_the_model_itself(self, parts):
        model, tokenizer, engine = parts
        choices = [(30, 40, 50), (30, 41), (31, 42, tokenizer.end)]
        asked = [requests(1, 12, c, (n, 21))[0] for n in range(20, 30) for c in (choices, None)]
        found = VllmSampler(engine, tokenizer, 0).sample(asked)
        own = [Sampler(model, tokenizer.is_finished, 0).sample([each])[0] for each in asked]
        assert [(s.tokens, s.allowed) for s in found] == [(s.tokens, s.allowed) for s in own]

    def test_a_reply_has_its_own_seed_and_stops_at_its_end_or_its_limit(self, parts):
        _, tokenizer, engine = parts
        sampler = VllmSampler(engine, tokenizer, 1.5)
        prompt = tokenizer.prompt([{"role": "user", "content": "three buttons"}])
        together, alone = requests(64, 6, prompt=prompt), requests(3, 6, prompt=prompt)
        replies = [sample.tokens for sample in sampler.sample(together)]
        assert replies[:3] == [sampler.sample([each])[0].tokens for each in alone]
        assert {tokenizer.is_finished(reply) for reply in replies} == {True, False}
        assert all(tokenizer.is_finished(reply) or len(reply) == 6 for reply in replies)
        assert all(tokenizer.stops.isdisjoint(reply[:-1]) for reply in replies)

    def test_a_turn_that_ends_in_words_is_cut_there(self, parts, monkeypatch):
        _, tokenizer, engine = parts
        monkeypatch.setattr(tokenizer, "is_finished", lambda reply: len(reply) == 1)
        samples = VllmSampler(engine, tokenizer, 1.5).sample(requests(8, 6))
        assert {len(sample.tokens) for sample in samples} == {1}

    def test_weights_that_did_not_arrive_are_noticed(self, parts, monkeypatch):
        model, _, engine = parts
        monkeypatch.setattr(engine, "_send_weights", lambda: None)
        model.model.norm.weight.data.neg_()
        with pytest.raises(VllmError, match="from the model's own"):
            engine.wake()


def test_a_pretrained_model_with_an_adapter(tmp_path):
    model, tokenizer = loaded("HuggingFaceTB/SmolLM2-135M-Instruct")
    model = with_lora(model, Lora(rank=12, alpha=24)).eval()
    prompt = tokenizer.prompt([{"role": "user", "content": "Name a colour."}])
    with awake(model, tmp_path) as engine:
        sampler = VllmSampler(engine, tokenizer, 0.7)
        before = sampler.sample(requests(4, 12, prompt=prompt))
        assert drift(model, before, 0.7) < ROUNDING
        engine.sleep()
        for name, weight in model.named_parameters():
            if "lora_B" in name:
                weight.data.normal_(std=0.02)
        engine.wake()
        stale, fresh = (
            drift(model, s, 0.7) for s in (before, sampler.sample(requests(4, 12, prompt=prompt)))
        )
        started = time.perf_counter()
        engine._send_weights()
        print(
            f"stale {stale:.1e}, fresh {fresh:.1e}, {time.perf_counter() - started:.1f} s to send"
        )
    assert fresh < ROUNDING < stale


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("mistral", {"sliding_window": 8}),
        ("gpt2", {}),
        # On a CPU, vLLM 0.32 reloads experts in the wrong layout, and the engine refuses to wake.
        *([("qwen3_moe", EXPERTS)] if torch.cuda.is_available() else []),
    ],
)
def test_other_architectures(kind, shape, tmp_path):
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 32}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 4, "initializer_range": 0.1}
    tokenizer = small_tokenizer()
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), **sizes, **shape)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    model, chat = loaded(tmp_path)
    with awake(model, tmp_path) as engine:
        assert drift(model, VllmSampler(engine, chat, 1).sample(requests(4, 30)), 1) < ROUNDING


def test_each_process_of_a_sharded_run_has_its_own_engine(drill_model, tmp_path):
    settings = ["grpo.updates=3", "grpo.sampler=vllm", "grpo.shard=true", "grpo.replace_after=2"]
    script = (
        "import tests.training.support\nfrom envharness.cli.main import main\n"
        "if __name__ == '__main__': main()"
    )
    (tmp_path / "train.py").write_text(script)
    command = [sys.executable, *launcher(), "train.py", "train", "grpo", "drill", "--out", "out"]
    command += ["--model", drill_model, *(f"--set={setting}" for setting in settings)]
    subprocess.run(command, env=ONE_THREAD, cwd=tmp_path, check=True)
    drifts = [update.learning["drift"] for update in read_updates(tmp_path / "out")]
    assert len(drifts) == 3 and max(drifts) < ROUNDING
    assert len(list(tmp_path.glob("out/vllm-logs/*.log"))) == 2


def test_a_resumed_run_ends_as_an_unbroken_one(drill_model, tmp_path):
    for name, updates in (("unbroken", 2), ("resumed", 1), ("resumed", 2)):
        settings = {"grpo.updates": updates, "grpo.sampler": "vllm", "grpo.lora.rank": 8}
        eh.train_grpo("drill", model=drill_model, out=tmp_path / name, settings=settings)
    unbroken, resumed = (read_updates(tmp_path / name)[1] for name in ("unbroken", "resumed"))
    assert unbroken.episodes == resumed.episodes and resumed.learning["drift"] < ROUNDING
