"""How much tree packing speeds up training and scoring, as a ratio to `--no-pack` in the same run.

    python -m tests.bench.packing [MODEL] [TREE.jsonl]

Without a tree it searches one with the tests' simulated completer: eight steps of about ten tokens, four searches.
"""

import sys
import time
from collections import Counter

import torch

from pprmctl.models.devices import claim_groups
from pprmctl.models.encoding import InputFormat, StepEncoder
from pprmctl.models.loading import load_tokenizer
from pprmctl.models.packing import forward_passes, pack_tree
from pprmctl.models.prompts import prompt_format
from pprmctl.models.settings import DEFAULT_SYSTEM, ModelSettings, PackingSettings
from pprmctl.records.grouping import by_problem
from pprmctl.records.reading import Reader
from pprmctl.training.examples import ExampleMaker
from pprmctl.training.loop import accumulate_gradients
from pprmctl.training.settings import ObjectiveSettings, OptimiserSettings
from pprmctl.training.trainable import TrainableModel
from tests.helpers import SMOL
from tests.test_search import Completer, search

PROBLEMS = 2


def _problems(path):
    if path is None:
        return [search(Completer(seed), searches=4, k=8) for seed in range(PROBLEMS)]
    with Reader([path]) as reader:
        searched = ([row.record for row in rows] for rows in by_problem(reader))
        return [records for records in searched if 0 < (records[0]["root_value"] or 0) < 1][:PROBLEMS]


def _train(trainable, batch):
    return accumulate_gradients(trainable, batch, ObjectiveSettings())[1]


@torch.no_grad()
def _score(trainable, trees):
    network = trainable.network
    packs = [
        p for tree, routes in trees for p in pack_tree(tree, [(0, r[-1:]) for r in routes if r], network.pack_tokens)
    ]
    for batch in forward_passes(packs, network.batch_tokens):
        with trainable.autocast():
            network(batch)[0].tolist()
    return sum(len(row.ids) for pack in packs for row in pack.rows)


def main(name=SMOL, path=None):
    settings, device = ModelSettings(name), claim_groups(None)[0][0]
    tokenizer, maker, problems = load_tokenizer(settings), ExampleMaker("bt", None, None, 0), _problems(path)
    prompt = prompt_format(tokenizer, DEFAULT_SYSTEM)
    encoder = StepEncoder(tokenizer, InputFormat(prompt.before, prompt.after, "\n\n"), 4096)
    maker.check(problems[0][0])
    batch = [(made.tree, made.examples) for made in (maker.make(records, encoder, Counter()) for records in problems)]
    trees = [encoder.encode(records[0]["problem"], [record["steps"] for record in records]) for records in problems]
    trainable = TrainableModel(settings, OptimiserSettings(lora=device.type == "cuda"), PackingSettings(), device)
    budget = trainable.network.pack_tokens
    _train(trainable, [(batch[0][0], batch[0][1][:1])])  # warms the kernels up
    sizes = f"{sum(len(examples) for _, examples in batch)} pairs", f"{sum(map(len, problems))} solutions"
    for label, work, data in ((f"train-rm, {sizes[0]}", _train, batch), (f"score, {sizes[1]}", _score, trees)):
        seconds, tokens = [], []
        for trainable.network.pack_tokens in (0, budget):
            started = time.perf_counter()
            tokens.append(work(trainable, data))
            seconds.append(time.perf_counter() - started)
        print(
            f"{label}: {seconds[0] / seconds[1]:.1f}x as fast packed, on {tokens[1]:,} tokens instead of {tokens[0]:,}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
