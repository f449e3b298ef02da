"""Says which step each sampled token belongs to, without encoding the text again, which may give other tokens.

Splitting into steps drops only white space, so counting the other characters lines the two up. A step begins at the
token that holds its first character. The blank line after it, and the end token, are its own.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

from pprmctl.tasks.splitting import split_steps

_UNDECODABLE = "\ufffd"


def _visible(text: str) -> int:
    return len("".join(text.split()))


class StepMapper:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._alone = cache(lambda token: self._text([token]))

    def _text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def _widths(self, tokens: Sequence[int]) -> Iterator[int]:
        """The visible characters that begin in each token. Tokens with parts of a character are decoded together."""
        start = 0
        while start < len(tokens):
            end, text = start + 1, self._alone(tokens[start])
            while text.endswith(_UNDECODABLE) and end < len(tokens) and _UNDECODABLE in self._alone(tokens[end]):
                end += 1
                text = self._text(tokens[start:end])
            yield _visible(text)
            yield from [0] * (end - start - 1)
            start = end

    def __call__(self, tokens: Sequence[int]) -> tuple[list[str], list[int]]:
        """The steps, and the index of each token's. Without any step, the tokens get 0."""
        steps = split_steps(self._text(tokens))
        ends = list(accumulate(map(_visible, steps[:-1])))
        return steps, [bisect_left(ends, seen) for seen in accumulate(self._widths(tokens))]
