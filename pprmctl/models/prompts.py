"""Puts a problem in a model's own chat format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from pprmctl.errors import PprmctlError
from pprmctl.tasks.splitting import SEPARATOR

# Stands for a text while a chat template is applied, to learn what the template puts around it.
SLOT = "\ue000text\ue000"


@dataclass(frozen=True)
class PromptFormat:
    """The text around a problem, special tokens included. It ends where the assistant's first step begins."""

    before: str
    after: str


def _chat(tokenizer: Any, system: str, turns: list[str]) -> str:
    """Turns alternate from the user's. If the last is the user's, the assistant's is opened."""
    messages = [{"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns)]
    head = [{"role": "system", "content": system}] if system else []
    return str(
        tokenizer.apply_chat_template(head + messages, tokenize=False, add_generation_prompt=len(turns) % 2 == 1)
    )


def around_slots(tokenizer: Any, turns: list[str], system: str = "") -> list[str]:
    """A chat's text, cut at each turn that is `SLOT`."""
    pieces = _chat(tokenizer, system, turns).split(SLOT) if tokenizer.chat_template else []
    if len(pieces) != turns.count(SLOT) + 1:
        raise PprmctlError("this format needs a chat template that shows every turn; check --format and the tokenizer")
    return pieces


def prompt_format(tokenizer: Any, system: str, examples: Sequence[tuple[str, str]] = ()) -> PromptFormat:
    """`examples` are problems and their solutions, shown as earlier turns."""
    escape = SpecialTokenEscaper(tokenizer)
    turns = [*(escape(text) for example in examples for text in example), SLOT]
    if tokenizer.chat_template:
        try:
            text = _chat(tokenizer, system, turns)
        except TemplateError:  # the template has no system turn
            text = _chat(tokenizer, "", [f"{system}\n\n{turns[0]}".lstrip(), *turns[1:]])
    else:
        labelled = (("Problem: ", "Solution:\n")[index % 2] + turn for index, turn in enumerate([*turns, ""]))
        text = automatic_prefix(tokenizer) + SEPARATOR.join([system, *labelled]).lstrip()
    before, _, after = text.partition(SLOT)
    return PromptFormat(before, after)


def automatic_prefix(tokenizer: Any) -> str:
    """The start token, if the tokenizer adds one to plain text by itself."""
    return str(tokenizer.bos_token) if tokenizer.encode("a")[:1] == [tokenizer.bos_token_id] else ""


class SpecialTokenEscaper:
    """Keeps text as text: a special token's spelling inside it gets a zero-width space, and so ends no turn."""

    def __init__(self, tokenizer: Any, *markers: str) -> None:
        special = [*markers, *(token.content for token in tokenizer.added_tokens_decoder.values() if token.special)]
        self._special = re.compile("|".join(re.escape(token) for token in special if len(token) > 1) or "(?!)")

    def __call__(self, text: str) -> str:
        return self._special.sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text)


@dataclass(frozen=True)
class Prompt:
    text: str
    ids: list[int]


class Prompter:
    def __init__(self, tokenizer: Any, layout: PromptFormat) -> None:
        self._tokenizer, self._layout = tokenizer, layout
        self._escape = SpecialTokenEscaper(tokenizer)

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def __call__(self, problem: str, steps: Sequence[str] = (), begun: str = "") -> Prompt:
        """The prompt that continues the assistant's turn after `steps` and then the text `begun`."""
        text = self._layout.before + self._escape(problem) + self._layout.after
        text += "".join(self._escape(step) + SEPARATOR for step in steps) + self._escape(begun)
        if not (steps or begun):
            return Prompt(text, self._encode(text))
        # Some tokenizers split a blank line differently at the very end of a text, into a token that the model
        # has hardly seen before a step. So encode it with a letter after it, and take the letter off.
        *ids, letter = self._encode(text + "A")
        return Prompt(text, ids if self._tokenizer.decode([letter]) == "A" else self._encode(text))
