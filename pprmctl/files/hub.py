"""Fetches a data set's rows from the Hugging Face hub, or from its cache."""

import contextlib
import logging
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from pprmctl.errors import PprmctlError, first_line
from pprmctl.files.catalogue import DataSet, import_evalplus
from pprmctl.files.formats import read_values
from pprmctl.files.images import with_image_columns
from pprmctl.files.json_text import through_json
from pprmctl.records.counts import Count, count

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def _fetching(data: DataSet) -> Iterator[None]:
    try:
        yield
    except PprmctlError:
        raise
    except Exception as error:  # the hub's client and `datasets` have dozens of kinds, and all mean the same here
        remedy = "Without access to it, download the set's files elsewhere, and name them on the command line"
        if re.search(r"\b(?:gated|40[13]\b|cannot be accessed)", repr(error), re.IGNORECASE):
            remedy = (
                "If it is gated or private, accept its terms on the hub, and log in with `hf auth login` or HF_TOKEN"
            )
        raise PprmctlError(
            f"cannot fetch {data.repository} from the hub ({first_line(error):.200}). {remedy}"
        ) from error


def _file_rows(data: DataSet, split: str) -> Iterator[Any]:
    from huggingface_hub import hf_hub_download

    for name in data.files_of(split):
        with _fetching(data):
            path = hf_hub_download(data.repository, name, repo_type="dataset", revision=data.revision)
        with Path(path).open("rb") as stream:
            yield from (value for _, value in read_values(stream, name))


def _table_rows(data: DataSet, config: str | None, split: str | None) -> Iterator[Any]:
    import datasets

    with _fetching(data):
        table = datasets.load_dataset(data.repository, config, split=split, revision=data.revision)
    if split is None:
        if len(table) > 1 and "test" not in table:
            raise PprmctlError(f"{data.repository} has several splits; choose with `split=`: {', '.join(table)}")
        if len(table) > 1:
            _log.info("reading the test split of %s; `split=` picks another of %s", data.repository, ", ".join(table))
        table = table["test"] if "test" in table else next(iter(table.values()))
    kept = table.select_columns(list(data.columns)) if data.columns else table
    for name, kind in kept.features.items():
        if isinstance(item := getattr(kind, "feature", kind), datasets.Image):  # as the bytes that were published
            raw = datasets.Image(decode=False)
            kept = kept.cast_column(name, raw if item is kind else datasets.List(raw))
    is_media = re.compile(r"\b(?:Image\([^)]*decode=True|Audio\(|Video\(|Pdf\()")
    media = [name for name, kind in kept.features.items() if is_media.search(repr(kind))]
    for name in media:
        _log.warning("the column `%s` holds media that cannot be read, and is left out; its problems may need it", name)
    for row in kept.remove_columns(media):
        for name in media:
            count(Count.MEDIA_COLUMNS, detail=name)
        yield through_json(with_image_columns(row), data.repository)


def _evalplus_rows(data: DataSet) -> Iterator[Any]:
    """The hub's copies lack the separate inputs, so these come from EvalPlus's own release and cache."""
    is_mbpp = data.repository.endswith("mbppplus")
    module = import_evalplus("data.mbpp" if is_mbpp else "data.humaneval")
    with _fetching(data):
        problems = module.get_mbpp_plus() if is_mbpp else module.get_human_eval_plus()
    for name, row in problems.items():
        inputs = {key: module.mbpp_serialize_inputs(name, row[key]) for key in ("base_input", "plus_input") if is_mbpp}
        yield through_json(row | inputs, data.repository)


def _rows(data: DataSet, config: str | None, split: str) -> Iterator[Any]:
    if data.from_evalplus:
        return _evalplus_rows(data)
    return _file_rows(data, split) if data.files else _table_rows(data, config, split or None)


def hub_values(data: DataSet) -> Iterator[tuple[int, Any]]:
    """Yields (1-based row number, row) across the data set's configs and splits, downloading them if needed."""
    number = 0
    for config, split in product(data.configs, data.splits or [""]):
        added = {"subset": data.subset.format(split), **dict(data.fields)} if data.subset else {}
        for row in _rows(data, config, split):
            number += 1
            yield number, added | row if added and type(row) is dict else row
