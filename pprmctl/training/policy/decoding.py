"""Samples from the model that is being trained, with transformers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList, Trainer
from trl.models.utils import unwrap_model_for_generation

from pprmctl.models.engines.decoding import sample_tokens
from pprmctl.training.policy.settings import AlgorithmSettings
from pprmctl.training.settings import diverged
from pprmctl.training.world import World


@dataclass(frozen=True)
class TokenRequest:
    """One solution to sample. Temperature 0 is greedy."""

    prompt: list[int]
    max_tokens: int
    temperature: float
    seed: int


@dataclass(frozen=True)
class SampledTokens:
    """One sampled solution, as token ids."""

    tokens: list[int]
    # Whether the last token is an end token.
    ended: bool
    # As vLLM computed them, which TRL needs to correct for the difference between the two engines.
    log_probs: list[float] | None = None


# Takes all the processes' requests, which share one temperature, and gives this process's `World.share` of the results.
Decode = Callable[[Sequence[TokenRequest]], list[SampledTokens]]


def end_tokens(model: Any, tokenizer: Any) -> list[int]:
    """Lists the tokens that end a model's reply."""
    stated = model.generation_config.eos_token_id
    ends = [tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])]
    return [token for token in dict.fromkeys(ends) if token is not None]


def cut_to_length(
    tokens: list[int], request: TokenRequest, ends: list[int], log_probs: list[float] | None = None
) -> SampledTokens:
    """Cuts sampled tokens after the first end token, or at the request's limit."""
    length = next((index + 1 for index, token in enumerate(tokens) if token in ends), len(tokens))
    length = min(length, request.max_tokens)
    return SampledTokens(tokens[:length], tokens[length - 1] in ends, log_probs and log_probs[:length])


class _SeededChoice(LogitsProcessor):
    """Leaves only the token that each row's own seed draws, so that batching and resuming change no sample."""

    def __init__(self, requests: Sequence[TokenRequest]) -> None:
        self._requests, self._position = requests, 0

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        if scores[:, 0].isnan().any():
            raise diverged("the policy's output is")
        rows, seeds = len(self._requests), [request.seed for request in self._requests]
        tokens = sample_tokens(
            scores, [request.temperature for request in self._requests], [1.0] * rows, seeds, [self._position] * rows
        )
        self._position += 1
        return torch.full_like(scores, -math.inf).scatter(1, torch.tensor(tokens, device=scores.device)[:, None], 0.0)


class TransformersDecoder:
    """A `Decode` that samples from the trainer's own model. Solutions longer than training's go in smaller batches."""

    def __init__(self, trainer: Trainer, tokenizer: Any, world: World, settings: AlgorithmSettings) -> None:
        self._trainer, self._world = trainer, world
        self._batch_size, self._planned_tokens = settings.sample_batch_size or 64, settings.training_tokens
        self._ends = end_tokens(trainer.model, tokenizer)

    def _batch(self, model: Any, requests: Sequence[TokenRequest]) -> list[SampledTokens]:
        prompts = [request.prompt for request in requests]
        width, pad, device = max(map(len, prompts)), self._ends[0], self._world.device
        ids = torch.tensor([[pad] * (width - len(prompt)) + prompt for prompt in prompts], device=device)
        mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=device)
        # Chat models ship with a repetition penalty, under which the samples would not be the policy's.
        config = GenerationConfig(
            max_new_tokens=max(request.max_tokens for request in requests),
            do_sample=False,
            repetition_penalty=1.0,
            eos_token_id=self._ends,
            pad_token_id=pad,
            use_cache=True,
            disable_compile=True,
        )
        choice = LogitsProcessorList([_SeededChoice(requests)])
        output = model.generate(input_ids=ids, attention_mask=mask, generation_config=config, logits_processor=choice)
        rows = output[:, width:].tolist()
        return [cut_to_length(row, request, self._ends) for row, request in zip(rows, requests, strict=True)]

    @torch.no_grad()
    def __call__(self, requests: Sequence[TokenRequest]) -> list[SampledTokens]:
        own, trainer, results = self._world.share(requests), self._trainer, []
        wrapped: Any = trainer.model_wrapped
        longest = max([self._planned_tokens, *(request.max_tokens for request in requests)])
        size = max(self._batch_size * self._planned_tokens // longest, 1)
        restored = {"use_reentrant": False}
        with unwrap_model_for_generation(wrapped, trainer.accelerator, gradient_checkpointing_kwargs=restored) as model:
            model.eval()
            # A sharded model needs every process in every forward pass, so one with nothing left repeats a request.
            for start in range(0, math.ceil(len(requests) / self._world.size), size):
                results += self._batch(model, own[start : start + size] or requests[:1])
            model.train()
        return results[: len(own)]
