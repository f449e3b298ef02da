"""Token drawing and the transformers engine."""

import math
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from pprmctl.errors import PprmctlError
from pprmctl.models.engines.decoding import sample_tokens
from pprmctl.models.engines.transformers_engine import TransformersEngine
from pprmctl.models.generator import PromptTooLongError, Request
from pprmctl.models.prompts import Prompt
from pprmctl.models.settings import ModelSettings
from tests.support.helpers import (
    save_tiny_model,
)
from tests.support.policy import make_tokenizer


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1, 1, [0.05, 0.5, 0, 0.15, 0.3]),
        (0.5, 1, [0.0068, 0.6849, 0, 0.0616, 0.2466]),
        (1, 0.7, [0, 0.625, 0, 0, 0.375]),
        (0, 1, [0, 1, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_the_right_chances(temperature, top_p, expected):
    count = 20_000
    logits = torch.tensor([0.05, 0.5, 0, 0.15, 0.3]).log().expand(count, -1)
    for seeds, steps in ((range(count), [0] * count), ([7] * count, range(count))):
        drawn = Counter(sample_tokens(logits, [temperature] * count, [top_p] * count, list(seeds), list(steps)))
        for token, chance in enumerate(expected):
            assert drawn[token] / count == pytest.approx(chance, abs=4 * math.sqrt(chance * (1 - chance) / count))


def _sampler(folder, batch_size, **settings):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return closing(
        TransformersEngine(ModelSettings(str(folder), **settings), tokenizer, [torch.device("cpu")], batch_size)
    )


def _requests(temperature):
    prompts = (Prompt("", [3 + (index * place) % 13 for place in range(2 + 3 * index)]) for index in range(7))
    return [(prompt, Request((), 3, 50 - 6 * index, temperature, 1.0, index)) for index, prompt in enumerate(prompts)]


@pytest.mark.parametrize(
    ("architecture", "overrides"), [("qwen2", {}), ("gpt2", {}), ("mistral", {"sliding_window": 6}), ("bloom", {})]
)
def test_samples_equal_generate_s_and_do_not_depend_on_the_batch(tmp_path, architecture, overrides):
    tokenizer = make_tokenizer()
    folder = save_tiny_model(tmp_path, tokenizer, architecture, **overrides)
    results = []
    for batch_size in (1, 5, 64):
        with _sampler(folder, batch_size) as sampler:
            futures = [sampler.submit(*request) for request in _requests(1.0) + _requests(0.0)]
            results.append([future.result() for future in futures])
    assert results[0] == results[1] == results[2]
    assert {sample.finish for samples in results[0] for sample in samples} == {"stop", "length"}
    assert len({sample.text for sample in results[0][0]}) == 3
    model = AutoModelForCausalLM.from_pretrained(folder)
    for (prompt, request), (greedy, *_) in zip(_requests(0.0), results[0][7:], strict=True):
        ids = torch.tensor([prompt.ids])
        new = model.generate(ids, do_sample=False, max_new_tokens=request.max_tokens)[0, ids.shape[1] :]
        assert (greedy.text, greedy.tokens) == (tokenizer.decode(new, skip_special_tokens=True), len(new))


def test_a_model_without_a_usable_cache_is_refused(tmp_path):
    folder = save_tiny_model(tmp_path, make_tokenizer(), "openai-gpt")
    with _sampler(folder, 1) as sampler, pytest.raises(PprmctlError, match="has no cache that pprmctl can use"):
        sampler.submit(*_requests(0.0)[0]).result()


def test_stop_texts_and_the_end_of_the_context(policy):
    prompt = Prompt("", make_tokenizer().encode("1+2+3+4:"))
    request = Request((), 1, 99, 0.0, 1.0, 0)
    with _sampler(policy, 4, max_length=20) as sampler:
        (whole,), (stopped,) = (sampler.submit(prompt, r).result() for r in (request, replace(request, stop=("\n\n",))))
        with pytest.raises(PromptTooLongError, match="24 tokens fill the model's context of 20"):
            sampler.submit(Prompt("", prompt.ids * 3), request)
    assert (whole.tokens, whole.finish) == (12, "length")
    assert (stopped.text, stopped.finish) == (whole.text.partition("\n\n")[0], "stop")


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_model_runs_without_cudnn_s_attention_which_plans_anew_for_each_token(policy, is_loaded):
    torch.backends.cuda.enable_cudnn_sdp(True)
    settings = ModelSettings(AutoModelForCausalLM.from_pretrained(policy) if is_loaded else str(policy))
    with closing(TransformersEngine(settings, make_tokenizer(), [torch.device("cpu")], 1)):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
