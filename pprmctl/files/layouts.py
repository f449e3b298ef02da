"""Turns a row of any known layout into records: it finds the problem, the gold answer and the solutions."""

import contextlib
import re
from functools import lru_cache
from typing import Any, Protocol

from pprmctl.errors import RecordError
from pprmctl.files.chats import as_chat, from_chat, from_server_reply, images_asked_with, question_of, reply_of
from pprmctl.files.echoes import without_echo
from pprmctl.files.gold_answers import same_gold
from pprmctl.files.literals import parse_literal, unpacked
from pprmctl.files.multiple_choice import with_options
from pprmctl.files.names import canonical_field, plain_spelling, with_canonical_names
from pprmctl.files.public_sets import from_marked_steps, from_public_layout
from pprmctl.files.samples import ListReader, numbered, one_record_each
from pprmctl.hashing import json_bytes
from pprmctl.records import limits
from pprmctl.records.fields import Record, finish_of, has_step_fields, is_pair, is_solution

_GSM8K_ANSWER = re.compile(r"(?:^|\n)#### ")
_LONGEST_ANSWER = 80
# The columns that other tools use for each thing, in order of preference, and in their plain spelling.
_COLUMNS = {
    "one": ("response", "completion"),
    "many": ("responses", "completions", "generations", "samples", "outputs"),
    "chat": ("messages", "conversations", "conversation"),
    "batch": ("customid", "choices", "response"),
    "marked": ("process", "response", "completion", "solution"),
    "labels": ("labels", "label", "steplabels"),
    "options": ("options", "choices"),
    "index": ("answerindex", "answeridx"),
    "finish": ("finishreason", "stopreason", "donereason"),
    "thinking": ("reasoningcontent",),
    "gold": ("goldanswer", "groundtruth", "expectedanswer", "referenceanswer"),
}


class TextRules(Protocol):
    """What the reader asks of a task, to turn a row's text into fields."""

    @property
    def recorded_as(self) -> str | None:
        """What a record without a `task` gets as that field."""

    def steps_in(self, record: Record, text: str, *, labelled: bool = False) -> list[str]:
        """Splits a record's response into steps. `labelled` says that it comes with labels or signals."""

    def with_chosen_steps(self, solution: Record) -> Record:
        """Returns the solution with the steps of the part of its response that the user wants."""

    def is_finished(self, text: str) -> bool:
        """Says whether a response that ends with this text is complete."""

    def gold_in_solution(self, text: str, record: Record) -> str | None:
        """Returns the gold answer in a data set's worked solution: '' if it is blank, None if none is stated."""


@lru_cache(64)
def _columns(keys: tuple[str, ...]) -> dict[str, str]:
    """The row's key for each entry of `_COLUMNS` that it has."""
    spelt = {plain_spelling(key): key for key in reversed(keys)}
    found = {kind: next(filter(None, map(spelt.get, names)), None) for kind, names in _COLUMNS.items()}
    return {kind: key for kind, key in found.items() if key}


def _has(row: Record, field: str) -> bool:
    return any(canonical_field(key) == field and value is not None for key, value in row.items())


def _replies(row: Record, columns: dict[str, str]) -> list[Record]:
    """The solutions in a server's reply, a chat or marked text. A chat beside a reference solution only repeats it."""
    request = unpacked(row.get("body"))
    chat = as_chat(unpacked(request.get("messages") if type(request) is dict else row.get(columns.get("chat", ""))))
    if chat and not ("solution" in row and _has(row, "problem")):
        row = row | {key: value for key, value in from_chat(chat).items() if value is not None and not _has(row, key)}
        row |= images_asked_with(chat, row)
    choices = from_server_reply(row) if "batch" in columns else []
    if "custom_id" in row and (chat or choices) and not _has(row, "problem_id"):
        row = row | {"problem_id": row["custom_id"]}
    if choices:
        limits.check_samples("choices", len(choices), len(json_bytes(row)) if len(choices) > 1 else 0)
        return numbered(row, choices) if len(choices) > 1 else [row | choices[0]]
    if "marked" in columns and "labels" in columns:
        return [from_marked_steps(row, columns["marked"], columns["labels"])]
    return [row]


def _solutions(row: Record, lists: ListReader) -> list[Record]:
    """A record for each solution in a row that has no `steps` yet."""
    columns = _columns(tuple(row))
    if not columns or row.get("steps") is not None:
        return [row]
    if type(text := row.get(columns.get("one", ""))) is str and text[:1] not in "[{" and "labels" not in columns:
        return _replies(row, columns) if "chat" in columns or "body" in row else [row]
    one, many = (unpacked(row.get(columns.get(kind, ""))) for kind in ("one", "many"))
    texts = ["" if text is None else text for text in one] if type(one) is list else []
    if texts and all(type(text) is str for text in texts) and lists.holds_samples(row, columns["one"], texts):
        return one_record_each(row, columns["one"], texts)
    many = many if one is None and type(many) is list and lists.given != "steps" else []
    if many and all(text is None or type(text) is str or as_chat(text) for text in many):
        return one_record_each(row, columns["many"], many)
    return _replies(row, columns)


def _supply_gold(row: Record, rules: TextRules) -> None:
    answer = row.get("answer")
    if isinstance(answer, str) and "#### " in answer and _GSM8K_ANSWER.search(answer):  # GSM8K
        row.setdefault("solution", answer)
        row["answer"] = answer.rpartition("#### ")[2].strip()
    elif "answer" not in row:
        if isinstance(text := row.get("solution"), str) and (gold := rules.gold_in_solution(text, row)) is not None:
            row["answer"] = gold or None
        elif "final_answer" in row and not is_solution(row):  # in a solution it is the model's answer
            row["answer"] = row["final_answer"]


def _refuse_two_answers(row: Record, column: str) -> None:
    """Beside a column that is plainly gold, `answer` is often the model's. Long text is a worked solution."""
    answer, gold = row.get("answer"), row[column]
    is_short = isinstance(gold, str | int | float) and 0 < len(str(gold)) <= _LONGEST_ANSWER and "\n" not in str(gold)
    if is_short and answer is not None and not same_gold(answer, gold):
        raise RecordError(
            f"`answer` is {answer!r:.40} and `{column}` is {gold!r:.40}; if `answer` is the model's, use "
            f"`map='answer={column}'`, and otherwise remove `{column}`"
        )


def _refuse_whole_tables(row: Record) -> None:
    if type(problem := row.get("problem")) is dict and "0" in problem:
        raise RecordError("this is a whole table by columns; save it with to_json(orient='records', lines=True)")
    if len(row) == 1:
        [(name, value)] = row.items()
        if type(value) is list and value and type(value[0]) is dict and "problem" in with_canonical_names(value[0]):
            raise RecordError(f"the records are inside `{name:.40}`; take them out with jq -c '.[][]'")


def _has_a_value_for_each(values: list[Any], steps: list[str]) -> bool:
    """Whether one of a row's values may be a signal under a name of the user's own."""
    lists = (value for value in map(unpacked, values) if type(value) is list and len(value) == len(steps))
    return any(all(item is None or isinstance(item, int | float) for item in value) for value in lists)


def _split(text: str, row: Record, rules: TextRules) -> list[str]:
    lists = [value for value in row.values() if type(value) is list or (type(value) is str and value[:1] == "[")]
    if (labelled := has_step_fields(row)) or lists:
        steps = rules.steps_in(row, text, labelled=True)
        if labelled or _has_a_value_for_each(lists, steps):
            return steps
    return rules.steps_in(row, text)


def _supply_steps(row: Record, name: str, rules: TextRules) -> None:
    """Turns text, a list that was saved as text, or a chat into steps. A chat may also hold the problem."""
    value: Any = row[name]
    if type(value) is str and value.startswith("["):
        with contextlib.suppress(RecordError):  # a model may write anything
            listed = parse_literal(name, value, may_be_text=True)
            value = listed if all(type(step) is str for step in listed) or as_chat(listed) else value
    if type(value) is not str and (chat := as_chat([value] if type(value) is dict else value)):
        reply = reply_of(chat)
        value = reply.get("steps", value)
        if name == "steps" and "thinking" in reply:
            row.setdefault("thinking", reply["thinking"])
        if row.get("problem") is None and (question := question_of(chat)):
            row |= {"problem": question, **images_asked_with(chat, row)}
    row[name] = _split(value, row, rules) if isinstance(value, str) else value


def _finished(row: Record, rules: TextRules) -> Record:
    was_read = type(row.get("steps")) is list  # its thinking may be among its steps by now
    columns, row = _columns(tuple(row)), with_canonical_names(row)
    if type(problem := row.get("problem")) is not str:
        _refuse_whole_tables(row)
    if (type(problem) is not str or problem.startswith("[{")) and (chat := as_chat(unpacked(problem))):
        row |= {"problem": question_of(chat) or problem, **images_asked_with(chat, row)}
    if "thinking" in columns and row[columns["thinking"]] and "one" in columns and not was_read:
        row.setdefault("thinking", row[columns["thinking"]])
        row["steps"] = row.get("steps") or ""  # a server gives no content while the model is still thinking
    if type(text := row.get("steps")) is str and not (text.startswith(('["', "['", "[{")) or has_step_fields(row)):
        row = without_echo(row)  # before it is split, as the prompt's blank lines would decide how
    for name in ("steps", "chosen", "rejected"):
        value = row.get(name)
        if value is not None and not (type(value) is list and value and type(value[0]) is str):
            _supply_steps(row, name, rules)
    row = without_echo(row)
    if not is_pair(row):
        _supply_gold(row, rules)
    if "gold" in columns and "options" not in columns and is_solution(row):
        _refuse_two_answers(row, columns["gold"])
    if "options" in columns:
        row |= with_options(row, unpacked(row[columns["options"]]), row.get(columns.get("index", "")))
    if "finish" in columns and row.get("finish") is None and is_solution(row):
        row |= {"finish": finish} if (finish := finish_of(unpacked(row[columns["finish"]]))) else {}
    if rules.recorded_as:
        row.setdefault("task", rules.recorded_as)
    return rules.with_chosen_steps(row)


def to_records(row: Record, rules: TextRules, lists: ListReader | None = None) -> list[Record]:
    """Converts a row of any known layout to records with our fields added. The row itself is left as it is."""
    lists = lists or ListReader(rules.is_finished)
    return [_finished(each, rules) for found in from_public_layout(row) for each in _solutions(found, lists)]
