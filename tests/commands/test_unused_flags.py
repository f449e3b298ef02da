"""A flag that cannot affect the run is refused, whatever its value."""

import pytest

import pprmctl
from tests.support.helpers import run

PAIRS = "train-policy -m base -o out --algo dpo"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{PAIRS} --peers 4", "--peers has no effect without --algo ccpo"),
        (f"{PAIRS} --peers 5", "--peers has no effect without --algo ccpo"),
        (f"{PAIRS} --critiques 4", "--critiques has no effect"),
        ("rollout -m base --locate bisect --confidence 0.99", "--confidence has no effect without --locate adaptive"),
        ("eval processbench --tune-on gsm8k", "--tune-on has no effect without --threshold tune"),
        ("eval processbench --votes 3 -m verify", "--votes has no effect without --judge"),
        ("eval accuracy --temperature 1", "--temperature has no effect without -m"),
        ("verify --device cpu", "--device has no effect without -m"),
        ("grade --restart", "--restart has no effect without -o"),
        ("score -m verify --device cpu", "--device has no effect without a model's name or folder"),
        ("score -m prm --base-url http://127.0.0.1/v1 --route chat", "--route has no effect"),
        ("score -m verify --no-pack", "--no-pack has no effect"),
    ],
)
def test_the_command_names_the_flag_and_what_it_lacks(line, message):
    assert message in run(*line.split(), status=2).stderr


@pytest.mark.parametrize(
    ("function", "keywords"),
    [
        ("sample", {"model": "m", "reply_tokens": 9}),
        ("sample", {"model": "m", "code_timeout": 1}),
        ("sample", {"model": "m", "retries": 8}),
        ("judge", {"model": "m", "base_url": "http://127.0.0.1/v1", "device": "cpu"}),
        ("grade", {"task": "maths", "tolerance": 0.1}),
        ("verify", {"dry_run": True}),
        ("verify", {"base_url": "http://127.0.0.1/v1"}),
        ("repair", {"model": "m", "combine_with": "verify"}),
        ("combine", {"text_features": True}),
        ("combine", {"fit": True, "field": "mine"}),
        ("select_uncertain", {"n": 3, "confidence": 0.9}),
        ("export", {"to": "verl", "signal": "step_scores"}),
        ("export", {"to": "trl-stepwise", "split": "test"}),
        ("export", {"to": "trl-preference", "chat": False, "system": "Be brief."}),
        ("show", {"grouped": True}),
        ("show", {"format": "dot", "color": "always"}),
        ("eval_prmbench", {"dtype": "float32"}),
        ("eval_prmbench", {"judge": "m", "windows": True}),
        ("eval_processbench", {"model": "verify", "critiques": 2}),
        ("eval_accuracy", {"model": "m", "truth": "plus_correct"}),
    ],
)
def test_a_function_refuses_the_last_keyword(function, keywords):
    with pytest.raises(pprmctl.UsageError, match=f"`{list(keywords)[-1]}=.*has no effect without"):
        getattr(pprmctl, function)([], **keywords)


def test_a_switch_that_is_left_off_and_an_empty_list_count_as_not_given():
    solution = {"problem": "p", "steps": ["1 + 1 = 3"]}
    [scored] = pprmctl.score([solution], model="verify", restart=False, combine_with=[])
    assert scored["step_scores"] == [0]
