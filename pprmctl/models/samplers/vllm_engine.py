"""Sampling with vLLM, fed one request at a time so that its batch never drains between rounds."""

import json
import os
from typing import Any

import torch

from pprmctl.errors import PprmctlError, UsageError, first_line
from pprmctl.models.devices import gpus_from
from pprmctl.models.samplers.base import Completion, Request, SteppedSampler
from pprmctl.models.settings import EngineSettings, ModelSettings

# Read when vllm is imported. Its engine process is spawned, since forking would copy our threads' locks.
_ENVIRONMENT = {
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}
_FIT_CONTEXT_TO_MEMORY = -1


def _extra_arguments(text: str | None) -> dict[str, Any]:
    try:
        arguments = json.loads(text or "{}")
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        raise UsageError('--vllm-args must be a JSON object, such as {"gpu_memory_utilization": 0.5}')
    return arguments


class VllmSampler(SteppedSampler):
    def __init__(self, settings: ModelSettings, engine: EngineSettings, device: torch.device) -> None:
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        if device.type == "cuda":  # vLLM always begins at the first visible GPU
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus_from(device))
        import vllm

        self._vllm = vllm
        self.capacity = engine.batch_size or 512
        arguments = {
            "model": settings.model,
            "revision": settings.revision,
            "tokenizer": engine.tokenizer,
            "dtype": "float32" if settings.dtype == "auto" and device.type == "cpu" else settings.dtype,
            "max_model_len": settings.max_length or _FIT_CONTEXT_TO_MEMORY,
            "max_num_seqs": self.capacity,
            "tensor_parallel_size": engine.tensor_parallel,
            "trust_remote_code": settings.trust_remote_code,
            "enable_prefix_caching": True,
            **_extra_arguments(engine.vllm_args),
        }
        try:
            self._engine = vllm.LLM(**arguments).llm_engine
        except Exception as error:
            raise PprmctlError(
                f"vLLM did not start ({first_line(error)}); see its log above, or use --backend transformers"
            ) from error
        self.context = self._engine.model_config.max_model_len
        self._copies: dict[int, int] = {}
        super().__init__()

    def _add(self, ticket: int, request: Request) -> None:
        greedy = request.temperature == 0  # vLLM refuses several greedy samples, which would all be the same
        self._copies[ticket] = request.n if greedy else 1
        parameters = self._vllm.SamplingParams(
            n=1 if greedy else request.n,
            temperature=request.temperature,
            top_p=request.top_p,
            max_tokens=request.max_tokens,
            seed=request.seed,
            stop=list(request.stop),
            output_kind=self._vllm.sampling_params.RequestOutputKind.FINAL_ONLY,
        )
        self._engine.add_request(str(ticket), {"prompt_token_ids": request.prompt.ids}, parameters)

    def _step(self) -> list[tuple[int, list[Completion]]]:
        results = []
        for result in self._engine.step():
            if not result.finished:
                continue
            completions = []
            for output in sorted(result.outputs, key=lambda output: output.index):
                if output.finish_reason in ("abort", "error"):
                    raise PprmctlError(f"vLLM gave up on a request ({output.finish_reason}); see its log above")
                stopped = output.finish_reason == "stop"
                completions.append(Completion(output.text, len(output.token_ids), "stop" if stopped else "length"))
            ticket = int(result.request_id)
            results.append((ticket, completions * self._copies.pop(ticket)))
        return results

    def close(self) -> None:
        super().close()
        self._engine.engine_core.shutdown()
