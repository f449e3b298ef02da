"""Objects in processes of their own."""

import os
from functools import partial

import pytest

from pprmctl.errors import PprmctlError
from pprmctl.isolation.replicas import Replicas


def test_a_replica_that_dies_fails_its_calls_and_the_others_end_with_us():
    replicas = Replicas([(partial(open, os.devnull, "w"), {})] * 2)
    first, second = replicas.members
    assert first.call("write", "abc").result() == 3
    first._process.kill()
    with pytest.raises(PprmctlError, match="process died"):
        first.call("write", "abc").result()
    replicas.close()
    assert second._process.returncode == 0
