"""`make bench`: each figure is a ratio against a baseline in the same run."""

import argparse
import os
from importlib import import_module

BENCHMARKS = (
    "locating",
    "verifying",
    "training",
    "balance",
    "memory",
    "scoring",
    "serving",
    "sampling",
    "searching",
    "grading",
    "code",
    "physics",
    "records",
    "report",
    "growth",
    "starting",
)

if __name__ == "__main__":  # vLLM's process imports this module too
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        default=BENCHMARKS,
        help=f"some of: {', '.join(BENCHMARKS)}; or, on vLLM, feeding and until_sure",
    )
    parser.add_argument(
        "--model", default="random-small", help="for training and scoring: random-7b, a hub id or a folder"
    )
    options = parser.parse_args()
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1")
    for name in options.names:
        import_module(f"tests.bench.{name}").main(*[options.model] * (name in ("training", "scoring")))
