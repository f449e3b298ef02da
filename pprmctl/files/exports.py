"""Our records in the layouts that TRL and verl train on."""

import io
from collections.abc import Iterable
from itertools import islice
from typing import IO

from pprmctl.records.fields import Record, problem_id
from pprmctl.records.signals import Signal

_ROWS_AT_ONCE = 4096


def stepwise_row(solution: Record, signal: Signal) -> Record | None:
    """Converts a solution to TRL's stepwise layout, up to its first step without a label; None if none has one.

    A Monte Carlo value is about the whole prefix, so the steps that lead to a good state are good.
    """
    labels = [None if value is None else signal.is_good(value) for value in signal.values(solution)]
    if signal.monte_carlo:
        sound = labels[: labels.index(False)] if False in labels else labels
        reached = max((index + 1 for index, label in enumerate(sound) if label), default=0)
        labels[:reached] = [True] * reached
    known = labels.index(None) if None in labels else len(labels)
    row = {"prompt": solution["problem"], "completions": solution["steps"][:known], "labels": labels[:known]}
    return row if known else None


def preference_row(pair: Record, messages: list[Record] | None, separator: str) -> Record:
    """Converts a pair to TRL's layout: as chat turns after `messages`, or without them as plain text."""
    sides = {side: separator.join(pair[side]) for side in ("chosen", "rejected")}
    if messages is None:
        return {"prompt": pair["problem"] + separator, **sides}
    return {"prompt": messages, **{side: [{"role": "assistant", "content": sides[side]}] for side in sides}}


def verl_row(problem: Record, index: int, messages: list[Record], data_source: str, split: str) -> Record:
    """Converts a problem with a gold answer to the layout of verl's training sets."""
    return {
        "data_source": data_source,
        "prompt": messages,
        "ability": "math",
        "reward_model": {"style": "rule", "ground_truth": problem["answer"]},
        "extra_info": {"split": split, "index": index, "id": str(problem_id(problem)), "question": problem["problem"]},
    }


def write_parquet(rows: Iterable[Record], stream: IO[bytes]) -> None:
    """Writes rows as Parquet. They must be alike, and there must be at least one."""
    import pyarrow
    import pyarrow.parquet

    rows = iter(rows)
    table = pyarrow.Table.from_pylist(list(islice(rows, _ROWS_AT_ONCE)))
    # Through memory: a failure must not reach `stream` as the footer that closing the writer adds.
    pending = io.BytesIO()
    sink = pyarrow.PythonFile(pending, "w")
    with pyarrow.parquet.ParquetWriter(sink, table.schema) as writer:
        while table.num_rows:
            writer.write_table(table)
            stream.write(pending.getvalue())
            pending.seek(0)
            pending.truncate()
            table = pyarrow.Table.from_pylist(list(islice(rows, _ROWS_AT_ONCE)), table.schema)
    stream.write(pending.getvalue())
