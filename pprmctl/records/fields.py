"""The fields that pprmctl knows, and their validation. Any other field passes through untouched."""

import json
import math
import re
import struct
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any, Literal, NotRequired

from pydantic import BeforeValidator, Field, StrictInt, StrictStr, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from pprmctl.errors import RecordError, UsageError
from pprmctl.hashing import digest
from pprmctl.records import limits

Record = dict[str, Any]
Steps = tuple[str, ...]
# What stands between two steps in a solution's text, unless its task says otherwise.
SEPARATOR = "\n\n"
# For each field of steps, the one that holds what came back after each of them in an agent's run.
OBSERVATIONS = {"steps": "observations", "chosen": "chosen_observations", "rejected": "rejected_observations"}
# The columns in which a row may have the whole chat of a run, in order of preference.
RUN_CHATS = ("messages", "conversations", "conversation", "contents", "traj", "trajectory", "history")
# The model ended it; it reached a limit of tokens; or a content filter or a fault of the server broke it off.
Finish = Literal["stop", "length", "interrupted"]

# A server that gives one of these may well answer the same request a moment later.
PASSING_FAULTS = frozenset({"abort", "error", "insufficient_system_resource", "network_error", "cancelled"})
_FILTERED = (
    *("content_filter", "content_filtered", "guardrail_intervened", "sensitive", "refusal"),
    *("safety", "recitation", "prohibited_content", "blocklist", "spii", "language", "other"),  # Gemini's
)
_LEFT_UNFINISHED = ("tool_calls", "tool_use", "function_call", "malformed_function_call", "pause_turn", "failed")
_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "completed", ""), "stop"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "max_new_tokens", "model_length", "limit"), "length"),
    **dict.fromkeys(("model_context_window_exceeded", "incomplete"), "length"),
    **dict.fromkeys(("interrupted", *PASSING_FAULTS, *_FILTERED, *_LEFT_UNFINISHED), "interrupted"),
}
_LONGEST_NAME = 200
_NOT_FINITE = "NaN and infinity come of a rater that failed, so rate the record again; null means no opinion"


@dataclass(frozen=True, slots=True)
class Row:
    """A record and where it was read, as `file:line`."""

    record: Record
    place: str


def _as_single(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


def _as_it_was_typed(number: float) -> str:
    """Takes off the digits that binary arithmetic adds: in single precision, 2.7 becomes 2.700000047683716."""
    if number.is_integer():
        if abs(number) > 2**53 and float(f"{number:.15g}") != number:
            raise ValueError("a number of this size has lost its last digits; save it as text")
        return repr(number)
    single = _as_single(number)
    # pandas rounds it to ten decimals in JSON. A fraction such as 1/1024 is exact, and has few significant bits.
    if number in (single, round(single, 10)) and abs(single.as_integer_ratio()[0]) >= 2**12:
        for short in (f"{single:.{digits}g}" for digits in range(1, 8)):
            if _as_single(float(short)) == single and len(repr(number)) - len(repr(float(short))) >= 3:
                return short
    return short if float(short := f"{number:.12g}") == float(f"{number:.15g}") else repr(number)


def answer_as_text(value: Any) -> Any:
    """Writes a number or a list as the text of an answer. Raises `ValueError` for a number that was damaged."""
    if type(value) is str:
        return value
    if isinstance(value, list):
        return ", ".join(str(answer_as_text(item)) for item in value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError("it should be a finite number, or text")
        return format(Decimal(_as_it_was_typed(value)).normalize(), "f")
    return str(value) if isinstance(value, int) else value


def _no_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it is the index of the first wrong step, or -1, not true or false")
    return value


_Share = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
_Count = Annotated[int, Field(ge=0)]
_Steps = list[StrictStr]


class _Alternative(TypedDict):
    depth: _Count
    text: StrictStr
    label: NotRequired[Literal[0, 1] | None]


class _Known(TypedDict, total=False):
    id: StrictStr | StrictInt | None
    problem_id: StrictStr | StrictInt | None
    problem: StrictStr | None
    answer: Annotated[StrictStr | None, BeforeValidator(answer_as_text)]
    steps: _Steps | None
    chosen: Annotated[_Steps, Field(min_length=1)] | None
    rejected: Annotated[_Steps, Field(min_length=1)] | None
    observations: list[StrictStr | None] | None
    chosen_observations: list[StrictStr | None] | None
    rejected_observations: list[StrictStr | None] | None
    chosen_value: _Share | None
    rejected_value: _Share | None
    final_answer: Annotated[StrictStr | None, BeforeValidator(answer_as_text)]
    correct: bool | None
    branch: _Count | None
    tokens: _Count | None
    search_tokens: _Count | None
    sampling_round: _Count | None
    pick_probability: _Share | None
    label: Annotated[Annotated[int, Field(ge=-1)] | None, BeforeValidator(_no_truth_value)]
    alternatives: list[_Alternative] | None
    root_value: _Share | None
    root_rollouts: _Count | None
    step_labels: list[Annotated[int, Field(ge=0, le=1)] | None] | None
    step_recoveries: list[bool | None] | None
    step_values: list[_Share | None] | None
    step_rollouts: list[_Count | None] | None
    step_successes: list[_Count | None] | None
    step_verdicts: list[_Share | None] | None
    step_scores: list[_Share | None] | None
    step_rewards: list[Annotated[float, Field(allow_inf_nan=False)] | None] | None
    step_checks: list[_Share | None] | None
    step_support: list[_Share | None] | None
    step_consistency: list[_Share | None] | None
    step_proved: list[_Share | None] | None
    step_soundness: list[_Share | None] | None
    step_combined: list[_Share | None] | None
    step_failures: list[StrictStr | None] | None
    parents: list[list[_Count]] | None
    gold_parents: list[list[_Count]] | None
    kept: list[_Count] | None
    filtered: _Steps | None
    judged_label: Annotated[int, Field(ge=-1)] | None
    sources: dict[str, Any] | None
    starts_in_thinking: bool | None


KNOWN = tuple(_Known.__annotations__)
_VALIDATOR = TypeAdapter(_Known).validator
_PER_STEP = frozenset(name for name in KNOWN if name.startswith("step_")) | {"observations"}
_COUNT_STEPS = _PER_STEP | {"label", "judged_label", "parents", "gold_parents", "kept", "alternatives"}
# Their types let them nest no deeper than a list of lists.
_SHALLOW = frozenset(KNOWN) - {"answer", "final_answer", "alternatives", "sources"}
# What describes one solution or pair, and so would be false of another solution of the same problem.
_NOT_OF_THE_PROBLEM = (frozenset(_Known.__annotations__) - {"problem", "answer"}) | {
    *("response", "grade", "finish", "judge_replies", "repairs", "original", "step_code"),
    *(
        "generator",
        "generator_fitted",
        "final_answer_correct",
        "is_correct",
        "completion",
        "labels",
        "scores",
        "prm800k_label",
    ),
    *("thinking", "after_thinking", "reasoning_content", "finish_reason", "stop_reason", "process", "uncertainty"),
    *("grade_reason", "base_correct", "first_error", "first_error_probability", "step_values_label"),
    *("echoed_prompt", "picked_from", "pick_probability_fitted", "chosen_messages", "rejected_messages"),
    *("drop_reasons", "filter_rule", "prediction_of"),
}
# What other tools call the like, as in `rm_score` or `reference_correct`; but a `gold_label` is the problem's.
_OF_A_SOLUTION = re.compile(
    r"(?!gold|true|target|expected|max)(?:.*[\W_])?"
    r"(?:correct(?:ness)?|solved|passed|(?:score|reward|label|verdict|pred|prediction|logprob)s?)"
    r"|.+_(?:status|rating)|step_.*|model(?:_name|_answer)?|extracted_(?:answer|code)|usage"
    r"|traj|trial|success|failures|failure_summary|root_cause|mistake_\w+",
    re.IGNORECASE,
)

_REMEDIES = {
    "problem": "each record needs the problem's text, as `problem` or `question`; `map='problem=COLUMN'` names another",
    "answer": "add the gold answer as `answer`",
    "steps": "give the solution as a list in `steps` or as text in `response`, name its column with "
    "`map='response=COLUMN'`, or make some with `pprmctl sample`",
}


def padded(values: list[Any], record: Record, name: str) -> list[Any]:
    """Returns one value a step: a short list is padded with nulls, and a long one is an error."""
    steps = record.get("steps")
    if steps is None or len(values) == len(steps):
        return values
    if len(values) > len(steps):
        raise RecordError(f"field `{name}` has {len(values)} values for {len(steps)} steps; give at most one a step")
    return values + [None] * (len(steps) - len(values))


@lru_cache(64)
def _kinds_of(keys: tuple[str, ...]) -> tuple[list[str], list[str], list[str]]:
    """The fields that hold steps, those with a value for each step, and those that could nest."""
    of_steps = [key for key in keys if key in ("steps", "chosen", "rejected") or key in _PER_STEP]
    return of_steps, [key for key in keys if key in _PER_STEP], [key for key in keys if key not in _SHALLOW]


def _check_labels_agree(label: int | None, labels: list[int | None]) -> None:
    if label is not None and (0 in labels[: label if label >= 0 else None] or labels[label : label + 1] == [1]):
        raise RecordError(f"field `label` is {label}, which contradicts `step_labels`; correct or remove one of them")


def _finite(value: Any) -> bool:
    return type(value) is not float or math.isfinite(value)


def _set_non_finite_to_null(container: Any) -> None:
    for key, item in enumerate(container) if type(container) is list else container.items():
        if type(item) in (list, dict):
            _set_non_finite_to_null(item)
        elif not _finite(item):
            container[key] = None


def _pass_on_as_json(record: Record, name: str) -> None:
    """JSON has no NaN or infinity. In a list, which may yet be used as a signal, null would mean no opinion."""
    values = value if type(value := record[name]) is list else [value]
    if not all(map(_finite, values)):
        sources = record.get("sources")
        if name.startswith("step_") or (type(sources) is dict and name in sources):
            raise RecordError(f"field `{name}` holds {next(v for v in values if not _finite(v))}; {_NOT_FINITE}")
        record[name] = [each if _finite(each) else json.dumps(each) for each in values] if values is value else None
    if type(record[name]) in (list, dict):
        _set_non_finite_to_null(record[name])


def validate(record: Record) -> None:
    """Checks the known fields, and brings them to their types in place."""
    of_steps, per_step, open_ended = _kinds_of(tuple(record))
    limits.check_nesting(map(record.get, open_ended))
    for name in of_steps:
        limits.check_steps(name, record[name])
    try:
        record.update(_VALIDATOR.validate_python(record))
    except ValidationError as error:
        fault = error.errors(include_url=False)[0]
        field, *inner = fault["loc"]
        where = f"`{field}`" + "".join(f"[{index}]" for index in inner if isinstance(index, int))
        advice = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if fault["type"] == "finite_number":
            raise RecordError(f"field {where} is no finite number; {_NOT_FINITE}") from None
        raise RecordError(f"field {where} is {fault['input']!r:.60}; {advice}") from None
    for name in open_ended:
        if type(record[name]) in (list, dict, float):
            _pass_on_as_json(record, name)
    for name in per_step:
        if (given := record[name]) is not None:
            record[name] = padded(given, record, name)
    for side in ("chosen", "rejected"):
        if len(record.get(OBSERVATIONS[side]) or ()) > len(record.get(side) or ()):
            raise RecordError(f"field `{OBSERVATIONS[side]}` is longer than `{side}`; give at most one a step")
    _check_labels_agree(record.get("label"), record.get("step_labels") or [])
    if (steps := record.get("steps")) is not None:
        if (label := record.get("label")) is not None and label >= len(steps):
            raise RecordError(f"field `label` is {label} with {len(steps)} steps; steps count from 0, and -1 is none")
        if (others := record.get("alternatives")) and any(other["depth"] >= len(steps) for other in others):
            raise RecordError("field `alternatives` has a depth beyond the last step; depths count from 0")


def require(record: Record, *names: str) -> None:
    """Raises `RecordError`, with a remedy, unless the record has all of these fields."""
    for name in names:
        if record.get(name) is None or (name == "problem" and not record[name].strip()):
            found = ", ".join(key for key, value in record.items() if value is not None and key != name)
            remedy = _REMEDIES.get(name, "this command needs it in every record")
            raise RecordError(f"field `{name}` is missing or empty (the record has: {found:.200}); {remedy}")


def check_signal_name(name: str, usual: str) -> None:
    """Refuses to write a signal under a name that would be taken for something else."""
    if name not in (usual, "step_combined") and (not name or name in _NOT_OF_THE_PROBLEM or name in KNOWN):
        raise UsageError(f"`field={name!r}` would overwrite a field with another meaning; choose a new name")


def without_fields(record: Record, *names: str) -> Record:
    """Returns a copy of the record that lacks these fields."""
    return {name: value for name, value in record.items() if name not in names}


def is_solution(record: Record) -> bool:
    """Says whether the record has steps."""
    return record.get("steps") is not None


def has_step_fields(record: Record) -> bool:
    """Says whether the record has labels, signals or other fields that count its steps."""
    return not _COUNT_STEPS.isdisjoint(record) and any(record.get(name) is not None for name in _COUNT_STEPS)


def is_pair(record: Record) -> bool:
    """Says whether the record is a preference pair."""
    return record.get("chosen") is not None or record.get("rejected") is not None


def is_from_the_start(record: Record) -> bool:
    """Says whether a solution was sampled from the bare problem, and not from a prefix that a search chose."""
    return not record.get("branch")


def is_independent(record: Record) -> bool:
    """Says whether a solution is a fair draw of its model, or of a way to pick. Only such are evaluated.

    A later round of `sample --until-sure` is none, since it was sampled only because of what the earlier ones said.
    """
    return is_from_the_start(record) and (not record.get("sampling_round") or "pick_probability" in record)


def sampled_tokens(solutions: list[Record]) -> int | None:
    """Adds up the tokens that the solutions took, with all that a search discarded; None if one does not say."""
    counts = [solution.get("search_tokens") or solution.get("tokens") for solution in solutions]
    return None if None in counts else sum(filter(None, counts))


def problem_id(record: Record) -> str | int:
    """Returns a problem's own id, or for a solution or a pair that of its problem."""
    found: str | int = record.get("id", "") if record.get("problem_id") is None else record["problem_id"]
    return found


def problem_key(record: Record) -> str:
    """Returns a key that a problem's records share. The text counts too, since two files may both number from 0."""
    return digest(str(problem_id(record)), record.get("problem"))


@lru_cache(1024)
def describes_a_solution(name: str) -> bool:
    """Says whether a field of a solution, ours or another tool's, would be false of another solution of the problem."""
    return name in _NOT_OF_THE_PROBLEM or _OF_A_SOLUTION.fullmatch(name) is not None


def problem_fields(first: Record, *others: Record) -> Record:
    """Returns the fields that a new solution or pair inherits: those about the problem, where its records agree."""
    signals = tuple(f"{name}_" for name in first.get("sources") or ())
    inherited = {
        name: value
        for name, value in first.items()
        if not (describes_a_solution(name) if is_solution(first) else name in _NOT_OF_THE_PROBLEM)
        and not f"{name}_".startswith(signals)
        and not (name in RUN_CHATS and first.get("observations") is not None)
        and all(other.get(name, ...) == value for other in others)
    }
    return {"problem_id": problem_id(first), **inherited}


def finish_of(reason: Any) -> Finish | None:
    """Translates a server's finish reason, or returns None for an unknown one.

    SGLang and the Responses API give it inside an object, and Google's SDK prints it as `FinishReason.STOP`.
    """
    name = reason.get("type") or reason.get("reason") if isinstance(reason, dict) else reason
    return _FINISHES.get(str(name).strip().lower().removeprefix("finishreason."))


def was_interrupted(solution: Record) -> bool:
    """Says whether a filter or a fault broke a solution off. Nothing in such a solution is an answer."""
    return solution.get("finish") == "interrupted"


def group_of(record: Record, field: str, *, required: bool = True) -> str:
    """Returns a record's value of a field as text. A dot reaches into an object, as in `meta.difficulty`."""
    value: object = record
    for name in [field] if field in record else field.split("."):
        if not isinstance(value, dict) or name not in value:
            if required:
                raise RecordError(f"`by=` names the field `{field}`, and the record has only: {', '.join(record):.200}")
            return "null"
        value = value[name]
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:_LONGEST_NAME]


def in_natural_order(name: str) -> list[tuple[int, str]]:
    """Returns a key by which "Level 2" sorts before "Level 10"."""
    parts = re.findall(r"[0-9]+|[^0-9]+", name)
    return [(int(part), "") if part[0] in "0123456789" else (-1, part) for part in parts]
