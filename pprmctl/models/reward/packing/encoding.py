"""Solutions as token ids. Where a step ends is recorded as the text is put together: no marker is ever searched for."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, Protocol

from pprmctl.errors import PprmctlError
from pprmctl.models.prompts import SpecialTokenEscaper
from pprmctl.records.observations import ROOMY, TIGHT, Reading, has_turns

# The ids of the prompt, and then of each step. A step's reward is read on its last token.
Segments = list[list[int]]


@dataclass(frozen=True)
class InputFormat:
    """The input layout: `before` + problem + `after`, then each step + `separator`, whose last token is scored."""

    before: str
    after: str
    separator: str


@dataclass
class TokenTree:
    """A problem's steps as token ids. Node 0 is the prompt; `paths[n]` lists the nodes from there down to n."""

    tokens: list[list[int]]
    paths: list[tuple[int, ...]] = field(default_factory=lambda: [(0,)])

    def size(self, nodes: Iterable[int]) -> int:
        """Returns the total number of tokens in these nodes."""
        return sum(len(self.tokens[node]) for node in nodes)


def build_prefix_tree(solutions: Sequence[Segments], max_length: int) -> tuple[TokenTree, list[list[int]]]:
    """Merges solutions of one prompt into a prefix tree; returns it and each solution's nodes within `max_length`."""
    tree = TokenTree([solutions[0][0] if solutions else []])
    children: dict[tuple[int, ...], int] = {}
    solution_nodes = []
    for prompt, *steps in solutions:
        node, length = 0, len(prompt)
        for ids in steps:
            length += len(ids)
            if length > max_length:
                break
            child = children.setdefault((node, *ids), len(tree.tokens))
            if child == len(tree.tokens):
                tree.paths.append((*tree.paths[node], child))
                tree.tokens.append(ids)
            node = child
        solution_nodes.append(list(tree.paths[node][1:]))
    return tree, solution_nodes


def encode_separately(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    """Tokenises each text separately, without adding special tokens."""
    return list(tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"])


def encode_whole(tokenizer: Any, solutions: Sequence[Sequence[str]], *, add_start: bool = False) -> list[Segments]:
    """Tokenises each solution's pieces as one text, and cuts after the token that holds each piece's last character."""
    encoded = tokenizer(
        ["".join(pieces) for pieces in solutions],
        add_special_tokens=add_start,
        return_offsets_mapping=True,
        return_special_tokens_mask=True,
        verbose=False,
    )
    results = []
    for index, pieces in enumerate(solutions):
        ids, added = encoded["input_ids"][index], encoded["special_tokens_mask"][index]
        starts = [start for start, _ in encoded["offset_mapping"][index]]
        while starts and added[len(starts) - 1]:  # an end token that the tokenizer appended has no place in the text
            starts.pop()
        cuts = [bisect_left(starts, end) for end in accumulate(map(len, pieces))]
        results.append([ids[start:end] for start, end in pairwise([0, *cuts])])
    return results


class TreeEncoder(Protocol):
    """Puts solutions in one model's input format."""

    def segments(self, problem: str, solutions: Sequence[Sequence[str]]) -> list[Segments]:
        """Returns, for each solution, the token ids of the prompt and then of each step."""

    def encode(self, problem: str, solutions: Sequence[Sequence[str]]) -> tuple[TokenTree, list[list[int]]]:
        """Tokenises the solutions into a prefix tree; returns it and each solution's nodes."""


def encode_paths(
    encoder: TreeEncoder, problem: str, paths: Sequence[Sequence[str]]
) -> tuple[TokenTree, list[list[int]]]:
    """Tokenises paths into a prefix tree; returns it and the nodes of each path's steps, as far as they fit.

    A run's observations are nodes too, but of no step. As in scoring, a step that does not fit follows shorter ones.
    """
    if not any(map(has_turns, paths)):
        return encoder.encode(problem, paths)

    def encoded(readings: list[Reading]) -> tuple[TokenTree, list[list[int]]]:
        tree, routes = encoder.encode(problem, [reading.pieces for reading in readings])
        pairs = zip(readings, routes, strict=True)
        return tree, [[route[place] for place in reading.places if place < len(route)] for reading, route in pairs]

    tree, routes = encoded(roomy := [Reading.of(path, ROOMY) for path in paths])
    if cut := [index for index, path in enumerate(paths) if len(routes[index]) < len(path)]:
        tree, routes = encoded([*roomy, *(Reading.of(paths[index], TIGHT) for index in cut)])
        for index, route in zip(cut, routes[len(paths) :], strict=True):
            routes[index] += route[len(routes[index]) :]
    return tree, routes[: len(paths)]


class StepEncoder:
    """The encoder of our own reward models, in training, scoring and reinforcement learning alike.

    It tokenises the prompt, each step and the separator separately, so a step has the same ids whatever follows it.
    """

    def __init__(self, tokenizer: Any, layout: InputFormat, max_length: int) -> None:
        self._tokenizer, self._layout, self._max_length = tokenizer, layout, max_length
        self._escape = SpecialTokenEscaper(tokenizer)
        self._separator = encode_separately(tokenizer, [layout.separator])[0]
        if not self._separator:
            raise PprmctlError(f"the tokenizer has no token for the separator {layout.separator!r}; set `separator=`")

    def encode_steps(self, steps: Sequence[str]) -> list[list[int]]:
        """Returns the token ids of each step, ending in those of the separator."""
        encoded = encode_separately(self._tokenizer, list(map(self._escape, steps))) if steps else []
        return [ids + self._separator for ids in encoded]

    def segments(self, problem: str, solutions: Sequence[Sequence[str]]) -> list[Segments]:
        """Returns, for each solution, the token ids of the prompt and then of each step with its separator."""
        texts = list(dict.fromkeys(step for steps in solutions for step in steps))
        prompt = self._layout.before + self._escape(problem) + self._layout.after
        [prompt_ids] = encode_separately(self._tokenizer, [prompt])
        ids = dict(zip(texts, self.encode_steps(texts), strict=True))
        return [[prompt_ids, *(ids[step] for step in steps)] for steps in solutions]

    def encode(self, problem: str, solutions: Sequence[Sequence[str]]) -> tuple[TokenTree, list[list[int]]]:
        """Tokenises the solutions into a prefix tree; returns it and each solution's nodes."""
        return build_prefix_tree(self.segments(problem, solutions), self._max_length)
