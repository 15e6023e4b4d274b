"""Takes GRPO's optimiser steps. Several processes together take the step that one would."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate import DistributedType
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from envharness.core.errors import InputError
from envharness.models.local.loading import recomputes_activations, uses_bf16
from envharness.models.local.sampling import masked_logprobs
from envharness.training.adapters import load_weights
from envharness.training.objective import TokenLosses, lesson_losses, token_losses
from envharness.training.recipe import Grpo
from envharness.training.rows import Row, Use

_MOST_PADDING = 1.15
_STATE = "trainer_state.pt"
_WHOLE = StateDictOptions(full_state_dict=True, cpu_offload=True)


class PolicyTrainer:
    """`plain` is the policy as an ordinary, whole model, to sample from."""

    def __init__(
        self, model: Any, settings: Grpo, accelerator: Any, checkpoint: Path | None = None
    ) -> None:
        """`model` is the SFT model, which the KL term keeps to, with any adapter at zero."""
        self._settings, self._accelerator = settings, accelerator
        wants_shards = settings.shard or accelerator.distributed_type is DistributedType.FSDP
        self._is_sharded = wants_shards and accelerator.num_processes > 1
        if self._is_sharded and settings.lora:
            raise InputError("LoRA needs no sharding. Launch it without FSDP and grpo.shard.")
        uses_the_start = settings.kl or settings.replace_after or settings.thrift
        needs_a_copy = uses_the_start and not settings.lora
        self._reference = self._frozen_copy(model) if needs_a_copy else None
        if checkpoint:
            load_weights(model, checkpoint)
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0  # It would train another policy than the one that sampled.
        self.plain = self._frozen_copy(model) if self._is_sharded else model
        if recomputes_activations():
            model.activation_checkpointing_enable({"use_reentrant": False})
        self.model = (
            _sharded(model, accelerator) if self._is_sharded else accelerator.prepare(model)
        )
        self.optimiser = torch.optim.AdamW(
            [weight for weight in self.model.parameters() if weight.requires_grad],
            lr=settings.learning_rate,
            weight_decay=settings.weight_decay,
        )
        if checkpoint:
            state = torch.load(checkpoint / _STATE, map_location="cpu", weights_only=True)
            set_optimizer_state_dict(self.model, self.optimiser, state["optimiser"], options=_WHOLE)
            torch.set_rng_state(state["random"])

    def _frozen_copy(self, model: Any) -> Any:
        frozen = copy.deepcopy(model).requires_grad_(False).eval()
        if uses_bf16():
            for weight in frozen.parameters():  # Not the buffers: rotary angles need precision.
                weight.data = weight.data.bfloat16()
        return frozen.to(self._accelerator.device)

    def save(self, folder: Path | None) -> None:
        """Every process calls it, and the first gives a folder. Any number of them can resume."""
        weights = get_model_state_dict(self.model, options=_WHOLE) if self._is_sharded else None
        optimiser = get_optimizer_state_dict(self.model, self.optimiser, options=_WHOLE)
        if folder:
            self.plain.save_pretrained(folder, state_dict=weights)
            torch.save({"optimiser": optimiser, "random": torch.get_rng_state()}, folder / _STATE)

    def learn(self, episodes: Sequence[Sequence[Row]]) -> dict[str, float]:
        """One pass over every process's rows, which each process is given. Means over tokens."""
        self.model.train()
        count = self._settings.minibatches
        sums, tokens = torch.zeros(len(TokenLosses._fields), device=self._accelerator.device), 0
        for part in range(count):
            if rows := [row for episode in episodes[part::count] for row in episode]:
                sums += self._step(rows, self.losses)
                tokens += sum(len(row.targets) for row in rows)
        if self._is_sharded:
            _gather_into(self.plain, self.model)
        means = self._accelerator.reduce(sums, "sum") / max(tokens, 1)
        return dict(zip(TokenLosses._fields, means.tolist(), strict=True))

    def imitate(self, batches: Sequence[Sequence[Row]], pace: float = 1.0) -> None:
        """A supervised step for each batch, at `pace` times `guide_boost` times the usual rate."""
        if not batches:
            return
        settings, [group] = self._settings, self.optimiser.param_groups
        group["lr"] = pace * settings.guide_boost * settings.learning_rate
        self.model.train()
        for rows in batches:
            self._step(list(rows), self._lesson_losses)
        group["lr"] = settings.learning_rate
        if self._is_sharded:
            _gather_into(self.plain, self.model)

    @torch.no_grad()
    def distributions(self, row: Row) -> torch.Tensor:
        """The log-probability of every token, at each of its targets."""
        with self._accelerator.autocast():
            return target_logprobs(self.plain.eval(), [row], 1.0, self._accelerator.device)[1]

    def _step(
        self, rows: list[Row], losses_of: Callable[[Sequence[Row]], TokenLosses]
    ) -> torch.Tensor:
        accelerator, tokens = self._accelerator, sum(len(row.targets) for row in rows)
        batches = list(_micro_batches(rows, self._settings.micro_batch_tokens))
        processes, sums = accelerator.num_processes, []
        for start in range(0, len(batches), processes):
            # Every process must make as many passes as the others, even with nothing to learn.
            mine = start + accelerator.process_index
            has_batch = mine < len(batches)
            weight = 1.0 if has_batch else 0.0
            syncs = self._is_sharded or start + processes >= len(batches)
            with contextlib.nullcontext() if syncs else accelerator.no_sync(self.model):
                losses = losses_of(batches[mine if has_batch else -1])
                accelerator.backward(losses.loss.sum() * weight * processes / tokens)
            sums.append(torch.stack([each.detach().sum() for each in losses]) * weight)
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self._settings.max_grad_norm)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return torch.stack(sums).sum(0)

    def losses(self, rows: Sequence[Row]) -> TokenLosses:
        settings, device = self._settings, self._accelerator.device
        sampled = torch.tensor([p for row in rows for p in row.logprobs], device=device)
        advantage = torch.tensor([r.advantage for r in rows for _ in r.targets], device=device)
        reference = self._reference_logprobs(rows)[0] if settings.kl else sampled
        logprobs, distributions = target_logprobs(self.model, rows, settings.temperature, device)
        with torch.set_grad_enabled(settings.entropy > 0):
            entropy = -(distributions.exp() * distributions.clamp(min=-1e4)).sum(-1)
        return token_losses(logprobs, sampled, reference, advantage, entropy, settings)

    def _lesson_losses(self, rows: Sequence[Row]) -> TokenLosses:
        device = self._accelerator.device
        now = target_logprobs(self.model, rows, self._settings.temperature, device)
        needs_first = any(row.use is not Use.COPY for row in rows)
        first = self._reference_logprobs(rows) if needs_first else now
        return lesson_losses([use for row in rows for use in row.uses()], now, first)

    @torch.no_grad()
    def _reference_logprobs(self, rows: Sequence[Row]) -> tuple[torch.Tensor, torch.Tensor]:
        has_copy = self._reference is not None
        with (
            self._accelerator.autocast(),
            contextlib.nullcontext() if has_copy else self.plain.disable_adapter(),
        ):
            model = self._reference if has_copy else self.model
            return target_logprobs(
                model, rows, self._settings.temperature, self._accelerator.device
            )


def target_logprobs(
    model: Any, rows: Sequence[Row], temperature: float, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """Of each target token, under the mask that it was sampled with; and the distributions."""
    width = max(row.targets[-1] for row in rows)
    # Padding on the right needs no mask under causal attention.
    ids = [(row.tokens + [0] * width)[:width] for row in rows]
    places = sorted({target - 1 for row in rows for target in row.targets})
    column = {place: number for number, place in enumerate(places)}
    logits = model(
        input_ids=torch.tensor(ids, device=device),
        logits_to_keep=torch.tensor(places, device=device),
        use_cache=False,
    ).logits
    logits = logits[
        [number for number, row in enumerate(rows) for _ in row.targets],
        [column[target - 1] for row in rows for target in row.targets],
    ]
    distributions = masked_logprobs(logits, [a for row in rows for a in row.allowed], temperature)
    targets = torch.tensor([row.tokens[t] for row in rows for t in row.targets], device=device)
    return distributions.gather(1, targets[:, None])[:, 0], distributions


def _micro_batches(rows: Sequence[Row], tokens: int) -> Iterator[list[Row]]:
    """Rows of about one length."""
    batch: list[Row] = []
    for row in sorted(rows, key=lambda row: -len(row.tokens)):
        width = len(batch[0].tokens) if batch else 0
        if batch and (width * (len(batch) + 1) > tokens or width > _MOST_PADDING * len(row.tokens)):
            yield batch
            batch = []
        batch.append(row)
    yield batch


def _sharded(model: Any, accelerator: Any) -> Any:
    """Spreads the weights, gradients and optimiser over the processes, with FSDP2.

    Through torch, since accelerate shards only on GPUs, and this way can be tested without.
    """
    mesh = init_device_mesh(accelerator.device.type, (accelerator.num_processes,))
    precision = MixedPrecisionPolicy(torch.bfloat16 if uses_bf16() else None, torch.float32)
    blocks = [part for part in model.modules() if type(part).__name__ in model._no_split_modules]
    for part in [*blocks, model]:
        fully_shard(part, mesh=mesh, mp_policy=precision)
    return model


@torch.no_grad()
def _gather_into(replica: Any, model: Any) -> None:
    """Give every process the whole of the new weights. Its episodes differ in length from the
    others', so it cannot sample in step with them, as a sharded model must."""
    for whole, shard in zip(replica.parameters(), model.parameters(), strict=True):
        whole.copy_(shard.full_tensor())
