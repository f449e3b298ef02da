"""ProcessBench, best-of-N and their intervals."""
