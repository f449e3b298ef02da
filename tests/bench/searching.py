"""`rollout` on vLLM against one `LLM.generate` call with the same prompts, all known at the start."""

import os
import time

import pprmctl
from pprmctl.models.engines.vllm_start import vllm_device
from tests.bench.sampling import DEMO
from tests.support.helpers import SMOL
from tests.support.stand_ins import VLLM_ON_A_CPU


def main():
    if (device := vllm_device()) is None:
        print("rollout on vLLM: skipped, since vLLM is not installed")
        return
    on_cpu = device == "cpu"
    os.environ.update({**VLLM_ON_A_CPU, **os.environ} if on_cpu else {})
    engine = {"backend": "vllm", **({"batch_size": 16, "vllm_args": {"enforce_eager": True}} if on_cpu else {})}
    model = pprmctl.LanguageModel(SMOL, device=device, max_length=512, **engine)
    given = list(pprmctl.read_records(DEMO / "easy-train.jsonl"))
    problems = [{**problem, "id": index} for index, problem in enumerate(given * (1 if on_cpu else 100))]
    settings = {"temperature": 0.7, "max_tokens": 48, "system": "", "examples": DEMO / "examples.jsonl"}
    with model:
        from vllm import SamplingParams

        llm, submit, requests = model._engine.llm, model._engine.submit, []
        llm.generate(["warm up"] * 4, SamplingParams(max_tokens=8), use_tqdm=False)
        model._engine.submit = lambda *request: (requests.append(request), submit(*request))[1]
        started, tree = time.perf_counter(), pprmctl.rollout(problems, model=model, k=8, searches=2, **settings)
        list(tree)
        ours = tree.counts["tokens"] / (time.perf_counter() - started)
        llm.reset_prefix_cache()
        started = time.perf_counter()
        results = llm.generate(
            [{"prompt_token_ids": prompt.ids} for prompt, _ in requests],
            [
                SamplingParams(n=r.n, temperature=r.temperature, max_tokens=r.max_tokens, seed=r.seed)
                for _, r in requests
            ],
            use_tqdm=False,
        )
        plain = sum(len(one.token_ids) for result in results for one in result.outputs) / (
            time.perf_counter() - started
        )
    print(f"rollout on vLLM, {len(requests)} requests: {ours / plain:.0%} of the tokens a second of one generate call")
