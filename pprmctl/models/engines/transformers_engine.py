"""Sampling with plain transformers, on CUDA, MPS or a CPU.

`model.generate` cannot seed each row, and keeps computing rows that have ended. Here a prompt is read once for all its
samples, a finished row leaves the batch at once, and waiting samples join as room appears.
"""

import logging
import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, GenerationConfig

from pprmctl.errors import PprmctlError
from pprmctl.models.devices.claims import choose_dtype, memory_advice, release_memory
from pprmctl.models.devices.gpus import avoid_cudnn_attention
from pprmctl.models.engines.decoding import DecodingBatch, likeliest, sample_tokens
from pprmctl.models.engines.engine import SteppedEngine
from pprmctl.models.generator import Completion, Request
from pprmctl.models.image_prompts import load_processor, pictures
from pprmctl.models.loading import Placement, context_length, load_weights, refuse_missing
from pprmctl.models.prompts import Prompt, ReplyDecoder
from pprmctl.models.settings import ModelSettings

_log = logging.getLogger(__name__)
# Joining copies the cache, so it waits until this share of the batch is free.
_ROOM_TO_JOIN = 0.25
# An image may be cut into many tiles, and every row reads its own.
_MOST_IMAGE_ROWS = 16
# The requests that have all their samples, by ticket.
_Answered = list[tuple[int, list[Completion]]]


@dataclass
class _Decoding:
    """One sample of a request, with the tokens that it has so far."""

    ticket: int
    prompt: Prompt
    request: Request
    index: int
    tokens: list[int] = field(default_factory=list)
    logprobs: tuple[tuple[str, float], ...] = ()


class TransformersEngine(SteppedEngine):
    """Samples with transformers, in a batch that rows leave and join."""

    model_class: Any = AutoModelForCausalLM

    def __init__(self, settings: ModelSettings, tokenizer: Any, devices: Placement, batch_size: int | None) -> None:
        if settings.loaded is None:
            dtype = choose_dtype(settings.dtype, devices[0])
            self._model, missing = load_weights(self.model_class, settings, devices, dtype)
            refuse_missing(settings.model, missing)
        else:
            avoid_cudnn_attention()
            self._model = settings.loaded.eval()
        self._text = ReplyDecoder(tokenizer)
        ends = self._model.generation_config.eos_token_id
        self._end_tokens = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self.capacity = batch_size or 64
        self.context = context_length(self._model.config, settings)
        self._queue: deque[_Decoding] = deque()
        self._running: list[_Decoding] = []
        self._batch: DecodingBatch | None = None
        self._finished: dict[int, dict[int, Completion]] = {}
        super().__init__()

    def _add(self, ticket: int, prompt: Prompt, request: Request) -> None:
        self._finished[ticket] = {}
        self._queue.extend(_Decoding(ticket, prompt, request, index) for index in range(request.n))

    def _joining(self, room: int) -> int:
        return min(room, len(self._queue))

    def _admit(self) -> None:
        room = self.capacity - len(self._running)
        if not self._queue or (self._batch and (not self._batch.can_absorb or room < self.capacity * _ROOM_TO_JOIN)):
            return
        if not (joining := [self._queue.popleft() for _ in range(self._joining(room))]):
            return
        self._running += joining
        prompts = {sample.ticket: sample.prompt.ids for sample in joining}
        row_of = {ticket: row for row, ticket in enumerate(prompts)}
        batch = DecodingBatch(self._model, list(prompts.values()))
        batch.select([row_of[sample.ticket] for sample in joining])
        if self._batch:
            self._batch.absorb(batch)
        else:
            self._batch = batch

    def _note_logprobs(self, logits: torch.Tensor) -> None:
        for row, sample in enumerate(self._running):
            if sample.request.top_logprobs and not sample.tokens:
                wanted = min(sample.request.top_logprobs, logits.shape[1])
                values, tokens = logits[row].float().log_softmax(-1).topk(wanted)
                texts = [self._text([token]) for token in tokens.tolist()]
                sample.logprobs = tuple(zip(texts, values.tolist(), strict=True))

    def _completion(self, sample: _Decoding) -> Completion | None:
        """The sample's result, if it has ended."""
        tokens, stop = sample.tokens, sample.request.stop
        if tokens[-1] in self._end_tokens:
            return Completion(self._text(tokens[:-1]), len(tokens), "stop")
        if stop:
            tail = self._text(tokens[-max(len(mark.encode()) for mark in stop) - 1 :])
            if any(mark in tail for mark in stop):
                text, mark = sample.request.split_at_stop(self._text(tokens))
                return Completion(text, len(tokens), "stop", mark)
        if len(tokens) >= sample.request.max_tokens:
            return Completion(self._text(tokens), len(tokens), "length")
        return None

    def _draw(self, logits: torch.Tensor) -> list[int]:
        if logits[:, 0].isnan().any():
            raise PprmctlError("the model's output is NaN; try `dtype='float32'`")
        requests = [sample.request for sample in self._running]
        return sample_tokens(
            likeliest(logits, [request.top_k for request in requests]),
            [request.temperature for request in requests],
            [request.top_p for request in requests],
            [sample.request.seed + sample.index for sample in self._running],
            [len(sample.tokens) for sample in self._running],
        )

    def _keep(self, alive: list[int], batch: DecodingBatch) -> None:
        """The last rows fill the places of those that ended, so that the others need not move."""
        staying, movers = set(alive), iter(reversed(alive))
        rows = [row if row in staying else next(movers) for row in range(len(alive))]
        self._running = [self._running[row] for row in rows]
        batch.select(rows)

    @torch.inference_mode()
    @memory_advice("lower `max_tokens=`, or use a smaller model")
    def _step(self) -> _Answered:
        results: _Answered = []
        try:
            self._advance(results)
        except torch.OutOfMemoryError:
            if len(self._running) == 1:
                raise
            # A draw depends on the sample's seed alone, so starting over gives the same text.
            self.capacity = max(len(self._running) // 2, 1)
            self._queue.extendleft(replace(sample, tokens=[]) for sample in reversed(self._running))
            self._batch, self._running = None, []
            _log.info("out of memory; going on with `batch_size=%d`", self.capacity)
        return results

    def _finish(self, sample: _Decoding, completion: Completion, results: _Answered) -> None:
        finished = self._finished[sample.ticket]
        finished[sample.index] = replace(completion, logprobs=sample.logprobs)
        if len(finished) == sample.request.n:
            results.append((sample.ticket, [finished[index] for index in range(sample.request.n)]))
            del self._finished[sample.ticket]

    def _advance(self, results: _Answered) -> None:
        self._admit()
        assert self._batch is not None
        self._note_logprobs(self._batch.logits)
        alive = []
        for row, (sample, token) in enumerate(zip(self._running, self._draw(self._batch.logits), strict=True)):
            sample.tokens.append(token)
            if (completion := self._completion(sample)) is None:
                alive.append(row)
            else:
                self._finish(sample, completion, results)
        if not alive:
            self._batch, self._running = None, []
            return
        if len(alive) < len(self._running):
            self._keep(alive, self._batch)
        self._batch.advance([sample.tokens[-1] for sample in self._running])

    def close(self) -> None:
        super().close()
        del self._model, self._batch
        release_memory()


class VisionEngine(TransformersEngine):
    """Samples from a vision-language model, with or without images.

    Each family has its own inputs and position ids for images, which only `model.generate` knows. So prompts with
    images go through that in fixed batches, while the tokens are still drawn by each sample's own seed.
    """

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

    def _advance(self, results: _Answered) -> None:
        if self._running or not self._queue[0].prompt.images:
            return super()._advance(results)
        most = min(self.capacity, _MOST_IMAGE_ROWS)
        while self._queue and self._queue[0].prompt.images and len(self._running) < most:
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
                    if completion := self._completion(sample):
                        ended[row] = completion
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
