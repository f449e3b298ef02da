"""Refuses gold answers that a spreadsheet or pandas has damaged, and tells whether two sources give the same one.

Two kinds of damage cannot be told from honest answers: a date that was saved as its serial number, and an integer above
2^24 that went through single precision.
"""

import contextlib
import re
from decimal import Decimal, InvalidOperation
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.records.fields import Record, answer_as_text

_MONTH = r"(?:Jan|Feb|Mar|Mär|Mrz|Apr|May|Mai|Jun|Jul|Aug|Sep|Oct|Okt|Nov|Dec|Dez)"
# A spreadsheet reads 1/2 as a day of the present year, and 1/32 as the first day of a month in 1932.
_DATE = (
    rf"\d\d?(?:-|\. ?){_MONTH}\.?(?:-\d\d(?:\d\d)?)?|{_MONTH}-\d\d|\d\d?月\d\d?日"
    r"|\d\d?/\d\d?/(?:20)?[1-9]\d|\d\d?([-.])\d\d?\1(?:20[1-9]\d)|20[1-9]\d([-/])\d\d?\2\d\d?"
    r"|(?:\d\d?[/.]0?1|0?1[/.]\d\d?)[/.]19[3-9]\d|19[3-9]\d-\d\d-01"
)
_NAMED_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:uary|ruary|ch|il|e|y|ust|t?ember|ober)?"
# Each form of damage, what shows in a problem that it may well have such an answer, and the cause with its remedy.
_DAMAGE = (
    (
        re.compile(rf"(?:{_DATE})(?:[ T]0?0:00(?::00)?(?:\.0+)?Z?)?"),
        re.compile(
            r"(?i:\b(?:dates?|datum|fecha|birthday|deadline|calendar|tomorrow|yesterday|wh(?:at|ich) (?:day|month)"
            rf"|when (?:is|was|will|does|did|do))\b)|\b{_NAMED_MONTH}\.? \d|\d(?:\w\w)? (?:of )?{_NAMED_MONTH}\b"
            r"|\d[/-]\d\d?[/-]\d\d\d\d|\d\d\d\d-\d\d-\d\d|日期|几月"
        ),
        "looks like a fraction that a spreadsheet made a date; save the column as text, or spell a real date out",
    ),
    (
        re.compile(r"\d\d?:\d\d:00(?: [AP]M)?"),
        re.compile(r"(?i)\b(?:time|clock|when|how long|hours?|minutes?|[ap]\.?m)\b|\d:\d\d"),
        "looks like a ratio that a spreadsheet made a time; save the column as text",
    ),
    (
        re.compile(r"-?\d[.,](?:\d{2,5}E\+1[1-4]|\d{5}E\+(?:1[5-9]|[2-9]\d))"),
        re.compile(r"(?i)scientific|significant|approximat|estimate|\dE[+-]?\d|10\^"),
        "looks like a long number that a spreadsheet rounded; save the column as text, or write a real one as 1.5e11",
    ),
    (
        re.compile(r"#(?:NAME\?|NUM!|NULL!|SPILL!|ERROR!|#{3,})|Err:5\d\d"),
        re.compile(r"(?i)spreadsheet|excel"),
        "is a spreadsheet's error, as for a cell that begins with = or -; save the column as text",
    ),
)
_MAY_BE_DAMAGED = re.compile("|".join(f"(?:{form.pattern})" for form, _, _ in _DAMAGE))
_DECIMAL_COMMA = re.compile(r"-?\d+(?:[. \xa0\u202f]\d{3})*,\d+(?:E[+-]\d+|\s?[%€])?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?:,\d{3})+")
_ASKS_FOR_A_LIST = re.compile(
    r"(?i)\b(?:commas?|(?:find|enter|give|determine|compute) (?:all|both)|what are|list|roots|solutions|zeros"
    r"|possible values|and (?:the )?(?:largest|smallest|maximum|minimum))\b"
)
_LAYOUT = re.compile(r"[\s$]|\\(?:left|right|[!,;])|(?<=\\)[dt](?=frac)")


def check_gold(record: Record, delimiter: str | None = None) -> None:
    """Raises `RecordError` for a gold answer that was damaged. `delimiter` is that of the table that it came from."""
    if type(answer := record.get("answer")) is not str:
        return
    answer, problem = answer.strip(), record.get("problem") or ""
    # Where commas are decimal marks, spreadsheets save with semicolons; or with tabs, as they do elsewhere too.
    has_comma = delimiter == ";" or (delimiter == "\t" and not _THOUSANDS.fullmatch(answer))
    if has_comma and _DECIMAL_COMMA.fullmatch(answer) and not _ASKS_FOR_A_LIST.search(problem):
        raise RecordError(f"the answer {answer} may have a decimal comma; write a point, or a space in a list")
    if _MAY_BE_DAMAGED.fullmatch(answer):
        for form, excuse, fault in _DAMAGE:
            is_measured = "E+" in answer and record.get("task") == "physics"
            if form.fullmatch(answer) and not (is_measured or excuse.search(problem)):
                raise RecordError(f"the answer {answer} {fault}")


def _plain(answer: Any) -> str | Decimal:
    text = _LAYOUT.sub("", str(answer_as_text(answer)).rpartition("#### ")[2]).casefold()
    with contextlib.suppress(InvalidOperation):
        if (number := Decimal(text.replace(",", "") if _THOUSANDS.fullmatch(text) else text)).is_finite():
            return number
    return text


def same_gold(first: Any, second: Any) -> bool:
    """Says whether two answers are the same apart from spacing, case and the spelling of a number."""
    try:
        return bool(first == second) or _plain(first) == _plain(second)
    except ValueError:
        return False
