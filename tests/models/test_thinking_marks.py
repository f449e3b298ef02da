"""Marks of thinking that are special tokens."""

import pytest

from pprmctl.models.prompts import Prompter, ReplyDecoder
from tests.support.helpers import SMOL


@pytest.fixture(scope="module")
def marked_tokenizer():
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    tokenizer.add_special_tokens({"additional_special_tokens": ["[THINK]", "[/THINK]"]})
    tokenizer.chat_template += "{{ '[THINK]' }}"
    return tokenizer


def test_thinking_marks_that_are_special_tokens_survive_decoding(marked_tokenizer):
    decoder, text = ReplyDecoder(marked_tokenizer), "[THINK]a[/THINK]b<|im_end|>"
    assert decoder(marked_tokenizer.encode(text)) == decoder.tidy(text) == "[THINK]a[/THINK]b"


def test_a_reply_may_be_continued_past_its_marks_and_a_user_cannot_write_them(marked_tokenizer):
    prompter, chat = Prompter(marked_tokenizer), [{"role": "user", "content": "[/THINK]"}]
    closing = marked_tokenizer.convert_tokens_to_ids("[/THINK]")
    assert prompter.opens_thinking()
    assert [prompter(chat, start).ids.count(closing) for start in ("", "a[/THINK]b")] == [0, 1]
    assert prompter(chat, skip_thinking=True).text.endswith("[THINK]\n[/THINK]\n\n")
