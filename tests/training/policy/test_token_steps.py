"""Each token's step, on real tokenizers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from pprmctl.tasks.splitting import split_steps
from pprmctl.training.policy.episodes import StepMapper
from tests.support.helpers import SMOL

WORDS = st.sampled_from(["So", "x", " y", "=", "12", ".", "√2", "≈", "𝑥", "答案", "🙂", "é", r"\boxed{3}", " "])
STEPS = st.lists(
    st.lists(WORDS, min_size=1, max_size=6).map("".join).map(str.strip).filter(bool), min_size=1, max_size=5
)


def _with_byte_fallback():
    """As Llama 2 and Mistral: a mark for spaces, and a token for each byte of a line break or a rare character."""
    pieces = ["</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁Soxy=12.", "▁y"]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [("▁", "y")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>")


@pytest.fixture(scope="module", params=[SMOL, "openai-community/gpt2", "byte fallback"])
def tokenizer(request):
    return _with_byte_fallback() if request.param == "byte fallback" else AutoTokenizer.from_pretrained(request.param)


def _encode(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


@given(STEPS, st.sampled_from(["\n\n", "\n", "\r\n\r\n", " \n\n\n"]), st.sampled_from(["", "\n\n"]))
def test_tokens_sampled_step_by_step_return_to_their_steps(tokenizer, steps, separator, opening):
    parts = [_encode(tokenizer, (opening if i == 0 else "") + step + separator) for i, step in enumerate(steps)]
    parts[-1].append(tokenizer.eos_token_id)
    expected = [index for index, part in enumerate(parts) for _ in part]
    mapper = StepMapper(tokenizer, lambda text: split_steps(text, "blank-lines"))
    assert mapper([token for part in parts for token in part]) == (steps, expected)


def test_whole_texts_agree_with_the_tokenizers_own_offsets(tokenizer):
    text = "So x = 12.\n\n√2 ≈ 1.4 🙂\n\n$$\nx\n\ny\n$$\n\n答案 \\boxed{3}"
    starts = [text.index(opening) for opening in ("√2", "$$", "答案")]
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    steps, found = StepMapper(tokenizer, split_steps)(encoded["input_ids"])
    assert len(steps) == 4
    assert found == [sum(end > start for start in starts) for _, end in encoded["offset_mapping"]]


def test_empty_one_step_and_cut_off_solutions(tokenizer):
    mapper, end = StepMapper(tokenizer, split_steps), tokenizer.eos_token_id
    assert mapper([end]) == ([], [0])
    blank, one = _encode(tokenizer, "\n\n "), _encode(tokenizer, "So x = 12.")
    assert mapper([*blank, end]) == ([], [0] * (len(blank) + 1))
    assert mapper([*one, end]) == (["So x = 12."], [0] * (len(one) + 1))
    first, cut_inside_a_character = _encode(tokenizer, "x = 12.\n\n"), _encode(tokenizer, "So𝑥")[:-1]
    steps, found = mapper(first + cut_inside_a_character)
    assert (len(steps), found) == (2, [0] * len(first) + [1] * len(cut_inside_a_character))
