"""Typesetting never changes a text: a formula keeps all its characters, or stays as it was written."""

import re
import unicodedata
from collections import Counter
from html.parser import HTMLParser

import pytest

import pprmctl
from pprmctl.reports.page.typesetting import SPANS, typeset
from tests.support.helpers import data_file


def test_formulas_become_mathml_and_prices_code_and_faulty_ones_do_not():
    found = typeset([r"So $x^2$ and \[ a \pmod{3} \] cost $5 and $6.", r"```$y$``` $\nonsense$ \(\text{a<b}\)"])
    assert list(found) == ["$x^2$", r"\[ a \pmod{3} \]", r"\(\text{a<b}\)"]
    square, displayed, text = found.values()
    assert "<msup>" in square and 'display="block"' in displayed and "display" not in square and "a&lt;b" in text


def test_a_macro_with_parameters_is_not_expanded():
    assert list(typeset([r"$\newcommand{\a}[1]{#1#1}\a{x}$ $\def\a{\a\a}\a$ $\#1$"])) == [r"$\#1$"]


@pytest.mark.parametrize(
    "text",
    [
        "He pays $0.25*5=$<<0.25*5=1.25>>1.25",
        "It costs $20=$ twenty",
        "$4 each and she used four, so $x$",
        r"\(2 1/2\)",
        r"\boxed{12 red apples}",
        r"\(x = ~5\)",
        r"\(S = {1, 2}\)",
        r"\(1\phantom{0}\)",
        r"\(\color{white}x\)",
    ],
)
def test_what_typesetting_would_change_stays_as_written(text):
    assert set(typeset([text])) <= {"$x$"}


@pytest.mark.parametrize("text", [r"\(20% \cdot 50 = 10\)", r"\(20\% \cdot 50 = 10\)"])
def test_a_percent_sign_begins_no_comment(text):
    assert seen(typeset([text])[text]) == "20%⋅50=10"


def typed(formula):
    """The characters that a reader expects to see. It reads token by token, unlike the guard in `typeset`."""
    tokens = iter(re.findall(r"\\[a-zA-Z]+|\\.|[^\s$]", formula, re.DOTALL))

    def group():
        return "".join(iter(tokens.__next__, "}"))

    before, in_a_root = "", False
    for token in tokens:
        if token in (r"\begin", r"\end") and group() == "{array" and token == r"\begin":
            group()
        elif (token, before) == ("[", r"\sqrt") or (token == "]" and in_a_root):
            in_a_root = token == "["
        elif token in (r"\%", r"\$", r"\&", r"\#"):
            yield token[1]
        elif token[0] not in "\\{}^_&" and (token, before) not in ((".", r"\left"), (".", r"\right")):
            yield token
        before = token


def seen(mathml):
    parser, parts = HTMLParser(), []
    parser.handle_data = parts.append
    parser.feed(mathml)
    shown = unicodedata.normalize("NFKD", "".join(parts))
    return shown.replace("\N{MINUS SIGN}", "-").replace("\N{ASTERISK OPERATOR}", "*").replace("\N{PRIME}", "'")


def texts_of(*files):
    return [
        text for each in pprmctl.data([data_file(name) for name in files]) for text in (each["problem"], *each["steps"])
    ]


def test_no_character_of_processbench_is_lost_and_nearly_all_its_formulas_are_set():
    texts = texts_of("processbench/gsm8k.json", "processbench/math.json")
    found = typeset(texts)
    for formula, mathml in found.items():
        assert "mphantom" not in mathml, formula
        assert not Counter(unicodedata.normalize("NFKD", "".join(typed(formula)))) - Counter(seen(mathml)), formula
    assert len(found) > 0.98 * len({span[0] for text in texts for span in re.finditer(SPANS, text)}) > 15_000


def test_the_tutorial_s_file_has_only_prices_and_so_is_shown_as_written():
    texts = texts_of("gsm8k/example_model_solutions.jsonl")
    assert sum(text.count("$") > 1 for text in texts) > 1000
    assert typeset(texts) == {}
