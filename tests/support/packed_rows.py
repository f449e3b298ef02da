"""Packed rows and an encoder, for the tests of packing and of what uses it."""

import random

from pprmctl.models.reward.packing.encoding import InputFormat, StepEncoder, build_prefix_tree
from pprmctl.models.reward.packing.packs import flatten_tree
from tests.support.policy import make_tokenizer


def random_row(seed, tokens):
    """A tree of about that many tokens, with paths of seven steps that branch anywhere."""
    generator = random.Random(seed)

    def segment():
        return [generator.randrange(3, 50) for _ in range(generator.randint(30, 110))]

    solutions = [[segment() for _ in range(8)]]
    while sum(map(len, (tree := build_prefix_tree(solutions, tokens)[0]).tokens)) < tokens - 7 * 110:
        prefix = generator.choice(solutions)[: generator.randint(1, 7)]
        solutions.append([*prefix, *(segment() for _ in range(8 - len(prefix)))])
    return flatten_tree(tree, range(len(tree.tokens)))


ENCODER = StepEncoder(make_tokenizer(), InputFormat("", ":", "\n\n"), 1000)
