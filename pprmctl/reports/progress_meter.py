"""Progress on standard error: a bar on a terminal, and a plain line a minute in a log."""

import sys
import time
from typing import NoReturn

from tqdm import tqdm

from pprmctl.pipeline.runner import Progress

_SECONDS_BETWEEN_LINES = 60


class ProgressMeter(Progress):
    """Shows a run's progress on standard error."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._bar: tqdm[NoReturn] | None = None
        self.start(None, "")

    def start(self, total: int | None, unit: str, done: int = 0) -> None:
        self.close()
        self._total, self._unit, self._initial, self._done = total, f" {unit}", done, done
        self._started = self._printed = time.monotonic()
        if unit and sys.stderr.isatty():
            self._bar = tqdm(
                desc=self._name, total=total, initial=done, unit=self._unit, leave=False, delay=1, smoothing=0
            )

    def advance(self, count: int = 1, note: str = "") -> None:
        self._done += count
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(count)
        elif (now := time.monotonic()) - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed = now
            line = tqdm.format_meter(
                self._done, self._total or 0, now - self._started, 0, self._name, unit=self._unit, initial=self._initial
            )
            print(line, note, file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
