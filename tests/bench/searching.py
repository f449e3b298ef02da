"""`rollout` on vLLM against one `LLM.generate` call with the same prompts, all known at the start."""

import os
import time
from collections import Counter

from pprmctl.files.reading import read_records
from pprmctl.models.generators.language_model import SamplerPlan
from pprmctl.models.generators.model_solver import ModelSolver
from pprmctl.models.prompts import Prompter, prompt_format
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.models.vllm_start import vllm_device
from pprmctl.pipeline.concurrency import run_concurrently
from pprmctl.signals.rollouts.tree_search import search_problem
from pprmctl.signals.settings import QSettings, SearchSettings
from pprmctl.solving.settings import SamplingSettings
from pprmctl.tasks.maths.grader import Grader
from pprmctl.tasks.splitting import join_steps
from tests.bench.sampling import DEMO
from tests.engines.test_real_engines import VLLM_ON_A_CPU
from tests.helpers import SMOL


def main():
    if (device := vllm_device()) is None:
        print("rollout on vLLM: skipped, since vLLM is not installed")
        return
    on_cpu = device == "cpu"
    os.environ.update({**VLLM_ON_A_CPU, **os.environ} if on_cpu else {})
    engine = EngineSettings("vllm", batch_size=16 if on_cpu else None, vllm_args='{"enforce_eager": true}' * on_cpu)
    plan = SamplerPlan(ModelSettings(SMOL, device=device, max_length=512), engine)
    examples = [(record["problem"], join_steps(record["steps"])) for record in read_records(DEMO / "examples.jsonl")]
    given = list(read_records(DEMO / "easy-train.jsonl"))
    problems = [{**problem, "id": index} for index, problem in enumerate(given * (1 if on_cpu else 100))]
    sampling, search = SamplingSettings(temperature=0.7, max_tokens=48), SearchSettings(k=8, searches=2)
    prompter, requests, tally = Prompter(plan.tokenizer, prompt_format(plan.tokenizer, "", examples)), [], Counter()
    with plan.start() as sampler, Grader() as grader:
        from vllm import SamplingParams

        submit = sampler.submit
        sampler.llm.generate(["warm up"] * 4, SamplingParams(max_tokens=8), use_tqdm=False)
        sampler.submit = lambda request: (requests.append(request), submit(request))[1]
        solver, started = ModelSolver(sampler, prompter, grader, sampling, "", tally), time.perf_counter()
        width = solver.problems_in_flight(search.usual_request)
        run_concurrently(problems, lambda problem: search_problem([problem], solver, search, QSettings(), tally), width)
        ours = tally["tokens"] / (time.perf_counter() - started)
        sampler.llm.reset_prefix_cache()
        started = time.perf_counter()
        results = sampler.llm.generate(
            [{"prompt_token_ids": request.prompt.ids} for request in requests],
            [SamplingParams(n=r.n, temperature=r.temperature, max_tokens=r.max_tokens, seed=r.seed) for r in requests],
            use_tqdm=False,
        )
        plain = sum(len(one.token_ids) for result in results for one in result.outputs) / (
            time.perf_counter() - started
        )
    print(f"rollout on vLLM, {len(requests)} requests: {ours / plain:.0%} of the tokens a second of one generate call")
