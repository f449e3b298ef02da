"""Records for the tests of `report`, and ways to read its page without a browser."""

import html
import json
import re

from tests.support.helpers import data_file, read_jsonl, run

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><b>bold</b> <!-- $\\href{javascript:1}{link}$"


def solution(name, label, scores, values, **fields):
    steps = [f"Step {index} of {name}: $x^{index}$." for index in range(len(scores))]
    known = {"id": name, "problem": f"The problem of {name}", "steps": steps, "label": label}
    return known | {"step_scores": scores, "step_values": values, **fields}


# By step_scores: one error found, two missed, one false alarm and two sound solutions passed, so F1 is 4/9.
SOLUTIONS = [
    solution("found", 1, [0.9, 0.1], [1, 0], step_scores_explanations=[None, "a sign is lost"]),
    solution("unseen", 1, [0.9, 0.9], [1, 0]),
    solution("early", 1, [0.1, 0.9], [0, 0]),
    solution("alarm", -1, [0.9, 0.2], [1, 1]),
    solution("sound", -1, [0.9, 0.8, 0.7], [1, 1, 1], parents=[[], [], [0, 1]], kept=[0, 1]),
    solution("markup", -1, [0.9], [1], steps=[MARKUP], problem=MARKUP),
]


def scored_processbench():
    """ProcessBench's solutions that have Qwen2.5-Math-PRM-7B's published scores."""
    import pprmctl

    texts = {row["id"]: row for row in pprmctl.data([str(path) for path in data_file("processbench").glob("*.json")])}
    return [
        texts[row["id"]] | row for row in read_jsonl(data_file("prm-scores/qwen-prm-7b.jsonl")) if row["id"] in texts
    ]


def long_traces():
    """The 100 long traces, with all their thinking as steps."""
    return run("data", *sorted(data_file("long-reasoning").glob("*.gz")), "--steps-from", "all").records


def report(folder, *arguments, **options):
    run("report", *arguments, "-o", "page.html", cwd=folder, **options)
    return (folder / "page.html").read_text(encoding="utf-8")


def page_data(page):
    return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', page, re.DOTALL)[1])


def entries(page):
    return [entry for problem in page_data(page)["problems"] for entry in problem["entries"]]


def visible_text(page):
    return " ".join(html.unescape(re.sub(r"<(script|style).*?</\1>|<[^>]*>", " ", page, flags=re.DOTALL)).split())
