"""Pairs from real trees, and how evenly `train-rm` shares them among eight ranks."""

import gzip
import json

import torch
from transformers import AutoModelForTokenClassification

from pprmctl import Maths
from pprmctl.models.prompts import prompt_format
from pprmctl.models.reward.packing.encoding import InputFormat, StepEncoder
from pprmctl.models.reward.packing.network import RewardNetwork
from pprmctl.models.settings import GPU_BATCH_TOKENS, PackingSettings
from pprmctl.pipeline.grouping import by_problem
from pprmctl.records.fields import Row
from pprmctl.training.reward.dataset import Dataset
from pprmctl.training.reward.distributed import divide
from pprmctl.training.reward.examples import ExampleMaker
from pprmctl.training.reward.settings import OptimiserSettings
from tests.support.helpers import DATA, tiny_config

RANKS, UPDATES = 8, 10


def _rows(name):
    with gzip.open(DATA / name) as file:
        return list(map(json.loads, file))


def _pairs(problem, prefix, valued):
    return [
        {"problem": problem, "chosen": [*prefix, better], "rejected": [*prefix, worse]}
        for better, high in valued
        for worse, low in valued
        if high > low
    ]


def prm800k_pairs():
    """Steps that people rated, beside their siblings."""
    rows = _rows("train/prm800k-siblings.jsonl.gz")
    valued = ([(c["text"], c["label"]) for c in row["candidates"] if c["label"] is not None] for row in rows)
    return [pair for row, own in zip(rows, valued, strict=True) for pair in _pairs(row["problem"], row["prefix"], own)]


def math_aps_pairs():
    """Siblings in Monte Carlo search trees."""

    def below(problem, prefix, node):
        children = node.get("children") or []
        yield from _pairs(problem, prefix, [(child["text"], child["mc_value"] or 0) for child in children])
        for child in children:
            yield from below(problem, [*prefix, child["text"]], child)

    trees = _rows("value-curves/math-aps-tree.jsonl.gz")
    return [pair for tree in trees for pair in below(tree["question"], [], tree["reasoning_steps"])]


def speed_up(pairs, tokenizer):
    torch.manual_seed(0)
    model = AutoModelForTokenClassification.from_config(tiny_config("qwen2", 50)).eval()
    network = RewardNetwork(model, PackingSettings(batch_tokens=GPU_BATCH_TOKENS))
    prompt, defaults = prompt_format(tokenizer, Maths.system), OptimiserSettings()
    encoder = StepEncoder(tokenizer, InputFormat(prompt.before, prompt.after, "\n\n"), 4096)
    dataset = Dataset(by_problem(Row(pair, "") for pair in pairs), ExampleMaker("bt", None, None), encoder, 0, 0)

    def load(share):
        return sum(pack.tokens for tree, own in share for pack in network.pack(tree, [(e, e.nodes) for e in own]))

    batches = list(dataset.batches(defaults.batch_size, defaults.batch_problems, 0, UPDATES))
    return sum(map(load, batches)) / sum(max(map(load, divide(batch, RANKS))) for batch in batches)
