"""A command that is inside one long call shows progress, and can be ended."""

import json
import signal
import sys

from pprmctl.reports import progress_meter
from tests.support.helpers import start, wait_until
from tests.support.scored_records import SCORED

SLOW_RATER = """
import hashlib, pathlib, pprmctl

class Slow(pprmctl.Rater):
    def rate(self, solutions):
        pathlib.Path("started").touch()
        hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)  # one call of many minutes, like a forward pass
"""


def test_sigterm_ends_a_command_that_is_inside_one_long_call(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_RATER)
    (tmp_path / "in.jsonl").write_text(json.dumps(SCORED[0]))
    with start("score", "-m", "slow.py:Slow", "in.jsonl", cwd=tmp_path) as process:
        try:
            wait_until((tmp_path / "started").exists)
            process.send_signal(signal.SIGTERM)
            assert process.wait(120) == 128 + signal.SIGTERM
        finally:
            process.kill()


def test_progress_is_shown_while_no_unit_finishes(monkeypatch, tmp_path):
    monkeypatch.setattr(progress_meter, "_SECONDS_TO_FIRST_LINE", 0.01)
    with (tmp_path / "log").open("w", buffering=1) as log:
        monkeypatch.setattr(sys, "stderr", log)
        meter = progress_meter.ProgressMeter("score")
        meter.start(5, "records")
        wait_until(lambda: "0/5" in (tmp_path / "log").read_text())
        meter.close()
