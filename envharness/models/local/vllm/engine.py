"""A vLLM engine that shares a model's device, and follows its weights."""

import contextlib
import copy
import random
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers.core_model_loading import revert_weight_conversion

from envharness.models.local.loading import uses_bf16
from envharness.models.local.vllm.process import ServerProcess, VllmError

_ADAPTER_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""vLLM makes room for one of these."""
_CACHE_BYTES_ON_A_CPU = 1 << 30
_MOST_ERROR = {torch.float32: 0.01, torch.bfloat16: 0.25}
"""In a log-probability, on average. Rounding stays well below it."""


@dataclass(frozen=True)
class Limits:
    tokens: int
    """Of a prompt and its reply."""
    sequences: int
    memory: float | None = None
    """The share of a GPU that the engine takes while it is awake."""


class Engine:
    """It reads no checkpoint. Every weight comes from `model`, as it wakes."""

    def __init__(self, model: Any, python: str, limits: Limits, log: Path) -> None:
        self._model, self._limits = model, limits
        self._has_adapter = isinstance(model, PeftModel)
        self._base = model.get_base_model() if self._has_adapter else model
        self._dtype = torch.bfloat16 if uses_bf16() else torch.float32
        self.vocabulary: int = self._base.config.get_text_config().vocab_size
        self._on_gpu = model.device.type == "cuda"
        # On a CPU, vLLM packs its own copy of a tied output layer, which a reload leaves stale.
        self._is_tied = self._on_gpu and getattr(self._base.config, "tie_word_embeddings", False)
        self._is_asleep = self._has_weights = False
        self.prompt_tokens = self.cached_tokens = 0
        """How many it was given, and how many of those it did not compute again."""
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            config = copy.deepcopy(self._base.config)
            config.architectures, config.dtype = [type(self._base).__name__], self._dtype
            config.tie_word_embeddings = self._is_tied
            config.save_pretrained(self._folder)
            options = self._options()
            self._server = ServerProcess(python, model.device, log)
            stack.callback(self._server.close)
            self.version: str = self._server.call("start", options=options)
            self.close = stack.pop_all().close

    def _options(self) -> dict[str, Any]:
        options = {
            "model": str(self._folder),
            "load_format": "dummy",
            "skip_tokenizer_init": True,
            "trust_remote_code": False,
            "dtype": str(self._dtype).removeprefix("torch."),
            "max_model_len": self._limits.tokens,
            "max_num_seqs": self._limits.sequences,
            "enable_prefix_caching": True,
            # After the mask and the temperature, as the trainer computes them.
            "logprobs_mode": "processed_logprobs",
            "generation_config": "vllm",
        }
        if self._has_adapter:
            # Not merged into the base: bf16 would round most of a young adapter away.
            rank = self._model.active_peft_config.r
            if rank > _ADAPTER_RANKS[-1]:
                raise VllmError(f"vLLM takes no adapter above rank {_ADAPTER_RANKS[-1]}.")
            room = min(size for size in _ADAPTER_RANKS if size >= rank)
            options |= {"enable_lora": True, "max_lora_rank": room}
        if self._on_gpu:
            options |= {"enable_sleep_mode": True, "gpu_memory_utilization": self._limits.memory}
        else:
            options |= {"enforce_eager": True, "kv_cache_memory_bytes": _CACHE_BYTES_ON_A_CPU}
        return options

    def wake(self, *, has_changed: bool = True) -> None:
        """Takes the model's weights as they are now, and checks that it samples as they do."""
        if self._is_asleep:
            torch.cuda.empty_cache()
            self._server.call("wake_up", part="weights")
        if not self._has_weights or (has_changed and not self._has_adapter):
            self._send_weights()
        if self._has_adapter and (has_changed or not self._has_weights):
            self._send_adapter()
        if self._is_asleep:  # Last, since loading needs room of its own.
            torch.cuda.empty_cache()
            self._server.call("wake_up", part="kv_cache")
        self._is_asleep, self._has_weights = False, True
        if not (error := self.disagreement()) < _MOST_ERROR[self._dtype]:
            raise VllmError(f"vLLM's log-probabilities are {error:.2g} from the model's own.")

    def sleep(self) -> None:
        """Leaves the GPU's memory to the trainer."""
        if self._on_gpu:
            self._server.call("sleep")
            self._is_asleep = True

    def _send_weights(self) -> None:
        weights = revert_weight_conversion(self._base, dict(self._base_weights()))
        # To the nearest, as mixed precision does in the trainer.
        tensors = (
            (n, w.to(self._dtype) if w.is_floating_point() else w) for n, w in weights.items()
        )
        self._server.call("load_weights", tensors, count=len(weights))

    def _base_weights(self) -> Iterator[tuple[str, torch.Tensor]]:
        """Under the names that they have without an adapter. Tied weights come once."""
        seen = set()
        for name, weight in self._base.state_dict(keep_vars=True).items():
            if ".lora_" not in name and not (self._is_tied and id(weight) in seen):
                seen.add(id(weight))
                yield name.replace(".base_layer.", "."), weight.detach()

    def _send_adapter(self) -> None:
        folder = self._folder / "adapter"
        shutil.rmtree(folder, ignore_errors=True)  # The old file may still be mapped.
        self._model.save_pretrained(folder, save_embedding_layers=False)
        self._server.call("load_adapter", folder=str(folder))

    def generate(
        self, prompts: Sequence[list[int]], settings: Sequence[dict[str, Any]]
    ) -> list[tuple[list[int], list[float]]]:
        """Tokens and their log-probabilities. `settings` are keywords of `vllm.SamplingParams`."""
        answers = self._server.call("generate", prompts=prompts, settings=settings)
        self.prompt_tokens += sum(map(len, prompts))
        self.cached_tokens += sum(cached for _, _, cached in answers)
        return [(tokens, logprobs) for tokens, logprobs, _ in answers]

    @torch.no_grad()
    def disagreement(self) -> float:
        """The mean gap between its log-probabilities and the model's, on a few short samples."""
        rng, length = random.Random(0), min(8, self._limits.tokens // 2)
        prompts = [rng.choices(range(self.vocabulary), k=length) for _ in range(4)]
        settings = [{"max_tokens": length, "seed": seed} for seed in range(len(prompts))]
        replies, sampled = zip(*self.generate(prompts, settings), strict=True)
        ids = torch.cat([torch.tensor(prompts), torch.tensor(replies)], 1).to(self._model.device)
        logits = self._model.eval()(input_ids=ids[:, :-1], use_cache=False).logits[:, -length:]
        own = logits.float().log_softmax(-1).gather(2, ids[:, length:, None])[..., 0]
        return float((own.cpu() - torch.tensor(sampled)).abs().mean())
