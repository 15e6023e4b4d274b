"""Counts what each way to sample computes, on a trained model's episodes of ALFWorld.

Each plays the same draws, in several batches, as GRPO's updates do. See sampling.md.
"""

import argparse
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

import envharness as eh
from envharness.agents.card import find_model, read_card
from envharness.models.local import sampling
from envharness.models.local.bucketed import BucketedDecoder
from envharness.models.local.loading import best_device, load_model, load_tokenizer
from envharness.models.local.padded import PaddedDecoder
from envharness.models.local.tokens import ChatTokenizer
from envharness.models.local.vllm.process import vllm_python
from envharness.training.mixture import Lane, draws_for
from envharness.training.policy_trainer import target_logprobs
from envharness.training.recipe import Grpo
from envharness.training.rollouts import Policy
from envharness.training.samplers import LocalPolicy

GROUP, TEMPERATURE, TURNS = 8, 0.7, 50


class Work(TorchFunctionMode):
    """Read from torch's own calls, so padding counts, and no decoder reports on itself."""

    def __init__(self):
        super().__init__()
        self.passes, self.tokens, self.shapes = 0, 0, set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.embedding:
            self.passes, self.tokens = self.passes + 1, self.tokens + args[0].numel()
        elif function is torch.nn.functional.scaled_dot_product_attention:
            self.shapes.add((args[0].shape, args[1].shape))
        return function(*args, **(kwargs or {}))


@torch.no_grad()
def outcome(policy, rollouts):
    rows = [row for rollout in rollouts for row in rollout.rows]
    device = policy.model.device
    found = torch.cat([target_logprobs(policy.model, [r], TEMPERATURE, device)[0] for r in rows])
    gaps = (found.cpu() - torch.tensor([p for row in rows for p in row.logprobs])).abs()
    episodes = [rollout.episode for rollout in rollouts]
    return (
        f"{len(episodes)} episodes, {sum(e.outcome == 'success' for e in episodes)} won, "
        f"{sum(len(e.turns) for e in episodes):,} turns, {sum(len(r.tokens) for r in rows):,} "
        f"tokens in their rows, log-probabilities within {gaps.max():.0e} of the trainer's"
    )


def through_a_decoder(decoder, policy, batches):
    work, rollouts, new_shapes, started = Work(), [], [], time.process_time()
    with patch.object(sampling, "decoder_for", decoder), work:
        for draws in batches:
            known = len(work.shapes)
            rollouts += policy.roll_out(draws)
            new_shapes.append(len(work.shapes) - known)
    print(
        f"{decoder.__name__}: {work.tokens:,} tokens in {work.passes:,} passes, "
        f"{len(work.shapes):,} attention shapes (new in each batch: {new_shapes}), "
        f"{time.process_time() - started:.0f} CPU seconds\n  {outcome(policy, rollouts)}"
    )


def through_vllm(policy, batches):
    optimiser = torch.optim.AdamW(policy.model.parameters())
    log = Path(tempfile.gettempdir(), "sampling-vllm.log")
    player = LocalPolicy(policy, Grpo(sampler="vllm"), optimiser, log)
    rollouts = [rollout for draws in batches for rollout in player.roll_out(draws)]
    engine = player.engine
    print(
        f"vLLM {engine.version}: {engine.cached_tokens:,} of {engine.prompt_tokens:,} prompt "
        f"tokens came from its cache\n  {outcome(policy, rollouts)}"
    )
    player.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a training run, or a checkpoint")
    parser.add_argument("--batches", type=int, default=4)
    parser.add_argument("--groups", type=int, default=4, help=f"of {GROUP} episodes, to a batch")
    parser.add_argument("--only", choices=["padded", "bucketed", "vllm"])
    given = parser.parse_args()
    folder = find_model(given.model)
    model = load_model(folder).to(best_device())
    tokenizer = ChatTokenizer.of(model, load_tokenizer(folder))
    policy = Policy(model, tokenizer, read_card(folder), TEMPERATURE, TURNS)
    tasks = eh.make("alfworld", split="train").tasks()
    lane = Lane("", "alfworld", lambda: eh.make("alfworld", split="train"), tasks, 1)
    batches = [draws_for([lane], given.groups, GROUP, 0, n) for n in range(given.batches)]
    for name, decoder in (("padded", PaddedDecoder), ("bucketed", BucketedDecoder)):
        if given.only in (None, name):
            through_a_decoder(decoder, policy, batches)
    if given.only == "vllm" or (not given.only and vllm_python()):
        through_vllm(policy, batches)
