"""Keeps very large test suites in a cache on disk, so that each solution of a problem need not repeat them."""

import hashlib
import re
from pathlib import Path
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.records.fields import Record

_FIELD, _CHECKSUM = "private_test_cases", "private_tests_sha256"
_LONGEST_IN_A_RECORD = 2**20


def cache_folder(name: str) -> Path:
    """Returns one of pprmctl's folders in the Hugging Face cache, and makes it if need be."""
    from huggingface_hub import cached_assets_path

    return Path(cached_assets_path("pprmctl", name))


def with_tests_set_aside(row: Record) -> Record:
    """Returns a row of LiveCodeBench with the checksum of its private tests in their place, if they are large."""
    if not isinstance(tests := row.get(_FIELD), str) or len(tests) <= _LONGEST_IN_A_RECORD:
        return row
    from filelock import FileLock

    from pprmctl.files.atomic import whole_file

    checksum = hashlib.sha256(content := tests.encode()).hexdigest()
    path = cache_folder("tests") / checksum
    with FileLock(f"{path}.lock"):
        if not path.exists():
            with whole_file(path) as file:
                file.write(content)
    return {**{name: value for name, value in row.items() if name != _FIELD}, _CHECKSUM: checksum}


def private_tests(record: Record) -> Any:
    """Returns a problem's private tests, from the record or from the cache."""
    if (checksum := record.get(_CHECKSUM)) is None or record.get(_FIELD) is not None:
        return record.get(_FIELD)
    if not (re.fullmatch("[0-9a-f]{64}", str(checksum)) and (path := cache_folder("tests") / checksum).is_file()):
        raise RecordError("its private tests are not in this machine's cache; add the data set again with `join=`")
    return path.read_text(encoding="utf-8")
