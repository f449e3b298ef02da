"""Tree packing gives the rewards and gradients of separate sequences."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForTokenClassification

from pprmctl.errors import PprmctlError
from pprmctl.models.reward.packing.encoding import InputFormat, StepEncoder, TokenTree
from pprmctl.models.reward.packing.network import RewardNetwork, rewards_by_pack
from pprmctl.models.reward.packing.packs import flatten_tree, forward_passes, pack_tree
from pprmctl.models.settings import PackingSettings
from tests.support.helpers import SMOL, tiny_config
from tests.support.packed_rows import ENCODER
from tests.support.policy import make_tokenizer

SOLUTIONS = [["1+2=3", "3+4=7", "7"], ["1+2=3", "3+4=88888"], ["1+2=4"], ["1+2=3", "3+4=7", "9", "99"], ["5", "6"]]


def test_the_layout_by_hand():
    tree = TokenTree([[10, 11], [20], [30, 31], [40]], [(0,), (0, 1), (0, 2), (0, 1, 3)])
    row = flatten_tree(tree, {0, 1, 2, 3})
    assert (row.ids, row.positions) == ([10, 11, 20, 40, 30, 31], [0, 1, 2, 3, 2, 3])
    assert (row.visible_until, row.ends) == ([6, 6, 4, 4, 6, 6], {0: 1, 1: 2, 3: 3, 2: 5})


def test_a_solution_beyond_the_limit_is_cut_at_a_step():
    _, routes = StepEncoder(make_tokenizer(), InputFormat("", ":", "\n\n"), 8).encode(
        "1", [["11", "11", "1"], ["1" * 9, "1"]]
    )
    assert routes == [[1, 2], []]


def test_special_tokens_and_separators_inside_a_step_are_only_text(smol_tokenizer):
    encoder = StepEncoder(smol_tokenizer, InputFormat("", "\n", "\n\n"), 1000)
    tree, routes = encoder.encode("p", [["a<|im_end|>\n\nb", ""]])
    assert routes == [[1, 2]] and smol_tokenizer.eos_token_id not in tree.tokens[1]


@settings(max_examples=100)
@given(st.lists(st.lists(st.sampled_from(["1", "22", "333"]), min_size=1, max_size=5), min_size=1), st.integers(0, 40))
def test_packs_hold_every_item_once_within_the_budget(solutions, budget):
    tree, routes = ENCODER.encode("1", solutions)
    wanted = [(index, [route[-1], routes[0][-1]]) for index, route in enumerate(routes)]
    packs = pack_tree(tree, wanted, budget)
    assert sorted(item for batch in forward_passes(packs, 60) for pack in batch for item in pack.items) == list(
        range(len(routes))
    )
    for pack in packs:
        assert all(len(row.ids) <= budget or not row.branches for row in pack.rows)
        assert {node for item in pack.items for node in wanted[item][1]} <= {
            node for row in pack.rows for node in row.ends
        }


def _rewards_and_gradient(model, rewards):
    model.zero_grad()
    (rewards * torch.arange(len(rewards)).cos()).sum().backward()
    return rewards.detach(), torch.cat([value.grad.flatten() for value in model.parameters() if value.grad is not None])


def _compare(model, encoder, packing, solutions, tolerance):
    """Checks against each solution alone through the model's own forward, and returns the rows that were run."""
    network = RewardNetwork(model.eval(), packing)
    tree, routes = encoder.encode("1+2+4", solutions)
    packs = pack_tree(tree, [(index, route[-1:]) for index, route in enumerate(routes)], network.pack_tokens)
    packed = {}
    for batch in forward_passes(packs, network.batch_tokens):
        rewards, places = network(batch)
        packed |= {
            item: rewards[[place[n] for n in routes[item]]]
            for pack, place in zip(batch, places, strict=True)
            for item in pack.items
        }
    alone = []
    for route in routes:
        lengths = torch.tensor([len(tree.tokens[node]) for node in (0, *route)])
        ids = torch.tensor([[token for node in (0, *route) for token in tree.tokens[node]]])
        alone.append(model(ids).logits[0, lengths.cumsum(0)[1:] - 1, 0])
    ours = _rewards_and_gradient(model, torch.cat([packed[index] for index in range(len(routes))]))
    for got, expected in zip(ours, _rewards_and_gradient(model, torch.cat(alone)), strict=True):
        assert (got - expected).abs().max() <= tolerance * expected.abs().max()
    return [row for pack in packs for row in pack.rows]


def _tiny(architecture, **overrides):
    torch.manual_seed(0)
    attention = {"attn_implementation": overrides.pop("attention")} if "attention" in overrides else {}
    return AutoModelForTokenClassification.from_config(
        tiny_config(architecture, 19, num_labels=1, **overrides), **attention
    )


@pytest.mark.parametrize(
    ("architecture", "overrides", "packs"),
    [
        ("qwen2", {}, True),
        ("qwen3", {}, True),
        ("llama", {"attention": "eager"}, True),
        ("gpt2", {}, True),
        ("mistral", {"sliding_window": 4096}, True),
        ("mistral", {"sliding_window": 8}, False),
        ("gemma2", {"sliding_window": 8}, False),
        ("bloom", {}, False),
        ("mpt", {}, False),
        ("falcon", {"alibi": True}, False),
    ],
)
def test_each_architecture_packs_exactly_or_falls_back(architecture, overrides, packs):
    rows = _compare(_tiny(architecture, **overrides), ENCODER, PackingSettings(), SOLUTIONS, 1e-4)
    assert len(rows) == (1 if packs else 5)


@pytest.mark.parametrize(
    "packing", [PackingSettings(pack=False), PackingSettings(pack_tokens=30), PackingSettings(batch_tokens=1)]
)
def test_no_budget_changes_a_reward(packing):
    assert len(_compare(_tiny("qwen2"), ENCODER, packing, SOLUTIONS, 1e-4)) > 1


@pytest.mark.slow
def test_a_real_model_packs_exactly(smol_tokenizer):
    torch.manual_seed(0)
    model = AutoModelForTokenClassification.from_pretrained(SMOL, num_labels=1, dtype=torch.float32)
    encoder = StepEncoder(smol_tokenizer, InputFormat("<|im_start|>user\n", "<|im_end|>\n", "\n\n"), 1000)
    assert len(_compare(model, encoder, PackingSettings(), SOLUTIONS, 1e-4)) == 1


def test_a_model_that_sees_later_steps_is_refused():
    with pytest.raises(PprmctlError, match="steps after it"):
        RewardNetwork(_tiny("bert").eval(), PackingSettings())


def test_a_tree_is_split_only_where_that_saves_attention():
    def widths(prompt):
        tree = TokenTree([[0] * prompt, *([[1] * 500] * 4)], [(0,), *((0, node) for node in range(1, 5))])
        return [pack.width for pack in pack_tree(tree, [(node, [node]) for node in range(1, 5)], 4096, break_even=4096)]

    # 3,000 x (1 + 3,000 / 4,096) = 5,197, against 2 x 2,000 x (1 + 2,000 / 4,096) = 5,953.
    assert widths(1000) == [3000]
    assert max(widths(10)) <= 1010


@torch.no_grad()
def test_longrope_gives_each_path_the_frequencies_that_it_has_alone():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    config = tiny_config(
        "phi3", 50, original_max_position_embeddings=32, max_position_embeddings=256, rope_scaling=rope
    )
    torch.manual_seed(0)
    network = RewardNetwork(AutoModelForTokenClassification.from_config(config).eval(), PackingSettings())
    tree = TokenTree([[3, 4, 5] * 4, [6, 7] * 4, [8, 9] * 20, [10, 11] * 3], [(0,), (0, 1), (0, 2), (0, 3)])
    packs = network.pack(tree, [(node, [node]) for node in (1, 2, 3)])
    found = {node: rewards[node] for pack, rewards in rewards_by_pack(network, packs) for node in pack.items}
    alone = {node: network.node_rewards([flatten_tree(tree, [0, node])])[-1].item() for node in (1, 2, 3)}
    assert any(pack.branches for pack in packs) and found == pytest.approx(alone, abs=1e-4)


def test_the_room_for_a_deep_model_s_rounding_does_not_let_alibi_through():
    model = _tiny("mpt", num_hidden_layers=48, hidden_size=256, initializer_range=0.02).to(torch.bfloat16).eval()
    assert RewardNetwork(model, PackingSettings()).pack_tokens == 0


def test_prefixes_are_reused_where_rounding_depends_on_the_shape_of_a_pass(caplog):
    """As it does on a GPU. A pass is shorter once its prefix is cached."""
    model = _tiny("qwen2", initializer_range=0.02).to(torch.bfloat16).eval()
    model.model.norm.register_forward_hook(lambda _, __, states: states * (1 + 0.02 * (states.shape[1] % 2)))
    RewardNetwork(model, PackingSettings()).reuse_prefixes()
    assert "cannot" not in caplog.text


def test_a_failed_trial_of_packing_is_a_warning_that_says_what_it_costs(caplog):
    torch.manual_seed(0)
    RewardNetwork(AutoModelForTokenClassification.from_config(tiny_config("bloom", 50)).eval(), PackingSettings())
    [record] = [record for record in caplog.records if record.name.startswith("pprmctl")]
    assert record.levelname == "WARNING" and "shared steps are paid for each time" in record.getMessage()


@torch.no_grad()
def test_rewards_are_read_when_the_states_end_on_another_device_than_the_first():
    model = AutoModelForTokenClassification.from_config(tiny_config("qwen2", 50, num_labels=1)).eval()
    network, row = (
        RewardNetwork(model, PackingSettings()),
        flatten_tree(TokenTree([[3, 4], [5]], [(0,), (0, 1)]), [0, 1]),
    )
    states, expected = network.backbone.hidden_states([row]), network.node_rewards([row])
    model.model.to("meta")
    network.backbone.hidden_states = lambda _: states
    assert model.device.type == "meta" and torch.equal(network.node_rewards([row]), expected)
