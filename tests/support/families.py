"""A tiny random checkpoint of each public family, with the real architecture and weight names, and beside it the slow,
plain computation that the family's authors describe. Nothing here uses pprmctl."""

import contextlib
import json
from functools import cache, partial

import torch
from safetensors.torch import load_file, save_file
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
)

from tests.support.helpers import SMOL, tiny_config

SYSTEM = "Please reason step by step, and put your final answer within \\boxed{}."
PSA_MARKER = " \n\n\n\n\n"


def _tokenizer(source, *, special=(), plain=(), adds_start=False):
    tokenizer = AutoTokenizer.from_pretrained(source, add_bos_token=adds_start)
    tokenizer.add_tokens(list(special), special_tokens=True)
    tokenizer.add_tokens(list(plain))
    return tokenizer


def save_small_tokenizer(folder):
    """A `source` for the makers, with the real chat template. It loads and saves far faster than a real vocabulary."""
    texts = ["a + b - c\n\n\n", SYSTEM, PROBLEM, *(step for each in SOLUTIONS for step in each["steps"])]
    AutoTokenizer.from_pretrained(SMOL).train_new_from_iterator(texts, 400).save_pretrained(folder)


def _save(folder, model_class, architecture, tokenizer, seed=0, **overrides):
    torch.manual_seed(seed)
    model = model_class.from_config(tiny_config(architecture, len(tokenizer), **overrides))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def _with_head(folder, tokenizer, architecture, shapes):
    """A Qwen2 backbone with a head that only remote code defines."""
    _save(folder, AutoModelForCausalLM, "qwen2", tokenizer)
    config = json.loads((folder / "config.json").read_text())
    remote = {"architectures": [architecture], "auto_map": {"AutoModel": f"modeling_qwen2_rm.{architecture}"}}
    (folder / "config.json").write_text(json.dumps(config | remote))
    (folder / "modeling_qwen2_rm.py").write_text("raise SystemExit('remote code ran')")
    return load_file(folder / "model.safetensors") | {name: 0.3 * torch.randn(*shape) for name, shape in shapes.items()}


def _hidden(folder, ids):
    return AutoModel.from_pretrained(folder, trust_remote_code=False)(torch.tensor([ids])).last_hidden_state[0]


@cache
def _tokenizer_of(folder):
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def _chat_ids(tokenizer, *turns):
    messages = [{"role": role, "content": content} for role, content in turns]
    return tokenizer.encode(tokenizer.apply_chat_template(messages, tokenize=False), add_special_tokens=False)


def _at_markers(model, tokenizer, text, marker):
    ids = torch.tensor(tokenizer.encode(text))
    signs = [tokenizer.encode(sign)[-1] for sign in (" +", " -")]
    return model(ids[None]).logits[0][:, signs].softmax(-1)[:, 0][ids == tokenizer.encode(marker)[-1]].tolist()


def make_qwen(folder, source=SMOL):
    shapes = {"score.0.weight": (32, 32), "score.0.bias": (32,), "score.2.weight": (2, 32), "score.2.bias": (2,)}
    weights = _with_head(folder, _tokenizer(source, special=["<extra_0>"]), "Qwen2ForProcessRewardModel", shapes)
    save_file(weights, folder / "model.safetensors")


def plain_qwen(folder, problem, steps):
    tokenizer, weights = _tokenizer_of(folder), load_file(folder / "model.safetensors")
    answer = "<extra_0>".join(steps) + "<extra_0>"
    ids = _chat_ids(tokenizer, ("system", SYSTEM), ("user", problem), ("assistant", answer))
    hidden = _hidden(folder, ids)[torch.tensor(ids) == tokenizer.convert_tokens_to_ids("<extra_0>")]
    inner = (hidden @ weights["score.0.weight"].T + weights["score.0.bias"]).relu()
    return (inner @ weights["score.2.weight"].T + weights["score.2.bias"]).softmax(-1)[:, 1].tolist()


def make_skywork(folder, source=SMOL):
    shapes = {"v_head.summary.weight": (1, 32), "v_head.summary.bias": (1,)}
    torch.save(_with_head(folder, _tokenizer(source), "Qwen2ForRewardModel", shapes), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def plain_skywork(folder, problem, steps):
    tokenizer, weights = _tokenizer_of(folder), torch.load(folder / "pytorch_model.bin")
    ids, ends = tokenizer.encode(tokenizer.bos_token + problem + "\n"), []
    for step in steps:
        for line in step.split("\n"):
            ids += tokenizer.encode(line) + tokenizer.encode("\n")
        ends.append(len(ids) - 1)
    rewards = _hidden(folder, ids)[ends] @ weights["v_head.summary.weight"][0] + weights["v_head.summary.bias"]
    return rewards.sigmoid().tolist()


def make_shepherd(folder, source=SMOL, architecture="mistral"):
    _save(folder, AutoModelForCausalLM, architecture, _tokenizer(source, plain=[" ки"], adds_start=True))


def plain_shepherd(folder, problem, steps, between="\n"):
    text = problem + " " + between.join(f"Step {number}: {step} ки" for number, step in enumerate(steps, 1))
    return _at_markers(AutoModelForCausalLM.from_pretrained(folder), _tokenizer_of(folder), text, " ки")


def make_llama(folder, source=SMOL):
    _save(folder, AutoModelForCausalLM, "llama", _tokenizer(source))


def plain_rlhflow(folder, problem, steps):
    tokenizer, model = _tokenizer_of(folder), AutoModelForCausalLM.from_pretrained(folder)
    signs, turns, scores = [tokenizer.encode(sign)[-1] for sign in "+-"], [], []
    for index, step in enumerate(steps):
        turns += [("user", step if index else f"{problem} {step}"), ("assistant", "+")]
        ids = _chat_ids(tokenizer, *turns)
        assert ids[-3] == signs[0]  # this template closes a turn with two tokens
        scores.append(model(torch.tensor([ids])).logits[0, -4, signs].softmax(-1)[0].item())
    return scores


def make_psa(folder, source=SMOL):
    from peft import LoraConfig, get_peft_model

    base = folder.with_name("psa-base")
    _save(base, AutoModelForCausalLM, "qwen2", _tokenizer(source, plain=[PSA_MARKER]))
    lora = LoraConfig(r=8, lora_alpha=32, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), lora).save_pretrained(folder)


def plain_psa(folder, problem, steps):
    from peft import PeftModel

    base = folder.with_name("psa-base")
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), folder)
    text = problem + " " + "".join(f"{step}{PSA_MARKER} " for step in steps)
    return _at_markers(model, _tokenizer_of(base), text, PSA_MARKER)


def make_eurus(folder, source=SMOL):
    for seed, place in enumerate((folder, folder.with_name("reference"))):
        _save(place, AutoModelForCausalLM, "qwen2", _tokenizer(source), seed)


def plain_eurus(folder, problem, steps):
    tokenizer, scores = _tokenizer_of(folder), []
    models = [AutoModelForCausalLM.from_pretrained(place) for place in (folder, folder.with_name("reference"))]
    turn = [{"role": "user", "content": problem}]
    prompt = tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
    for count in range(1, len(steps) + 1):
        answer = "\n\n".join(f"Step {number}: {step}" for number, step in enumerate(steps[:count], 1))
        ids, start = torch.tensor(tokenizer.encode(prompt + answer)), len(tokenizer.encode(prompt))
        own, reference = (
            model(ids[None]).logits[0, start - 1 : -1].log_softmax(-1).gather(1, ids[start:, None]).sum()
            for model in models
        )
        scores.append((0.05 * (own - reference)).sigmoid().item())
    return scores


def make_trl(folder, source=SMOL):
    _save(folder, AutoModelForTokenClassification, "qwen2", _tokenizer(source), num_labels=2)


def plain_trl(folder, problem, steps):
    tokenizer, ends = _tokenizer_of(folder), []
    ids = [tokenizer.bos_token_id, *tokenizer.encode(problem)]
    for step in steps:
        ids += tokenizer.encode(step) + tokenizer.encode("\n")
        ends.append(len(ids) - 1)
    logits = AutoModelForTokenClassification.from_pretrained(folder)(torch.tensor([ids])).logits
    return logits[0, ends].softmax(-1)[:, 1].tolist()


def make_outcome(folder, source=SMOL):
    # Padding with the end token is what makes a reader that looks for the pad id take the wrong position.
    tokenizer = _tokenizer(source)
    _save(folder, AutoModelForSequenceClassification, "llama", tokenizer, num_labels=1, pad_token_id=2, eos_token_id=2)


def plain_outcome(folder, problem, steps):
    ids = _chat_ids(_tokenizer_of(folder), ("user", problem), ("assistant", "\n\n".join(steps)))
    reward = _hidden(folder, ids)[-1] @ load_file(folder / "model.safetensors")["score.weight"][0]
    return [None] * (len(steps) - 1) + [reward.sigmoid().item()]


# The published name of each, its maker, and its plain computation.
FAMILIES = {
    "qwen": ("Qwen2.5-Math-PRM-7B", make_qwen, plain_qwen),
    "skywork": ("Skywork-o1-Open-PRM-Qwen-2.5-7B", make_skywork, plain_skywork),
    "math-shepherd": ("math-shepherd-mistral-7b-prm", make_shepherd, plain_shepherd),
    "er-prm": ("Llama3.1-Math-PRM", partial(make_shepherd, architecture="llama"), partial(plain_shepherd, between="")),
    "rlhflow": ("Llama3.1-8B-PRM-Deepseek-Data", make_llama, plain_rlhflow),
    "math-psa": ("Math-psa", make_psa, plain_psa),
    "eurus": ("EurusPRM-Stage2", make_eurus, plain_eurus),
    "trl": ("from-trl", make_trl, plain_trl),
    "outcome": ("whole-answer", make_outcome, plain_outcome),
}

PROBLEM = "Ann has 3 pens and buys 4 more. How many has she?"
SOLUTIONS = [
    {"problem": PROBLEM, "steps": ["She starts with 3", "Then 3 + 4 = 7\nand 7 - 0 = 7", "So she has 7"]},
    {"problem": PROBLEM, "steps": ["She starts with 3", "Then 3 + 4 = 8"]},
    {"problem": "What is 2 + 2?", "steps": ["It is 4"]},
]


def card_scores(folder, solutions):
    """Runs the Python lines of a model's card, as a user would in its folder, and scores the solutions with them."""
    code, names = (folder / "README.md").read_text().partition("```python\n")[2].partition("```")[0], {}
    assert "import pprmctl" not in code
    with contextlib.chdir(folder):
        exec(code, names)
    return [names["step_scores"](solution["problem"], solution["steps"]) for solution in solutions]
