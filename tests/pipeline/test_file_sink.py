"""An output and its log after a crash."""

from contextlib import closing

import pytest

from pprmctl.errors import PprmctlError
from pprmctl.pipeline.file_sink import FileSink, Unit
from pprmctl.records.fields import Row
from tests.support.helpers import read_jsonl

TASKS = [Unit(position, [Row({"id": position}, f"in:{position}")]) for position in range(5)]


def _finish(sink, tasks):
    for task in tasks:
        sink.write(task, task.records * (task.position % 3))


def test_a_crash_at_any_byte_of_either_file_loses_and_doubles_nothing(tmp_path):
    output, partial, log = (tmp_path / f"out{suffix}" for suffix in ("", ".partial", ".partial.log"))
    with closing(FileSink(output, {})) as sink:
        _finish(sink, [TASKS[position] for position in (4, 0, 2, 1)])
    data, entries = partial.read_bytes(), log.read_bytes()
    header = entries.index(b"\n") + 1
    crashes = [(data[:cut], entries) for cut in range(len(data) + 1)]
    crashes += [(data, entries[:cut]) for cut in range(header, len(entries))] + [(bytes(len(data)), entries)]
    for kept_data, kept_entries in crashes:
        partial.write_bytes(kept_data)
        log.write_bytes(kept_entries)
        with closing(FileSink(output, {})) as sink:
            left = list(sink.unfinished(TASKS))
            _finish(sink, left)
            sink.complete()
        assert [record["id"] for record in read_jsonl(output)] == [1, 2, 2, 4]
        assert left == [TASKS[3]] or (kept_data, kept_entries) != (data, entries)


def test_a_partial_file_without_its_log_is_left_alone(tmp_path):
    (tmp_path / "out.partial").write_text("precious\n")
    with pytest.raises(PprmctlError, match="is missing"):
        FileSink(tmp_path / "out", {})
    assert (tmp_path / "out.partial").read_text() == "precious\n"
