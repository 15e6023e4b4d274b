"""Chooses what samples GRPO's episodes: vLLM, or the model itself."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from envharness.core.errors import InputError
from envharness.models.local.vllm.engine import Engine, Limits
from envharness.models.local.vllm.process import PYTHON_VARIABLE, VllmError, vllm_python
from envharness.models.local.vllm.sampler import VllmSampler
from envharness.training.mixture import Draw
from envharness.training.recipe import Grpo
from envharness.training.rollouts import Policy, Rollout

_LONGEST_CHOICE = 1024
"""In tokens. A choice is written out even if it is longer than the limit on a reply."""
_ADAM_BYTES = 8
_SPARE_MEMORY = 0.1
_WAY_OUT = "To train without vLLM, repeat the command with --set grpo.sampler=transformers."
_log = logging.getLogger(__name__)


def python_for(settings: Grpo, *, on_gpu: bool, on_ray: bool) -> str | None:
    """The Python that is to run vLLM. None: the model samples."""
    if settings.sampler != "vllm":
        return vllm_python() if settings.sampler == "auto" and on_gpu and not on_ray else None
    if on_ray:
        raise InputError("Ray's workers do not sample through vLLM. Drop grpo.sampler, or Ray.")
    if not (python := vllm_python()):
        raise InputError(
            f"grpo.sampler is vllm, which is not installed. Install it, or set {PYTHON_VARIABLE} "
            f"to the python of an environment that has it. {_WAY_OUT}"
        )
    return python


class LocalPolicy:
    """`Policy.roll_out` on this process's device, through vLLM if the settings lead there.

    The engine starts when it is first needed, and sleeps between calls.
    """

    def __init__(
        self, policy: Policy, settings: Grpo, optimiser: Any, log: Path, *, on_ray: bool = False
    ) -> None:
        self._policy, self._settings, self._optimiser, self._log = policy, settings, optimiser, log
        self._on_gpu = policy.model.device.type == "cuda"
        self._python = python_for(settings, on_gpu=self._on_gpu, on_ray=on_ray)
        self.engine: Engine | None = None
        # An update may play several times, and sending every weight is slow.
        self._has_stepped = False
        if self._python:
            optimiser.register_step_post_hook(self._note_step)

    def _note_step(self, *_: Any) -> None:
        self._has_stepped = True

    def roll_out(self, draws: Sequence[Draw]) -> list[Rollout]:
        policy = self._policy
        try:
            if engine := self._woken_engine():
                sampler = VllmSampler(engine, policy.tokenizer, policy.temperature)
                rollouts = policy.roll_out(draws, sampler)
                engine.sleep()
                return rollouts
        except VllmError as error:
            self.close()
            if self._settings.sampler == "vllm":
                raise VllmError(f"{error} {_WAY_OUT}") from None
            # Nothing has been learnt from the episodes so far, so they can be played again.
            _log.warning("%s Training goes on without vLLM.", error)
            self._python = None
        return policy.roll_out(draws)

    def _woken_engine(self) -> Engine | None:
        if self._python and not self.engine:
            self.engine = Engine(self._policy.model, self._python, self._limits(), self._log)
        if self.engine:
            self.engine.wake(has_changed=self._has_stepped)
            self._has_stepped = False
        return self.engine

    def _limits(self) -> Limits:
        policy, style = self._policy, self._policy.card.prompt
        tokens = style.max_tokens + max(style.max_reply_tokens, _LONGEST_CHOICE)
        memory = None
        if self._on_gpu:
            torch.cuda.empty_cache()
            free, total = torch.cuda.mem_get_info(policy.model.device)
            memory = self._settings.vllm_memory or spare_share(free, total, self._optimiser)
        return Limits(min(tokens, policy.tokenizer.context or tokens), policy.batch, memory)

    def close(self) -> None:
        engine, self.engine = self.engine, None
        if engine:
            engine.close()


def spare_share(free: int, total: int, optimiser: Any) -> float:
    """Of a GPU, once the optimiser has its state, which it makes at its first step."""
    weights = [w for g in optimiser.param_groups for w in g["params"] if w not in optimiser.state]
    to_come = sum((w.to_local() if isinstance(w, DTensor) else w).numel() for w in weights)
    share = (free - _ADAM_BYTES * to_come) / total - _SPARE_MEMORY
    if share <= 0:
        raise VllmError("The trainer leaves vLLM no room on the GPU.")
    return float(share)
