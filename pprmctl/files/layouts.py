"""Turns a row of any known layout into records: it finds the problem, the gold answer and the solutions."""

import contextlib
import re
from functools import lru_cache
from typing import Any, Protocol

from pprmctl.errors import RecordError
from pprmctl.files.agent_runs import pair_of_runs, runs_in
from pprmctl.files.chats import as_chat, chat_requested, from_chat, images_asked_with, question_of, reply_of
from pprmctl.files.echoes import without_echo
from pprmctl.files.gold_answers import same_gold
from pprmctl.files.harness_logs import from_harness
from pprmctl.files.literals import parse_literal, unpacked
from pprmctl.files.multiple_choice import with_options
from pprmctl.files.names import column_of, plain_spelling, with_canonical_names
from pprmctl.files.public_sets import from_marked_steps, from_public_layout
from pprmctl.files.replies import read_replies, uses_tools
from pprmctl.files.reply_columns import as_nested, beside_text, is_plain, refuse_damaged_reply, replies_in
from pprmctl.files.samples import ListReader, numbered, one_record_each
from pprmctl.hashing import json_bytes
from pprmctl.records import limits
from pprmctl.records.fields import Record, finish_of, has_step_fields, is_pair, is_solution, without_fields
from pprmctl.records.observations import is_run

_GSM8K_ANSWER = re.compile(r"(?:^|\n)#### ")
_LONGEST_ANSWER = 80
# The columns that other tools use for each thing, in order of preference, and in their plain spelling.
_COLUMNS = {
    "one": ("response", "completion"),
    "many": ("responses", "completions", "generations", "samples", "outputs"),
    "chat": ("messages", "conversations", "conversation", "contents"),
    "marked": ("process", "response", "completion", "solution"),
    "labels": ("labels", "label", "steplabels"),
    "options": ("options", "choices"),
    "index": ("answerindex", "answeridx"),
    "finish": ("finishreason", "stopreason", "donereason"),
    "thinking": ("thinking", "reasoningcontent", "reasoning"),
    "gold": ("goldanswer", "groundtruth", "expectedanswer", "referenceanswer"),
}


class TextRules(Protocol):
    """What the reader asks of a task, to turn a row's text into fields."""

    @property
    def recorded_as(self) -> str | None:
        """What a record without a `task` gets as that field."""

    @property
    def takes_turns(self) -> bool:
        """Whether every chat is an agent's run, even one without tools."""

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


@lru_cache(256)
def _all_columns(keys: tuple[str, ...], kind: str) -> list[str]:
    return [key for name in _COLUMNS[kind] for key in keys if plain_spelling(key) == name]


def _first_of(row: Record, kind: str) -> Any:
    """The first value in the row's columns of a kind. A file that mixes two servers' rows has the columns of both."""
    return next(filter(None, map(row.get, _all_columns(tuple(row), kind))), None)


def _with_chat(row: Record, chat: list[Record], *, has_a_reply: bool) -> Record:
    """A chat beside a reference solution only repeats it, and one with tools need not be read if the row says all."""
    is_told = "solution" in row or (column_of(row, "steps") and any(map(uses_tools, chat)))
    if is_told and not has_a_reply and column_of(row, "problem"):
        return row
    given = {"problem": question_of(chat)} if has_a_reply else from_chat(chat)
    row = row | {key: value for key, value in given.items() if value is not None and not column_of(row, key)}
    return row | images_asked_with(chat, row)


def _with_batch_id(row: Record) -> Record:
    is_named = row.get("custom_id") is None or column_of(row, "problem_id")
    return row if is_named else row | {"problem_id": row["custom_id"]}


def _replies(row: Record, columns: dict[str, str], rules: TextRules) -> list[Record]:
    """The solutions in a model's reply, or in a chat."""
    view = as_nested(row)
    if is_pair(view) and (pair := pair_of_runs(row, view, any_chat=rules.takes_turns)):
        return [_with_batch_id(pair)]
    column = column_of(view, "steps")
    found = replies_in(view, column)
    if not is_pair(view) and (runs := runs_in(row, view, found, any_chat=rules.takes_turns)):
        return list(map(_with_batch_id, runs))
    replies = [reply.fields() for reply in found]
    if chat := chat_requested(view) or as_chat(view.get(columns.get("chat", ""))):
        row = _with_chat(row, chat, has_a_reply=bool(replies))
    row = _with_batch_id(row) if chat or replies else row
    if len(replies) > 1:
        limits.check_samples("choices", len(replies), len(json_bytes(row)))
        return numbered(row, replies)
    if replies:  # `map=` may have found the reason further out
        return [row | (without_fields(replies[0], "finish", "finish_reason") if row.get("finish") else replies[0])]
    beside = beside_text(view, text) if column and type(text := row.get(column)) is str else {}
    return [row | {key: value for key, value in beside.items() if row.get(key) is None}]


def _is_a_sample(item: Any) -> bool:
    return item is None or type(item) is str or bool(as_chat(item) or read_replies(item))


def _solutions(row: Record, lists: ListReader, rules: TextRules) -> list[Record]:
    """A record for each solution in a row that has no list of steps yet."""
    if type(steps := row.get("steps")) is list and not (steps and type(steps[0]) is dict):
        return [row]
    columns = _columns(tuple(row))
    one = unpacked(row[columns["one"]]) if "one" in columns and steps is None else None
    many = unpacked(row[columns["many"]]) if "many" in columns and steps is None else None
    texts = ["" if text is None else text for text in one] if type(one) is list else []
    if texts and all(type(text) is str for text in texts) and lists.holds_samples(row, columns["one"], texts):
        return one_record_each(row, columns["one"], texts)
    many = many if one is None and type(many) is list and lists.given != "steps" else []
    if many and all(map(_is_a_sample, many)):
        samples = one_record_each(row, columns["many"], many)
        is_text = all(is_plain({"response": sample["response"]}) for sample in samples)
        return samples if is_text else [each for sample in samples for each in _replies(sample, {}, rules)]
    if "marked" in columns and "labels" in columns and steps is None:
        row = from_marked_steps(row, columns["marked"], columns["labels"])
    return [row] if is_plain(row) or row.get("steps") is not steps else _replies(row, columns, rules)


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
    """Turns text, a list that was saved as text, a reply or a chat into steps. A chat may also hold the problem."""
    value: Any = row[name]
    if type(value) is str and value.startswith(("[", "{")):
        with contextlib.suppress(RecordError):  # a model may write anything
            parsed = parse_literal(name, value, may_be_text=True)
            is_a_list = type(parsed) is list and (all(type(step) is str for step in parsed) or as_chat(parsed))
            value = parsed if is_a_list or (name != "steps" and read_replies(parsed)) else value
    refuse_damaged_reply(name, value)
    if type(value) is not str and (chat := as_chat([value] if type(value) is dict else value)):
        reply = reply_of(chat)
        value = reply.pop("steps", value)
        if name == "steps":
            row |= {key: each for key, each in reply.items() if row.get(key) is None}
        if row.get("problem") is None and (question := question_of(chat)):
            row |= {"problem": question, **images_asked_with(chat, row)}
    elif name != "steps" and len(replies := read_replies(value)) == 1:
        value = replies[0].fields()["steps"]
    row[name] = _split(value, row, rules) if isinstance(value, str) else value


def _supply_from_flat_reply(row: Record, columns: dict[str, str]) -> None:
    """Reads a reply whose fields stand beside `response`. That is null if it ended before its first word."""
    if thinks := "thinking" in columns and type(thinking := _first_of(row, "thinking")) is str:
        row["thinking"] = thinking
    if row.get("steps") is None and (thinks or row.get("finish") or _first_of(row, "finish")):
        row["steps"] = ""


def _supply_finish(row: Record, columns: dict[str, str]) -> None:
    """Our own field may hold a server's spelling too, as it does under `map=`."""
    given = _first_of(row, "finish") if row.get("finish") is None and "finish" in columns else row.get("finish")
    if given is not None and is_solution(row) and (finish := finish_of(unpacked(given))):
        row["finish"] = finish


def _finished(row: Record, rules: TextRules) -> Record:
    was_read = type(row.get("steps")) is list  # its thinking may be among its steps by now
    columns, row = _columns(tuple(row)), with_canonical_names(row)
    if type(problem := row.get("problem")) is not str:
        _refuse_whole_tables(row)
    if (type(problem) is not str or problem.startswith("[{")) and (chat := as_chat(unpacked(problem))):
        row |= {"problem": question_of(chat) or problem, **images_asked_with(chat, row)}
    if "one" in columns and not was_read:
        _supply_from_flat_reply(row, columns)
    if type(text := row.get("steps")) is str and not (text.startswith(('["', "['", "[{")) or has_step_fields(row)):
        row = without_echo(row)  # before it is split, as the prompt's blank lines would decide how
    for name in ("steps", "chosen", "rejected"):
        value = row.get(name)
        if value is not None and not (type(value) is list and value and type(value[0]) is str):
            _supply_steps(row, name, rules)
    if rules.takes_turns and type(row.get("steps")) is list and not is_run(row):
        row["observations"] = []
    row = row if is_run(row) else without_echo(row)
    if not is_pair(row):
        _supply_gold(row, rules)
    if "gold" in columns and "options" not in columns and is_solution(row):
        _refuse_two_answers(row, columns["gold"])
    if "options" in columns:
        row |= with_options(row, unpacked(row[columns["options"]]), row.get(columns.get("index", "")))
    if row.get("finish") != "stop":
        _supply_finish(row, columns)
    if task := rules.recorded_as or (is_run(row) and "agent"):
        row.setdefault("task", task)
    return rules.with_chosen_steps(row)


def to_records(row: Record, rules: TextRules, lists: ListReader | None = None) -> list[Record]:
    """Converts a row of any known layout to records with our fields added. The row itself is left as it is."""
    lists = lists or ListReader(rules.is_finished)
    rows = [found for sample in from_harness(row) for found in from_public_layout(sample)]
    return [_finished(each, rules) for found in rows for each in _solutions(found, lists, rules)]
