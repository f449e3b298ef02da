"""Reads the rows of benchmarks in physics and multiple choice."""

import re
from functools import lru_cache
from string import ascii_uppercase

from pprmctl.files.benchmark_rows import Layout, first_given, problem_of
from pprmctl.files.literals import as_text, unpacked
from pprmctl.files.multiple_choice import listed_after, lists_options, with_options
from pprmctl.files.names import plain_spelling
from pprmctl.hashing import digest
from pprmctl.records.fields import Record, answer_as_text, without_fields

_PHYSICS = re.compile("physics|mechanics|electromagnetism|thermodynamics|optics", re.IGNORECASE)
_POWER_OF_TEN = re.compile(r"[\s$]*(?:\\times\s*)?(10\s*\^\s*(?:\{[-+\d ]+\}|[-+]?\d+))")
_QUOTED_OPTION = re.compile(r'(?s)(?:^|,\s*)[A-J]\s*:\s*"(.*?)"(?=\s*(?:,\s*[A-J]\s*:|$))')


def _mmlu(row: Record) -> list[Record]:
    if any(isinstance(choice, dict) for choice in row["choices"]):  # a server's reply
        return [row]
    answer = ascii_uppercase[int(index)] if (index := as_text(row["answer"])).isdigit() else row["answer"]
    return [{**row, "problem": listed_after(row["question"], row["choices"]), "answer": answer}]


def _sat(row: Record) -> list[Record]:
    question, options = row.get("question") or row["Question"], row.get("options") or row["Possible Answers"]
    is_listed = type(unpacked(options)) in (list, dict)
    return [row if is_listed else {**row, "problem": f"{question}\n{options}"}]


def _mmlu_pro(row: Record) -> list[Record]:
    """Its options are listed as those of any row are. Its authors' scripts keep a reply in `model_outputs`."""
    return problem_of("choice", row, row["question"], row["question_id"], "model_outputs")


def _own_order(cells: Record) -> list[str]:
    """The options as a copy of GPQA has ordered them: in lm-eval's `choice1` and so on, or in a list."""
    listed = unpacked(cells.get("options") or cells.get("choices"))
    order = listed if isinstance(listed, list) else [cells.get(f"choice{number}") for number in range(1, 10)]
    return [str(text).strip() for text in order if isinstance(text, str | int | float)]


def _gpqa(row: Record) -> list[Record]:
    """Lists the right answer among the wrong ones, in an order that only their texts and the question's decide.

    A copy keeps its own order, if it has a prompt that lists the options, columns for them, or a letter as `answer`.
    """
    cells = {plain_spelling(name): value for name, value in row.items() if value is not None}
    question, right = cells["question"].strip(), str(cells["correctanswer"]).strip()
    wrong = unpacked(cells.get("incorrectanswers")) or [cells.get(f"incorrectanswer{n}") for n in range(1, 10)]
    texts = sorted(
        {right, *(str(text).strip() for text in wrong if text is not None)},
        key=lambda text: (digest(question.split(), text.split()), text),
    )
    letter, given = ascii_uppercase[texts.index(right)], str(cells.get("answer")).strip()
    own_letter = given if given not in (right, letter) and re.fullmatch(r"\(?[A-J]\)?", given) else None
    prompts = (cells.get(name) for name in ("problem", "prompt", "query", "input", "question"))
    if asked := next((text for text in prompts if isinstance(text, str) and lists_options(text, texts)), None):
        problem, answer = asked, own_letter or right
    elif order := _own_order(cells):
        problem, answer = (
            listed_after(question, order),
            ascii_uppercase[order.index(right)] if right in order else given,
        )
    else:
        problem, answer = (question, own_letter) if own_letter else (listed_after(question, texts), letter)
    return problem_of("choice", {**row, "problem": problem, "answer": answer}, problem, cells.get("recordid"))


def _with_its_subject(row: Record) -> list[Record]:
    """OlympiadBench has `subject` on the hub, and only `subfield` in its authors' files."""
    is_physics = _PHYSICS.search(str(first_given(row, "subject", "subfield")))
    return [{**row, "task": "physics"} if is_physics and row.get("task") is None else row]


def _olympiadbench(row: Record) -> list[Record]:
    """Like its scorer, it takes the first of several spellings of one answer. The task reads `unit` and `error`."""
    if not isinstance(answers := unpacked(row["final_answer"]), list):
        return _with_its_subject(row)
    answers = answers[:1] if str(row.get("is_multiple_answer")).lower() == "false" else answers
    problem = "\n\n".join(filter(None, (row.get("context"), row["question"])))
    answer = ", ".join(answers).replace("$", "")
    return _with_its_subject({**without_fields(row, "final_answer"), "problem": problem, "answer": answer})


def _scibench(row: Record) -> list[Record]:
    """The power of ten in `unit` belongs to the gold number. The task reads the rest of that column."""
    answer = first_given(row, "answer", "answer_number")
    if answer is not None and answer == row["answer_number"]:
        power = _POWER_OF_TEN.match(str(row["unit"]))
        answer = answer_as_text(answer).strip() + (rf" \times {power[1]}" if power else "")
    return problem_of("physics", {**row, "answer": answer}, row["problem_text"], None)


def _phyx(row: Record) -> list[Record]:
    """Reads PhyX, with options or open-ended. Like its leaderboard, it takes the shortened description."""
    description = first_given(row, "question_description_simplified", "question_simply", "question_description") or ""
    problem = row["question"] if description in row["question"] else f"{description.strip()} {row['question']}"
    options = unpacked(row.get("options"))
    options = _QUOTED_OPTION.findall(options.strip()) if isinstance(options, str) else options
    record = row | with_options({"problem": problem, "answer": row.get("answer")}, options, None)
    if row.get("form") == "open" and record.get("problem"):
        letter = ascii_uppercase.index(record["answer"])
        texts = re.split(r"\n\([A-J]\) ", record["problem"].removeprefix(problem))[1:]
        record = without_fields(row, "options") | {"answer": texts[letter]}
    if row.get("category") and str(row.get("subset") or "phyx").startswith("phyx"):
        record["subset"] = row["category"]
    return problem_of("physics", record, problem, first_given(row, "index", "id"), "prediction")


LAYOUTS: list[Layout] = [
    ("PhyX", {"question": str, "reasoning_type": object, "category": object}, "task", _phyx),
    (
        "MMLU-Pro",
        {"question_id": object, "question": str, "options": object, "answer_index": object},
        "task",
        _mmlu_pro,
    ),
    ("GPQA", {"Question": str, "Correct Answer": object, "Incorrect Answer 1": object}, "task", _gpqa),
    ("GPQA", {"question": str, "correct_answer": object, "incorrect_answer_1": object}, "task", _gpqa),
    ("GPQA", {"question": str, "correct_answer": object, "incorrect_answers": object}, "task", _gpqa),
    ("SciBench", {"problem_text": str, "answer_number": object, "unit": object}, "task", _scibench),
    ("MMLU", {"question": str, "choices": list, "answer": object}, "problem", _mmlu),
    ("SAT", {"question": str, "options": str}, "problem", _sat),
    ("SAT", {"Question": str, "Possible Answers": str}, "problem", _sat),
    ("OlympiadBench", {"question": str, "final_answer": list}, "problem", _olympiadbench),
    ("OlympiadBench", {"question": str, "final_answer": str, "answer_type": str}, "problem", _olympiadbench),
    ("OlympiadBench", {"is_multiple_answer": object, "answer_type": str}, "task", _with_its_subject),
]

# The columns that are read in the layouts whose headings a person may have typed anew: those that tell it, and others.
_HEADINGS = [
    (("answer_type", "is_multiple_answer"), ("question", "context", "final_answer", "subject", "subfield", "error")),
    (("problem_text", "answer_number"), ("unit",)),
    (("question_id", "answer_index"), ("question", "options", "model_outputs")),
    (("correct_answer", "incorrect_answer_1"), ("question",)),
    (("traj", "task_id"), ("trial", "reward")),
]


@lru_cache(64)
def _renaming(keys: tuple[str, ...]) -> dict[str, str]:
    spelt = {plain_spelling(key): key for key in keys}
    is_as_published = {"Question", "Correct Answer", "Incorrect Answer 1"} <= set(keys)
    for telling, others in () if is_as_published else _HEADINGS:
        if all(plain_spelling(name) in spelt for name in telling):
            names = (name for name in (*telling, *others) if name not in keys and plain_spelling(name) in spelt)
            return {spelt[plain_spelling(name)]: name for name in names}
    return {}


def with_usual_headings(row: Record) -> Record:
    """Returns a benchmark's row with headings such as `Answer Type` in the spelling that its layout has."""
    renaming = _renaming(tuple(row))
    return {renaming.get(key, key): value for key, value in row.items()} if renaming else row
