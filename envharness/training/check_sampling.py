"""The parts of `envrigger train check` that compare a sampler with the model itself."""

import contextlib
import random
from pathlib import Path
from typing import Any

import torch

from envharness.models.local.bucketed import BucketedDecoder, takes_tiles
from envharness.models.local.loading import best_device, load_for_training, load_tokenizer
from envharness.models.local.sampling import Request, Sample
from envharness.models.local.tokens import ChatTokenizer
from envharness.models.local.vllm.engine import Engine, Limits
from envharness.models.local.vllm.sampler import VllmSampler
from envharness.training.policy_trainer import target_logprobs
from envharness.training.rows import rows_of

_TEMPERATURE = 0.7
_GROWTHS = (300, 1, 1, 5, 40, 1)
"""A long prompt, a reply, and the next turn: each width of tile."""


def _model(folder: Path) -> Any:
    return load_for_training(str(folder), frozen=True).to(best_device()).eval()


@torch.no_grad()
def cache_across_turns(folder: Path, most_drift: float) -> tuple[bool, str]:
    """The decoder that a GPU uses without vLLM."""
    model, rng, gaps = _model(folder), random.Random(0), []
    decoder, chats = BucketedDecoder(model), {n: [n] * n for n in range(5)}
    for growth in _GROWTHS:
        for ids in chats.values():
            ids += rng.choices(range(model.config.vocab_size), k=growth)
        found = decoder.logits(dict[Any, list[int]](chats)).float().log_softmax(-1)
        for row, ids in zip(found, chats.values(), strict=True):
            own = model(torch.tensor([ids], device=model.device)).logits[0, -1].float()
            gaps.append((own.softmax(-1) * (own.log_softmax(-1) - row).abs()).sum().item())
    drift = sum(gaps) / len(gaps)
    if not takes_tiles(model):
        return False, "it disagrees with the model here, so each turn would be read again"
    return drift < most_drift, f"its log-probabilities were within {drift:.1e} of the model's"


@torch.no_grad()
def vllm_turns(folder: Path, python: str, log: Path, most_drift: float) -> tuple[bool, str]:
    """Long chats, with choices and free text, and again once the weights have changed."""
    model, drifts = _model(folder), []
    tokenizer = ChatTokenizer.of(model, load_tokenizer(str(folder)))
    noise = torch.Generator().manual_seed(0)
    with contextlib.closing(Engine(model, python, Limits(1024, 8, 0.3), log)) as engine:
        for _ in range(2):
            engine.wake()
            # The same prompts both times, so a prefix that outlived its weights would show.
            chats = _chats(VllmSampler(engine, tokenizer, _TEMPERATURE), model.config.vocab_size)
            rows = [row for chat in chats for row in rows_of(chat)]
            found = target_logprobs(model, rows, _TEMPERATURE, model.device)[0].cpu()
            sampled = torch.tensor([logprob for row in rows for logprob in row.logprobs])
            drifts.append((found - sampled).abs().mean().item())
            engine.sleep()
            for weight in model.parameters():
                weight *= (1 + torch.randn(weight.shape, generator=noise) / 2).to(weight)
    cached = engine.cached_tokens / engine.prompt_tokens
    return all(drift < most_drift for drift in drifts) and cached > 0.5, (
        f"vLLM {engine.version} had {cached:.0%} of the prompts in its cache, and was within "
        f"{drifts[0]:.1e} of the trainer before new weights, and {drifts[1]:.1e} after"
    )


def _chats(sampler: VllmSampler, vocabulary: int) -> list[list[Sample]]:
    rngs = [random.Random(n) for n in range(8)]
    prompts = [rng.choices(range(vocabulary), k=400) for rng in rngs]
    choices, turns = [(5, 6, 7), (5, 6, 8, 9), (10,)], []
    for _ in range(3):
        requests = [
            Request(n, prompt, rngs[n], 8, choices if n % 2 else None)
            for n, prompt in enumerate(prompts)
        ]
        turns.append(samples := sampler.sample(requests))
        prompts = [[*sample.prompt, *sample.tokens, 3, 4] for sample in samples]
    return [list(chat) for chat in zip(*turns, strict=True)]
