"""Scoring a search tree, ProcessBench, and the candidates of a guided search."""

from functools import partial
from itertools import islice

import torch
from transformers import AutoModelForTokenClassification

from pprmctl.models.settings import EngineSettings, ModelSettings, PackingSettings
from pprmctl.signals.rater_settings import RewardModelSettings
from pprmctl.signals.reward_model.reward_rater import RewardRater
from pprmctl.tasks.solutions import read_records
from tests.bench.common import (
    DEVICE,
    ON_GPU,
    PROBLEM_TOKENS,
    STEP_TOKENS,
    STEPS,
    model_folder,
    search_tree,
    text,
    timed,
)
from tests.support.helpers import DATA
from tests.support.real_pairs import prm800k_pairs

SCALE = 8 if ON_GPU else 1
PLAIN_BATCH, CANDIDATES, REPEATS = 8, 8, 3


def _scorer(folder, *, reuse=False, **packing):
    model, engine = ModelSettings(str(folder), device=DEVICE), EngineSettings("transformers")
    settings = RewardModelSettings(model, packing=PackingSettings(**packing), engine=engine)
    return RewardRater(settings, reuse_prefixes=reuse)._load_scorer()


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
def _plain(scorer, solutions, batch=PLAIN_BATCH):
    """Padded batches in the order given, as the models' cards and search-and-learn run them."""
    model, tokenizer = scorer._network.model, scorer._family.tokenizer
    for start in range(0, len(solutions), batch):
        texts = [problem + "\n".join([*steps, ""]) for problem, steps in solutions[start : start + batch]]
        model(**tokenizer(texts, padding=True, return_tensors="pt").to(model.device), use_cache=False).logits.tolist()


def _real_solutions():
    """Each of PRM800K's rated steps after its prefix, for some problems."""
    pairs = prm800k_pairs() if (DATA / "train").exists() else []
    chosen = list(dict.fromkeys(pair["problem"] for pair in pairs))[: 4 * SCALE]
    sides = ((p["problem"], tuple(p[side])) for p in pairs if p["problem"] in chosen for side in ("chosen", "rejected"))
    return list(dict.fromkeys(sides))


def _tree(folder):
    simulated = [(record["problem"], record["steps"]) for seed in range(2 * SCALE) for record in search_tree(seed)]
    unpacked, scorer = _scorer(folder, pack=False), _scorer(folder)
    for name, solutions in (("rollout's trees", simulated), ("PRM800K's trees", _real_solutions())):
        if not solutions:
            continue
        _seconds(scorer, solutions)  # on a GPU, compiles the attention kernels
        (apart, tokens_apart), (packed, tokens) = _seconds(unpacked, solutions), _seconds(scorer, solutions)
        kept = (1 - packed / apart) / (1 - tokens / tokens_apart)
        print(
            f"score on {name}, {len(solutions)} solutions: {apart / packed:.2f}x on {tokens_apart / tokens:.2f}x fewer "
            f"tokens; the share of time saved is {kept:.0%} of the share of tokens saved; "
            f"{tokens / packed:,.0f} packed tokens a second"
        )


def _processbench(folder):
    if not (DATA / "processbench").exists():
        print("eval processbench: skipped, since it is not under PPRMCTL_TEST_DATA")
        return
    records = islice(read_records(DATA / "processbench" / "math.json"), 0, None, 8)
    solutions, scorer = [(record["problem"], record["steps"]) for record in records], _scorer(folder)
    by_length = sorted(solutions, key=lambda solution: len(solution[0]) + sum(map(len, solution[1])))
    loops = {"one at a time": (solutions, 1), "padded": (solutions, PLAIN_BATCH), "sorted": (by_length, PLAIN_BATCH)}
    times = {name: [] for name in ("ours", *loops)}
    for _ in range(REPEATS):
        times["ours"].append(_seconds(scorer, solutions)[0])
        for name, loop in loops.items():
            times[name].append(timed(partial(_plain, scorer, *loop))[0])
    ratios = ", ".join(f"{min(times[name]) / min(times['ours']):.2f}x {name}" for name in loops)
    print(f"eval processbench, {len(solutions)} solutions: {ratios}")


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
