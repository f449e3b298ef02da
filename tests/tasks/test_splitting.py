from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pprmctl
from pprmctl.tasks.splitting import SplitRule, split_steps
from tests.support.helpers import run


@pytest.mark.parametrize(
    "steps",
    [
        ["### Step 1: Subtract 6\n\nWe get:\n\n$$\n2x = 8\n$$", "---\n\n**Step 2**\n\nSo x = 4."],
        ["<think>\n\nTry 3.", "</think>\n\nIt is 3.\n\n***"],
        ["Halving both sides gives\n\n\\[ x = 4 \\]", "# Answer\n\n4"],
        ["### Step 1: 3 + 4 = 7", "#### 7", "Done."],
        ["Add them.", "**42**"],
        ["Two cases.\n   1. x < 0\n   2. x > 0", "Both fail."],
        ["```\n1. a\n\n2. b\n```", "c"],
    ],
)
def test_what_says_nothing_joins_a_step_that_does(steps):
    assert split_steps("\n\n".join(steps)) == steps


def test_numbered_lines_are_steps_beside_blank_lines_too():
    text = "Plan:\n1. Add.\nmore\n2) Halve.\n**Step 3:** Check that\nstep 2 holds.\n\n3.5 is it"
    assert split_steps(text) == [
        "Plan:\n1. Add.\nmore",
        "2) Halve.",
        "**Step 3:** Check that\nstep 2 holds.",
        "3.5 is it",
    ]


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("a\nb\n\n\nc\r\n \r\nd", ["a\nb", "c", "d"]),
        ("Plan:\n1. a\nmore\n2. b", ["Plan:", "1. a\nmore", "2. b"]),
        ("Step 1: a\n3.5 is it\n**Step 2**: b", ["Step 1: a\n3.5 is it", "**Step 2**: b"]),
        ("a\nb", ["a", "b"]),
        ("so\n\\[\nx=1\n\\]\ndone", ["so", "\\[\nx=1\n\\]", "done"]),
        ("```\na\n\nb\n```\n\nc", ["```\na\n\nb\n```", "c"]),
        ("\\[ never closed\n\nb", ["\\[ never closed", "b"]),
        (" \n", []),
    ],
)
def test_the_rule_of_blank_lines(text, steps):
    assert split_steps(text, "blank-lines") == steps


PIECES = [*" \n1.a$`\\[]:#*", "\n\n", "---", "Step 2", "</think>", "$$", "so", "\r\n"]


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join), st.sampled_from(get_args(SplitRule)))
def test_splitting_loses_only_white_space(text, rule):
    steps = split_steps(text, rule)
    assert "".join("".join(steps).split()) == "".join(text.split())
    assert all(step and step in text.replace("\r\n", "\n") for step in steps)


TEXT = "We get:\n\nx = 1\ny = 2\n\nDone."


@pytest.mark.parametrize("beside", [{"label": -1}, {"step_scores": [1, 0.5, 0]}, {"my_signal": [1, None, 0]}])
def test_text_with_labels_or_signals_is_split_at_blank_lines(beside):
    [record] = pprmctl.data([{"problem": "p", "response": TEXT, **beside}])
    assert record["steps"] == ["We get:", "x = 1\ny = 2", "Done."]


@pytest.mark.parametrize(("rule", "count"), [("auto", 2), ("blank-lines", 3), ("lines", 4), ("whole", 1)])
def test_a_chosen_rule_holds_for_labelled_text_too(rule, count):
    [record] = run("data", "--split-by", rule, feed=[{"problem": "p", "response": TEXT, "label": -1}]).records
    assert len(record["steps"]) == count
