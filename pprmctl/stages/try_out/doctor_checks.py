"""What `pprmctl doctor` looks at, and how a check ends. Nothing here reaches the network."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement

from pprmctl import __version__
from pprmctl.errors import PprmctlError, first_line
from pprmctl.isolation.pool import usable_cores
from pprmctl.isolation.sandbox import Sandbox
from pprmctl.isolation.settings import SandboxSettings

# Packages whose demands on torch and transformers are the usual cause of a broken environment.
_DEMANDING = ("pprmctl", "vllm", "trl", "transformers", "peft", "accelerate")
_LITTLE_ROOM = 10 * 2**30


@dataclass(frozen=True)
class Finding:
    """The result of one check.

    `missing` limits what can run, and `broken` stops every command with a model. The self-test adds the last two.
    """

    name: str
    status: Literal["ok", "missing", "clash", "broken", "failed", "skipped"]
    found: str
    cure: str | None = None


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _clashes() -> Iterator[Finding]:
    for package in filter(_version, _DEMANDING):
        for need in map(Requirement, metadata.requires(package) or ()):
            if need.marker and not need.marker.evaluate({"extra": ""}):
                continue
            if (installed := _version(need.name)) is None or not need.specifier.contains(installed, prereleases=True):
                found = f"{package} needs {need.name}{need.specifier}; {installed or 'none'} is installed"
                yield Finding(need.name, "clash", found, f"pip install '{need.name}{need.specifier}'")


def _libraries() -> Iterator[Finding]:
    for name in ("torch", "transformers"):
        try:
            yield Finding(name, "ok", import_module(name).__version__)
        except Exception as error:  # a broken install fails in any way at all
            yield Finding(name, "broken", f"{first_line(error):.200}", f"pip install --force-reinstall {name}")


def _devices() -> Iterator[Finding]:
    import torch

    from pprmctl.models.engines.vllm_start import vllm_device

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    for index in range(count):
        gpu = torch.cuda.get_device_properties(index)
        yield Finding(f"cuda:{index}", "ok", f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB")
    if not count:
        cure = "models run on the CPU or MPS; for 7B, use a GPU machine or --base-url"
        if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            cure = "CUDA_VISIBLE_DEVICES hides them all; unset it"
        elif shutil.which("nvidia-smi"):
            cure = f"torch is built for CUDA {torch.version.cuda or '(none)'}; install a build that the driver supports"
        others = f"{usable_cores()} CPU cores" + (" and MPS" if torch.backends.mps.is_available() else "")
        yield Finding("GPU", "missing", f"none; {others}", cure)
    if (kind := vllm_device()) is None:
        yield Finding(
            "vLLM", "missing", "not installed; transformers samples instead", "on a GPU, install pprmctl's [vllm] extra"
        )
    elif kind == "cuda" and not count:
        yield Finding("vLLM", "missing", f"{_version('vllm')}, without a GPU to run on", "see the GPU's line")
    else:
        yield Finding("vLLM", "ok", f"{_version('vllm') or 'installed'}, for {kind}")


def _sandbox() -> Finding:
    try:
        with Sandbox(SandboxSettings()) as sandbox:
            return Finding("sandbox", "ok", f"{sandbox.method}; a trial was contained")
    except PprmctlError as error:
        found, _, cure = str(error).partition("). ")
        return Finding("sandbox", "missing", found + ")", f"`verify -m` and `sample --tools` need it. {cure}")


def _room(name: str, folder: Path, variable: str) -> Finding:
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    found = f"{free / 2**30:,.0f} GiB free in {folder}"
    return (
        Finding(name, "ok", found)
        if free >= _LITTLE_ROOM
        else Finding(name, "missing", found, f"point {variable} at a larger disk")
    )


def findings() -> Iterator[Finding]:
    """Runs the checks, and yields what each finds."""
    yield Finding("pprmctl", "ok", __version__)
    libraries = list(_libraries())
    yield from libraries
    yield from list(_clashes()) or [Finding("versions", "ok", "no clash")]
    if all(library.status == "ok" for library in libraries):
        from huggingface_hub import constants

        yield from _devices()
        yield _room("model cache", Path(constants.HF_HUB_CACHE), "HF_HOME")
    yield _room("scratch space", Path(tempfile.gettempdir()), "TMPDIR")
    yield _sandbox()


class CheckFailedError(Exception):
    """The path ran, and its result was wrong."""


class CheckSkippedError(Exception):
    """This machine cannot take the path."""


def expect(holds: bool, found: str) -> str:
    """Returns what a check found, or fails with it."""
    if not holds:
        raise CheckFailedError(found)
    return found
