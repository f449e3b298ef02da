"""The report's page in a real browser. `make test-browser` runs these."""

import contextlib
import json
import re
import shutil
from collections import Counter

import pytest

from tests.support.agent_runs import RUN, with_observation
from tests.support.browsing import chromium, opened
from tests.support.helpers import data_file, read_jsonl, run, write_jsonl
from tests.support.report_data import MARKUP, SOLUTIONS, long_traces, scored_processbench, solution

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
        tab.select_option("#show", "misses")
        tab.select_option("#signal", "step_scores")
        for kind, names in {"misses": ["unseen", "early"], "alarms": ["alarm"]}.items():
            tab.select_option("#show", kind)
            assert listed(tab) == names
        tab.select_option("#signal", "step_values")
        assert listed(tab) == []
        tab.select_option("#show", "disagreements")
        tab.select_option("#against", "step_scores")
        assert listed(tab) == ["unseen", "alarm"]
        tab.fill("#search", "1 OF alarm")
        assert listed(tab) == ["alarm"] and tab.inner_text("#count") == "1 of 6 match."


def test_errors_reasons_formulas_and_the_graph_are_shown(browser, page):
    with opened(browser, page) as tab:
        wrong = tab.locator("article").first.locator("li.step").nth(1)
        for words in ("the labelled first error", "first error by rollouts, reward model", "a sign is lost", "✗ 0.10"):
            assert words in wrong.inner_text()
        assert wrong.locator("math msup").count() == 1
        graph = tab.locator("svg.graph")
        assert (graph.locator("path").count(), graph.locator("g.dropped").all_text_contents()) == (2, ["2"])


def test_markup_is_shown_as_text(browser, page):
    with opened(browser, page) as tab:
        card = tab.locator("article").last
        assert MARKUP.partition(" $")[0] in card.locator("li.step").inner_text()
        assert card.locator(".text").locator("img, b, a, [href]").count() == 0 and tab.title() == "pprmctl report"


def test_a_formula_holds_only_mathml(browser, tmp_path):
    step = r"$\text{a \textbf{b} c} < \boxed{1}$"
    with opened(browser, page_of(tmp_path, [{"problem": "p", "steps": [step]}])) as tab:
        assert tab.locator("article math menclose").count() == 1
        assert tab.locator("article .text").locator("a, b, [href]").count() == 0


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
        assert tab.input_value("#show") == "misses"
        for number in (2, 3):
            tab.press("#next", "Enter")
            tab.wait_for_url(f"**page={number}")
            assert f"Page {number} of" in tab.inner_text("#pages")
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


def steps_in_view(tab):
    return [int(each) for each in tab.locator("article").first.locator(".number").all_inner_texts()]


def test_a_view_survives_a_reload_and_back(browser, page):
    with opened(browser, page) as tab:
        tab.select_option("#show", "misses")
        tab.select_option("#signal", "step_scores")
        tab.type("#search", "unse")
        assert tab.url.endswith("#solutions&search=unse&show=misses&signal=step_scores")
        tab.reload()
        assert (listed(tab), tab.input_value("#search"), tab.input_value("#show")) == (["unseen"], "unse", "misses")
        tab.go_back()  # all that was typed is one step
        assert (listed(tab), tab.input_value("#search")) == (["unseen", "early"], "")
        tab.go_back()
        assert (listed(tab), tab.input_value("#signal")) == (["early"], "step_values")
        tab.go_back()
        assert (len(listed(tab)), tab.input_value("#show")) == (6, "all")
        tab.go_forward()
        assert listed(tab) == ["early"]


def test_a_solution_has_an_address_and_back_returns_to_its_place_in_the_list(browser, tmp_path):
    many = [solution(f"a&b #{index % 40}", -1, [0.9] * 3, [1] * 3, problem=f"p{index}") for index in range(45)]
    with opened(browser, page_of(tmp_path, many)) as tab:
        tab.click("#next")
        tab.get_by_role("link", name="a&b #35").scroll_into_view_if_needed()
        place = tab.evaluate("scrollY")
        tab.get_by_role("link", name="a&b #35").click()
        tab.wait_for_url("**solution=*")
        assert listed(tab) == ["a&b #35"]
        tab.go_back()
        tab.wait_for_function("place => scrollY === place", arg=place)
        assert len(listed(tab)) == 20 and "Page 2 of 3" in tab.inner_text("#pages")
        tab.click("#next")
        tab.wait_for_url("**page=3")
        address = tab.locator("article h3 a").last.get_attribute("href")  # the second solution with its id
        tab.goto("about:blank")
        tab.goto((tmp_path / "page.html").as_uri() + address)
        assert tab.locator("article .problem").all_inner_texts() == ["p44"]
        tab.evaluate("location.hash = 'solutions&solution=gone&show=__proto__&page=-3'")
        tab.get_by_text("no solution of that name").wait_for()


@pytest.fixture(scope="module")
def long_page(tmp_path_factory):
    scores = [0.1 if step == 60 else 0.9 for step in range(100)]
    return page_of(tmp_path_factory.mktemp("long"), [solution("long", None, scores, None)])


def test_a_long_solution_is_folded_around_its_flagged_step(browser, long_page):
    with opened(browser, long_page) as tab:
        assert steps_in_view(tab) == [59, 60, 61, 99]
        tab.get_by_text("↓ Next 5").click()
        assert steps_in_view(tab) == [*range(59, 67), 99]
        strip = tab.locator(".strip svg")
        strip.click(position={"x": strip.bounding_box()["width"] * 0.205, "y": 5})
        assert steps_in_view(tab)[:3] == [19, 20, 21] and tab.evaluate("document.activeElement.dataset.step") == "20"
        tab.get_by_text("Show steps 0 to 18").click()
        assert steps_in_view(tab)[:22] == list(range(22))


def test_a_step_has_an_address(browser, long_page):
    with opened(browser, long_page) as tab:
        tab.evaluate("location.hash = 'solutions&solution=long&step=30'")
        tab.reload()
        assert steps_in_view(tab)[:3] == [29, 30, 31]
        assert 0 < tab.locator("li[data-step='30']").bounding_box()["y"] < tab.viewport_size["height"]


def test_search_unfolds_and_marks_its_hits_even_in_a_formula(browser, long_page):
    with opened(browser, long_page) as tab:
        for words, step in (("STEP 33 ", 33), ("long: $x^77", 77)):
            tab.fill("#search", words)
            [hit] = tab.locator(f"li[data-step='{step}'] mark").all_inner_texts()
            assert hit.lower() == words.strip().lower() and tab.locator("mark").count() == 1


def test_search_covers_reasons_ids_and_models(browser, tmp_path):
    fields = {
        "a sign is lost": {"step_scores_explanations": ["Here a sign is lost."]},
        "a judge's words": {"step_verdicts": [0], "judged_label": 0, "judge_replies": ["In a judge's words"]},
        "too risky": {"kept": [], "drop_reasons": ["it is too risky"]},
        "problem-17": {"problem_id": "problem-17"},
        "org/writer": {"generator": "org/writer"},
        "org/rater": {"sources": {"step_scores": "score org/rater qwen vllm"}},
    }
    records = [solution(f"s{index}", None, [0.9], None, **own) for index, own in enumerate(fields.values())]
    with opened(browser, page_of(tmp_path, records)) as tab:
        for index, words in enumerate(fields):
            tab.fill("#search", words)
            assert (listed(tab), tab.locator("mark:visible").all_inner_texts()) == ([f"s{index}"], [words])


def test_the_list_narrows_to_failed_checks_and_to_dropped_steps_with_their_reasons(browser, tmp_path):
    sums = [{"id": str(result), "problem": f"p{result}", "steps": [f"2 + 3 = {result}", "Done."]} for result in (5, 6)]
    checked = run("verify", feed=sums).records
    labelled = [
        checked[1] | {"id": f"c{index}", "problem": f"q{index}", "problem_id": index, "label": 0} for index in range(9)
    ]
    run("calibrate", "--alpha", 0.2, "-o", "calibration.json", feed=labelled, cwd=tmp_path)
    filtered = run("filter", "--no-guarantee", "--calibration", "calibration.json", feed=checked, cwd=tmp_path).records
    with opened(browser, page_of(tmp_path, filtered)) as tab:
        for kind in ("failed", "dropped"):
            tab.select_option("#show", kind)
            assert listed(tab) == ["6"]
        assert tab.locator(".drop").all_inner_texts() == [
            "Dropped by the filter, which goes by the checks: its value is 0, which is never kept.",
            "Dropped by the filter, which goes by the checks: it needs step 0, which was dropped.",
        ]


def test_an_evaluation_s_page_opens_on_its_own_mistakes(browser, tmp_path):
    run("eval", "processbench", "--signal", "step_scores", "-o", "f1.html", feed=SOLUTIONS, cwd=tmp_path)
    with opened(browser, tmp_path / "f1.html") as tab:
        assert listed(tab) == ["unseen", "early", "alarm"]
        tab.select_option("#show", "alarms")
        assert (listed(tab), tab.input_value("#signal")) == (["alarm"], "step_scores")


def test_corrections_survive_a_reload_go_through_label_and_come_back_into_a_page(browser, tmp_path):
    scores = {"sure": [0.99, 0.01, 0.5], "unsure": [0.5, 0.5, 0.5], "fair": [0.9, 0.3, 0.8]}
    rated = [solution(name, None, own, None, correct=False) for name, own in scores.items()]
    write_jsonl(tmp_path / "rated.jsonl", rated)
    with opened(browser, page_of(tmp_path, run("label", feed=rated).records)) as tab:
        tab.select_option("#order", "unsure")
        assert listed(tab) == ["unsure", "fair", "sure"]
        tab.get_by_label("Mark step 2 as the first wrong step").first.click()
        for key in ("j", "ArrowUp", "x", "j", "x", "u", "n"):
            tab.keyboard.press(key)
        tab.reload()
        assert tab.locator("[aria-pressed=true]").count() == 3 and tab.locator(".yours:visible").count() == 2
        with tab.expect_download() as download:
            tab.get_by_text("Download corrections").click()
        download.value.save_as(tmp_path / download.value.suggested_filename)
        marks = {"sure": -1, "unsure": 2, "fair": 0}
        assert {row["id"]: row["label"] for row in read_jsonl(tmp_path / "corrections.jsonl")} == marks
        corrected = run("label", "--corrections", "corrections.jsonl", "rated.jsonl", cwd=tmp_path).records
        assert {each["id"]: each["first_error"] for each in corrected} == marks
        page_of(tmp_path, corrected)
        tab.reload()
        facts = dict(zip(listed(tab), tab.locator(".facts").all_inner_texts(), strict=True))
        assert "labelled wrong at step 2" in facts["unsure"] and "labelled sound" in facts["sure"]
        tab.once("dialog", lambda dialog: dialog.accept())
        tab.get_by_text("Clear marks").click()
        tab.reload()
        assert tab.locator("[aria-pressed=true]").count() == 0 and tab.locator("#corrections").is_hidden()


def test_marks_belong_to_one_page(browser, page, tmp_path):
    copy = shutil.copy(page, tmp_path / "random.html")
    with contextlib.closing(browser.new_page(offline=True)) as tab:
        tab.goto(page.as_uri())
        tab.get_by_label("Mark that there is no wrong step").first.click()
        for path, marks in ((copy, 0), (page, 1)):
            tab.goto(path.as_uri())
            assert tab.locator("[aria-pressed=true]").count() == marks


def test_a_solution_whose_id_is_not_its_own_cannot_be_marked(browser, tmp_path):
    twins = [solution("twin", None, [0.9], None, problem=name) for name in ("p", "q")]
    with opened(browser, page_of(tmp_path, twins)) as tab:
        assert tab.locator(".marker").count() == 0 and "has the same id" in tab.locator("article").first.inner_text()


def test_code_keeps_its_indentation_on_a_phone(browser, tmp_path):
    code = "def f():\n    return " + " + ".join(["a_long_name"] * 12)
    records = [{"problem": "p", "steps": [code], "task": "code"}, {"problem": "q", "steps": [f"```\n{code}\n```"]}]
    with opened(browser, page_of(tmp_path, records), viewport={"width": 375, "height": 800}) as tab:
        widths = tab.locator(".step .code").evaluate_all("all => all.map(each => each.scrollWidth)")
        assert len(widths) == 2 and min(widths) > 375 >= tab.evaluate("document.documentElement.scrollWidth")


@pytest.mark.parametrize(
    "name", ["gsm8k/example_model_solutions.jsonl", "processbench/gsm8k.json", "processbench/math.json"]
)
def test_every_letter_and_digit_of_the_real_solutions_is_on_the_page(browser, tmp_path, name):
    run("report", data_file(name), "--max-records", 6000, "-o", tmp_path / "page.html")
    with opened(browser, tmp_path / "page.html") as tab:
        steps = tab.evaluate(
            "entries.flatMap(e => e.steps.map(s => [s, stepText(s, e.problem).textContent.normalize('NFKD')]))"
        )
    assert len(steps) > 2000
    for written, shown in steps:
        words = re.sub(r"\\begin\{array\}\{.*?\}|\\(begin|end)\{.*?\}|\\[a-zA-Z]+|\\[^%]", "", written)
        assert not Counter(re.findall("[A-Za-z0-9%]", words)) - Counter(shown), written


def test_the_long_traces_fold_to_a_few_screens_each(browser, tmp_path):
    with opened(browser, page_of(tmp_path, long_traces())) as tab:
        heights = []
        for page in range(1, 6):
            tab.evaluate("page => { location.hash = `solutions&page=${page}` }", page)
            tab.get_by_text(f"Page {page} of 5").wait_for()
            heights += tab.locator("article").evaluate_all("all => all.map(each => each.offsetHeight)")
        assert len(heights) == 100 and max(heights) < 5 * tab.viewport_size["height"]
