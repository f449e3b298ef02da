"""How `train-rm` divides its work among ranks."""

import gc
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pprmctl.models.reward.packing import backbone
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.training.reward import trainable, validation
from pprmctl.training.reward.distributed import divide
from pprmctl.training.reward.examples import TrainingExample
from pprmctl.training.reward.settings import OptimiserSettings
from pprmctl.training.world import World
from tests.support.helpers import data_file
from tests.support.memory_peaks import counted, random_weights
from tests.support.packed_rows import ENCODER
from tests.support.real_pairs import math_aps_pairs, prm800k_pairs, speed_up
from tests.support.shapes import config_folder

TREES = st.lists(st.lists(st.sampled_from(["1", "22", "333"]), min_size=1, max_size=4), min_size=1, max_size=8)


@given(st.lists(TREES, min_size=1, max_size=4), st.integers(1, 9), st.booleans())
def test_every_example_goes_to_exactly_one_rank(problems, ranks, packed):
    encoded = [ENCODER.encode("1", solutions) for solutions in problems]
    batch = [(tree, [TrainingExample((route[-1], routes[0][-1]), 1.0) for route in routes]) for tree, routes in encoded]

    def counted(batches):
        return Counter((id(tree), id(example)) for each in batches for tree, own in each for example in own)

    shares = divide(batch, ranks, packed=packed)
    assert len(shares) == ranks and counted(shares) == counted([batch])


@pytest.mark.parametrize(
    ("file", "pairs"),
    [
        ("train/prm800k-siblings.jsonl.gz", prm800k_pairs),
        ("value-curves/math-aps-tree.jsonl.gz", math_aps_pairs),
    ],
)
def test_eight_ranks_share_the_tokens_of_real_trees(smol_tokenizer, file, pairs):
    data_file(file)
    assert speed_up(pairs(), smol_tokenizer) >= 6.5


def test_a_sharded_rank_holds_an_eighth_of_the_model_and_the_host_no_float32_copy(tmp_path, monkeypatch):
    loads = []

    def load(kind, settings, placement, dtype, config):
        loads.append((placement, dtype))
        return random_weights(kind, settings, placement, dtype, config)

    monkeypatch.setattr(trainable, "load_weights", load)
    monkeypatch.setattr(backbone, "_close", lambda *_: True)
    model = ModelSettings(config_folder(tmp_path, "1.5B", num_hidden_layers=2))
    with counted(8) as memory:
        world = World(torch.device("cpu"), 0, 8)
        trained = trainable.TrainableModel(model, OptimiserSettings(fsdp=True), PackingSettings(pack=False), world)
        gc.collect()
        assert memory.now == pytest.approx(4 * trained.model.num_parameters() / 8, rel=0.02)
    assert loads == [([torch.device("cpu")], "auto")]


def test_each_rank_validates_only_its_share(monkeypatch):
    read = []
    monkeypatch.setattr(validation, "_own_rewards", lambda _, problems, __: read.append(problems) or problems)
    monkeypatch.setattr(World, "gather", lambda *_: range(16))
    for rank in range(8):
        list(validation.with_rewards(None, iter(range(16)), World(torch.device("cpu"), rank, 8)))
    assert read == [[start, start + 1] for start in range(0, 16, 2)]
