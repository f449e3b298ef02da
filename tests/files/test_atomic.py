"""A file has one writer, and appears whole."""

import errno
import fcntl
from pathlib import Path

import pytest

from pprmctl.errors import PprmctlError
from pprmctl.files.atomic import lock_exclusively, whole_file
from tests.support.mishaps import contents


def test_a_second_writer_never_touches_what_the_first_wrote(tmp_path):
    output = tmp_path / "out"
    with whole_file(output) as first:
        first.write(b"first")
        with pytest.raises(PprmctlError, match="another run"), whole_file(output):
            pass
        late = Path(first.name).open("ab")  # noqa: SIM115  (it asks for the lock just after the first has ended)
    with pytest.raises(PprmctlError, match="another run"):
        lock_exclusively(late, output)
    assert contents(tmp_path) == {"out": b"first"}


def test_the_lock_is_the_flock_of_earlier_versions(tmp_path):
    with (tmp_path / "out.writing").open("ab") as theirs:
        fcntl.flock(theirs, fcntl.LOCK_EX)
        with pytest.raises(PprmctlError, match="another run"), whole_file(tmp_path / "out"):
            pass


def test_a_file_system_without_locks_is_written_to(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with whole_file(tmp_path / "out") as file:
        file.write(b"whole")
    assert contents(tmp_path) == {"out": b"whole"}
