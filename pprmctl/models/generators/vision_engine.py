"""Sampling from a vision-language model with transformers.

Each family has its own inputs and position ids for images, which only `model.generate` knows. So prompts with images
go through that in fixed batches, while the tokens are still drawn by each sample's own seed.
"""

import threading
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from transformers import AutoModelForImageTextToText, GenerationConfig

from pprmctl.models.generators.generator import Completion, Request
from pprmctl.models.generators.transformers_engine import Answered, TransformersEngine
from pprmctl.models.images import load_processor, pictures
from pprmctl.models.loading import Placement
from pprmctl.models.prompts import Prompt
from pprmctl.models.settings import ModelSettings

# An image may be cut into many tiles, and every row reads its own.
_MOST_ROWS = 16


class VisionEngine(TransformersEngine):
    """Samples from prompts with or without images."""

    model_class = AutoModelForImageTextToText

    def __init__(self, settings: ModelSettings, tokenizer: Any, devices: Placement, batch_size: int | None) -> None:
        # A tokenizer keeps its padding as state, and two threads use this one.
        self._settings, self._tokenizing = settings, threading.Lock()
        super().__init__(settings, tokenizer, devices, batch_size)

    @cached_property
    def _processor(self) -> Any:
        return load_processor(self._settings)

    def _inputs(self, prompts: list[Prompt]) -> Any:
        texts, images = [prompt.text for prompt in prompts], [pictures(prompt.images) for prompt in prompts]
        padding = {"padding": True, "padding_side": "left"}
        return self._processor(text=texts, images=images, add_special_tokens=False, return_tensors="pt", **padding)

    def submit(self, prompt: Prompt, request: Request) -> Future[list[Completion]]:
        """Starts on a request, and counts its images' tokens against the context."""
        if prompt.images:
            with self._tokenizing:
                prompt = replace(prompt, ids=self._inputs([prompt])["input_ids"][0].tolist())
        return super().submit(prompt, request)

    def _joining(self, room: int) -> int:
        """Prompts with images wait until the batch of text has ended."""
        most = super()._joining(room)
        return next((index for index in range(most) if self._queue[index].prompt.images), most)

    def _advance(self, results: Answered) -> None:
        if self._running or not self._queue[0].prompt.images:
            return super()._advance(results)
        while self._queue and self._queue[0].prompt.images and len(self._running) < min(self.capacity, _MOST_ROWS):
            self._running.append(self._queue.popleft())
        for sample, completion in zip(self._running, self._generate(), strict=True):
            self._finish(sample, completion, results)
        self._running = []
        return None

    def _generate(self) -> list[Completion]:
        ended: dict[int, Completion] = {}

        def only_the_drawn_token(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            self._note_logprobs(logits)
            drawn = self._draw(logits)
            for row, sample in enumerate(self._running):
                if row not in ended:
                    sample.tokens.append(drawn[row])
                    ended.update({row: completion} if (completion := self._completion(sample)) else {})
            places = torch.tensor(drawn, device=logits.device)[:, None]
            return torch.full_like(logits, -torch.inf).scatter(1, places, 0.0)

        def has_ended(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor([row in ended for row in range(len(ids))], device=ids.device)

        with self._tokenizing:
            inputs = self._inputs([sample.prompt for sample in self._running])
        # The checkpoint's own penalties would change the logits before they are drawn from.
        plain = GenerationConfig(
            do_sample=False,
            repetition_penalty=1.0,
            max_new_tokens=max(sample.request.max_tokens for sample in self._running),
            pad_token_id=self._processor.tokenizer.pad_token_id,
        )
        self._model.generate(
            **inputs.to(self._model.device, self._model.dtype),
            generation_config=plain,
            logits_processor=[only_the_drawn_token],
            stopping_criteria=[has_ended],
        )
        return [ended[row] for row in range(len(self._running))]
