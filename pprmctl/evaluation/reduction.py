"""Says in which ways a result covers less than its whole input or benchmark, and so differs from published figures."""

from collections.abc import Iterator, Mapping
from typing import Any

from pprmctl.records.counts import Count

# Each subset's solutions with and without an error.
PROCESSBENCH_COUNTS = {"gsm8k": (207, 193), "math": (594, 406), "olympiadbench": (661, 339), "omnimath": (759, 241)}
_PROCESSBENCH = {name: sum(counts) for name, counts in PROCESSBENCH_COUNTS.items()}
_PRMBENCH_SOLUTIONS = 6211
_PRMBENCH_CATEGORIES = {"redundency", "circular", "counterfactual", "deception", "multi_solutions"}
# The problems in the test split of the sets that pprmctl knows by name.
TEST_PROBLEMS = {
    "gsm8k": 1319,
    "math": 5000,
    "math500": 500,
    "amc23": 40,
    "aime24": 30,
    "minerva": 272,
    "svamp": 1000,
    "olympiadbench": 674,
    "humaneval": 164,
    "humaneval+": 164,
    "mbpp": 500,
    "mbpp+": 378,
}
_LEFT_OUT = (Count.SKIPPED, Count.INCOMPLETE_LABELS, Count.UNGRADED)


def _short_of_the_benchmark(result: Mapping[str, Any]) -> Iterator[str]:
    subsets = result.get("subsets") or {}
    if "mean_f1" in result and subsets.keys() & _PROCESSBENCH.keys():
        found = sum(min(subsets.get(name, {}).get("n", 0), size) for name, size in _PROCESSBENCH.items())
        if found < (whole := sum(_PROCESSBENCH.values())):
            yield f"{found:,} of ProcessBench's {whole:,} solutions"
    if _PRMBENCH_CATEGORIES.intersection(result.get("categories", ())) and result["n"] < _PRMBENCH_SOLUTIONS:
        yield f"{result['n']:,} of PRMBench's {_PRMBENCH_SOLUTIONS:,} solutions"
    for name, subset in subsets.items() if "pass_at_k" in result else ():
        if subset["n"] < TEST_PROBLEMS.get(name, 0):
            yield f"{subset['n']:,} of the {TEST_PROBLEMS[name]:,} problems of {name}"


def reductions(result: Mapping[str, Any], counts: Mapping[str, int], limit: int | None, shard: str | None) -> list[str]:
    """Lists what one run of an evaluation has left out. `limit` and `shard` are the settings that it was given."""
    found = [*_short_of_the_benchmark(result), *([f"the shard {shard}"] if shard else [])]
    if sample := result.get("sample"):
        found.append(f"a random sample of {sample['size']:,} of {sample['of']:,}")
    elif limit is not None:
        found.append(f"no more than the first {limit:,}")
    if result.get("fitted_on"):
        found.append(f"{result['fitted_on']:,} {Count.SEEN}")
    return found + [f"{counts[what]:,} {what}" for what in _LEFT_OUT if counts.get(what)]
