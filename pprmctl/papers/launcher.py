"""The `pprmctl-papers` program, which is make on the papers' Makefile, with this installation's pprmctl."""

import os
import shlex
import signal
import sys
from pathlib import Path

MAKEFILE = Path(__file__).with_name("papers.mk")


def main() -> None:
    """Becomes make, which gets all the arguments."""
    # -P keeps a folder named pprmctl in the current one from hiding the installed package.
    python = shlex.join([sys.executable, "-P"])
    environment = {"PPRMCTL": f"{python} -m pprmctl", **os.environ, "PYTHON": python}
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and make and its recipes would too
    try:
        os.execvpe("make", ["make", "--file", str(MAKEFILE), *sys.argv[1:]], environment)
    except FileNotFoundError:
        sys.exit("pprmctl-papers: error: it needs GNU make, which is not on PATH; install it, as by `apt install make`")
