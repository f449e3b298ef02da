"""`sample --until-sure` against plain `sample` on vLLM: tokens a second, with about as many samples in each."""

import os
import time

import pprmctl
from pprmctl.tasks.solutions import read_records
from tests.bench.common import ON_GPU
from tests.bench.feeding import ENGINE
from tests.bench.sampling import DEMO
from tests.support.helpers import SMOL
from tests.support.stand_ins import VLLM_ON_A_CPU

SAMPLING = {"examples": DEMO / "examples.jsonl", "system": "", "temperature": 1.0, "max_tokens": 48}
GUIDES = {"by votes": {}, "with the checks": {"reward_model": "verify"}}


def main():
    os.environ.update({} if ON_GPU else VLLM_ON_A_CPU)
    problems = [problem for name in ("easy", "hard") for problem in read_records(DEMO / f"{name}-train.jsonl")]
    with pprmctl.LanguageModel(SMOL, backend="vllm", **ENGINE) as model:

        def timed(**settings):
            model._engine.llm.reset_prefix_cache()
            started = time.perf_counter()
            records = list(pprmctl.sample(problems, model=model, **SAMPLING, **settings))
            return sum(record["tokens"] for record in records) / (time.perf_counter() - started), len(records)

        list(pprmctl.sample(problems[-4:], model=model, max_tokens=8, n=2))  # warms it up
        for name, guide in GUIDES.items():
            speed, samples = timed(n=16, until_sure=True, **guide)
            plain, _ = timed(n=round(samples / len(problems)))
            print(
                f"until sure {name}, {samples:,} samples: {speed / plain:.0%} of sample's {plain:,.0f} tokens a second"
            )
