"""The user's own grading function. However it fails, the solution gets null and the run goes on."""

import logging
import os
import pickle
import sys
import weakref
from collections.abc import Callable
from functools import cache, partial
from numbers import Real
from typing import Any

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.isolation.pool import CallFailedError, WorkerKilledError, WorkerPool
from pprmctl.isolation.watch import TimeLimitError
from pprmctl.records.fields import Record
from pprmctl.tasks.grades import Grade, PendingVerdict, explained
from pprmctl.tasks.lookup import object_file, object_in, source_of
from pprmctl.tasks.users_code import described, is_interruption

_log = logging.getLogger(__name__)
# It only ends a function that would never return. One that asks a judge or runs a simulation may take minutes.
_SECONDS = 1800

# What the function said of a solution; or, as a text, how it failed.
_Said = bool | str | None


def _said(function: Callable[[Record], Any], record: Record) -> _Said:
    """A reward of 1 or 0 counts too, and so do NumPy's and torch's scalars."""
    try:
        returned = function(record)
        value = returned.item() if hasattr(returned, "item") else returned
    except BaseException as error:  # one odd solution must not end a run of days
        if is_interruption(error):
            raise
        return described(error)
    if value is not None and not (isinstance(value, Real) and value in (0, 1)):
        return f"it returned {value!r:.40}, and must return true, false or None"
    return None if value is None else bool(value)


def _callable(found: object) -> Callable[[Record], Any]:
    if not callable(found):
        raise UsageError(f"`grader=` must be a function, or name one as FILE.py:FUNCTION, not {found!r:.60}")
    return found


class UsersGrader:
    """Calls a function that was given as an object. That runs in this process, since it may share the caller's data."""

    def __init__(self, function: object) -> None:
        self._function, self._has_warned = _callable(function), False
        self.name: str = getattr(function, "__name__", type(function).__name__)

    def _grade(self, said: _Said) -> Grade:
        if not isinstance(said, str):
            return Grade(None, "error" if said is None else "match" if said else "mismatch")
        if not self._has_warned:
            self._has_warned = True
            _log.warning("`grader=` failed (%s); such solutions get null, and are counted", said)
        return explained("error", f"the grader failed ({said})", correct=None)

    def start(self, record: Record) -> PendingVerdict:
        """Starts grading one solution."""
        return PendingVerdict(self._grade(_said(self._function, record)))

    def close(self) -> None:
        """Ends any process. The next solution starts another."""


@cache
def _loaded(given: str, source: bytes, path: tuple[str, ...]) -> UsersGrader:
    sys.path[:] = path
    return UsersGrader(object_in(given, source, "grader"))


def in_a_worker(file: tuple[str, bytes, tuple[str, ...]], pickled: bytes | None) -> Any:
    """Returns what a file's function says of a record. Without one, it returns an exit status and a name or a fault."""
    try:
        grader = _loaded(*file)
    except PprmctlError as error:
        return str(error) if pickled else (error.exit_status, str(error))
    return _said(grader._function, pickle.loads(pickled)) if pickled else (0, grader.name)


class GraderInFile(UsersGrader):
    """Calls a function that was named as `FILE.py:FUNCTION`, in one process of its own, which is replaced if it dies.

    The file is read once, so a new process runs the same function even if the file has been edited since.
    """

    def __init__(self, given: str) -> None:
        self._file, self._has_warned = (given, source_of(given, "grader"), tuple(sys.path)), False
        self._pools: dict[int, WorkerPool] = {}
        try:
            status, self.name = self._pool().submit(self._file, None).result()
            if status:
                raise (UsageError if status == UsageError.exit_status else PprmctlError)(self.name)
        except BaseException as error:
            self.close()
            if isinstance(error, CallFailedError | TimeLimitError):
                raise PprmctlError(f"{object_file(given)} failed as it was loaded ({error})") from error
            raise

    def _pool(self) -> WorkerPool:
        """A forked process needs a pool of its own."""
        if (pool := self._pools.get(os.getpid())) is None:
            made = WorkerPool(f"{__name__}:in_a_worker", workers=1, cpu_seconds=_SECONDS, runs_users_code=True)
            pool = self._pools.setdefault(os.getpid(), made)
            weakref.finalize(self, _close, self._pools)
        return pool

    def _graded(self, pickled: bytes, call: Callable[..., _Said]) -> Grade:
        try:
            return self._grade(call(self._file, pickled))
        except TimeLimitError as error:
            return self._grade(f"it {error}")
        except (CallFailedError, WorkerKilledError) as error:
            return self._grade(str(error))

    def start(self, record: Record) -> PendingVerdict:
        import cloudpickle

        return PendingVerdict(self._pool().submit_job(partial(self._graded, cloudpickle.dumps(record))))

    def close(self) -> None:
        _close(self._pools)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pools": {}}


def _close(pools: dict[int, WorkerPool]) -> None:
    if pool := pools.pop(os.getpid(), None):
        pool.close()


def users_grader(given: Any) -> UsersGrader:
    """Returns what calls the function that `grader=` gives or names."""
    return GraderInFile(given) if object_file(given) else UsersGrader(given)
