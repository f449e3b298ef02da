"""The report's page in a real browser. `make test-browser` runs these."""

import json

import pytest

from tests.support.agent_runs import RUN, with_observation
from tests.support.browsing import chromium, opened
from tests.support.helpers import run
from tests.support.report_data import MARKUP, SOLUTIONS, scored_processbench

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def page_of(folder, records):
    run("report", "-o", folder / "page.html", feed=records)
    return folder / "page.html"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return page_of(tmp_path_factory.mktemp("report"), SOLUTIONS)


def listed(tab):
    return tab.locator("article h3").all_inner_texts()


def test_the_filters_and_the_search_work(browser, page):
    with opened(browser, page) as tab:
        assert len(listed(tab)) == 6
        tab.select_option("#signal", "step_scores")
        for kind, names in {"misses": ["unseen", "early"], "alarms": ["alarm"]}.items():
            tab.select_option("#kind", kind)
            assert listed(tab) == names
        tab.select_option("#signal", "step_values")
        assert listed(tab) == []
        tab.select_option("#kind", "disagreements")
        tab.select_option("#other", "step_scores")
        assert listed(tab) == ["unseen", "alarm"]
        tab.fill("#search", "1 OF alarm")
        assert listed(tab) == ["alarm"] and tab.inner_text("#count") == "1 of 6 match."


def test_errors_reasons_formulas_and_the_graph_are_shown(browser, page):
    with opened(browser, page) as tab:
        wrong = tab.locator("article").first.locator("li.step").nth(1)
        for words in ("the labelled first error", "first error by values, scores", "a sign is lost", "✗ 0.10"):
            assert words in wrong.inner_text()
        assert wrong.locator("math msup").count() == 1
        graph = tab.locator("svg.graph")
        assert (graph.locator("path").count(), graph.locator("g.dropped").all_text_contents()) == (2, ["2"])


def test_markup_is_shown_as_text(browser, page):
    with opened(browser, page) as tab:
        card = tab.locator("article").last
        assert MARKUP.partition(" $")[0] in card.locator("li.step").inner_text()
        assert card.locator("img, b, a, [href]").count() == 0 and tab.title() == "pprmctl report"


def test_a_formula_holds_only_mathml(browser, tmp_path):
    step = r"$\eqref{x} \text{a \textbf{b} c} < \boxed{1}$"
    with opened(browser, page_of(tmp_path, [{"problem": "p", "steps": [step]}])) as tab:
        assert tab.locator("article math menclose").count() == 1
        assert tab.locator("article").locator("a, b, [href]").count() == 0


def test_a_rollout_s_tree_shows_a_shared_step_once(browser, tmp_path):
    forked = [{"problem": "p", "steps": ["Start.", end], "step_values": [0.5, 0]} for end in ("Left.", "Right.")]
    with opened(browser, page_of(tmp_path, forked)) as tab:
        tab.get_by_text("The tree of this problem").first.press("Enter")
        tab.wait_for_selector("ul.tree")
        assert tab.locator("ul.tree .text").all_inner_texts() == ["Start.", "Left.", "Right."]


@pytest.mark.parametrize(("width", "scheme"), [(375, "dark"), (1280, "light")])
def test_real_results_fit_the_screen_and_work_by_keyboard(browser, tmp_path, width, scheme):
    path = page_of(tmp_path, scored_processbench())
    with opened(browser, path, viewport={"width": width, "height": 800}, color_scheme=scheme) as tab:
        tab.focus("#search")
        tab.keyboard.press("Tab")
        tab.keyboard.press("ArrowDown")
        assert tab.input_value("#kind") == "misses"
        for number in (2, 3):
            tab.press("#next", "Enter")
            assert tab.inner_text("#page").startswith(f"Page {number} of")
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
        red = tab.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
        assert (red < 128) == (scheme == "dark")


def test_a_run_s_calls_are_laid_out_and_its_long_results_are_folded(browser, tmp_path):
    long = json.dumps({"orders": ["<b>seven</b>"] * 60})
    exact = '{"id": 12345678901234567890, "price": 1.10}' + " " * 60
    runs = [with_observation(RUN, 0, text) for text in (long, exact)]
    with opened(browser, page_of(tmp_path, runs)) as tab:
        first = tab.locator("li.step").first
        assert first.locator(".call").locator("b, dt, dd").all_inner_texts() == ["find", "order", "7"]
        assert first.inner_text().count("seven") < 10
        first.locator(".observation summary").press("Enter")
        first.locator(".observation details .text").wait_for()
        assert json.loads(first.locator(".observation .text").inner_text()) == json.loads(long)
        assert tab.locator("article").last.locator(".observation .text").first.text_content() == exact
