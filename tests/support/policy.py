"""Trains the lab's policy: a tiny Llama that imitates solutions in which some steps are wrong."""

import random
from pathlib import Path

import torch
from safetensors.torch import load_file
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from tests.support import task

_VOCABULARY = ["<pad>", "<end>", "<unknown>", *"0123456789+=:}", "\\boxed{", "\n\n"]
_SLIP_RATE = 0.15
_BATCH = 32
_CHAT = "{% for m in messages if m.role == 'user' %}{{ m.content }}:{% endfor %}"


def make_tokenizer(*more):
    tokenizer = Tokenizer(
        models.WordLevel({token: index for index, token in enumerate([*_VOCABULARY, *more])}, "<unknown>")
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"\\boxed\{|\n\n|[\s\S]"), "isolated")
    tokenizer.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<end>", unk_token="<unknown>", chat_template=_CHAT
    )


def _batch(tokenizer, examples):
    ids = tokenizer([prompt + reply + "<end>" for prompt, reply in examples], padding=True, return_tensors="pt")[
        "input_ids"
    ]
    lengths = [len(prompt) for prompt in tokenizer([prompt for prompt, _ in examples])["input_ids"]]
    in_prompt = torch.arange(ids.shape[1]) < torch.tensor(lengths)[:, None]
    return {"input_ids": ids, "labels": ids.masked_fill(in_prompt | (ids == tokenizer.pad_token_id), -100)}


def train_policy(folder, seed, *, steps=1500):
    generator = random.Random(seed)

    def draw_batch():
        chains = [task.draw_terms(generator, held_out=False) for _ in range(_BATCH)]
        return [(task.problem_text(c) + ":", "\n\n".join(task.worked_steps(c, generator, _SLIP_RATE))) for c in chains]

    train_tiny_model(folder, make_tokenizer(), draw_batch, seed, steps)


def save_stored_policy(folder):
    """The weights that `train_policy(folder, seed=0, steps=3000)` once gave: each sum is right about 85% of the time.

    Training magnifies rounding, so each kind of CPU would train another policy, and a short run a far worse one.
    """
    tokenizer = make_tokenizer()
    model = _untrained(tokenizer)
    model.load_state_dict(load_file(Path(__file__).with_name("policy.safetensors")))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _untrained(tokenizer):
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=192,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=128,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return LlamaForCausalLM(config)


def train_tiny_model(folder, tokenizer, draw_batch, seed, steps):
    """`draw_batch` gives prompts with their replies."""
    torch.manual_seed(seed)
    model = _untrained(tokenizer)
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 3e-3, total_steps=steps, pct_start=0.1, cycle_momentum=False
    )
    for _ in range(steps):
        model(**_batch(tokenizer, draw_batch()), use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
