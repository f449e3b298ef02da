"""Random models of real architectures, and a tokenizer for them. Nothing is downloaded."""

import string
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from pprmctl.training.run_folder import follow_umask

_END = "<|im_end|>"
_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
# Every attention kernel takes heads of this size.
_HEAD_SIZE = 64
_VOCABULARY = 320


def tiny_config(architecture: str, hidden: int = 128, layers: int = 2, weight_size: float = 0.05) -> Any:
    """Returns a small configuration. The larger its weights, the more its outputs depend on early tokens."""
    return AutoConfig.for_model(
        architecture,
        vocab_size=_VOCABULARY,
        hidden_size=hidden,
        intermediate_size=4 * hidden,
        num_hidden_layers=layers,
        num_attention_heads=hidden // _HEAD_SIZE,
        num_key_value_heads=max(hidden // _HEAD_SIZE // 4, 1),
        max_position_embeddings=4096,
        initializer_range=weight_size,
        bos_token_id=None,
        eos_token_id=0,
        pad_token_id=0,
    )


def save_tiny_model(folder: Path, config: Any) -> Path:
    """Saves a random language model with an ASCII tokenizer. Engines differ on text that ends in half a character."""
    words = [_END, "Ġ", "Ċ", *string.ascii_letters, *string.digits, *string.punctuation]  # Ġ and Ċ are white space
    words += [f"#{number}" for number in range(_VOCABULARY - len(words))]
    core = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    kind: Any = PreTrainedTokenizerFast
    kind(tokenizer_object=core, eos_token=_END, pad_token=_END, chat_template=_TEMPLATE).save_pretrained(folder)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    follow_umask(folder)
    return folder
