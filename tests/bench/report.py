"""How soon a report of many solutions or long ones can be used, and the memory of `stats` on a million records."""

import json
import os
import subprocess
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from tests.support.browsing import chromium, opened
from tests.support.helpers import DATA, PPRMCTL, run
from tests.support.report_data import long_traces, scored_processbench


def seconds_until_usable(browser, folder, solutions, size):
    """From opening the page until a search over all of its text has been answered."""
    records = islice(enumerate(cycle(solutions)), size)
    distinct = [each | {"id": str(index), "problem": f"{each['problem']} (no. {index})"} for index, each in records]
    run("report", "-o", path := folder / f"{size}.html", feed=distinct)
    started = time.perf_counter()
    with opened(browser, path) as tab:
        tab.fill("#search", f"(no. {size - 1})")
        assert tab.locator("article h3").all_inner_texts() == [str(size - 1)]
        return time.perf_counter() - started


def megabytes_of_stats(size):
    with subprocess.Popen([*PPRMCTL, "stats", "--quiet"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        for index in range(size):
            steps = [f"Step {step} of solution {index}." for step in range(4)]
            record = {"problem": f"Problem {index // 4}", "steps": steps, "step_scores": [0.9, 0.8, index % 2, 0.6]}
            process.stdin.write(json.dumps(record).encode() + b"\n")
        process.stdin.close()
        peak = 0
        # The kernel's own peak for a child starts from its parent's size, so read the running process's instead.
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))])
            time.sleep(0.005)
    assert process.returncode == 0
    return peak * 1024 / 1e6


def main():
    few, many = megabytes_of_stats(100_000), megabytes_of_stats(1_000_000)
    print(f"stats: {few:.0f} MB for 100,000 records, {many:.0f} MB for a million, {many / few:.2f}x")
    if not (DATA / "prm-scores").exists():
        return print("skipped: the scored solutions are not under PPRMCTL_TEST_DATA")
    solutions = scored_processbench()
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        few, many = (seconds_until_usable(browser, Path(folder), solutions, size) for size in (34, 3400))
        traces = run("label", feed=run("verify", feed=long_traces()).records).records
        long = seconds_until_usable(browser, Path(folder), traces, len(traces))
    print(f"report: usable in {few:.2f} s with 34 solutions, {many:.2f} s with 3,400, {many / few:.1f}x")
    return print(f"report: usable in {long:.2f} s with {len(traces)} long traces, {long / few:.1f}x")
