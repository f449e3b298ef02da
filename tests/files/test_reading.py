import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pprmctl.errors import PprmctlError
from pprmctl.files.formats import read_values
from pprmctl.files.names import with_canonical_names
from pprmctl.records.fields import KNOWN
from pprmctl.records.signals import first_error, step_labels
from pprmctl.tasks.solutions import read_records
from tests.support.helpers import as_lines, data_file, write_jsonl

CLEAN = [
    {"id": "a", "problem": 'What is 1, "plus"\n2 é?', "answer": "3", "steps": ["1+2", "3"], "label": -1},
    {"id": "b", "problem": "Halve 1; why?", "answer": "0.5", "steps": ["1/2", "0.2"], "label": 1},
]
HEADINGS = b"ID,Problem,ANSWER,Steps,Label"


def _csv(delimiter, lists=json.dumps):
    text = io.StringIO()
    writer = csv.DictWriter(text, CLEAN[0], delimiter=delimiter)
    writer.writeheader()
    writer.writerows({**record, "steps": lists(record["steps"])} for record in CLEAN)
    return text.getvalue().encode()


def _parquet():
    import pyarrow
    import pyarrow.parquet

    sink = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(CLEAN), sink)
    return sink.getvalue()


SAVED = {
    "no final newline": lambda: as_lines(CLEAN).strip().encode(),
    "byte-order mark": lambda: as_lines(CLEAN).encode("utf-8-sig"),
    "two files with marks, joined": lambda: b"".join(as_lines([record]).encode("utf-8-sig") for record in CLEAN),
    "UTF-16": lambda: as_lines(CLEAN).encode("utf-16"),
    "CRLF and blank lines": lambda: ("\n" + as_lines(CLEAN)).replace("\n", "\r\n\r\n").encode(),
    "array": lambda: json.dumps(CLEAN).encode(),
    "indented array": lambda: json.dumps(CLEAN, indent=2).encode(),
    "indented objects": lambda: "\n".join(json.dumps(record, indent=2) for record in CLEAN).encode(),
    "gzip": lambda: gzip.compress(as_lines(CLEAN).encode()),
    "numeric answers": lambda: as_lines({**r, "answer": float(r["answer"])} for r in CLEAN).encode(),
    "steps as one string": lambda: as_lines({**r, "steps": "\n\n".join(r["steps"])} for r in CLEAN).encode(),
    "CSV": lambda: _csv(","),
    "CSV with semicolons": lambda: _csv(";"),
    "TSV from pandas": lambda: _csv("\t", repr),
    "CSV of NumPy arrays": lambda: _csv(",", lambda steps: repr(steps).replace(", ", "\n ")),
    "CSV under a title": lambda: b"Report, March;;\n# Exported today\n;;\n" + _csv(";"),
    "CSV with Excel's separator line": lambda: b"sep=;\r\n" + _csv(";"),
    "CSV with headings in capitals": lambda: _csv(",").replace(",".join(CLEAN[0]).encode(), HEADINGS),
    "keys in capitals": lambda: as_lines({key.upper(): r[key] for key in r} for r in CLEAN).encode(),
    "steps as JSON in a string": lambda: as_lines({**r, "steps": json.dumps(r["steps"])} for r in CLEAN).encode(),
    "objects wrapped after a comma": lambda: as_lines(CLEAN).replace(', "answer"', ',\n "answer"').encode(),
    "Parquet": _parquet,
    "gzipped Parquet": lambda: gzip.compress(_parquet()),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, form):
    (tmp_path / "saved").write_bytes(SAVED[form]())
    assert list(read_records(tmp_path / "saved")) == list(read_records(write_jsonl(tmp_path / "clean", CLEAN)))


@given(
    st.lists(st.dictionaries(st.text(), st.text() | st.integers() | st.lists(st.text()), min_size=1), min_size=1),
    st.sampled_from([None, 1]),
)
def test_any_objects_survive_both_json_forms(objects, indent):
    for text in (json.dumps(objects, indent=indent, ensure_ascii=False), as_lines(objects)):
        assert [value for _, value in read_values(io.BufferedReader(io.BytesIO(text.encode())), "f")] == objects


def test_line_numbers_hold_across_a_long_array():
    text = json.dumps([{"text": "x" * 999} for _ in range(300)], indent=1)
    assert [line for line, _ in read_values(io.BufferedReader(io.BytesIO(text.encode())), "f")] == list(
        range(2, 900, 3)
    )


@pytest.fixture
def read(tmp_path):
    def reader(content):
        text = content if isinstance(content, bytes | str) else as_lines(content)
        (tmp_path / "in.jsonl").write_bytes(text if isinstance(text, bytes) else text.encode())
        return list(read_records(tmp_path / "in.jsonl"))

    return reader


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"problem": "p"}\n{"problem": ', r"in\.jsonl:2: not JSON"),
        ('[\n{"problem": "p"},\n{"problem"', r"in\.jsonl:3: not JSON.*cut short"),
        ('[{"problem": "p"}', "cut short"),
        ('{"problem": "p"}\n7\n', "2: expected a JSON object"),
        ('{"problem": "caf\xe9"}'.encode("latin-1"), "not UTF-8"),
        ('{"problem": "\\ud83d"}', "surrogate"),
        ('{"a":' * 5000, "nests more than 100"),
        (gzip.compress(b'{"problem": "p"}\n' * 99, mtime=0)[:-9], "cut short"),
        ([{"steps": ["a", 2]}], r"field `steps`\[1\] is 2"),
        ([{"steps": ["a"], "step_scores": [1.5]}], r"`step_scores`\[0\] is 1.5.*less than or equal to 1"),
        ([{"steps": ["a"], "step_scores": [1, 1]}], "2 values for 1 steps"),
        ([{"steps": ["a"], "label": 1}], "`label` is 1 with 1 steps"),
        ([{"steps": ["a"], "label": True}], "not true or false"),
        ("problem;answer\nHalve 5;2,5\n", "2: the answer 2,5 may have a decimal comma"),
        ("problem,answer\n1,2,3\n", "2: 3 cells under 2 headings"),
        ("Problem;Answer\nHalve 2469;1.234,5\n", "2: the answer 1.234,5 may have a decimal comma"),
        ("problem,answer\nHalve 1,02-Jan\n", "2: the answer 02-Jan looks like a fraction"),
        ("Report\n\nproblem,answer\nHalve 1", "4: 1 cells under 2 headings; is the row cut short"),
        ("problem,answer,answer\np,1,2\n", "1: two columns have the same heading"),
        ('problem,steps\np,"[""a"", ""b"\n', "2: field `steps` opens as a list.*cut short"),
        ("problem,steps\np,['a' ... 'z']\n", "2: field `steps` opens as a list"),
        ([{"problem": "p", "Answer": "1", "ANSWER": "2"}], "both spell `answer`"),
        ([{"problem": {"0": "p", "1": "q"}}], "orient='records'"),
        ([{"data": [{"question": "p"}]}], "the records are inside `data`"),
        ('[\n{"problem": "p"},\n{problem: "q", "answer": "1"},\n{"problem": "r"}]', "3: not JSON.*mend that line"),
        ('{"problem": "p"}\n'.encode("utf-16-le"), "1: the text is not UTF-8"),
        (b"PK\x03\x04", "save it as CSV"),
    ],
)
def test_bad_input_is_named_with_its_line(read, content, message):
    with pytest.raises(PprmctlError, match=message):
        read(content)


def test_nan_is_null_and_large_numbers_stay_exact(read):
    first, second = read(
        '{"problem": "p", "answer": NaN}\n{"problem": "q", "answer": 123456789012345678901234567890}\n'
    )
    assert (first["answer"], second["answer"]) == (None, "123456789012345678901234567890")
    assert read("problem, answer\np, NaN\n")[0]["answer"] is None


@pytest.mark.parametrize("form", ["{}\n", "[{}]"])
def test_large_numbers_and_nan_are_read_alike_at_any_depth(read, form):
    [record] = read(form.format(json.dumps({"problem": "NaN?", "more": {"values": [10**30 + 1, float("-inf")]}})))
    assert (record["problem"], record["more"]) == ("NaN?", {"values": [10**30 + 1, None]})


@pytest.mark.parametrize("form", ["{}", "[{}]"])
@pytest.mark.parametrize("field", ['"answer": 1e999', '"step_scores": [-2E+400]'])
def test_a_number_too_large_for_a_float_is_refused(read, form, field):
    with pytest.raises(PprmctlError, match="finite number"):
        read(form.format(f'{{"problem": "1e999", "steps": ["a"], {field}}}'))


@pytest.mark.parametrize(
    "spell", [str.upper, lambda name: name.replace("_", " ").title(), lambda name: name.title().replace("_", "")]
)
def test_every_known_field_is_found_in_another_spelling(spell):
    assert with_canonical_names({spell(name): name for name in KNOWN}) == {name: name for name in KNOWN}


def test_our_own_spelling_wins_and_other_fields_keep_theirs(read):
    row = {"id": "a", "_id": 7, "problem": "p", "Answer": "long", "answer": "1", "Level": 2}
    assert read([row]) == [row]
    assert read([{"Question": "p", "Gold Answer": 2.0}])[0]["answer"] == "2"


def test_lists_in_cells_are_read_as_python_prints_them_and_other_brackets_stay_text(read):
    listed, bracketed = read("problem,steps,Step Scores\np,\"['a', 'b']\",[0.5 0.25]\nq,\"[1, 2]\",\n")
    assert (listed["step_scores"], bracketed["steps"]) == ([0.5, 0.25], ["[1, 2]"])


def test_a_short_signal_is_padded(read):
    assert read([{"steps": ["a", "b"], "step_values": [0.5]}])[0]["step_values"] == [0.5, None]


def test_ids_come_from_content_and_stay_distinct(read):
    same, other = {"problem": "p", "steps": ["a"]}, {"problem": "q", "steps": ["a"]}
    records = read([same, other, same, {"problem": "p"}])
    assert len({record["id"] for record in records}) == 4
    assert records[0]["problem_id"] == records[2]["problem_id"] == records[3]["id"] != records[1]["problem_id"]
    assert read([other])[0]["id"] == records[1]["id"]
    assert read(records) == records


def test_a_model_s_answer_is_never_taken_for_the_gold_one(read):
    solution, problem = read(
        [{"problem": "p", "steps": ["7"], "final_answer": "7"}, {"Question": "p", "final_answer": 7}]
    )
    assert ("answer" not in solution, problem["answer"], problem["problem"]) == (True, "7", "p")


def test_either_form_of_label_implies_the_other():
    assert step_labels({"steps": list("abc"), "label": 1}) == [1, 0, None]
    assert step_labels({"steps": list("ab"), "label": -1}) == [1, 1]
    assert [first_error({"step_labels": labels}) for labels in ([1, 0, 0], [1, 1], [1, None])] == [1, -1, None]


def _rated(*candidates, chosen=None, human=None):
    completions = [{"text": text, "rating": rating} for text, rating in candidates]
    return {"completions": completions, "chosen_completion": chosen, "human_completion": human and {"text": human}}


PRM800K_STEPS = [_rated(("a", 0), chosen=0), _rated(("x", -1), human="b"), _rated(("c", -1), ("y", 1))]
LAYOUTS = [
    ({"question": "q", "answer": "1+1=<<1+1=2>>2\n#### 1,002"}, {"problem": "q", "answer": "1,002"}),
    ({"problem": "q", "solution": r"So $\boxed{\frac{1}{2}}$."}, {"answer": r"\frac{1}{2}"}),
    ({"Body": "Ann has 2", "Question": "How many?", "Answer": 2.0}, {"problem": "Ann has 2. How many?", "answer": "2"}),
    ({"question": "q", "choices": ["x", "y"], "answer": 1}, {"problem": "q\n(A) x\n(B) y", "answer": "B"}),
    ({"question": "q", "options": "A) x B) y", "Answer": "A"}, {"problem": "q\nA) x B) y", "answer": "A"}),
    ({"question": "q", "context": "c", "final_answer": ["$6$,$8$"]}, {"problem": "c\n\nq", "answer": "6,8"}),
    ({"prompt": "q", "completions": ["a", "b"], "labels": [True, False]}, {"steps": ["a", "b"], "step_labels": [1, 0]}),
    ({"prompt": "q", "completion": "a", "label": False}, {"problem": "q", "steps": ["a"], "correct": False}),
    (
        {
            "prompt": [{"role": "user", "content": "q"}],
            "chosen": [{"role": "assistant", "content": "a\n\nb"}],
            "rejected": "c",
        },
        {"problem": "q", "chosen": ["a", "b"], "rejected": ["c"]},
    ),
    ({"question": "q", "steps": ["a"], "scores": [0.25]}, {"problem": "q", "step_values": [0.25]}),
    (
        {"problem": "q", "completions": ["a\n\nb\n\n"], "scores": [[0.9, 0.2, 0.5]]},
        {"steps": ["a", "b"], "step_scores": [0.9, 0.2]},
    ),
    (
        {"input": "Is ки 1? Step 1: 1-1 ки\nStep 2: 0+0 ки", "label": "Is ки 1? Step 1: 1-1 +\nStep 2: 0+0 -"},
        {"problem": "Is ки 1?", "steps": ["Step 1: 1-1", "Step 2: 0+0"], "step_labels": [1, 0]},
    ),
    (
        {"question": {"problem": "q", "ground_truth_answer": "3"}, "label": {"steps": PRM800K_STEPS}},
        {
            "steps": ["a", "b", "c"],
            "step_labels": [1, 1, 0],
            "alternatives": [{"depth": 1, "text": "x", "label": 0}, {"depth": 2, "text": "y", "label": 1}],
        },
    ),
]


@pytest.mark.parametrize(("row", "expected"), LAYOUTS)
def test_public_layouts_need_no_conversion_and_survive_a_second_reading(read, row, expected):
    (record,) = read([row])
    assert {name: record[name] for name in expected} == expected
    assert read([record]) == [record]


# Each file's records, its first gold answer, and how many have the label -1; all read off the raw files with jq.
PUBLIC_FILES = {
    "benchmarks/olympiadbench.jsonl": (675, "2", 0),
    "benchmarks/svamp.jsonl": (1000, "145", 0),
    "best-of-n/math-100x8.jsonl": (800, "420", 0),
    "grading/cases.jsonl": (76, "12", 0),
    "grading/model-answers.jsonl": (808, "540", 0),
    "graphs/gsm8k.jsonl": (106, None, 0),
    "graphs/math.jsonl": (97, None, 0),
    "gsm8k/example_model_solutions.jsonl": (5276, "18", 0),
    "gsm8k/test.jsonl": (1319, "18", 0),
    "gsm8k/train.jsonl": (7473, "72", 0),
    "labelled/mr-gsm8k.json": (1418, None, 693),
    "layouts/aime24.jsonl": (8, "204", 0),
    "layouts/amc23.jsonl": (8, "27", 0),
    "layouts/math_shepherd.jsonl": (7, None, 0),
    "layouts/minerva_math.jsonl": (8, "1.6", 0),
    "layouts/mmlu_stem.jsonl": (8, "C", 0),
    "layouts/prm800k_phase1.jsonl": (6, "29", 0),
    "layouts/prm800k_phase2_one.json": (1, "28800", 0),
    "layouts/sat_math.jsonl": (8, "A", 0),
    "layouts/scan_mc_scores.jsonl": (100, None, 0),
    "math/math500.jsonl": (500, r"\left( 3, \frac{\pi}{2} \right)", 0),
    "math/train.json": (7500, r"\frac{1}{4}", 0),
    "prm-scores/qwen-prm-7b.jsonl": (1000, None, 365),
    "prm-scores/skywork-prm-7b.jsonl": (1000, None, 365),
    "processbench/gsm8k.json": (400, None, 193),
    "processbench/math.json": (1000, None, 406),
}


@pytest.mark.parametrize("name", PUBLIC_FILES)
def test_public_files(name):
    records = list(read_records(data_file(name)))
    sound = sum(record.get("label") == -1 for record in records)
    assert (len(records), records[0].get("answer"), sound) == PUBLIC_FILES[name]
    assert name.startswith("prm-scores") or all(record["problem"] for record in records)
    if records[0].get("answer") and not name.startswith(("grading", "layouts/prm800k")):  # these have null ones
        assert all(record["answer"] is not None for record in records)


@pytest.mark.parametrize(
    ("name", "field", "expected"),
    [
        ("prm800k_phase1.jsonl", "step_labels", [[1] * 6, [1] * 6 + [0], [1] * 5]),
        ("prm800k_phase2_one.json", "step_labels", [[1] * 6 + [0]]),
        ("math_shepherd.jsonl", "step_labels", [[1, 1, 1, 1, 0], [0, 0, 0], [0, 0]]),
        ("scan_mc_scores.jsonl", "step_values", [[1, 2 / 3, 0]]),
    ],
)
def test_public_step_labels(name, field, expected):
    found = [[value for value in r[field] if value is not None] for r in read_records(data_file(f"layouts/{name}"))]
    assert found[: len(expected)] == expected
