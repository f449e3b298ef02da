"""Finds a task by its name, and a user's object by `FILE.py:OBJECT`."""

import sys
import zlib
from importlib import util
from pathlib import Path
from typing import Any, TypeVar

from pprmctl.errors import PprmctlError, UsageError, first_line
from pprmctl.hashing import digest
from pprmctl.tasks.code.code_task import Code
from pprmctl.tasks.maths.maths_task import Maths, MultipleChoice
from pprmctl.tasks.physics.physics_task import Physics
from pprmctl.tasks.proofs.proof_tasks import Isabelle, Lean
from pprmctl.tasks.task import OpenEnded, Task

Kind = TypeVar("Kind")

TASKS: dict[str, type[Task]] = {
    kind.name: kind for kind in (Maths, MultipleChoice, Code, Physics, Lean, Isabelle, OpenEnded)
}


def object_file(given: object) -> Path | None:
    """Returns the file that a text of the form `FILE.py:OBJECT` names, or None for anything else."""
    file, _, name = given.rpartition(":") if isinstance(given, str) else ("", "", "")
    return Path(file) if file.endswith(".py") and name.isidentifier() else None


def file_checksum(given: object) -> str | None:
    """Returns the checksum of the file in `FILE.py:OBJECT`, so that a run does not resume after it has changed."""
    return f"{zlib.crc32(path.read_bytes()):08x}" if (path := object_file(given)) else None


def _run_file(path: Path) -> Any:
    import cloudpickle

    spec = util.spec_from_file_location(f"pprmctl_user_{digest(str(path.resolve()))}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = util.module_from_spec(spec)  # dataclasses and pickle look a module up by name
    cloudpickle.register_pickle_by_value(module)  # the other processes of a training run cannot import it
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise PprmctlError(f"{path} failed as it was loaded ({type(error).__name__}: {first_line(error)})") from error
    return module


def named_object(given: Any, keyword: str) -> Any:
    """Returns the object that a `FILE.py:OBJECT` text names, and anything else as it is."""
    if not (path := object_file(given)):
        return given
    if not path.is_file():
        raise UsageError(f"{path}: no such file; check `{keyword}=`")
    if (found := getattr(_run_file(path), name := given.rpartition(":")[2], None)) is None:
        raise UsageError(f"{path} has no `{name}`; check `{keyword}=`")
    return found


def load_object(given: Any, kind: type[Kind], keyword: str) -> Kind:
    """Returns an instance of `kind`, from an instance, from a subclass, or from either as `FILE.py:OBJECT`."""
    found = named_object(given, keyword)
    if isinstance(found, type) and issubclass(found, kind):
        try:
            found = found()
        except TypeError as error:
            raise UsageError(f"`{keyword}=` names a class that cannot be made ({first_line(error)})") from error
    if not isinstance(found, kind):
        raise UsageError(f"`{keyword}=` must be a pprmctl.{kind.__name__} or a subclass of it, not {found!r:.60}")
    return found


def load_task(given: Any) -> Task:
    """Returns the task that a name, a `FILE.py:OBJECT` text or an object stands for."""
    if isinstance(given, str) and not object_file(given):
        if given not in TASKS:
            raise UsageError(f"`task=` must be {', '.join(TASKS)} or FILE.py:OBJECT, not {given!r:.60}")
        given = TASKS[given]
    return load_object(given, Task, "task")  # type: ignore[type-abstract]
