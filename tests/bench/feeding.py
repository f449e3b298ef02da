"""`rollout` on vLLM against one `LLM.generate` call that is given all of its requests at once: tokens a second."""

import os
import time

import pprmctl
from pprmctl.tasks.solutions import read_records
from tests.bench.common import ON_GPU
from tests.bench.sampling import DEMO
from tests.support.helpers import SMOL
from tests.support.stand_ins import VLLM_ON_A_CPU

PROBLEMS = 48 if ON_GPU else 24
ENGINE = {} if ON_GPU else {"batch_size": 32, "max_length": 1024, "vllm_args": '{"enforce_eager": true}'}
SEARCH = {
    "examples": DEMO / "examples.jsonl",
    "system": "",
    "temperature": 1.0,
    "max_tokens": 48,
    "k": 8,
    "searches": 2,
}


def main():
    os.environ.update({} if ON_GPU else VLLM_ON_A_CPU)
    problems, asked = list(read_records(DEMO / "easy-train.jsonl")), []
    with pprmctl.LanguageModel(SMOL, backend="vllm", **ENGINE) as model:
        llm = model._engine.llm
        list(pprmctl.sample(problems[-4:], model=model, max_tokens=8, n=2))  # warms it up
        add_request = llm.llm_engine.add_request

        def recorded(name, prompt, parameters):
            asked.append((prompt, parameters.clone()))
            return add_request(name, prompt, parameters)

        llm.llm_engine.add_request = recorded
        llm.reset_prefix_cache()
        started = time.perf_counter()
        records = pprmctl.rollout(problems[:PROBLEMS], model=model, **SEARCH)
        list(records)
        ours = records.counts["tokens"] / (time.perf_counter() - started)

        llm.llm_engine.add_request = add_request
        llm.reset_prefix_cache()
        started = time.perf_counter()
        results = llm.generate(*map(list, zip(*asked, strict=True)), use_tqdm=False)
        raw = sum(len(output.token_ids) for each in results for output in each.outputs) / (
            time.perf_counter() - started
        )
    print(f"rollout on vLLM, {len(asked):,} requests: {ours / raw:.0%} of LLM.generate's {raw:,.0f} tokens a second")
