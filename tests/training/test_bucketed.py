"""The decoder of a GPU, run on the CPU against each architecture's own attention."""

import random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from envharness.models.local import bucketed
from envharness.models.local.bucketed import BucketedDecoder, takes_tiles
from envharness.models.local.decoders import decoder_for
from envharness.models.local.padded import PaddedDecoder
from envharness.training.adapters import with_lora
from envharness.training.recipe import Lora

pytestmark = pytest.mark.integration

SHAPE = {
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.3,
}
WINDOW = {"sliding_window": 40}  # Longer than the probe, which therefore cannot notice it.
MIXED = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_local_experts": 4, "num_experts_per_tok": 2}
LATENT = dict.fromkeys(("kv_lora_rank", "q_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim"), 8)
SERVED = {
    "llama": {},
    "qwen3": {},
    "gpt2": {},
    "mistral": WINDOW,
    "gemma3_text": MIXED,
    "qwen3_moe": EXPERTS | {"moe_intermediate_size": 16},
    "deepseek_v3": LATENT | {"num_key_value_heads": 4, "v_head_dim": 4},
}
REFUSED = {
    "gemma2": MIXED,  # It caps its scores.
    "gpt_oss": EXPERTS | WINDOW,  # Attention sinks.
    "phimoe": EXPERTS | WINDOW,  # Only its mask knows of the window.
    "bloom": {},  # Attention of its own.
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba": {},
}


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def built(kind, **changes):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **SHAPE | (SERVED | REFUSED)[kind] | changes)
    return AutoModelForCausalLM.from_config(config).eval()


def largest_error(model, decoder, changes=(1, 5, "drop", 70, "rewrite", "join", 1, "cut", 0)):
    rng, errors = random.Random(0), []
    chats = {key: rng.choices(range(1, 50), k=2 + 30 * key) for key in range(3)}
    for change in changes:
        if change == "drop":
            del chats[1]
            decoder.forget(1)
        elif change == "rewrite":
            chats[0][1] = chats[0][1] % 49 + 1
        elif change == "join":  # It takes the pages of the one that was dropped.
            chats[3] = [7, 8]
        elif change == "cut":
            del chats[2][20:]
        for ids in chats.values():
            ids += rng.choices(range(1, 50), k=change if isinstance(change, int) else 1)
        own = [model(torch.tensor([ids]), use_cache=False).logits[0, -1] for ids in chats.values()]
        errors.append((decoder.logits(chats) - torch.stack(own)).abs().max())
    return torch.stack(errors).max().item()


@pytest.mark.parametrize("kind", SERVED)
def test_it_agrees_with_the_models_own_attention(kind):
    assert takes_tiles(model := built(kind))
    assert largest_error(model, BucketedDecoder(model)) < 1e-3


@pytest.mark.parametrize("kind", REFUSED)
def test_another_architecture_is_refused_and_the_fallback_agrees(kind):
    assert isinstance(decoder_for(model := built(kind)), PaddedDecoder)
    assert largest_error(model, PaddedDecoder(model), (1, 1, 5)) < 1e-3


def test_rotary_angles_that_change_with_the_length_are_refused():
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    assert not takes_tiles(built("llama", rope_parameters=rope))


def test_a_prompt_may_span_several_passes(monkeypatch):
    monkeypatch.setattr(bucketed, "_KEYS_AT_ONCE", 1024)
    model = built("qwen3")
    assert largest_error(model, BucketedDecoder(model), (600, 1, 40)) < 1e-3


def test_it_serves_an_adapter_and_mixed_precision():
    model = with_lora(built("qwen3"), Lora(rank=4, alpha=4)).eval()
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.normal_(std=0.3)
    assert largest_error(model, BucketedDecoder(model), (1, 5)) < 1e-3
    with torch.autocast("cpu", torch.bfloat16):
        assert takes_tiles(model)


def test_a_chat_is_read_once_in_few_shapes(monkeypatch):
    shapes, tokens, attend = set(), [], bucketed.scaled_dot_product_attention

    def watched(query, key, *others, **options):
        shapes.add((query.shape, key.shape))
        return attend(query, key, *others, **options)

    monkeypatch.setattr(bucketed, "scaled_dot_product_attention", watched)
    model, rng = built("llama", num_hidden_layers=1), random.Random(0)
    model.get_input_embeddings().register_forward_pre_hook(lambda _, a: tokens.append(a[0].numel()))
    decoder, chats = BucketedDecoder(model), {key: [] for key in range(4)}
    for is_new_turn in [True, False, False, False] * 20:
        for ids in chats.values():
            ids += rng.choices(range(50), k=rng.randrange(10, 30) if is_new_turn else 1)
        decoder.logits(chats)
    assert sum(tokens) < 2 * sum(map(len, chats.values())), "Reading each turn again is 10 times."
    assert len(tokens) == 80 and len(shapes) <= 8


def test_a_finished_chat_leaves_its_memory_to_the_next():
    decoder, counts = BucketedDecoder(built("llama")), set()
    for key in range(4):
        decoder.logits({key: [key] * 200})
        decoder.forget(key)
        counts.add(decoder.pages.count)
    assert len(counts) == 1


def test_a_pass_that_fails_leaves_nothing_half_written():
    def out_of_memory(*_):
        raise torch.OutOfMemoryError

    decoder, ids = BucketedDecoder(model := built("llama")), list(range(30))
    with (
        model.model.layers[1].register_forward_pre_hook(out_of_memory),
        pytest.raises(torch.OutOfMemoryError),
    ):
        decoder.logits({0: ids})
    own = model(torch.tensor([ids])).logits[:, -1]
    assert torch.allclose(decoder.logits({0: ids}), own, atol=1e-3)
