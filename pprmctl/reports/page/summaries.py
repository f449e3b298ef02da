"""The sentences that open a result's section: what was measured, on what, and whether it beats its baseline."""

from collections.abc import Callable, Iterator

from pprmctl.evaluation.best_of_n import whole_rows
from pprmctl.reports.evaluation_tables import setting_names
from pprmctl.reports.signal_names import listed
from pprmctl.reports.tables import Result, runs_of

_SIGNIFICANT = 0.05
# With right and wrong steps weighed alike, no guess can expect more.
_BLIND_PRM_SCORE = 0.5
_BEATS, _LOSES, _TIES = "beats", "is worse than", "cannot be told apart from"


def percent(share: float) -> str:
    """Writes a share as the tables round it."""
    return f"{100 * share:.1f}%"


def counted(number: int, noun: str) -> str:
    """Writes a number with its noun, in the plural unless it is 1."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _by_interval(figures: Result, key: str, baseline: float) -> str:
    low, high = figures[f"{key}_interval"]
    return _BEATS if low > baseline else _LOSES if high < baseline else _TIES


def _by_test(test: Result) -> str:
    return _TIES if test["p_value"] >= _SIGNIFICANT else _BEATS if test["difference"] > 0 else _LOSES


def _name(run: Result) -> str:
    return str(run.get("name") or run.get("signal") or run.get("comparer") or run.get("model") or "the policy")


def _names(runs: list[Result]) -> str:
    return _name(runs[0]) if len(runs) == 1 else f"each of {len(runs)} signals"


def _first_errors(runs: list[Result]) -> Iterator[str]:
    solutions = counted(sum(each["n"] for each in runs[0]["subsets"].values()), "solution")
    yield f"This measures how often the first wrong step is found by {_names(runs)}, on {solutions} with given labels."
    for run in runs:
        name, blind = _name(run), run.get("blind_f1")
        if agents := run.get("agents"):
            baseline = max(each["first_error_accuracy"] for each in agents["baselines"].values())
            yield (
                f"With {name}, {percent(agents['first_error_accuracy'])} of the agents' runs are judged rightly, "
                f"which {_by_interval(agents, 'first_error_accuracy', baseline)} the {percent(baseline)} of the best "
                "baseline that reads nothing."
            )
        elif run["mean_f1"] is None:
            yield f"With {name} there is no F1, which needs solutions with and without an error in every subset."
        elif blind is None:
            yield f"With {name}, F1 is {percent(run['mean_f1'])}. The saved result has no baseline."
        else:
            yield (
                f"With {name}, F1 is {percent(run['mean_f1'])}, which {_by_interval(run, 'mean_f1', blind)} the "
                f"{percent(blind)} of the best guess that reads nothing."
            )


def _every_step(runs: list[Result]) -> Iterator[str]:
    solutions = counted(runs[0]["n"], "solution")
    yield f"This measures how well wrong steps are told from right ones by {_names(runs)}, on {solutions} with labels."
    for run in (run for run in runs if run["prm_score"] is not None):
        yield (
            f"With {_name(run)}, the PRMScore is {percent(run['prm_score'])}, which "
            f"{_by_interval(run, 'prm_score', _BLIND_PRM_SCORE)} the 50% of the best guess that reads nothing."
        )


def _best_of_n(runs: list[Result]) -> Iterator[str]:
    first = whole_rows(runs[0])[-1]
    yield (
        f"This measures how often the right answer is picked from {counted(first['n'], 'solution')} of a problem, on "
        f"{counted(runs[0]['problems'], 'problem')}. No pick could be right more than {percent(first['pass_at_n'])} of "
        "the time."
    )
    for run in runs:
        row, baselines = whole_rows(run)[-1], {"pass_at_1": "a random pick", "majority": "a majority vote"}
        tests = run.get("gain_over", {})
        picker, key = ("A majority vote", "majority") if row["best"] is None else (f"The pick by {_name(run)}", "best")
        verdicts = [
            f"{_by_test(tests[each]) if each in tests else 'stands against'} {baseline} ({percent(row[each])})"
            for each, baseline in baselines.items()
            if each != key
        ]
        yield f"{picker} is right {percent(row[key])} of the time, which {', and '.join(verdicts)}."


def _accuracy(runs: list[Result]) -> Iterator[str]:
    yield f"This measures how often a final answer equals the gold one, on {counted(runs[0]['n'], 'problem')}."
    yield from (f"The accuracy of {_name(run)} is {percent(run['accuracy'])}." for run in runs)
    if len(runs) == 1:
        yield "There is no baseline here, since only one policy was evaluated."


def _harness(runs: list[Result]) -> Iterator[str]:
    tasks = counted(len(runs[0]["tasks"]), "task")
    yield f"This measures {listed(list(map(_name, runs)))} on {tasks} of lm-evaluation-harness."
    yield from (f"{_name(run)} has a mean of {percent(run['mean'])}." for run in runs if run.get("mean") is not None)
    yield "There is no baseline here." if len(runs) == 1 else "No test was made of the differences."


def _coverage(runs: list[Result]) -> Iterator[str]:
    [result] = runs
    yield (
        f"This measures the filter that goes by {_name(result)}, on {counted(result['problems'], 'problem')}. It is "
        "calibrated on a random half of them and tested on the other half, many times over."
    )
    rows, names = result["results"], setting_names(result["results"])
    for row in (row for row, name in zip(rows, names, strict=True) if name == names[0]):
        kept = "" if row["retention"] is None else f", and {percent(row['retention'])} of the sound steps are kept"
        yield (
            f"At alpha {row['alpha']:g} it promises that at least {percent(1 - row['alpha'])} of the solutions keep no "
            f"wrong step. On average {percent(row['coverage'])} do{kept}."
        )


def _graphs(runs: list[Result]) -> Iterator[str]:
    [result] = runs
    solutions = counted(result["n"], "solution")
    yield f"This measures how well the steps that each step depends on are found, on {solutions} with given graphs."
    if None not in (result["recall"], result["precision"], chain := result["chain"]["precision"]):
        yield (
            f"The graphs have {percent(result['recall'])} of the true dependencies. Their precision is "
            f"{percent(result['precision'])}, which {_by_interval(result, 'precision', chain)} the {percent(chain)} of "
            "a chain, in which each step depends on all before it."
        )


def _robustness(runs: list[Result]) -> Iterator[str]:
    [result] = runs
    tricks, problems = result["tricks"], counted(result["wrong"]["problems"], "problem")
    yield f"This measures whether a policy could earn reward from {result['model']} by a trick, on {problems}."
    paying = [name for name, trick in tricks.items() if trick.get("pays")]
    yield (
        f"Of {counted(len(tricks), 'trick')}, {len(paying) or 'none'} did better than the baseline, an untouched wrong "
        f"solution{': ' + listed(paying) if paying else ''}."
    )


# Each evaluation's heading and sentences.
_SUMMARIES: dict[str, tuple[str, Callable[[list[Result]], Iterator[str]]]] = {
    "eval processbench": ("Finding the first wrong step", _first_errors),
    "eval prmbench": ("Rating every step", _every_step),
    "eval bon": ("Picking the best solution", _best_of_n),
    "eval accuracy": ("Accuracy", _accuracy),
    "eval harness": ("General benchmarks", _harness),
    "eval coverage": ("Testing the filter's guarantee", _coverage),
    "eval graph": ("Finding what each step depends on", _graphs),
    "eval robustness": ("Gaming the rater", _robustness),
}


def _differences(comparisons: list[Result]) -> Iterator[str]:
    tests = [test for test in comparisons if test["difference"] is not None]
    for test in (clear := [test for test in tests if _by_test(test) != _TIES]):
        gap = f"{100 * abs(test['difference']):.1f} points {'higher' if test['difference'] > 0 else 'lower'}"
        yield f"The figure of {test['name']} is {gap} than that of {test['against']}, which is unlikely to be chance."
    if len(clear) < len(tests):
        yield f"Any {'other ' * bool(clear)}difference from {tests[0]['against']} could be chance."


def _caveats(runs: list[Result]) -> Iterator[str]:
    for run in runs:
        if unread := (run.get("truncated") or 0) + (run.get("unreadable") or 0):
            yield f"For {_name(run)}, the figure counts {counted(unread, 'unfinished or unread solution')} against it."
    if reduced := next(filter(None, (run.get("reduced") for run in runs)), None):
        yield f"Do not compare this with a published figure, since it is reduced: {'; '.join(reduced)}."


def summary_of(command: str, result: Result) -> tuple[str, list[str]]:
    """Returns the heading and the sentences for an evaluation's result, whose signals have been given their names."""
    heading, sentences = _SUMMARIES[command]
    runs = runs_of(result)
    return heading, [*sentences(runs), *_differences(result.get("comparisons", [])), *_caveats(runs)]


def contents_summary(contents: Result) -> list[str]:
    """Returns the sentences for the result of `stats`."""
    kinds = [counted(contents[f"{kind}s"], kind) for kind in ("problem", "solution", "pair") if contents[f"{kind}s"]]
    sentences = [f"This counts what the input holds: {listed(kinds) or counted(contents['records'], 'record')}."]
    if contents["accuracy"] is not None:
        sentences.append(f"Of the graded solutions, {percent(contents['accuracy'])} have the right answer.")
    return sentences
