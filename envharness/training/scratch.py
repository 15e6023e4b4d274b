"""A small tokenizer and an untrained model, both ordinary Hugging Face objects."""

from collections.abc import Iterable
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM

from envharness.training.recipe import Scratch

_PAD, _ACT, _END = "<|pad|>", "<|act|>", "<|end|>"
_TEMPLATE = (
    "{% for message in messages %}{{ message.content }}"
    f"{{{{ '{_END}' if message.role == 'assistant' else '{_ACT}' }}}}{{% endfor %}}"
)


def new_tokenizer(texts: Iterable[str], size: int) -> Any:
    """Byte-level, so that it can read a word that it has never seen."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=[_PAD, _ACT, _END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token=_PAD,
        eos_token=_END,
        add_prefix_space=True,
        chat_template=_TEMPLATE,
    )


def new_model(shape: Scratch, tokenizer: Any, max_tokens: int) -> Any:
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=shape.width,
        intermediate_size=2 * shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.heads,
        head_dim=shape.width // shape.heads,
        max_position_embeddings=max_tokens,
        tie_word_embeddings=True,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    return Qwen3ForCausalLM(config)
