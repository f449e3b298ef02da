"""Runs a command line among the stored inputs, and compares what it did with what was stored."""

import gzip
import json
import os
import re
import shlex
import shutil
from dataclasses import MISSING
from pathlib import Path
from unittest import mock

import pytest

from pprmctl.settings import all_options
from pprmctl.stages.commands import stage_of
from tests.helpers import read_jsonl, run
from tests.released.scripted import MODELS, scripted_url

RELEASED = Path(__file__).parents[1] / "stored" / "released-1"
UNFINISHED = RELEASED.with_name("unfinished-2")
SAMPLES = RELEASED.with_name("2c50dd3")
TOLERANCE = 1e-5
_TABLE_INTERVAL = re.compile(r" \(\d+-\d+\)")


def read_json(path):
    return json.loads(path.read_bytes())


def furnish(folder):
    """Commands name all that they read by relative paths, since those are recorded in outputs and settings."""
    for inputs in filter(Path.exists, (RELEASED / "inputs", SAMPLES / "inputs", SAMPLES / "finished")):
        shutil.copytree(inputs, folder, dirs_exist_ok=True)
    for name in ("base", "prm"):
        shutil.copytree(MODELS / name, folder / name)
    return folder


def arguments_of(line, url):
    return shlex.split(line.replace("SERVER", f"--base-url {url}"))


def run_line(line, folder, status=0):
    """SERVER stands for the scripted server, and a closing `< FILE` is standard input."""
    line, _, fed = line.partition(" < ")
    feed = (folder / fed).read_text(encoding="utf-8") if fed else ""
    plain = {name: value for name, value in os.environ.items() if "COLOR" not in name and "TTY_" not in name}
    with scripted_url() as url, mock.patch.dict(os.environ, plain, clear=True, COLUMNS="100", TERM="xterm"):
        return run(*arguments_of(line, url), feed=feed, cwd=folder, status=status)


def summary_counts(stderr):
    lines = re.findall(r"(?m)^pprmctl [a-z -]+: (\d.*) in [\d.]+ s$", stderr)
    counts = (count.split(" ", 1) for line in lines[-1:] for count in re.split(r", (?=\d)", line))
    return {label: int(number.replace(",", "")) for number, label in counts}


def _content(text):
    """A list of JSON values, or of lines."""
    for parse in (lambda: [json.loads(line) for line in text.splitlines()], lambda: [json.loads(text)]):
        try:
            return [_without_wording(value) for value in parse()]
        except ValueError:
            pass
    return text.split("\n")


def _without_wording(value):
    return {**value, "reject_reason": bool(value["reject_reason"])} if "reject_reason" in value else value


def _unmeasured(value):
    """A description of a trained model, with only the keys of what depends on rounding or on the release."""
    if not isinstance(value, dict):
        return isinstance(value, float) or value
    loose = {key: True for key in ("pprmctl", "revision") if key in value}
    loose |= {key: dict.fromkeys(value[key], True) for key in ("last_update",) if key in value}
    return {key: inner if key == "settings" else _unmeasured(inner) for key, inner in value.items()} | loose


def _in_a_model(path):
    if path.name in ("pprmctl.json", "pprmctl-policy.json"):
        return _unmeasured(read_json(path))
    return {key: True for record in read_jsonl(path) for key in record} if path.suffix == ".jsonl" else True


def _file(path):
    if path.suffix == ".parquet":
        import pyarrow.parquet

        return pyarrow.parquet.read_table(path).to_pylist()
    if path.suffix == ".png":
        return path.read_bytes()[1:4].decode()
    return _content((gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode())


def files_under(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def with_released_defaults(line):
    """Adds the flags that ask for the released behaviour, wherever a default has changed since."""
    command, _, fed = line.partition(" < ")
    words = command.split()
    for option in all_options(stage_of(" ".join(words[: 2 if words[0] == "eval" else 1]))):
        spellings = [flag for flags in option.flags for flag in flags.split("/")]
        if option.released is MISSING or set(spellings) & set(words):
            continue
        switch = isinstance(option.released, bool) and spellings[0 if option.released else -1]
        command += f" {switch}" if switch else f" {option.long_flag} {option.released}"
    return f"{command} < {fed}" if fed else command


def observe(line, folder):
    """The summary's counts, standard output and new files of a command that succeeds."""
    before = files_under(furnish(folder))
    outcome = run_line(with_released_defaults(line), folder)
    counts, read = summary_counts(outcome.stderr), _in_a_model if line.startswith("train-") else _file
    if "--algo ccpo" in line:  # how many problems give a pair depends on the model's own samples
        counts["pairs"] = counts["pairs"] > 0
    files = {name: read(folder / name) for name in sorted(files_under(folder) - before)}
    return {"counts": counts, "stdout": _content(outcome.stdout), "files": files}


def _is_resampled(key):
    return key.endswith("_interval") or key == "p_value"


def without_intervals(value):
    """Without what comes from resampling: intervals and p-values, in JSON and in Markdown tables."""
    if isinstance(value, dict):
        return {key: _is_resampled(key) or without_intervals(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(without_intervals, value))
    if isinstance(value, str) and value.startswith("|"):
        return _TABLE_INTERVAL.sub("", value)
    return value


def intervals(value, place=""):
    """What `without_intervals` leaves out, by place."""
    if isinstance(value, str):
        return {place: found} if value.startswith("|") and (found := _TABLE_INTERVAL.findall(value)) else {}
    found = {}
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        found |= {f"{place}/{key}": inner} if _is_resampled(str(key)) else intervals(inner, f"{place}/{key}")
    return found


def differences(stored, found, place=""):
    """Where `found` departs from `stored`. An object may have gained keys, and a fraction may round another way."""
    if isinstance(stored, dict) and isinstance(found, dict):
        gone = [f"{place}/{key} is gone" for key in stored if key not in found]
        return gone + [
            d for key in stored if key in found for d in differences(stored[key], found[key], f"{place}/{key}")
        ]
    if isinstance(stored, list) and isinstance(found, list) and len(stored) == len(found):
        return [d for index, item in enumerate(stored) for d in differences(item, found[index], f"{place}/{index}")]
    if isinstance(stored, float) and isinstance(found, int | float) and not isinstance(found, bool):
        # Small settings, such as a learning rate of 1e-6, must not vanish in the tolerance.
        same = found == pytest.approx(stored, abs=0 if "/--" in place else TOLERANCE, rel=1e-9)
    else:
        same = type(stored) is type(found) and stored == found
    return [] if same else [f"{place} was {stored!r:.300} and is {found!r:.300}"]
