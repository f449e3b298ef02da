import os
import pty
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from pprmctl.reports.graph_drawings import lane_rows
from tests.support.helpers import as_lines, run, start

SOLUTION = {
    "id": "s",
    "problem": "Add.",
    "answer": "3",
    "steps": ["one", "two", "three"],
    "step_scores": [0.9, 0.1],
    "label": 1,
}
HOSTILE = "\x1b]0;title\x07[bold red]text[/] :smile: \x9b2J"


def on_a_terminal(*arguments, feed, **environment):
    controller, terminal = pty.openpty()
    environment = {"TERM": "xterm", "NO_COLOR": "", **environment}
    with start(*arguments, stdout=terminal, env={**os.environ, **environment}) as process:
        process.communicate(as_lines(feed).encode(), timeout=120)
    assert process.returncode == 0
    os.write(terminal, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(controller, 1 << 16)
    os.close(controller)
    os.close(terminal)
    return shown.decode()


def test_steps_carry_marks_and_no_colour_in_a_pipe():
    lines = [line.rstrip() for line in run("show", feed=[SOLUTION]).stdout.splitlines()]
    assert lines[:6] == [
        "s  step_scores",
        "Add.",
        "0 ✓ 0.90 one",
        "1 ✗ 0.10 two",
        "2        three",
        "gold 3; labelled wrong at step 1",
    ]


def test_a_terminal_gets_colour_unless_it_is_declined():
    assert "\x1b[31mtwo" in on_a_terminal("show", feed=[SOLUTION])
    assert "\x1b[31m" not in on_a_terminal("show", feed=[SOLUTION], NO_COLOR="1")


def test_pairs_show_their_shared_prefix_once_and_trees_each_state_once():
    shown = run(
        "show", feed=[{"problem": "p", "chosen": ["same", "yes"], "rejected": ["same", "no"], "chosen_value": 1}]
    ).stdout
    assert (shown.count("same"), "chosen 1.00 yes" in shown) == (1, True)
    tree = run(
        "show", "--tree", feed=[SOLUTION, {**SOLUTION, "steps": ["one", "other"], "step_scores": [0.9, 0.8]}]
    ).stdout
    assert (tree.count("one"), "├── 1 ✓ 0.80 other" in tree, "└── 1 ✗ 0.10 two" in tree) == (1, True, True)


def test_escapes_and_markup_stay_text():
    record = {**SOLUTION, **dict.fromkeys(("id", "problem", "answer", "subset"), HOSTILE), "steps": [HOSTILE] * 3}
    for arguments in (["show"], ["show", "--tree"], ["eval", "processbench"]):
        shown = on_a_terminal(*arguments, feed=[record], COLUMNS="200")
        assert "[bold red]text[/] :smile:" in shown
        assert not any(control in shown for control in ("\x1b]", "\x07", "\x9b"))


def test_eval_prints_a_table_on_a_terminal_and_json_on_request():
    feed = [{**SOLUTION, "correct": True}]
    assert "weighted" in (table := on_a_terminal("eval", "bon", feed=feed)) and "100.0" in table and "{" not in table
    assert on_a_terminal("eval", "bon", "--json", feed=feed).startswith('{"results":')


FILTERED = {
    "id": "f",
    "steps": ["2 + 3 = 5", "7 x 8 = 54", "5 + 54 = 59\nis the sum", "5 is odd"],
    "step_consistency": [1, 0, 1, 0.5],
    "step_failures": [None, "7 x 8 is 56, not 54"],
    "parents": [[], [], [0, 1], [0]],
    "kept": [0, 3],
    "filtered": ["2 + 3 = 5", "[A] is odd"],
}


def test_the_graph_runs_beside_the_steps_with_failures_and_what_was_kept():
    assert [line.rstrip() for line in run("show", feed=[FILTERED]).stdout.splitlines()][1:-1] == [
        "●   0 ✓ 1.00 kept    2 + 3 = 5",
        "│ ● 1 ✗ 0.00 dropped 7 x 8 = 54",
        "│ │                  ↳ 7 x 8 is 56, not 54",
        "├─● 2 ✓ 1.00 dropped 5 + 54 = 59",
        "│                    is the sum  ←0,1",
        "●   3 ✓ 0.50 kept    [A] is odd  ←0",
        "kept 2 of 4 steps",
    ]
    for flags in ([], ["--tree"]):
        assert "↳ 7 x 8 is 56, not 54" in run("show", *flags, feed=[{**FILTERED, "parents": None}]).stdout


@pytest.mark.parametrize(
    ("parents", "expected"),
    [
        ([[], [0], [0, 1]], ["●", "●", "●"]),
        ([[], [], [], [0, 2], [1, 3]], ["●", "│ ●", "│ │ ●", "●─│─╯", "●─╯"]),
        ([[], [0], []], ["●", "●", "  ●"]),
        ([[]] * 12 + [list(range(12))], [""] * 13),
    ],
    ids=["implied edge", "crossing", "unrelated", "too wide"],
)
def test_lanes(parents, expected):
    assert [first.rstrip() for first, _ in lane_rows(parents)] == expected


def test_a_graph_that_is_none_is_refused():
    assert "earlier steps only" in run("show", feed=[{**FILTERED, "parents": [[], [2], [], []]}], status=1).stderr
    assert "`kept` has step 9" in run("show", feed=[{**FILTERED, "kept": [9]}], status=1).stderr
    assert "has no `steps`" in run("show", "--format", "dot", feed=[{"problem": "p"}], status=1).stderr


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_reads_our_dot_and_shows_text_as_it_was_written():
    texts = ['"]; x -> y; z [a="', r"\frac{1}{2} \N \l &lt; <b>", "ends in \\", "word " * 4000]
    source = run(
        "show", "--format", "dot", feed=[{**FILTERED, "id": texts[0], "steps": texts, "filtered": None}, SOLUTION]
    )
    svg = subprocess.run(["dot", "-Tsvg"], input=source.stdout.encode(), capture_output=True, check=True).stdout
    elements = list(ElementTree.fromstring(svg).iter())
    kinds = [element.get("class") for element in elements]
    assert (kinds.count("cluster"), kinds.count("node"), kinds.count("edge")) == (2, 4 + 3, 3 + 2)
    assert {*texts[:3], "✗ 7 x 8 is 56, not 54"} <= {element.text for element in elements}


def test_mermaid_labels_hold_no_syntax():
    record = {"id": "m", "steps": ['"] --> <b>$$x$$ #1; %%', "direction LR"], "parents": [[], [0]], "kept": [0]}
    lines = [line.strip() for line in run("show", "--format", "mermaid", feed=[record]).stdout.splitlines()]
    assert [line for line in lines if not line.startswith("style")] == [
        "flowchart TD",
        'subgraph g0 ["m"]',
        's0_0["0  kept<br>#34;#93; --#62; #60;b#62;#36;#36;x#36;#36; #35;1#59; #37;#37;"]',
        's0_1["1  dropped<br>#100;irection LR"]',
        "s0_0 --> s0_1",
        "end",
    ]


def test_escapes_stay_text_in_graphs_and_failures():
    record = {**FILTERED, "steps": [HOSTILE] * 4, "step_failures": [HOSTILE], "filtered": [HOSTILE] * 2}
    for language in ("text", "dot", "mermaid"):
        shown = on_a_terminal("show", "--format", language, feed=[record], COLUMNS="200")
        assert not any(control in shown for control in ("\x1b]", "\x07", "\x9b"))
