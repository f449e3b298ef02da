"""The one encoder for training and scoring a reward model.

The prompt, each step and the separator are tokenised apart and their ids joined. So a step has the same ids whatever
follows it, and its end is known from the joining: no marker is ever searched for.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pprmctl.errors import PprmctlError
from pprmctl.models.prompts import Defuser


@dataclass(frozen=True)
class InputFormat:
    """`before` + problem + `after`, then each step and the `separator`, on whose last token the reward is read."""

    before: str
    after: str
    separator: str


@dataclass
class TokenTree:
    """A problem's steps as token ids. Node 0 is the prompt; `paths[n]` lists the nodes from there down to n."""

    tokens: list[list[int]]
    paths: list[tuple[int, ...]] = field(default_factory=lambda: [(0,)])

    def size(self, nodes: Sequence[int] | set[int]) -> int:
        return sum(len(self.tokens[node]) for node in nodes)


class StepEncoder:
    def __init__(self, tokenizer: Any, layout: InputFormat, max_length: int) -> None:
        self._tokenizer, self._layout, self._max_length = tokenizer, layout, max_length
        self._defuse = Defuser(tokenizer)
        self._separator = self._encode([layout.separator])[0]
        if not self._separator:
            raise PprmctlError(f"the tokenizer has no token for the separator {layout.separator!r}; set --separator")

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return list(self._tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"])

    def encode(self, problem: str, solutions: Sequence[Sequence[str]]) -> tuple[TokenTree, list[list[int]]]:
        """The tree, and each solution's nodes. A solution beyond the length limit has fewer nodes than steps."""
        texts = list(dict.fromkeys(step for steps in solutions for step in steps))
        prompt = self._layout.before + self._defuse(problem) + self._layout.after
        prompt_ids, *encoded = self._encode([prompt, *map(self._defuse, texts)])
        ids = {text: step_ids + self._separator for text, step_ids in zip(texts, encoded, strict=True)}
        tree = TokenTree([prompt_ids])
        children: dict[tuple[int, str], int] = {}
        routes = []
        for steps in solutions:
            node, length = 0, len(prompt_ids)
            for step in steps:
                length += len(ids[step])
                if length > self._max_length:
                    break
                if (node, step) not in children:
                    children[node, step] = len(tree.tokens)
                    tree.paths.append((*tree.paths[node], len(tree.tokens)))
                    tree.tokens.append(ids[step])
                node = children[node, step]
            routes.append(list(tree.paths[node][1:]))
        return tree, routes
