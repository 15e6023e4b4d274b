"""A policy whose episodes are sampled by copies of its model on Ray workers."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ray
import torch
import transformers
from peft import PeftModel, get_peft_model
from safetensors.torch import load, save
from torch.distributed.tensor import DTensor

from envharness.agents.card import Card
from envharness.core.env import Env
from envharness.core.errors import EnvHarnessError
from envharness.models.local.loading import best_device
from envharness.models.local.threads import fit_threads_to
from envharness.models.local.tokens import ChatTokenizer
from envharness.rollouts.ray.player import built_here
from envharness.rollouts.ray.shipping import RayValue
from envharness.rollouts.ray.tasks import Cluster, WorkerDied
from envharness.training.mixture import Draw, Lane
from envharness.training.rollouts import Policy, Rollout


@dataclass(frozen=True)
class _Frozen:
    """All of a model that training leaves alone. It is sent once."""

    config: Any
    dtype: torch.dtype
    adapter: Any
    tokenizer: ChatTokenizer
    tensors: bytes


class RayPolicy:
    """`Policy.roll_out`, with the weights and the bank as they are at each call.

    A worker keeps nothing that it cannot fetch again, so Ray may replace it at any time.
    """

    def __init__(self, policy: Policy, cluster: Cluster) -> None:
        self._policy, self._cluster = policy, cluster
        model = policy.model
        adapter = model.active_peft_config if isinstance(model, PeftModel) else None
        tensors = _tensors(model, trainable=False)
        self._frozen = ray.put(
            _Frozen(model.config, model.dtype, adapter, policy.tokenizer, tensors)
        )
        self._builders: dict[Any, RayValue[Any]] = {}
        self._gpus = cluster.gpu_share() if model.device.type == "cuda" else 0

    def roll_out(self, draws: Sequence[Draw]) -> list[Rollout]:
        """In the order of `draws`. Neighbours stay together, since their prompts start alike."""
        weights = ray.put(_tensors(self._policy.model, trainable=True))
        card = self._cluster.ship(self._policy.card)
        settings = replace(self._policy, model=None, tokenizer=None, card=None)  # type: ignore[arg-type]
        sent = [replace(draw, lane=self._sendable(draw.lane)) for draw in draws]
        size = max(1, math.ceil(len(sent) / self._cluster.workers))
        shares = [sent[start : start + size] for start in range(0, len(sent), size)]
        shared = self._frozen, weights, card, settings
        with contextlib.ExitStack() as stack, _death_explained():
            results = [
                stack.enter_context(self._cluster.task(_roll_out, *shared, share, gpus=self._gpus))
                for share in shares
            ]
            rollouts = [rollout for result in results for rollout in result(None)]
        # The shares were played side by side.
        return [replace(r, env_seconds=r.env_seconds / len(shares)) for r in rollouts]

    def _sendable(self, lane: Lane) -> Lane:
        if lane.build not in self._builders:
            self._builders[lane.build] = self._cluster.ship(lane.build)
        build = functools.partial(_build, self._builders[lane.build])
        return replace(lane, build=build, tasks=(), guides_for=None)


@contextlib.contextmanager
def _death_explained() -> Iterator[None]:
    try:
        yield
    except WorkerDied as death:
        raise EnvHarnessError(
            f"{death} If it ran out of memory, lower --workers or grpo.generation_batch, and "
            "repeat the command."
        ) from None


def _named_tensors(model: Any) -> dict[str, torch.Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())


def _tensors(model: Any, *, trainable: bool) -> bytes:
    named = _named_tensors(model).items()
    return save({name: _whole(t.detach()) for name, t in named if t.requires_grad == trainable})


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    """Under FSDP, every process takes part in this."""
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).cpu().contiguous()


def _build(builder: RayValue[Any]) -> Env:
    return built_here(builder.open())


class _Copy:
    """A worker's model."""

    def __init__(self, frozen: _Frozen) -> None:
        with best_device():
            model = transformers.AutoModelForCausalLM.from_config(
                frozen.config, dtype=frozen.dtype, trust_remote_code=False
            )
        self.model = get_peft_model(model, frozen.adapter) if frozen.adapter else model
        fit_threads_to(model)
        self.tokenizer = frozen.tokenizer
        self.take(frozen.tensors)

    def take(self, tensors: bytes) -> None:
        own = _named_tensors(self.model)
        for name, tensor in load(tensors).items():
            own[name].data = tensor.to(own[name].device)


@functools.lru_cache(maxsize=1)
def _copy_of(frozen: Any) -> _Copy:
    return _Copy(ray.get(frozen))


def _roll_out(
    frozen: Any, weights: Any, card: RayValue[Card], settings: Policy, draws: list[Draw]
) -> list[Rollout]:
    copy = _copy_of(frozen)
    copy.take(ray.get(weights))
    policy = replace(settings, model=copy.model, tokenizer=copy.tokenizer, card=card.open())
    return policy.roll_out(draws)
