"""Loads a causal language model and its tokenizer."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from envharness.core.errors import EnvHarnessError, InputError, describe
from envharness.core.text import shortened

_PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}:\n{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' }}{{ '\n' }}{% endfor %}"
    "{{ 'assistant:\n' if add_generation_prompt }}"
)

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
transformers.logging.disable_progress_bar()


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def uses_bf16() -> bool:
    return bool(torch.cuda.is_available() and torch.cuda.is_bf16_supported())


def recomputes_activations() -> bool:
    """It spends time to save memory, which only a GPU is short of."""
    return bool(torch.cuda.is_available())


def load_tokenizer(name: str) -> Any:
    with _explained(name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if tokenizer.eos_token is None:
        raise InputError(f"The tokenizer of {name} has no end token. Choose a causal chat model.")
    tokenizer.chat_template = tokenizer.chat_template or _PLAIN_TEMPLATE
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def load_model(name: str, *, frozen: bool = True) -> Any:
    """It runs no code from the folder. Weights that are to be trained keep full precision."""
    dtype = torch.bfloat16 if frozen and uses_bf16() else torch.float32
    with _explained(name):
        return transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, trust_remote_code=False
        )


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except EnvHarnessError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot load the model {name}: {shortened(describe(error).splitlines()[0], 300)} Name "
            "a whole checkpoint's folder, or a causal language model on the Hugging Face Hub."
        ) from None
