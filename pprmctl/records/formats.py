"""Turns a file into JSON values with their line numbers: JSON Lines, arrays, pretty-printed objects, CSV and Parquet,
each with or without gzip. The content decides the format, so a pipe reads as a file does."""

import ast
import codecs
import contextlib
import csv
import gzip
import io
import json
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any, cast

import orjson

from pprmctl.errors import PprmctlError, first_line

_CHUNK = 1 << 16
_LONGEST_RECORD = 1 << 28
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_UNDECODED = re.compile("[\udc80-\udcff]")
_LIST_COLUMNS = re.compile(r"steps|chosen|rejected|step_\w+|(?:gold_)?parents|alternatives|sources|choices")
_MISSING_CELLS = frozenset({"", "NaN", "nan", "NA", "N/A", "n/a", "#N/A", "#DIV/0!", "#VALUE!", "#REF!"})
# pandas writes NaN for a missing value.
_LENIENT = json.JSONDecoder(parse_constant=lambda _: None)


@dataclass(frozen=True)
class Unreadable:
    """A line that holds no value. Reading can go on after it."""

    text: str
    reason: str


def _checked(value: Any, text: str) -> Any:
    """The standard parser lets through text that nothing after it could encode."""
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        reason = "not UTF-8; save the file as UTF-8" if _UNDECODED.search(text) else "half of a \\u surrogate pair"
        return Unreadable(text, f"the text is {reason}")
    return value


def _parse_line(line: str) -> Any:
    with contextlib.suppress(orjson.JSONDecodeError):
        value = orjson.loads(line)
        # orjson rounds an integer beyond 64 bits to a float.
        if not (type(value) is dict and any(type(item) is float and abs(item) >= 2**63 for item in value.values())):
            return value
    try:
        return _checked(_LENIENT.decode(line.lstrip("\ufeff")), line)
    except json.JSONDecodeError as error:
        return Unreadable(line, f"not JSON ({error.msg}: column {error.colno}); each line must be one JSON object")
    except (RecursionError, ValueError) as error:
        return Unreadable(line, f"not JSON that can be read ({first_line(error):.60})")


def _json_lines(lines: Iterator[str], start: int) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, start):
        if not line.isspace():
            yield number, _parse_line(line)


def _json_values(buffer: str, stream: IO[str], name: str, line: int) -> Iterator[tuple[int, Any]]:
    """The items of arrays, or objects that span lines, one at a time."""
    position, in_array, ended = 0, False, False
    while True:
        gap = _BETWEEN_VALUES.match(buffer, position)
        assert gap is not None
        line, position = line + gap.group().count("\n"), gap.end()
        if buffer.startswith("]" if in_array else "[", position):
            in_array, position = not in_array, position + 1
            continue
        try:
            value, end = _LENIENT.raw_decode(buffer, position)
        except (ValueError, RecursionError) as error:
            if not ended and len(buffer) - position < _LONGEST_RECORD:
                more = stream.read(max(_CHUNK, len(buffer) - position))
                buffer, position, ended = buffer[position:] + more, 0, not more
                continue
            if position == len(buffer) and not in_array:
                return
            line += buffer.count("\n", position, getattr(error, "pos", position))
            reason = getattr(error, "msg", first_line(error))
            raise PprmctlError(f"{name}:{line}: not JSON ({reason}); is the file cut short?") from None
        yield line, _checked(value, buffer[position:end])
        line, position = line + buffer.count("\n", position, end), end


def _cell(column: str, text: str) -> Any:
    if _LIST_COLUMNS.fullmatch(column) and text.startswith(("[", "{")):
        for parse in (_LENIENT.decode, ast.literal_eval):  # pandas writes lists as Python does
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(text)
    return None if text.strip() in _MISSING_CELLS else text


def _csv_rows(header: str, stream: IO[str], name: str, start: int) -> Iterator[tuple[int, Any]]:
    csv.field_size_limit(_LONGEST_RECORD)
    reader = csv.reader(
        chain([header], stream), delimiter=max(",;\t", key=header.count), strict=True, skipinitialspace=True
    )
    line = start
    try:
        columns = [column.strip() for column in next(reader)]
        line = start + reader.line_num
        for cells in reader:
            text = ",".join(cells)
            if any(cells[len(columns) :]):
                yield (
                    line,
                    Unreadable(text, f"{len(cells)} cells under {len(columns)} headings; quote cells with commas"),
                )
            elif text.strip(", "):
                row = {column: _cell(column, cell) for column, cell in zip(columns, cells, strict=False) if column}
                if reader.dialect.delimiter == ";" and re.fullmatch(r"-?\d+,\d+", str(row.get("answer"))):
                    reason = f"the answer {row['answer']} may have a decimal comma; write a point, or a space in a list"
                    yield line, Unreadable(text, reason)
                else:
                    yield line, _checked(row, text)
            line = start + reader.line_num
    except csv.Error as error:
        raise PprmctlError(f"{name}:{line}: not CSV ({error}); check its quotation marks") from None


def _parquet_rows(binary: IO[bytes], name: str) -> Iterator[tuple[int, Any]]:
    import pyarrow
    import pyarrow.parquet

    with tempfile.TemporaryFile() as copy:
        if isinstance(binary, gzip.GzipFile) or not binary.seekable():  # Parquet's index is at its end
            shutil.copyfileobj(binary, copy)
            binary = copy
        try:
            batches = pyarrow.parquet.ParquetFile(binary).iter_batches(batch_size=256)
            for number, row in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
                yield number, _LENIENT.decode(json.dumps(row, default=str))
        except pyarrow.ArrowException as error:
            raise PprmctlError(f"{name}: not Parquet ({first_line(error)}); is the file cut short?") from None


def _text_values(stream: IO[str], name: str) -> Iterator[tuple[int, Any]]:
    line = 1
    while (first := stream.readline(_CHUNK)).isspace():
        line += first.endswith("\n")
    opening = first.lstrip()
    if opening.startswith("[") or opening.rstrip() == "{":
        return _json_values(first, stream, name, line)
    if first and not first.endswith("\n"):
        first += stream.readline()
    is_table = name.lower().removesuffix(".gz").endswith((".csv", ".tsv")) or re.search(
        r'(?i)(?:^|[,;\t])"?(?:problem|question|prompt|steps|response|label)"?\s*(?:[,;\t]|$)', opening
    )
    if first and is_table and not opening.startswith("{"):
        return _csv_rows(first, stream, name, line)
    return _json_lines(chain([first] if first else [], stream), line)


def read_values(binary: io.BufferedReader, name: str) -> Iterator[tuple[int, Any]]:
    """Each value with its line number (for Parquet, its row number), or an `Unreadable` in its place."""
    try:
        if binary.peek(2).startswith(b"\x1f\x8b"):
            binary = cast(io.BufferedReader, gzip.GzipFile(fileobj=binary))
        head = binary.peek(4)
        if head.startswith(b"PAR1"):
            yield from _parquet_rows(binary, name)
            return
        encoding = "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        yield from _text_values(io.TextIOWrapper(binary, encoding, errors="surrogateescape"), name)
    except (EOFError, gzip.BadGzipFile, zlib.error, UnicodeError) as error:
        raise PprmctlError(f"{name}: cannot be read ({first_line(error)}); is the file cut short?") from None
