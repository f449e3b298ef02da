"""Runs a command line among the stored inputs, and reads what it did."""

import json
import os
import re
import shlex
import shutil
from unittest import mock

import pytest

from tests.support.helpers import run
from tests.support.scripted_model import MODELS, scripted_url

STORED = MODELS.parent
RELEASED = STORED / "released-1"
SAMPLES = STORED / "2c50dd3"
TOLERANCE = 1e-5


def read_json(path):
    return json.loads(path.read_bytes())


def furnish(folder):
    """Commands name all that they read by relative paths, since those are recorded in outputs and settings."""
    for inputs in (RELEASED / "inputs", SAMPLES / "inputs", SAMPLES / "finished"):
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


def files_under(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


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
        same = found == pytest.approx(stored, abs=TOLERANCE, rel=1e-9)
    else:
        same = type(stored) is type(found) and stored == found
    return [] if same else [f"{place} was {stored!r:.300} and is {found!r:.300}"]
