"""Writes training metrics to metrics.jsonl, and to TensorBoard or Weights & Biases on request."""

import contextlib
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import orjson

from pprmctl.errors import PprmctlError, first_line
from pprmctl.files.json_text import encode

Log = Callable[[int, dict[str, float]], None]


def check_tracker(name: str) -> None:
    """Refuses a tracker whose package is not installed."""
    if name != "none" and find_spec(name) is None:
        raise PprmctlError(f"`report_to={name!r}` needs that package; install pprmctl's [{name}] extra")


@contextlib.contextmanager
def _tracker(name: str, folder: Path, start: int, settings: dict[str, Any]) -> Iterator[Log]:
    if name == "tensorboard":
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(str(folder / "tensorboard"), purge_step=start + 1) as writer:

            def log(step: int, metrics: dict[str, float]) -> None:
                for metric, value in metrics.items():
                    writer.add_scalar(metric, value, step)

            yield log
    elif name == "wandb":
        import wandb

        try:
            run = wandb.init(name=folder.stem, dir=folder, config=settings)
        except wandb.Error as error:
            raise PprmctlError(f"W&B did not start ({first_line(error)}); log in, or set WANDB_MODE=offline") from error
        with run:
            yield lambda step, metrics: run.log(metrics, step=step)
    else:
        yield lambda step, metrics: None


def drop_lines_after(file: IO[bytes], key: str, update: int) -> None:
    """Cuts from a log the lines whose `key` is beyond this update, and any line that a kill left unfinished."""
    file.seek(0)
    file.truncate(sum(len(line) for line in file if line.endswith(b"\n") and orjson.loads(line)[key] <= update))


@contextlib.contextmanager
def open_metrics(folder: Path, tracker: str, start: int, settings: dict[str, Any]) -> Iterator[Log]:
    """Gives a function that logs an update's metrics. Lines after update `start` are dropped, to be made again."""
    with (folder / "metrics.jsonl").open("a+b") as file, _tracker(tracker, folder, start, settings) as track:
        drop_lines_after(file, "step", start)

        def log(step: int, metrics: dict[str, float]) -> None:
            file.write(encode([{"step": step, **metrics}]))
            file.flush()
            track(step, metrics)

        yield log
