import os
import pty

from tests.helpers import as_lines, run, start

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
