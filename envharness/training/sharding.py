"""Spreads a model's weights, gradients and optimiser over the processes, with FSDP2."""

from typing import Any

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from envharness.models.local.loading import uses_bf16


def sharded(model: Any, accelerator: Any) -> Any:
    """Through torch, since accelerate shards only on GPUs, and this way can be tested without."""
    mesh = init_device_mesh(accelerator.device.type, (accelerator.num_processes,))
    precision = MixedPrecisionPolicy(torch.bfloat16 if uses_bf16() else None, torch.float32)
    blocks = [part for part in model.modules() if type(part).__name__ in model._no_split_modules]
    for part in [*blocks, model]:
        fully_shard(part, mesh=mesh, mp_policy=precision)
    return model


@torch.no_grad()
def gather_into(replica: Any, model: Any) -> None:
    """Give every process the whole of the new weights. Its episodes differ in length from the
    others', so it cannot sample in step with them, as a sharded model must."""
    for whole, shard in zip(replica.parameters(), model.parameters(), strict=True):
        whole.copy_(shard.full_tensor())
