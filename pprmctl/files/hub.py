"""Fetches a data set's rows from the Hugging Face hub, or from its cache."""

import contextlib
import json
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from pprmctl.errors import PprmctlError, first_line
from pprmctl.files.catalogue import DataSet
from pprmctl.files.formats import read_values


@contextlib.contextmanager
def _fetching(data: DataSet) -> Iterator[None]:
    try:
        yield
    except PprmctlError:
        raise
    except Exception as error:  # the hub's client and `datasets` have dozens of kinds, and all mean the same here
        raise PprmctlError(
            f"cannot fetch {data.repository} from the hub ({first_line(error):.200}). Without access to it, download "
            "the set's files elsewhere, and name them on the command line"
        ) from error


def _file_rows(data: DataSet, split: str) -> Iterator[Any]:
    from huggingface_hub import hf_hub_download

    for name in (pattern.format(split) for pattern in data.files):
        with _fetching(data):
            path = hf_hub_download(data.repository, name, repo_type="dataset", revision=data.revision)
        with Path(path).open("rb") as stream:
            yield from (value for _, value in read_values(stream, name))


def _table_rows(data: DataSet, config: str | None, split: str | None) -> Iterator[Any]:
    import datasets

    with _fetching(data):
        table = datasets.load_dataset(data.repository, config, split=split, revision=data.revision)
    if split is None:
        if len(table) > 1:
            raise PprmctlError(f"{data.repository} has several splits; choose with `split=`: {', '.join(table)}")
        [table] = table.values()
    media = [name for name, kind in table.features.items() if isinstance(kind, datasets.Image | datasets.Audio)]
    for row in table.select_columns(list(data.columns)) if data.columns else table.remove_columns(media):
        yield json.loads(json.dumps(row, default=str), parse_constant=lambda _: None)


def hub_values(data: DataSet) -> Iterator[tuple[int, Any]]:
    """Yields (1-based row number, row) across the data set's configs and splits, downloading them if needed."""
    number = 0
    for config, split in product(data.configs, data.splits or [""]):
        for row in _file_rows(data, split) if data.files else _table_rows(data, config, split or None):
            number += 1
            yield number, {"subset": data.subset.format(split), **row} if data.subset and type(row) is dict else row
