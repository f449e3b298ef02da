"""Recognises the rows of public data sets and of other tools, and adds our fields to them."""

import contextlib
import re
from collections.abc import Callable
from functools import lru_cache
from string import ascii_uppercase
from typing import Any, Protocol

from pprmctl.errors import RecordError
from pprmctl.files.literals import parse_literal
from pprmctl.files.names import with_canonical_names
from pprmctl.records.fields import Record, is_pair, is_solution

_SHEPHERD_MARKER = "ки"
_GSM8K_ANSWER = re.compile(r"(?:^|\n)#### ")


class TextRules(Protocol):
    """What the reader asks of a task, to turn a row's text into fields."""

    def split_steps(self, text: str) -> list[str]:
        """Splits a response into steps."""

    def gold_in_solution(self, text: str) -> str | None:
        """Returns the gold answer in a data set's worked solution: '' if it is blank, None if none is stated."""


def _without(row: Record, *names: str) -> Record:
    return {name: value for name, value in row.items() if name not in names}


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
    return [{**ours, **_without(row, "label"), "prm800k_label": row["label"]}]


def _math_shepherd(row: Record) -> list[Record]:
    """`label` is `input` with a sign for each marker. Signs also occur in the maths, so the two are aligned."""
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
    start = re.search(r"[Ss]tep 1:", pieces[0]) or re.search(r"(?<=\?)\s|\n", pieces[0])
    if start is None:
        raise RecordError("cannot tell where the problem ends in Math-Shepherd's `input`")
    steps = [piece.strip() for piece in (pieces[0][start.start() :], *pieces[1:])]
    ours = {"problem": pieces[0][: start.start()].strip(), "steps": steps, "step_labels": signs}
    return [{**ours, **_without(row, "label"), "labelled_input": row["label"]}]


def _gsm8k_model_solutions(row: Record) -> list[Record]:
    models = [name for name, value in row.items() if isinstance(value, dict) and "is_correct" in value]
    shared = {**_without(row, *models), "answer": row["ground_truth"].rpartition("A:")[2].strip()}
    return [
        {**shared, "generator": name, "response": row[name]["solution"], "is_correct": row[name]["is_correct"]}
        for name in models
    ]


def _search_and_learn(row: Record) -> list[Record]:
    shared = _without(row, "id", "completions", "scores", "agg_scores", "completion_tokens")
    shared["problem_id"] = row.get("id", row.get("unique_id"))
    solutions = []
    for index, (text, scores) in enumerate(zip(row["completions"], row["scores"], strict=True)):
        # Its scorers split on one of these, blank pieces included.
        pieces = next((text.split(mark) for mark in ("\n\n", "\n") if text.count(mark) + 1 == len(scores)), [text])
        scored = [(piece, score) for piece, score in zip(pieces, scores[-len(pieces) :], strict=False) if piece.strip()]
        own_id = None if shared["problem_id"] is None else f"{shared['problem_id']}/{index}"
        steps, step_scores = [piece for piece, _ in scored], [score for _, score in scored]
        solutions.append({"id": own_id, **_without(shared, "unique_id"), "steps": steps, "step_scores": step_scores})
    return solutions


def _trl_stepwise(row: Record) -> list[Record]:
    return [{**row, "steps": row["completions"], "step_labels": row["labels"]}]


def _trl_unpaired(row: Record) -> list[Record]:
    return [{**_without(row, "label"), "correct": row["label"]}]


def _scan(row: Record) -> list[Record]:
    return [{**row, "step_values": row["scores"]}]


def _svamp(row: Record) -> list[Record]:
    body = row["Body"].strip()
    return [{**row, "problem": f"{body}{'' if body.endswith(('.', ',', '?', '!')) else '.'} {row['Question']}"}]


def _mmlu(row: Record) -> list[Record]:
    options = "\n".join(f"({letter}) {choice}" for letter, choice in zip(ascii_uppercase, row["choices"], strict=False))
    answer = ascii_uppercase[int(row["answer"])] if str(row["answer"]).isdigit() else row["answer"]
    return [{**row, "problem": f"{row['question']}\n{options}", "answer": answer}]


def _sat(row: Record) -> list[Record]:
    question, options = row.get("question") or row["Question"], row.get("options") or row["Possible Answers"]
    return [{**row, "problem": f"{question}\n{options}"}]


def _verl(row: Record) -> list[Record]:
    return [{**row, "answer": row["reward_model"]["ground_truth"]}]


def _olympiadbench(row: Record) -> list[Record]:
    problem = "\n\n".join(filter(None, (row.get("context"), row["question"])))
    answer = ", ".join(row["final_answer"]).replace("$", "")
    return [{**_without(row, "final_answer"), "problem": problem, "answer": answer}]


_Layout = tuple[str, dict[str, type], str, Callable[[Record], list[Record]]]
# A layout is told by the types of its fields, and by the absence of the field that it supplies.
_LAYOUTS: list[_Layout] = [
    ("PRM800K", {"question": dict, "label": dict}, "steps", _prm800k),
    ("Math-Shepherd", {"input": str, "label": str}, "steps", _math_shepherd),
    ("GSM8K's model solutions", {"ground_truth": str, "175b_verification": dict}, "steps", _gsm8k_model_solutions),
    ("search-and-learn", {"completions": list, "scores": list}, "steps", _search_and_learn),
    ("TRL's stepwise", {"completions": list, "labels": list}, "steps", _trl_stepwise),
    ("TRL's unpaired", {"completion": object, "label": bool}, "steps", _trl_unpaired),
    ("SCAN", {"question": str, "steps": list, "scores": list}, "problem", _scan),
    ("SVAMP", {"Body": str, "Question": str}, "problem", _svamp),
    ("MMLU", {"question": str, "choices": list, "answer": object}, "problem", _mmlu),
    ("SAT", {"question": str, "options": str}, "problem", _sat),
    ("SAT", {"Question": str, "Possible Answers": str}, "problem", _sat),
    ("verl", {"prompt": list, "reward_model": dict}, "answer", _verl),
    ("OlympiadBench", {"question": str, "final_answer": list}, "problem", _olympiadbench),
]


def _text_of(value: Any, role: str) -> Any:
    """A chat's last turn by `role`; anything else as it is."""
    if isinstance(value, list) and value and all(isinstance(turn, dict) and "content" in turn for turn in value):
        return next((turn["content"] for turn in reversed(value) if turn.get("role") == role), value)
    return value


def _supply_gold(row: Record, rules: TextRules) -> None:
    answer = row.get("answer")
    if isinstance(answer, str) and "#### " in answer and _GSM8K_ANSWER.search(answer):  # GSM8K
        row.setdefault("solution", answer)
        row["answer"] = answer.rpartition("#### ")[2].strip()
    elif "answer" not in row:
        if isinstance(row.get("solution"), str) and (gold := rules.gold_in_solution(row["solution"])) is not None:
            row["answer"] = gold or None
        elif "final_answer" in row and not is_solution(row):  # in a solution it is the model's answer
            row["answer"] = row["final_answer"]


def _refuse_whole_tables(row: Record) -> None:
    if type(problem := row.get("problem")) is dict and "0" in problem:
        raise RecordError("this is a whole table by columns; save it with to_json(orient='records', lines=True)")
    if len(row) == 1:
        [(name, value)] = row.items()
        if type(value) is list and value and type(value[0]) is dict and "problem" in with_canonical_names(value[0]):
            raise RecordError(f"the records are inside `{name:.40}`; take them out with jq -c '.[][]'")


def _as_steps(name: str, value: Any, rules: TextRules) -> Any:
    if type(value) is str and value.startswith("["):
        with contextlib.suppress(RecordError):  # a model may write anything
            listed = parse_literal(name, value, may_be_text=True)
            value = listed if all(type(step) is str for step in listed) else value
    return rules.split_steps(text) if isinstance(text := _text_of(value, "assistant"), str) else text


def _finished(row: Record, rules: TextRules) -> Record:
    row = with_canonical_names(row)
    if type(row.get("problem")) is not str:
        _refuse_whole_tables(row)
        if type(row.get("problem")) is list:
            row["problem"] = _text_of(row["problem"], "user")
    for name in ("steps", "chosen", "rejected"):
        value = row.get(name)
        if value is not None and not (type(value) is list and value and type(value[0]) is str):
            row[name] = _as_steps(name, value, rules)
    if not is_pair(row):
        _supply_gold(row, rules)
    return row


@lru_cache(64)
def _possible_layouts(keys: tuple[str, ...]) -> list[_Layout]:
    return [layout for layout in _LAYOUTS if layout[2] not in keys and layout[1].keys() <= set(keys)]


def to_records(row: Record, rules: TextRules) -> list[Record]:
    """Converts a row of any known layout to records with our fields added. The row itself is left as it is."""
    for name, fields, _, convert in _possible_layouts(tuple(row)):
        if all(isinstance(row[key], kind) for key, kind in fields.items()):
            try:
                return [_finished(record, rules) for record in convert(row)]
            except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
                raise RecordError(f"the row looks like {name} layout, but is not ({error!r:.80})") from None
    return [_finished(row, rules)]
