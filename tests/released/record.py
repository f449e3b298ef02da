"""`python -m tests.released.record` stores what the checked-out code does, for each case that has nothing stored.

It never overwrites: a stored result is a promise. Run it on a release, to add cases.
"""

import json
import shutil
import signal
import tempfile
from functools import partial
from pathlib import Path

from tests.helpers import wait_until
from tests.mishaps import Running
from tests.released.cases import CASES, KILLED, KILLED_TRAINING
from tests.released.inputs import made_up
from tests.released.observing import RELEASED, UNFINISHED, arguments_of, furnish, observe, run_line
from tests.released.scripted import scripted_url
from tests.released.test_flags import todays_commands

_DERIVED = {"graphs.jsonl": "build-graph stories.jsonl", "calibration.json": "calibrate --alpha 0.2 graphs.jsonl"}


def _laid_out(value, depth):
    """JSON with a line for each item, down to `depth`."""
    if not (depth and value and isinstance(value, dict | list)):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list):
        return "[\n" + ",\n".join(_laid_out(item, 0) for item in value) + "\n]"
    return "{\n" + ",\n".join(f"{json.dumps(k)}: {_laid_out(v, depth - 1)}" for k, v in value.items()) + "\n}"


def _result(line, folder):
    return _laid_out(observe(line, folder), 3) + "\n"


def _killed_run(line, folder):
    """The kernel kills it at the byte where its output is two thirds written."""
    line, kept = f"{line} -o out.jsonl", folder / "kept"
    run_line(line, furnish(folder))
    kept.mkdir()
    size = (folder / "out.jsonl").rename(kept / "complete.jsonl").stat().st_size
    with scripted_url() as url:
        status, _, errors = Running(arguments_of(line, url), folder, file_bytes=2 * size // 3, fatal=True).wait()
    assert status == -signal.SIGXFSZ, errors
    for name in ("out.jsonl.partial", "out.jsonl.partial.log"):
        (folder / name).rename(kept / name)
    return kept


def _killed_training(line, folder):
    """Killed once its last round has a checkpoint."""
    work, kept = folder / "model.partial", folder / "kept"
    running = Running(arguments_of(line, None), furnish(folder))
    wait_until(lambda: ("ccpo" not in line or (work / "round-1/model").exists()) and _has_a_checkpoint(work, line))
    running.signal(signal.SIGKILL)
    assert running.wait()[0] == -signal.SIGKILL
    for path in work.rglob("training_args.bin"):  # it holds absolute paths, and nothing reads it
        path.unlink()
    kept.mkdir()
    work.rename(kept / work.name)
    return kept


def _has_a_checkpoint(work, line):
    mark = work / "work" / "checkpoint-4" / "complete"
    return mark.exists() and mark.read_text().startswith(f"stage {12 if 'ccpo' in line else 0},")


def _store(path, make):
    """`make` takes an empty folder, and gives a text or a folder."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        made = make(Path(folder))
        if isinstance(made, Path):
            shutil.copytree(made, path)
        else:
            path.write_text(made, encoding="utf-8")
    print("stored", path.relative_to(RELEASED.parent))


def main():
    _store(RELEASED / "flags.json", lambda _: _laid_out(todays_commands(), 3) + "\n")
    for name, text in made_up().items():
        _store(RELEASED / "inputs" / name, lambda _, text=text: text)
    for name, line in _DERIVED.items():
        _store(RELEASED / "inputs" / name, lambda folder, line=line: run_line(line, furnish(folder)).stdout)
    for name, line in CASES.items():
        _store(RELEASED / "expected" / f"{name}.json", partial(_result, line))
    for name, line in KILLED.items():
        _store(UNFINISHED / name, partial(_killed_run, line))
    for name, line in KILLED_TRAINING.items():
        _store(UNFINISHED / name, partial(_killed_training, line))


if __name__ == "__main__":
    main()
