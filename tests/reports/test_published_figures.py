"""The published figures stand beside a run on the whole of ProcessBench, and beside no other."""

import re
from statistics import fmean

import pytest

import pprmctl
from pprmctl.reports.published_figures import PUBLISHED
from tests.support.helpers import run

COUNTS = {"gsm8k": (207, 193), "math": (594, 406), "olympiadbench": (661, 339), "omnimath": (759, 241)}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The result of a signal that finds every error and passes half of the sound solutions."""
    solutions = [
        {"id": f"{name}-{n}", "label": 0 if n < wrong else -1, "step_scores": [float(n >= wrong + sound / 2)]}
        for name, (wrong, sound) in COUNTS.items()
        for n in range(wrong + sound)
    ]
    page = tmp_path_factory.mktemp("whole") / "out.md"
    return pprmctl.eval_processbench(solutions, output=page), page.read_text()


def test_a_run_on_the_whole_benchmark_is_ranked_among_the_published_ones(whole):
    result, printed = whole
    ranked = r"71\.5 \|\n\| this run{} \| 66\.4 \| 66\.7 \| 66\.5 \| 66\.5 \| 66\.5 \|\n\| GPT-4o"
    assert re.search(ranked.format(""), printed) and "arXiv 2412.06559" in printed
    compared = {"runs": [result | {"name": "a"}], "comparisons": []}
    assert re.search(ranked.format(": a"), run("eval", "seeds", "--markdown", feed=[compared, compared]).stdout)


def test_no_other_run_gets_them(whole, tmp_path):
    result, subsets = whole[0], whole[0]["subsets"]
    for other in (
        {"reduced": ["3 skipped"]},
        {"subsets": {"gsm8k": subsets["gsm8k"]}},
        {"subsets": subsets | {"mine": subsets["math"]}},
        {"subsets": subsets | {"math": subsets["omnimath"]}},
    ):
        for results in ([result | other], [result | other] * 2):
            pprmctl.eval_seeds(results, output=tmp_path / "out.md")
            assert "Qwen" not in (tmp_path / "out.md").read_text()


def test_each_published_mean_is_that_of_its_subsets():
    assert [name for name, (*subsets, mean) in PUBLISHED.items() if abs(fmean(subsets) - mean) > 0.1] == []


def test_a_page_has_them_too_and_a_paper_s_note(whole, tmp_path):
    pprmctl.eval_seeds([whole[0]], paper="table-1", output=tmp_path / "out.html")
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    assert "Qwen2.5-Math-PRM-72B" in page and "Not comparable with the PPRM paper" in page
