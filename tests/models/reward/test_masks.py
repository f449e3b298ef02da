"""The block mask for FlexAttention says what the dense mask does, and skips most of a large tree."""

from types import SimpleNamespace

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask
from transformers import AutoModel
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from pprmctl.models.reward.packing.backbone import Backbone
from pprmctl.models.reward.packing.encoding import TokenTree
from pprmctl.models.reward.packing.masks import BLOCK, block_mask, dense_mask, subtree_ends
from pprmctl.models.reward.packing.packs import flatten_tree
from pprmctl.models.settings import PackingSettings
from tests.support.helpers import tiny_config
from tests.support.packed_rows import random_row


def _blocks(counts, indices):
    return [
        [set(row[:count].tolist()) for count, row in zip(c[0], i[0], strict=True)]
        for c, i in zip(counts, indices, strict=True)
    ]


def test_blocks_are_those_that_torch_finds_in_the_dense_mask():
    width = 16 * BLOCK
    ends, places = (
        subtree_ends([random_row(0, width).visible_until, random_row(1, 1500).visible_until], width, "cpu"),
        torch.arange(width)[None],
    )
    dense = dense_mask(places, places, ends, SimpleNamespace(config=SimpleNamespace(_attn_implementation="sdpa")))
    ours, expected = (
        block_mask(ends),
        create_block_mask(lambda b, _, q, k: dense[b, 0, q, k], 2, None, width, width, "cpu"),
    )
    assert _blocks(ours.kv_num_blocks, ours.kv_indices) == _blocks(expected.kv_num_blocks, expected.kv_indices)
    assert _blocks(ours.full_kv_num_blocks, ours.full_kv_indices) == _blocks(
        expected.full_kv_num_blocks, expected.full_kv_indices
    )
    assert torch.equal(ours.mask_mod(1, 0, places.T, places), dense[1, 0])


def test_at_8192_tokens_nearly_all_blocks_are_skipped():
    assert block_mask(subtree_ends([random_row(0, 8192).visible_until], 8192, "cpu")).sparsity() > 85


@pytest.mark.slow
@torch.no_grad()
def test_flex_attention_gives_the_dense_mask_s_states_on_a_cpu():
    torch.manual_seed(0)
    model, rows = AutoModel.from_config(tiny_config("qwen2", 50, head_dim=16)).eval(), [random_row(0, 2000)]
    dense, flex = (Backbone(model, PackingSettings(attention=kind)) for kind in ("dense", "flex"))
    assert flex.attention == "flex"
    assert torch.allclose(flex.hidden_states(rows)[:, : len(rows[0].ids)], dense.hidden_states(rows), atol=1e-4)


@torch.no_grad()
def test_passes_of_any_shape_cost_flex_attention_two_compiles(monkeypatch):
    graphs = []

    def attend(_, query, key, value, mask, **__):
        compiled(query, mask.kv_num_blocks, mask.kv_indices)
        return query.transpose(1, 2), None

    # Like FlexAttention, it is compiled anew for a size of 1, and once more when a size first changes.
    compiled = torch.compile(
        lambda *tensors: [each + 1 for each in tensors], backend=lambda g, i: graphs.append(g) or g
    )
    backbone = Backbone(AutoModel.from_config(tiny_config("qwen2", 50)).eval(), PackingSettings())
    backbone.attention = "flex"
    monkeypatch.setitem(ALL_ATTENTION_FUNCTIONS._global_mapping, "flex_attention", attend)
    small = flatten_tree(TokenTree([[3], [4], [5]], [(0,), (0, 1), (0, 2)]), range(3))
    for rows in ([small], [small] * 3, [random_row(0, 1500)], [random_row(1, 2000), small], [random_row(2, 1500)] * 2):
        backbone.hidden_states(rows)
    assert len(graphs) == 2 and torch._dynamo.config.recompile_limit > 8
