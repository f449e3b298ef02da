"""`--join FILE`: adds to each row the fields of its partner in another file, if they are true of it."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

from pprmctl.errors import PprmctlError, RecordError
from pprmctl.files.gold_answers import same_gold
from pprmctl.files.json_text import Unreadable
from pprmctl.files.large_tests import with_tests_set_aside
from pprmctl.files.layouts import TextRules, to_records
from pprmctl.files.literals import as_text, unpacked
from pprmctl.files.names import canonical_field, has_column, mapped, plain_spelling
from pprmctl.files.partners import Partners, key_name, keys_of
from pprmctl.files.replies import read_replies
from pprmctl.files.samples import ListReader
from pprmctl.files.scratch import Occurrences
from pprmctl.files.settings import InputSettings
from pprmctl.files.spreadsheets import TableRow
from pprmctl.hashing import digest
from pprmctl.records.counts import counting
from pprmctl.records.fields import KNOWN, Record, describes_a_solution, without_fields

# The columns in which some layout keeps a solution's text, besides `steps` and its synonyms; in their plain spelling.
_HOLD_SOLUTIONS = frozenset(
    {"responses", "completions", "generations", "samples", "outputs", "outputlist", "codelist", "proof", "formalproof"}
)
_CHATS = frozenset({"messages", "conversations", "conversation", "contents"})
_SOLUTION_IDS = frozenset({"id", "custom_id"})
# Two rows that are about one solution must agree on these, and on any signal that `sources` names.
_MUST_AGREE = frozenset(KNOWN) - {"id", "problem_id", "problem", "answer", "final_answer", "sources"}


def _values_of(row: Record, field: str) -> list[Any]:
    return [value for column, value in row.items() if canonical_field(column) == field and value is not None]


def _problem_texts(row: Record) -> list[str]:
    return [" ".join(text.split()) for text in _values_of(row, "problem") if isinstance(text, str) and text.strip()]


def _contains(text: str, part: str) -> bool:
    """A prompt may have an instruction around its problem, but "What is 1 + 1" is no part of "What is 1 + 12"."""
    _, found, after = text.partition(part)
    return bool(found) and not (part[-1].isdigit() and after[:1].isdigit())


def _solution_text(record: Record) -> str | None:
    """A solution's text, however it was split."""
    return "".join("".join(map(str, steps)).split()) if type(steps := record.get("steps")) is list else None


def _comparable(value: Any) -> Any:
    """A table has only texts, and a list may end where its nulls begin."""
    if type(value := unpacked(value)) is not list:
        text = as_text(value).lower()
        return {"true": "1", "false": "0"}.get(text, text)
    items = [item.strip() if type(item) is str else item for item in value]
    while items and items[-1] is None:
        items.pop()
    return items


def _is_about_a_solution(column: str, value: Any, read: Record) -> bool:
    """`read` is the record that the column's row gives."""
    field, steps = canonical_field(column) or column, read.get("steps")
    if value is None or field in ("id", "problem_id"):
        return False
    if describes_a_solution(field) or plain_spelling(column) in _HOLD_SOLUTIONS:
        return True
    if type(steps) is not list or field in ("problem", "answer"):
        return False
    if field == "reasoning" or read_replies(unpacked(value)):
        return True
    if type(value := unpacked(value)) is list and value and column != "options":
        is_signal = len(value) == len(steps) and all(item is None or type(item) in (int, float) for item in value)
        return (is_signal and column != "choices") or plain_spelling(column) in _CHATS
    return type(value) is dict and "is_correct" in value


class JoinedFile:
    """A file whose rows add to those of the input. `delimiter` is what separates its cells, if it is a table."""

    def __init__(self, name: str, values: Iterable[tuple[int, Any]], rules: TextRules, settings: InputSettings) -> None:
        self._name, self._rules, self._lists_are = name, rules, settings.lists_are
        self._mapped = [(field, column) for field, _, column in (entry.partition("=") for entry in settings.map)]
        self.delimiter: str | None = None
        self._rated = Occurrences()
        self._partners = Partners(name, self._rows(values), partial(self._solution_columns, read={}))

    def _rows(self, values: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Record]]:
        for line, row in values:
            if not isinstance(row, dict):
                reason = row.reason if isinstance(row, Unreadable) else "not an object"
                raise PprmctlError(f"{self._name}:{line}: {reason}")
            self.delimiter = row.delimiter if isinstance(row, TableRow) else None
            # An id under a name of the user's own is read alike in both files.
            ids = {ours: row[own] for ours, own in self._mapped if key_name(ours) and own in row and not key_name(own)}
            yield line, with_tests_set_aside({**row, **ids})

    def _read(self, row: Record) -> Record:
        """The row's first record, with the steps of all. If it is no good, the reader says so after the join."""
        for kind in (self._lists_are, "samples"):
            with contextlib.suppress(RecordError, ValueError), counting():
                first, *others = to_records(row, self._rules, ListReader(self._rules.is_finished, kind))
                return first | {"steps": [each.get("steps") for each in (first, *others)]} if others else first
        return row

    def _solution_columns(self, row: Record, read: Record) -> set[str]:
        """A problem's `final_answer` is its gold answer, as is any column that `map=` reads as one."""
        of_the_problem = {column for field, column in self._mapped if canonical_field(field) in ("problem", "answer")}
        found = {column for column, value in row.items() if _is_about_a_solution(column, value, read)} - of_the_problem
        return set() if {canonical_field(column) for column in found} == {"final_answer"} else found

    def _has_the_same_problem(self, row: Record, read: Record, partner: Record) -> bool | None:
        own, theirs = _problem_texts(row) or _problem_texts(read), _problem_texts(partner)
        if not (own and theirs) or "problem_description" in partner:  # LeetCodeDataset's `prompt` is no problem
            return None
        return any(_contains(one, other) or _contains(other, one) for one, other in product(own, theirs))

    def _has_the_same_solution(self, row: Record, read: Record, partner: Record, theirs: Record) -> bool:
        own_text, their_text = _solution_text(read), _solution_text(theirs)
        if own_text is not None and their_text is not None:
            return own_text == their_text
        own_id, their_id = keys_of(row).get("id"), keys_of(partner).get("id")
        if not _SOLUTION_IDS.issuperset(self._partners.compared or ()):
            if own_id is not None and their_id is not None and self._solution_columns(row, read):
                return own_id == their_id
            if own_text is not None and self._partners.has_problems:  # the results of another run, without its texts
                return False
        is_new = own_text is not None and self._rated.add(digest(keys_of(partner), own_text)) == 1
        if is_new and self._rated.add(digest(keys_of(partner))) > 1:
            raise PprmctlError(
                f"a row of {self._name} is about one solution, and two different ones have its {self._key(row)}; "
                "give each solution an `id` of its own in both files"
            )
        return True

    def _key(self, row: Record) -> str:
        assert self._partners.compared is not None
        return f"`{self._partners.compared[0]}` {keys_of(row)[self._partners.compared[0]]:.60}"

    def _conflict(self, row: Record, field: str, own: Any, theirs: Any, remedy: str) -> PprmctlError:
        """No conflict can be skipped: the rows that are left would be those whose answers are right."""
        return PprmctlError(
            f"the row with the {self._key(row)} has the `{field}` {own!r:.40}, and {self._name} has {theirs!r:.40}; "
            f"{remedy}"
        )

    def _refuse_another_answer(self, row: Record, partner: Record, gold: Any) -> None:
        if any(canonical_field(field) == "answer" and has_column(partner, column) for field, column in self._mapped):
            return
        own, theirs = _values_of(row, "answer"), [] if gold is None else [gold, *_values_of(partner, "answer")]
        if own and theirs and not any(same_gold(*pair) for pair in product(own, theirs)):
            remedy = "if the row's is the model's answer, or is out of date, use `map='final_answer=answer'`"
            raise self._conflict(row, "answer", own[0], theirs[0], remedy)

    def _refuse_other_opinions(self, row: Record, partner: Record) -> None:
        own = {canonical_field(column) or column: value for column, value in row.items() if value is not None}
        signals = sources if type(sources := partner.get("sources")) is dict else {}
        for column, value in partner.items():
            field = canonical_field(column) or column
            if value is None or field not in own or not (field in _MUST_AGREE or field in signals):
                continue
            mine, theirs = _comparable(own[field]), _comparable(value)
            if mine != theirs and (field != "steps" or type(mine) is type(theirs) is list):
                remedy = "remove one of the two; `pprmctl label` takes `corrections=` to labels"
                raise self._conflict(row, field, own[field], value, remedy)

    def _fields_for(self, row: Record, read: Record, partner: Record) -> Record:
        """What the partner says of the problem; and of the solution too, if that is the row's own."""
        theirs = self._read(partner)
        of_a_solution = self._solution_columns(partner, theirs)
        # Without a solution's text, a row's `final_answer` is read as gold.
        is_the_model_s = of_a_solution and not _values_of(partner, "answer") and theirs.get("steps") is None
        gold = None if is_the_model_s and "final_answer" in theirs else theirs.get("answer")
        self._refuse_another_answer(row, partner, gold)
        # The row's own `solution` would otherwise be searched for the gold answer.
        partner = partner if gold is None or partner.get("answer") is not None else {**partner, "answer": gold}
        if "reasoning" in partner and theirs.get("steps") is None and read.get("steps") is not None:
            # It explains the gold answer, and would be taken for the model's thinking.
            partner = without_fields(partner, "reasoning") | {"reference_reasoning": partner["reasoning"]}
        of_the_problem = without_fields(partner, *of_a_solution)
        if read.get("steps") is None:
            # Only a benchmark's layout shows that a column such as `proof` holds a solution, and `task` would hide it.
            as_published = without_fields(of_the_problem, "task")
            if (read := self._read(as_published | row)).get("steps") is not None and "task" in read:
                partner, of_the_problem = without_fields(partner, "task"), as_published
        if not of_a_solution:
            return partner
        if theirs.get("problem") and not _problem_texts(of_the_problem):  # it was in a chat
            of_the_problem["problem"] = theirs["problem"]
        if not self._has_the_same_solution(row, read, partner, theirs):
            return without_fields(of_the_problem, "id")
        self._refuse_other_opinions(row, partner)
        if read.get("steps") is None:
            return partner
        return {key: value for key, value in partner.items() if key == "steps" or canonical_field(key) != "steps"}

    def added_to(self, row: Record) -> Record:
        """Returns the row with the partner's fields that it lacks. The id that they share names its problem."""
        read = self._read(row)
        partner = self._partners.partner_of(row, partial(self._has_the_same_problem, row, read))
        fields = self._fields_for(row, read, partner)
        added = {column: value for column, value in fields.items() if row.get(column) is None}
        if type(fields.get("sources")) is dict and type(row.get("sources")) is dict:
            added["sources"] = fields["sources"] | row["sources"]
        assert self._partners.compared is not None
        if (key := self._partners.compared[0]) not in ("id", "unique_id"):
            added = {column: value for column, value in added.items() if canonical_field(column) != "id"}
            if "problem_id" not in keys_of(row):
                added["problem_id"] = next(value for column, value in row.items() if key_name(column) == key)
        return row | added


def joined_row(row: Record, files: Sequence[JoinedFile], entries: tuple[str, ...]) -> Record:
    """Returns the row with its partners' fields. The `entries` of `map=` that name its own columns apply first."""
    if not files:
        return mapped(row, entries) if entries else row
    own = tuple(entry for entry in entries if has_column(row, entry.partition("=")[2]))
    row = mapped(row, own)
    for field, _, column in (entry.partition("=") for entry in own):
        if canonical_field(column) == "answer" != canonical_field(field):  # it is the model's, and makes way
            row.pop(column, None)
    for file in files:
        row = file.added_to(row)
    return mapped(row, tuple(entry for entry in entries if entry not in own))
