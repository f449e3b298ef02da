"""`python -m tests.support.record_samples` runs each line of samples.py that has nothing stored, and stores that.

It never overwrites: a stored sample is a promise. Run it with the code of the release that the folder is named for.
"""

import itertools
import shutil
import signal
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

from tests.support.helpers import count_lines, wait_until
from tests.support.mishaps import Running
from tests.support.samples import APPLIED, FINISHED, KILLED, KILLED_PLAYING, KILLED_TRAINING, KILLED_WAITING
from tests.support.scripted_model import scripted_answer, scripted_server
from tests.support.stored_inputs import SAMPLES, arguments_of, furnish, run_line

# What a checkpoint holds that resuming never reads. The first has absolute paths.
_UNREAD = ("training_args.bin", "README.md", "tokenizer*.json", "chat_template.jinja")


def _finished(line, name, folder):
    run_line(f"{line.replace(' -o model', '')} -o {name}", folder)
    return folder / name


def _unbroken(line, folder):
    """Keeps the whole output as kept/complete.jsonl, and returns the number of requests that it took."""
    (folder / "kept").mkdir()
    with scripted_server() as server:
        status, _, errors = Running(arguments_of(f"{line} -o kept/complete.jsonl", server.url), folder).wait()
    assert status == 0, errors
    return len(server.seen)


def _leftovers(folder):
    for path in folder.glob("out.jsonl.partial*"):
        path.rename(folder / "kept" / path.name)
    return folder / "kept"


def _killed(line, folder):
    """The kernel kills it at the byte where its output is two thirds written."""
    _unbroken(line, folder)
    size = 2 * (folder / "kept" / "complete.jsonl").stat().st_size // 3
    with scripted_server() as server:
        arguments = arguments_of(f"{line} -o out.jsonl", server.url)
        status, _, errors = Running(arguments, folder, file_bytes=size, fatal=True).wait()
    assert status == -signal.SIGXFSZ, errors
    assert (folder / "out.jsonl.partial.log").read_bytes().count(b"\n") > 1, "it finished no unit"
    return _leftovers(folder)


def _killed_waiting(line, folder):
    """The server leaves the last sixth of the requests unanswered."""
    answered, asked, is_killed = _unbroken(line, folder) * 5 // 6, itertools.count(), threading.Event()
    with scripted_server() as server:
        server.answer = lambda body: scripted_answer(body) if next(asked) < answered else is_killed.wait() and None
        running = Running(arguments_of(f"{line} -o out.jsonl", server.url), folder)
        wait_until(lambda: len(server.seen) > answered)
        time.sleep(2)  # for the replies to reach the disk
        running.signal(signal.SIGKILL)
        is_killed.set()
        running.wait()
    assert list(folder.glob("out.jsonl.partial.samples/*")), "it kept no sample"
    return _leftovers(folder)


def _has_saved_work(work, line):
    if line in KILLED_PLAYING.values():
        return count_lines(work / "round-1/shares/sampled-0-of-1.jsonl.partial.log") > 4
    if line.startswith("train-rm"):
        return (work / ("work/features-0.safetensors" if "--probe" in line else "checkpoint.pt")).exists()
    mark = work / "work" / "checkpoint-4" / "complete"
    try:
        return mark.read_text().startswith(f"stage {12 if 'ccpo' in line else 0},")
    except FileNotFoundError:
        return False


def _killed_training(line, folder):
    """Killed once its last round has saved some work."""
    work, kept = folder / "model.partial", folder / "kept"
    running = Running(arguments_of(f"{line} -o model", None), folder)
    wait_until(lambda: _has_saved_work(work, line) or not running.process.is_alive())
    running.signal(signal.SIGKILL)
    status, _, errors = running.wait()
    assert status == -signal.SIGKILL, errors
    for path in [path for name in _UNREAD for path in work.glob(f"work/**/{name}")]:
        path.unlink()
    kept.mkdir()
    work.rename(kept / work.name)
    return kept


def _unbroken_metrics(line, folder):
    return _finished(line, "model", folder) / "metrics.jsonl"


def _store(path, make):
    """`make` takes a folder of the stored inputs, and gives the file or folder to keep."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        shutil.move(make(furnish(Path(folder))), path)
    print("stored", path.relative_to(SAMPLES), flush=True)


def main():
    for name, line in FINISHED.items():
        _store(SAMPLES / "finished" / name, partial(_finished, line, name))
    for name, line in APPLIED.items():
        _store(SAMPLES / "applied" / f"{name}.jsonl", partial(_finished, line, "out.jsonl"))
    training = KILLED_TRAINING | KILLED_PLAYING
    for lines, kill in ((KILLED, _killed), (KILLED_WAITING, _killed_waiting), (training, _killed_training)):
        for name, line in lines.items():
            _store(SAMPLES / "unfinished" / name, partial(kill, line))
    for name, line in KILLED_TRAINING.items():
        _store(SAMPLES / "unfinished" / name / "complete.jsonl", partial(_unbroken_metrics, line))


if __name__ == "__main__":
    main()
