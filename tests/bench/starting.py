"""How long each --help takes, against importing typer and rich."""

import resource
import subprocess
import sys
from itertools import pairwise

from pprmctl.stages.commands import NAMES
from tests.support.helpers import PPRMCTL


def _seconds(*command):
    """The least CPU time of three runs."""
    times = [sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])]
    for _ in range(3):
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))
    return min(after - before for before, after in pairwise(times))


def main():
    baseline = _seconds(sys.executable, "-c", "import typer, rich")
    ratios = {name: _seconds(*PPRMCTL, *name.split(), "--help") / baseline for name in NAMES}
    slowest, overall = max(ratios, key=ratios.get), _seconds(*PPRMCTL, "--help") / baseline
    print(f"--help: {overall:.2f}x the time of importing typer and rich; {slowest}'s, {ratios[slowest]:.2f}x")
