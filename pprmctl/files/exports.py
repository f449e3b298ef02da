"""Our records in the layouts that TRL and verl train on."""

from collections.abc import Iterable
from itertools import islice
from typing import IO

from pprmctl.records.fields import Record, problem_id
from pprmctl.records.signals import Signal
from pprmctl.tasks.splitting import SEPARATOR, join_steps

_ROWS_AT_ONCE = 4096


def _prompt(record: Record, system: str) -> list[dict[str, str]]:
    head = [{"role": "system", "content": system}] if system else []
    return [*head, {"role": "user", "content": record["problem"]}]


def stepwise_row(solution: Record, signal: Signal) -> Record | None:
    """TRL wants a label for every step, so the row ends before the first step without one; None if that is all.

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


def preference_row(pair: Record, system: str, *, chat: bool) -> Record:
    sides = {side: join_steps(pair[side]) for side in ("chosen", "rejected")}
    if not chat:
        return {"prompt": pair["problem"] + SEPARATOR, **sides}
    return {
        "prompt": _prompt(pair, system),
        **{side: [{"role": "assistant", "content": sides[side]}] for side in sides},
    }


def verl_row(problem: Record, index: int, system: str, data_source: str, split: str) -> Record:
    return {
        "data_source": data_source,
        "prompt": _prompt(problem, system),
        "ability": "math",
        "reward_model": {"style": "rule", "ground_truth": problem["answer"]},
        "extra_info": {"split": split, "index": index, "id": str(problem_id(problem))},
    }


def write_parquet(rows: Iterable[Record], stream: IO[bytes]) -> None:
    """The rows must be alike, and there must be at least one."""
    import pyarrow
    import pyarrow.parquet

    rows = iter(rows)
    table = pyarrow.Table.from_pylist(list(islice(rows, _ROWS_AT_ONCE)))
    # Through memory: a failure must not reach `stream` as the footer that closing the writer adds.
    pending = _Pending()
    with pyarrow.parquet.ParquetWriter(pyarrow.PythonFile(pending, "w"), table.schema) as writer:
        while table.num_rows:
            writer.write_table(table)
            pending.move_to(stream)
            table = pyarrow.Table.from_pylist(list(islice(rows, _ROWS_AT_ONCE)), table.schema)
    pending.move_to(stream)


class _Pending:
    closed = False

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: bytes) -> None:
        self._pieces.append(bytes(data))

    def move_to(self, stream: IO[bytes]) -> None:
        stream.writelines(self._pieces)
        self._pieces.clear()

    def close(self) -> None:
        """The last pieces are still to be moved."""
