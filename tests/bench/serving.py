"""One-record requests from 16 callers against `score` on the same records, both with the model loaded."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx
from transformers import AutoModelForTokenClassification

import pprmctl
from tests.bench.common import DEVICE, PROBLEM_TOKENS, STEP_TOKENS, STEPS, model_folder, text
from tests.support.helpers import served

CALLERS, RECORDS, ROUNDS = 16, 128, 3


def _solutions(round_number, samples_each):
    """New text in every round, so that the server has none of it cached."""
    return [
        {
            "problem": text(f"{round_number} {samples_each} {number // samples_each}", PROBLEM_TOKENS),
            "steps": [text(f"{round_number} {samples_each} {number} {step}", STEP_TOKENS) for step in range(STEPS)],
        }
        for number in range(RECORDS)
    ]


def _wall_seconds(work):
    started = time.perf_counter()
    return list(work()), time.perf_counter() - started


def main():
    with (
        model_folder("random-small", AutoModelForTokenClassification) as folder,
        pprmctl.RewardModel(folder, device=DEVICE, backend="transformers") as model,
        served("-m", folder, "--device", DEVICE, "--backend", "transformers") as server,
        httpx.Client(base_url=server.url, timeout=600) as client,
        ThreadPoolExecutor(CALLERS) as callers,
    ):

        def ask(record):
            return client.post("/score", json={"records": [record]}).json()["records"][0]

        def compare(records):
            local, plain = _wall_seconds(lambda: pprmctl.score(records, model=model))
            remote, called = _wall_seconds(lambda: callers.map(ask, records))
            pairs = (zip(a["step_scores"], b["step_scores"], strict=True) for a, b in zip(local, remote, strict=True))
            return plain, called, max(abs(x - y) for pair in pairs for x, y in pair)

        compare(_solutions("warm up", 1)[:CALLERS])
        for samples_each in (1, 8):
            plain, called, gaps = zip(*(compare(_solutions(n, samples_each)) for n in range(ROUNDS)), strict=True)
            print(
                f"serve, {CALLERS} callers, {samples_each} of each problem: {sum(plain) / sum(called):.0%} of score's "
                f"throughput (aim: 80%); scores differ by at most {max(gaps):.0e}"
            )
