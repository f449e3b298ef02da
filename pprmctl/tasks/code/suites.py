"""Turns a problem of any known layout, and a solution's code, into a job for the process that runs the tests."""

import base64
import json
import pickletools
import re
import textwrap
import zlib
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.files.catalogue import import_evalplus
from pprmctl.files.large_tests import private_tests
from pprmctl.files.literals import unpacked
from pprmctl.records.fields import Record
from pprmctl.tasks.code.python_source import defines, entry_name
from pprmctl.tasks.listings import Listing, trimmed

Job = dict[str, Any]

# CPU seconds for all of a problem's assertions. Each is over three times what the slowest reference solution needs.
_ASSERTION_SECONDS, _CONTEST_SECONDS, _LONG_SUITE_SECONDS = 15, 60, 120
# For one of EvalPlus's inputs, likewise; and for one of LiveCodeBench's tests, where a real sample needs just over 6.
_INPUT_SECONDS, _CASE_SECONDS = 10, 15
# Assertions beyond this length are EvalPlus's thousand inputs, written out.
_LONG_SUITE = 8_000
_MOST_TEST_BYTES = 2**31
# What LeetCode's judge lets a solution use without importing it. `builtins` comes late, to undo math's `pow`.
_CONTEST_MODULES = (
    *("string", "re", "datetime", "collections", "heapq", "bisect", "copy", "math", "random", "statistics"),
    *("itertools", "functools", "operator", "io", "sys", "json", "builtins", "typing"),
)
_CONTEST_PREAMBLE = "".join(f"from {name} import *\n" for name in _CONTEST_MODULES) + (
    f"import {', '.join(_CONTEST_MODULES)}\nsys.setrecursionlimit(50_000)\nsys.set_int_max_str_digits(50_000)\n"
)
_TOP_LEVEL_NAME = re.compile(r"^(?:def|class)\s+(\w+)", re.MULTILINE)


def _as_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value or [])


def decoded_tests(text: str) -> str:
    """Returns LiveCodeBench's private tests as JSON. They may be a pickled text, which is read without running it."""
    if not text.strip() or text.lstrip().startswith("["):
        return text.strip() or "[]"
    try:
        pickled = zlib.decompressobj().decompress(base64.b64decode(text), _MOST_TEST_BYTES)
        instructions = [(code.name, argument) for code, argument, _ in pickletools.genops(pickled)]
    except (ValueError, zlib.error) as error:
        raise RecordError(f"`private_test_cases` is neither JSON nor LiveCodeBench's encoding ({error})") from None
    framing = ("PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "STOP")
    contents = [(name, argument) for name, argument in instructions if name not in framing]
    if len(contents) != 1 or "UNICODE" not in contents[0][0]:
        raise RecordError("`private_test_cases` holds a pickle of something other than one text")
    return str(contents[0][1])


def _stub(record: Record) -> str:
    """The prompt, where it is the start of a program. It may end in a function's header, which needs a body."""
    prompt, entry = str(record.get("prompt") or ""), entry_name(record)
    if record.get("problem_description"):  # LeetCodeDataset's holds imports, and classes for lists and trees
        return prompt
    if record.get("prompt_sft") or not (entry and defines(prompt, entry)) or "```" in prompt:
        return ""
    return prompt + ("\n    pass\n" if prompt.rstrip().endswith(":") else "")


def program_of(record: Record, listing: Listing, memory_bytes: int) -> Job:
    """Returns what the sample's process runs. `given_lines` counts the prompt's lines before the code."""
    code, entry, before = trimmed(listing.text) + "\n", entry_name(record), ""
    is_contest = bool(record.get("public_test_cases") or record.get("prompt_sft"))
    # EvalPlus runs a whole solution without the prompt, and so without its imports.
    stands_alone = record.get("base_input") and record.get("completion") is None
    preamble = _CONTEST_PREAMBLE if is_contest else "" if stands_alone else _stub(record)
    if code.startswith((" ", "\t")):
        whole = textwrap.dedent(code)
        if not entry or re.search(rf"^(?:def|class) {entry}\b", whole, re.MULTILINE):
            code = whole
        else:  # it is the body of the function that the prompt ends with
            before = str(record.get("starter_code") or record.get("prompt") or "").rstrip() + "\n"
            before = "class Solution:\n" if entry == "Solution" and whole.lstrip().startswith("def ") else before
    reads_input = bool(record.get("public_test_cases")) and not str(record.get("starter_code") or "").strip()
    return {
        "preamble": preamble,
        "source": before + code,
        "given_lines": before.count("\n"),
        "entry": entry,
        "reads_input": reads_input,
        "drops_examples": listing.is_fenced and not reads_input,
        "memory_bytes": memory_bytes,
    }


def _assertions(record: Record) -> Job:
    entry = entry_name(record)
    if tests := record.get("test"):
        call = f"\ncheck({record['entry_point']})" if record.get("entry_point") and defines(tests, "check") else ""
        tests += call
    else:
        setup = [*(unpacked(record.get("test_imports")) or ()), record.get("test_setup_code") or ""]
        tests = "\n".join([*setup, *unpacked(record["test_list"])])
    # MBPP asks for functions with names such as `sum`, and only its reference solution tells them from Python's.
    named = [name for name in _TOP_LEVEL_NAME.findall(str(record.get("code") or "")) if f"{name}(" in tests]
    is_contest = record.get("prompt_sft") or record.get("problem_description")
    usual = _CONTEST_SECONDS if is_contest else _ASSERTION_SECONDS
    is_long = len(tests) > _LONG_SUITE and "def assertion(" in tests
    return {
        "kind": "assertions",
        "preamble": _stub(record),
        "tests": tests.replace("\r\n", "\n"),
        "tested": [entry] if entry else named,
        "seconds": _LONG_SUITE_SECONDS if is_long else usual,
    }


def _cases(record: Record, program: Job) -> Job:
    method = re.search(r"^\s*def (\w+)", str(record.get("starter_code") or ""), re.MULTILINE)
    function = method and (f"Solution().{method[1]}" if defines(program["source"], "Solution") else method[1])
    tests = {"public": _as_json(record["public_test_cases"]), "private": decoded_tests(_as_json(private_tests(record)))}
    return {"kind": "cases", "function": function, **tests, "seconds": _CASE_SECONDS}


def is_mbpp_plus(record: Record) -> bool:
    """Says whether a problem needs EvalPlus's own rules for its inputs and comparisons."""
    return bool(record.get("base_input")) and str(record.get("task_id")).startswith("Mbpp/")


def reference_job(record: Record) -> Job:
    """Returns the job that runs a problem's reference solution on EvalPlus's inputs."""
    inputs = [json.loads(_as_json(record.get(name))) for name in ("base_input", "plus_input")]
    if is_mbpp_plus(record):  # JSON has no tuples or sets
        inputs = [import_evalplus("data.mbpp").mbpp_deserialize_inputs(record["task_id"], each) for each in inputs]
    reference = f"{record.get('prompt') or ''}{record['canonical_solution']}"
    return {"kind": "reference", "reference": reference, "entry": record["entry_point"], "inputs": inputs}


def _differential(record: Record) -> Job:
    entry, comparison = record["entry_point"], ""
    if is_mbpp_plus(record):
        special = import_evalplus("eval._special_oracle")
        listed = {"sets": special.MBPP_OUTPUT_SET_EQ_TASKS, "not-none": special.MBPP_OUTPUT_NOT_NONE_TASKS}
        comparison = next((kind for kind, entries in listed.items() if entry in entries), "mbpp")
    settings = {"comparison": comparison, "atol": float(record.get("atol") or 0), "seconds": _INPUT_SECONDS}
    return {"kind": "differential", "entry": entry, **settings}


def job_of(record: Record, program: Job) -> Job:
    """Returns the job that tests a program, with the limit of CPU time for its kind of tests in `seconds`."""
    if record.get("base_input"):
        return _differential(record) | {"program": program}
    return (_cases(record, program) if record.get("public_test_cases") else _assertions(record)) | {"program": program}
