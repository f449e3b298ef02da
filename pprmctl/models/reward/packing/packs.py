"""Tree packing: lays a problem's step tree out as one sequence, so that a shared prefix is computed once.

Nodes go in depth-first order, and each token gets the position that it has along its own path. A token is then visible
from its own index up to the end of its subtree, so one number per token describes the whole ancestor mask.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from pprmctl.models.reward.packing.encoding import TokenTree

Item = TypeVar("Item")

_SHORTEST_WORTH_SPLITTING = 1024


@dataclass(frozen=True)
class PackedRow:
    """A tree laid out as one sequence. `ends[node]` indexes the node's last token, where its reward is read."""

    ids: list[int]
    positions: list[int]
    visible_until: list[int]
    ends: dict[int, int]
    # Of every node but the prompt. Both this and `ends` are in the row's order.
    parents: dict[int, int]

    @property
    def branches(self) -> bool:
        """Whether the row's tree branches; if not, it is an ordinary sequence and needs no custom mask."""
        return self.positions[-1] != len(self.ids) - 1

    @property
    def predecessors(self) -> list[int]:
        """For each token, the index of the one before it on its own path, whose output predicts it."""
        before, start = list(range(-1, len(self.ids) - 1)), self.ends[0] + 1
        for node, parent in self.parents.items():
            before[start], start = self.ends[parent], self.ends[node] + 1
        return before


@dataclass(frozen=True)
class Pack(Generic[Item]):
    """Items of one problem, with the rows that must pass through the model together to compute them."""

    items: list[Item]
    rows: list[PackedRow]
    # Whether its paths are long enough to change LongRoPE's frequencies, which hold for a whole forward pass.
    is_long: bool = False

    @property
    def tokens(self) -> int:
        """The number of tokens in all its rows."""
        return sum(len(row.ids) for row in self.rows)

    @property
    def width(self) -> int:
        """The number of tokens in its longest row."""
        return max(len(row.ids) for row in self.rows)

    @property
    def branches(self) -> bool:
        """Whether any of its rows needs a tree attention mask."""
        return any(row.branches for row in self.rows)


def flatten_tree(tree: TokenTree, nodes: Iterable[int]) -> PackedRow:
    """Lays tree nodes out depth first as one sequence. `nodes` must include all their ancestors."""
    order = sorted(nodes, key=tree.paths.__getitem__)
    ids: list[int] = []
    positions: list[int] = []
    ends: dict[int, int] = {}
    subtree_ends: dict[int, int] = {}
    for node in order:
        start = positions[ends[tree.paths[node][-2]]] + 1 if node else 0
        ids += tree.tokens[node]
        positions += range(start, start + len(tree.tokens[node]))
        ends[node] = len(ids) - 1
        subtree_ends.update(dict.fromkeys(tree.paths[node], len(ids)))
    visible_until = [subtree_ends[node] for node in order for _ in tree.tokens[node]]
    return PackedRow(ids, positions, visible_until, ends, {node: tree.paths[node][-2] for node in order[1:]})


def _sequences(tree: TokenTree, nodes: set[int], budget: int) -> list[Collection[int]]:
    if tree.size(nodes) <= budget:
        return [nodes]
    leaves = nodes - {tree.paths[node][-2] for node in nodes if node}
    return [tree.paths[leaf] for leaf in sorted(leaves)]


def _grouped(
    tree: TokenTree, needs: list[tuple[Item, set[int]]], budget: int
) -> list[tuple[list[Item], list[Collection[int]]]]:
    groups: list[tuple[list[Item], set[int]]] = []
    for item, needed in needs:
        joined = groups[-1][1] | needed if groups else set()
        if joined and (tree.size(joined) <= budget or len(joined) == len(tree.paths[max(joined)])):
            groups[-1] = [*groups[-1][0], item], joined
        else:
            groups.append(([item], needed))
    return [(items, _sequences(tree, nodes, budget)) for items, nodes in groups]


def pack_tree(
    tree: TokenTree, wanted: Iterable[tuple[Item, Sequence[int]]], budget: int, break_even: float = math.inf
) -> list[Pack[Item]]:
    """Packs items, each with the nodes whose rewards it needs, into sequences of at most `budget` tokens.

    An item that alone exceeds the budget gets an ordinary sequence for each of its paths, so a budget of 0 is no
    packing at all. Items along a single path always share it.

    Longer sequences repeat fewer prefixes, but in one of `break_even` tokens attention costs as much as all the rest.
    So shorter ones are tried too, and the cheapest taken.
    """
    ordered = sorted(wanted, key=lambda entry: min(tree.paths[node] for node in entry[1]))
    needs = [(item, {ancestor for node in nodes for ancestor in tree.paths[node]}) for item, nodes in ordered]
    budgets, size = [budget], sum(map(len, tree.tokens))
    while math.isfinite(break_even) and min(budgets[-1], size) > _SHORTEST_WORTH_SPLITTING:
        budgets.append(min(budgets[-1], size) * 3 // 4)

    def cost(groups: list[tuple[list[Item], list[Collection[int]]]]) -> float:
        widths = (tree.size(nodes) for _, sequences in groups for nodes in sequences)
        return sum(width * (1 + width / break_even) for width in widths)

    cheapest = min((_grouped(tree, needs, each) for each in budgets), key=cost)
    return [Pack(items, [flatten_tree(tree, nodes) for nodes in sequences]) for items, sequences in cheapest]


def forward_passes(
    packs: Iterable[Pack[Item]],
    max_tokens: int,
    max_rows: int | None = None,
    *,
    joins_trees: bool = False,
    most_padding: float = math.inf,
) -> Iterator[list[Pack[Item]]]:
    """Groups packs of similar width into batches, widest first so that a lack of memory shows at once.

    Plain sequences are batched apart from trees, since without a mask they get the fast attention kernels. With
    `joins_trees`, a batch that has a tree is not padded, and takes any tree that fits. Elsewhere a row that would need
    more than `most_padding` tokens of padding starts a new batch.
    """
    batch: list[Pack[Item]] = []
    rows = tokens = 0
    for pack in sorted(packs, key=lambda pack: (pack.is_long, pack.branches, pack.width), reverse=True):
        rows, tokens = rows + len(pack.rows), tokens + pack.tokens
        if batch:
            first = batch[0]
            if joins_trees and first.branches:
                fits = tokens <= max_tokens
            else:
                fits = rows * first.width <= max_tokens and first.width - pack.width <= most_padding
            if (
                not fits
                or rows > (max_rows or rows)
                or (pack.is_long, pack.branches) != (first.is_long, first.branches)
            ):
                yield batch
                batch, rows, tokens = [], len(pack.rows), pack.tokens
        batch.append(pack)
    if batch:
        yield batch
