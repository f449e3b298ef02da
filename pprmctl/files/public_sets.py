"""Recognises the rows of public data sets and of other tools, and adds our fields to them."""

import re
from functools import lru_cache

from pprmctl.errors import RecordError
from pprmctl.files import agent_sets, code_sets, exam_sets
from pprmctl.files.benchmark_rows import Layout, first_given, problem_of
from pprmctl.files.chats import problem_and_first_step
from pprmctl.files.large_tests import with_tests_set_aside
from pprmctl.files.literals import as_text, unpacked
from pprmctl.files.reply_columns import as_nested, path_of
from pprmctl.hashing import json_bytes
from pprmctl.records import limits
from pprmctl.records.fields import Record, without_fields

_SHEPHERD_MARKER = "ки"


def _prm800k(row: Record) -> list[Record]:
    """The path that the labeller followed, with the other rated candidates as `alternatives`. Neutral is not wrong."""
    steps, labels, alternatives = [], [], []
    for depth, step in enumerate(row["label"]["steps"]):
        candidates = [
            (candidate["text"], None if candidate["rating"] is None else int(candidate["rating"] >= 0))
            for candidate in step["completions"] or []
        ]
        ends_here = step["chosen_completion"] is None and not step["human_completion"]
        if step["human_completion"] and step["chosen_completion"] is None:
            text, label = step["human_completion"]["text"], 1
        elif candidates:  # where the labeller stopped at an error, the first candidate is the solution's own step
            text, label = candidates.pop(step["chosen_completion"] or 0)  # type: ignore[assignment]
        else:
            break
        steps.append(text)
        labels.append(label)
        alternatives += [{"depth": depth, "text": other, "label": rating} for other, rating in candidates]
        if ends_here:
            break
    question = row["question"]
    generated = question.get("pre_generated_steps") or []
    ours = {
        "problem": question["problem"],
        "answer": question.get("ground_truth_answer"),
        "steps": generated if generated[: len(steps)] == steps else steps,
        "step_labels": labels,
        "alternatives": alternatives,
    }
    return [{**ours, **without_fields(row, "label"), "prm800k_label": row["label"]}]


def _math_shepherd(row: Record) -> list[Record]:
    """`label` is `input` with a sign for each marker. Signs also occur in the maths, so the two are aligned."""
    if _SHEPHERD_MARKER not in row["input"] or type(unpacked(row["label"])) is list:
        return _openrlhf(row)
    pieces, signs, pending, position = [], [], "", 0
    for piece in row["input"].split(_SHEPHERD_MARKER)[:-1]:
        if not row["label"].startswith(piece, position):
            raise RecordError("Math-Shepherd's `label` does not line up with its `input`")
        position += len(piece)
        if row["label"].startswith(_SHEPHERD_MARKER, position):  # part of the text
            pending, position = pending + piece + _SHEPHERD_MARKER, position + len(_SHEPHERD_MARKER)
        else:
            pieces.append(pending + piece)
            signs.append({"+": 1, "-": 0}[row["label"][position]])
            pending, position = "", position + 1
    problem, first = problem_and_first_step(pieces[0], "Math-Shepherd's `input`")
    ours = {"problem": problem, "steps": [first, *(piece.strip() for piece in pieces[1:])], "step_labels": signs}
    return [{**ours, **without_fields(row, "label"), "labelled_input": row["label"]}]


def from_marked_steps(row: Record, text_column: str, label_column: str) -> Record:
    """Reads a solution with Math-Shepherd's marker after each step, and a list of labels. Other rows stay."""
    text, labels = row[text_column], unpacked(row[label_column])
    if not (type(text) is str and text.rstrip().endswith(_SHEPHERD_MARKER) and type(labels) is list):
        return row
    steps = [step.strip() for step in re.split(rf"(?<![а-яё]){_SHEPHERD_MARKER}(?![а-яё])", text)[:-1]]
    if len(steps) != len(labels):
        raise RecordError(f"`{text_column}` marks {len(steps)} steps, and `{label_column}` has {len(labels)} labels")
    signs = [{"+": 1, "-": 0, "-1": 0}.get(as_text(label), label) for label in labels]
    is_soft = any(type(sign) is float and not sign.is_integer() for sign in signs)
    return {**without_fields(row, "label"), "steps": steps, "step_values" if is_soft else "step_labels": signs}


def _openrlhf(row: Record) -> list[Record]:
    """`input` is the problem and the marked steps, and the labels are signs, or numbers that are soft labels."""
    column = "value" if row.get("value") is not None else "label"
    if column not in row or (read := from_marked_steps(row, "input", column)) is row:
        return [row]
    first, *others = read["steps"]
    if (problem := first_given(row, "problem", "question")) is None:
        problem, first = problem_and_first_step(first, "OpenRLHF's `input`")
    return [read | {"problem": problem, "steps": [first.removeprefix(problem.strip()).strip(), *others]}]


def _gsm8k_model_solutions(row: Record) -> list[Record]:
    models = [name for name, value in row.items() if isinstance(value, dict) and "is_correct" in value]
    shared = {**without_fields(row, *models), "answer": row["ground_truth"].rpartition("A:")[2].strip()}
    return [
        {**shared, "generator": name, "response": row[name]["solution"], "is_correct": row[name]["is_correct"]}
        for name in models
    ]


def _search_and_learn(row: Record) -> list[Record]:
    if not all(type(scores) is list for scores in row["scores"]):  # one score a sample
        return [row]
    shared = without_fields(row, "id", "completions", "scores", "agg_scores", "completion_tokens")
    limits.check_samples("completions", len(row["completions"]), len(json_bytes(shared)))
    shared["problem_id"] = row.get("id", row.get("unique_id"))
    solutions = []
    for index, (text, scores) in enumerate(zip(row["completions"], row["scores"], strict=True)):
        # Its scorers split on one of these, blank pieces included.
        pieces = next((text.split(mark) for mark in ("\n\n", "\n") if text.count(mark) + 1 == len(scores)), [text])
        scored = [(piece, score) for piece, score in zip(pieces, scores[-len(pieces) :], strict=False) if piece.strip()]
        own_id = None if shared["problem_id"] is None else f"{shared['problem_id']}/{index}"
        steps, step_scores = [piece for piece, _ in scored], [score for _, score in scored]
        solutions.append(
            {"id": own_id, **without_fields(shared, "unique_id"), "steps": steps, "step_scores": step_scores}
        )
    return solutions


def _trl_stepwise(row: Record) -> list[Record]:
    return [{**row, "steps": row["completions"], "step_labels": row["labels"]}]


def _trl_unpaired(row: Record) -> list[Record]:
    return [{**without_fields(row, "label"), "correct": row["label"]}]


def _scan(row: Record) -> list[Record]:
    return [{**row, "step_values": row["scores"]}]


def _prmbench(row: Record) -> list[Record]:
    """`error_steps` counts from 1. The benchmark's own script passes over the few that lie past the last step."""
    steps, wrong = row["modified_process"], set(row["error_steps"])
    ours = {
        "id": f"{row['classification']}_{row['idx']}",
        "subset": row["classification"],
        "problem": row["modified_question"],
        "steps": steps,
        "step_labels": [int(number not in wrong) for number in range(1, len(steps) + 1)],
    }
    return _by_category({**ours, **without_fields(row, "modified_question", "modified_process")})


def _by_category(row: Record) -> list[Record]:
    """PRMBench is reported by category. Its rows from the hub, and files made of them, have the whole set's name."""
    return [{**row, "subset": row["classification"]} if row["subset"] in (None, "prmbench") else row]


def _svamp(row: Record) -> list[Record]:
    body = row["Body"].strip()
    return [{**row, "problem": f"{body}{'' if body.endswith(('.', ',', '?', '!')) else '.'} {row['Question']}"}]


def _verl(row: Record) -> list[Record]:
    if code_sets.is_verl_code(row):
        return [{**row, "task": "code"}]
    return [{**row, "answer": row["reward_model"]["ground_truth"]}]


def _minif2f(row: Record) -> list[Record]:
    """Reads a theorem to prove. Isabelle quotes its propositions, and Lean ends a statement in `:=`."""
    statement, name = row["formal_statement"], first_given(row, "name", "problem_name", "id")
    informal = first_given(row, "informal_statement", "informal_stmt")
    if re.search(r":=\s*(?:by|sorry|by\s+sorry)?\s*$", statement) or '"' not in statement:
        comment = row.get("informal_prefix") or (f"/-- {informal} -/\n" if informal else "")
        comment = "" if comment.strip() in statement else comment
        source = "\n\n".join(filter(None, [str(row.get("header") or "").strip(), comment + statement.strip()]))
        task, problem = "lean", f"```lean4\n{source}\n```"
    else:
        task, problem = "isabelle", f"{informal or ''}\n\n```isabelle\n{statement.strip()}\n```".lstrip()
    return problem_of(task, row, problem, name, "proof", "formal_proof")


_LAYOUTS: list[Layout] = [
    *agent_sets.LAYOUTS,
    *code_sets.LAYOUTS,
    ("miniF2F", {"formal_statement": str}, "task", _minif2f),
    ("PRM800K", {"question": dict, "label": dict}, "steps", _prm800k),
    ("Math-Shepherd", {"input": str, "label": str}, "steps", _math_shepherd),
    ("OpenRLHF", {"input": str, "value": object}, "steps", _openrlhf),
    ("OpenRLHF", {"input": str, "label": list}, "steps", _openrlhf),
    ("GSM8K's model solutions", {"ground_truth": str, "175b_verification": dict}, "steps", _gsm8k_model_solutions),
    ("search-and-learn", {"completions": list, "scores": list}, "steps", _search_and_learn),
    ("TRL's stepwise", {"completions": list, "labels": list}, "steps", _trl_stepwise),
    ("TRL's unpaired", {"completion": object, "label": bool}, "steps", _trl_unpaired),
    ("SCAN", {"question": str, "steps": list, "scores": list}, "problem", _scan),
    ("PRMBench", {"modified_process": list, "error_steps": list}, "steps", _prmbench),
    ("PRMBench", {"classification": str, "error_steps": object, "subset": str}, "modified_process", _by_category),
    ("SVAMP", {"Body": str, "Question": str}, "problem", _svamp),
    ("verl", {"prompt": object, "reward_model": dict}, "answer", _verl),
    *exam_sets.LAYOUTS,
]


@lru_cache(64)
def _possible_layouts(keys: tuple[str, ...]) -> list[Layout]:
    columns = {*keys, *(path_of(key)[0] for key in keys)}
    return [layout for layout in _LAYOUTS if layout[2] not in keys and layout[1].keys() <= columns]


def _with_objects(row: Record, fields: dict[str, type]) -> Record:
    """A table holds a layout's objects as text, or in dotted columns."""
    names = [key for key, kind in fields.items() if key not in row or (kind is dict and type(row[key]) is str)]
    view = as_nested(row) if names else {}
    return row | {key: view.get(key) for key in names} if names else row


def from_public_layout(row: Record) -> list[Record]:
    """Returns the rows that a row of a known layout stands for, with our fields added; any other row as it is."""
    row = exam_sets.with_usual_headings(with_tests_set_aside(row))
    for name, fields, _, convert in _possible_layouts(tuple(row)):
        whole = _with_objects(row, fields)
        if all(isinstance(whole[key], kind) for key, kind in fields.items()):
            try:
                return convert(whole)
            except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
                raise RecordError(f"the row looks like {name} layout, but is not ({error!r:.80})") from None
    return [row]
