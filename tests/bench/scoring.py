"""Scoring a search tree, ProcessBench, and the candidates of a guided search."""

from itertools import islice

import torch
from transformers import AutoModelForTokenClassification

from pprmctl.models.settings import EngineSettings, ModelSettings, PackingSettings
from pprmctl.signals.reward_model.planning import ScorerPlan
from pprmctl.tasks.solutions import read_records
from tests.bench.common import (
    DEVICE,
    DTYPE,
    ON_GPU,
    PROBLEM_TOKENS,
    STEP_TOKENS,
    STEPS,
    model_folder,
    search_tree,
    text,
    timed,
)
from tests.helpers import DATA

SCALE = 8 if ON_GPU else 1
PLAIN_BATCH, CANDIDATES = 8, 8


def _scorer(folder, *, reuse=False, **packing):
    settings = (
        ModelSettings(str(folder), device=DEVICE),
        None,
        PackingSettings(**packing),
        EngineSettings("transformers"),
    )
    return ScorerPlan(*settings, reuse_prefixes=reuse).load()


def _seconds(scorer, *calls):
    """Also gives the tokens that went through the model."""
    fed = []
    hook = scorer._network.model.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: fed.append(ids[0].numel())
    )
    seconds, _ = timed(lambda: [list(scorer.score(solutions)) for solutions in calls])
    hook.remove()
    return seconds, sum(fed)


@torch.inference_mode()
def _plain(scorer, solutions):
    """Padded batches in the order given, as the models' cards and search-and-learn run them."""
    model, tokenizer = scorer._network.model, scorer._family.tokenizer
    for start in range(0, len(solutions), PLAIN_BATCH):
        texts = [problem + "\n".join([*steps, ""]) for problem, steps in solutions[start : start + PLAIN_BATCH]]
        model(**tokenizer(texts, padding=True, return_tensors="pt").to(model.device), use_cache=False).logits.tolist()


def _matrix_rate():
    size = 8192 if ON_GPU else 1024
    matrix = torch.randn(size, size, device=DEVICE, dtype=DTYPE)
    return max(2 * size**3 / timed(lambda: matrix @ matrix)[0] for _ in range(10))


def _tree(folder):
    solutions = [(record["problem"], record["steps"]) for seed in range(2 * SCALE) for record in search_tree(seed)]
    apart, tokens_apart = _seconds(_scorer(folder, pack=False), solutions)
    scorer = _scorer(folder)
    if ON_GPU:
        _seconds(scorer, solutions)  # compiles the attention kernels
    packed, tokens = _seconds(scorer, solutions)
    print(
        f"score on trees, {len(solutions)} solutions: {apart / packed:.2f}x; {tokens_apart / tokens:.2f}x fewer tokens"
    )


def _processbench(folder):
    if not (DATA / "processbench").exists():
        print("eval processbench: skipped, since it is not under PPRMCTL_TEST_DATA")
        return
    records = islice(read_records(DATA / "processbench" / "math.json"), 0, None, 8 // SCALE)
    solutions, scorer = [(record["problem"], record["steps"]) for record in records], _scorer(folder)
    plain, (ours, _) = timed(lambda: _plain(scorer, solutions))[0], _seconds(scorer, solutions)
    tokens = sum(len(ids) for problem, steps in solutions for ids in scorer._family.segments(problem, [steps])[0])
    weights = sum(value.numel() for name, value in scorer._network.model.named_parameters() if "embed" not in name)
    share = 2 * weights * tokens / ours / _matrix_rate()
    print(f"eval processbench, {len(solutions)} solutions: {plain / ours:.2f}x; {share:.0%} of the matmul rate")


def _search(folder):
    beams, rounds = {text(seed, PROBLEM_TOKENS): [] for seed in range(3 * SCALE)}, []
    for depth in range(STEPS):
        grown = {
            p: [[*steps, text(f"{p} {depth} {n}", STEP_TOKENS)] for n in range(CANDIDATES)]
            for p, steps in beams.items()
        }
        rounds.append([(problem, steps) for problem, candidates in grown.items() for steps in candidates])
        beams = {problem: candidates[0] for problem, candidates in grown.items()}
    scorer = _scorer(folder, reuse=True)
    plain, (ours, _) = timed(lambda: [_plain(scorer, solutions) for solutions in rounds])[0], _seconds(scorer, *rounds)
    print(f"scoring inside search, {STEPS} steps of {CANDIDATES} candidates: {plain / ours:.2f}x")


def main(model):
    with model_folder(model, AutoModelForTokenClassification) as folder:
        for benchmark in (_tree, _processbench, _search):
            benchmark(folder)
