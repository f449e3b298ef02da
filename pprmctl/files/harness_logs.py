"""Reads what evaluation harnesses save of each sample: inspect_ai's logs, lighteval's details and lm-eval's samples."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from pprmctl.errors import PprmctlError, RecordError
from pprmctl.files.benchmark_rows import with_defaults
from pprmctl.files.chats import as_chat
from pprmctl.files.literals import as_text, unpacked
from pprmctl.files.names import canonical_field
from pprmctl.files.reply_columns import as_nested, path_of
from pprmctl.files.samples import one_record_each
from pprmctl.files.scratch import Occurrences
from pprmctl.hashing import digest
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, describes_a_solution


def _listed(value: Any) -> list[Any]:
    return items if type(items := unpacked(value)) is list else [] if value is None else [value]


def _gold(row: Record, target: Any, path: str) -> Record:
    """A harness's target is the answer, or a worked solution in which the reader then finds it."""
    is_text = type(target) is str and not target.startswith(('["', "['"))  # such as an interval
    if row.get("answer") is not None or not (accepted := [target] if is_text else _listed(target)):
        return {}
    if len(set(map(str, accepted))) > 1:
        raise RecordError(f"the sample has several gold answers; choose one, as with `map='answer={path}'`")
    if type(gold := accepted[0]) is not str:
        return {"answer": gold}
    is_worked = "#### " not in gold and ("\\boxed" in gold or "\n" in gold.strip())
    return {"solution" if is_worked else "answer": gold.strip() or None}


def _each_of(row: Record, texts: list[Any]) -> list[Record]:
    """A row for each text that the model wrote, unless `map=` has named another."""
    if row.get("steps") is not None or row.get("response") is not None:
        return [row]
    if not texts or not all(text is None or type(text) is str for text in texts):
        raise RecordError("the model wrote no solution here; a task that compares likelihoods has none to read")
    return one_record_each(row, "response", texts)


def _inspect_ai(row: Record, view: Record) -> list[Record]:
    """The reply is in `output`, where the reader finds it as it does any other. An epoch is one more sample."""
    if error := view.get("error"):
        raise RecordError(f"the sample failed in inspect_ai ({error.get('message')!s:.200})")
    ours = {
        "problem_id": as_text(view["id"]),
        "problem": as_chat(view["input"]) or row["input"],
        "choices": view.get("choices"),
    }
    ours |= _gold(row, view.get("target"), "target.0")
    return [with_defaults(row, ours) | {"id": f"{as_text(view['id'])}/{as_text(view['epoch'])}"}]


def _lighteval(row: Record, view: Record) -> list[Record]:
    doc, written = view["doc"], view.get("model_response") or {}
    choices = _listed(doc.get("choices"))
    indices = map(as_text, _listed(doc.get("gold_index")))
    golds = [choices[int(index)] for index in indices if choices and index.isdecimal()]  # -1 if it is kept secret
    accepted = [text for gold in golds for text in (gold if type(gold) is list else [gold])]
    ours = {"id": doc.get("id") or None, "problem": doc["query"], "subset": doc.get("task_name") or None}
    ours |= {"reasonings": _listed(written.get("reasonings")) or None, **_gold(row, accepted, "doc.choices.0")}
    return _each_of(with_defaults(row, ours), _listed(written.get("text")))


def _lm_eval(row: Record, view: Record) -> list[Record]:
    """`doc` is the benchmark's own row. It states the problem without the prompt's solved examples."""
    doc = view["doc"]
    ours = {name: value for name, value in doc.items() if not describes_a_solution(canonical_field(name) or name)}
    if "answer" in (gold := _gold(row, view.get("target"), "target.0")):
        ours = {name: value for name, value in ours.items() if canonical_field(name) != "answer"}
    is_a_letter = len(letter := str(gold.get("answer")).strip("()")) == 1 and letter.isupper()
    if "problem" not in map(canonical_field, ours) or (is_a_letter and ours.keys().isdisjoint(("options", "choices"))):
        arguments = view["arguments"]
        ours["problem"] = arguments["gen_args_0"]["arg_0"] if type(arguments) is dict else _listed(arguments)[0][0]
    texts = [text for request in _listed(view["resps"]) for text in request]
    return _each_of(with_defaults(row, gold | ours | {"id": view["doc_id"]}), texts)


_Read = Callable[[Record, Record], list[Record]]
# Each harness, the columns that tell it, and its reader.
_HARNESSES: list[tuple[str, set[str], _Read]] = [
    ("inspect_ai", {"id", "epoch", "input", "target", "messages"}, _inspect_ai),
    ("inspect_ai", {"id", "epoch", "input", "target", "output", "scores"}, _inspect_ai),
    ("lighteval", {"doc", "model_response"}, _lighteval),
    ("lm-eval", {"doc_id", "doc", "resps"}, _lm_eval),
]


@lru_cache(64)
def _harness(keys: tuple[str, ...]) -> tuple[str, _Read] | None:
    heads = {path_of(key)[0].lower() for key in keys}
    return next(((name, read) for name, columns, read in _HARNESSES if columns <= heads), None)


def from_harness(row: Record) -> list[Record]:
    """Returns the rows that a harness's sample stands for, with our fields added; any other row as it is."""
    if type(row.get("steps")) is list or (found := _harness(tuple(row))) is None:
        return [row]
    name, read = found
    if next(iter(row))[:1].isupper():  # as a spreadsheet's headings may be
        row = {key.lower(): value for key, value in row.items()}
    try:
        return read(row, as_nested(row))
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise RecordError(f"the row looks like {name}'s, but is not ({error!r:.80}); is a cell cut short?") from None


def each_sample_once(values: Iterator[tuple[int, Any]], name: str) -> Iterator[tuple[int, Any]]:
    """Passes on a file's values, but takes the samples out of inspect_ai's log, and numbers them in place of lines.

    lm-eval saves each sample again for every filter of its task, which would count it as several.
    """
    seen = Occurrences()
    for line, value in values:
        if not isinstance(value, dict) or not ("eval" in value or "doc_id" in value):
            yield line, value
        elif {"eval", "plan", "status"} <= value.keys():
            if type(samples := value.get("samples")) is not list:
                raise PprmctlError(f"{name}: this log of inspect_ai has no samples; was it saved without them?")
            yield from enumerate(samples, 1)
        elif value.get("filter") is None or value.get("steps") is not None or "resps" not in (view := as_nested(value)):
            yield line, value
        else:
            sample = digest(value.get("doc_id"), value.get("doc_hash"), view["resps"])
            # Its n-th copy under one filter is the same sample as its n-th under another.
            if seen.add(digest(sample, seen.add(digest(sample, "under", value["filter"])))) == 1:
                yield line, value
            else:
                count(Count.DUPLICATES)
