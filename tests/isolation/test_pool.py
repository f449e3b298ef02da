import os
import signal
import subprocess
import sys

import pytest

from pprmctl.errors import PprmctlError
from pprmctl.isolation.pool import CallFailedError, WorkerKilledError, WorkerPool
from pprmctl.isolation.watch import TimeLimitError


@pytest.fixture
def pool_of():
    pools = []

    def make(target, seconds=5.0):
        pools.append(WorkerPool(target, workers=1, cpu_seconds=seconds, memory_bytes=2**29))
        return pools[-1]

    yield make
    for pool in pools:
        pool.close()


def test_a_call_stuck_in_c_code_is_killed_and_its_worker_replaced(pool_of):
    pool = pool_of("math:factorial", seconds=0.3)
    with pytest.raises(TimeLimitError, match=r"0\.3 CPU seconds"):
        pool.submit(10**8).result()
    assert pool.submit(5).result() == 120


def test_a_sleeping_call_is_killed_too(pool_of):
    with pytest.raises(TimeLimitError, match="slept or was blocked"):
        pool_of("time:sleep", seconds=0.02).submit(600).result()


def test_a_worker_that_is_killed_from_outside_fails_no_call(pool_of):
    pool = pool_of("os:getpid")
    os.kill(first := pool.submit().result(), signal.SIGKILL)
    assert pool.submit().result() != first
    with pytest.raises(WorkerKilledError, match="killed 3 times"):
        pool_of("signal:raise_signal").submit(int(signal.SIGKILL)).result()


def test_memory_is_capped(pool_of):
    pool = pool_of("operator:mul")
    with pytest.raises(CallFailedError, match="MemoryError"):
        pool.submit("x", 2**30).result()
    assert pool.submit("x", 2).result() == "xx"


def test_a_crash_is_a_failure_and_printing_is_no_reply(pool_of):
    with pytest.raises(CallFailedError, match="status 3"):
        pool_of("os:_exit").submit(3).result()
    assert pool_of("builtins:print").submit('{"value": 1}').result() is None


def test_a_worker_that_cannot_start_stops_the_run(pool_of):
    with pytest.raises(PprmctlError, match="did not start"):
        pool_of("no_such_module:function").submit().result()


def test_closing_leaves_no_process(pool_of):
    pool = pool_of("os:getpid")
    worker = pool.submit().result()
    pool.close()
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


UNGUARDED = """
import multiprocessing
from pprmctl.isolation.pool import WorkerPool

def work():
    pool = WorkerPool("math:factorial", workers=1, cpu_seconds=60, memory_bytes=2**29)
    print(pool.submit(5).result(), flush=True)
    pool.close()

work()
daemon = multiprocessing.get_context("fork").Process(target=work, daemon=True)
daemon.start()
daemon.join()
"""


def test_it_works_in_a_script_without_a_main_guard_and_in_a_daemonic_process(tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED)
    assert subprocess.run([sys.executable, script], capture_output=True, text=True).stdout.split() == ["120", "120"]
