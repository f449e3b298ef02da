"""Finds a task by its name, and a user's object by `FILE.py:OBJECT`."""

import sys
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from pprmctl.errors import PprmctlError, UsageError, first_line
from pprmctl.hashing import digest
from pprmctl.tasks.agent import Agent
from pprmctl.tasks.code.code_task import Code
from pprmctl.tasks.maths.maths_task import Maths, MultipleChoice
from pprmctl.tasks.physics.physics_task import Physics
from pprmctl.tasks.proofs.proof_tasks import Isabelle, Lean
from pprmctl.tasks.task import OpenEnded, Task
from pprmctl.tasks.users_code import described, is_interruption, without_exits

Kind = TypeVar("Kind")

TASKS: dict[str, type[Task]] = {
    kind.name: kind for kind in (Maths, MultipleChoice, Code, Physics, Lean, Isabelle, Agent, OpenEnded)
}


def object_file(given: object) -> Path | None:
    """Returns the file that a text of the form `FILE.py:OBJECT` names, or None for anything else."""
    file, _, name = given.rpartition(":") if isinstance(given, str) else ("", "", "")
    return Path(file) if file.endswith(".py") and name.isidentifier() else None


def file_checksum(given: object) -> str | None:
    """Returns the checksum of the file in `FILE.py:OBJECT`, so that a run does not resume after it has changed."""
    return f"{zlib.crc32(path.read_bytes()):08x}" if (path := object_file(given)) else None


def source_of(given: str, keyword: str) -> bytes:
    """Returns the content of the file in `FILE.py:OBJECT`."""
    if not (path := Path(given.rpartition(":")[0])).is_file():
        raise UsageError(f"{path}: no such file; check `{keyword}=`")
    return path.read_bytes()


def object_in(given: str, source: bytes, keyword: str) -> Any:
    """Runs `source` as the file in `FILE.py:OBJECT`, and returns the object."""
    import cloudpickle

    path, _, name = given.rpartition(":")
    module = ModuleType(f"pprmctl_user_{digest(str(Path(path).resolve()))}")
    module.__file__ = str(Path(path).absolute())
    sys.modules[module.__name__] = module  # dataclasses and pickle look a module up by name
    cloudpickle.register_pickle_by_value(module)  # the other processes of a training run cannot import it
    try:
        exec(compile(source, module.__file__, "exec"), vars(module))
    except BaseException as error:  # a script may exit, as argparse does at flags that are not its own
        if is_interruption(error):
            raise
        raise PprmctlError(f"{path} failed as it was loaded ({described(error)})") from error
    if (found := getattr(module, name, None)) is None:
        raise UsageError(f"{path} has no `{name}`; check `{keyword}=`")
    return found


def load_object(given: Any, kind: type[Kind], keyword: str) -> Kind:
    """Returns an instance of `kind`, from an instance, from a subclass, or from either as `FILE.py:OBJECT`."""
    found = object_in(given, source_of(given, keyword), keyword) if object_file(given) else given
    if isinstance(found, type) and issubclass(found, kind):
        try:
            found = without_exits(found)()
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
