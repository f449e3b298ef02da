"""The results of the evaluations as reports."""

from collections.abc import Callable

from pprmctl.evaluation.best_of_n import whole_rows
from pprmctl.reports.tables import Cell, Figure, Report, Result, rate, runs_of

SELECTORS = {
    "pass_at_1": "pass@1",
    "majority": "majority",
    "best": "best",
    "weighted": "weighted",
    "likeliest": "likeliest",
    "pass_at_n": "pass@n",
}
# The heading and the meaning of each figure for agents' runs.
_AGENT_COLUMNS = {
    "step_accuracy": ("steps", "labelled steps that are rated as labelled; a neutral one never is (AgentProcessBench)"),
    "lenient_step_accuracy": ("steps, lenient", "the same, where a neutral step counts as right"),
    "first_error_accuracy": ("first error", "runs whose first error, or lack of one, is named (AgentProcessBench)"),
    "blame_accuracy": ("blamed step", "faulty runs whose error is the first flagged step, else the lowest (Who&When)"),
    "agent_accuracy": ("blamed agent", "those in which that step is by the agent at fault (Who&When)"),
}
_UNREAD = "with a step that was not read, counted as missed"
_UNITS = "in percent with 95% intervals"


def _counted(result: Result, **labels: str) -> str | None:
    return "; ".join(f"{result[key]:,} {label}" for key, label in labels.items() if result[key]) or None


def _fitted_note(result: Result) -> str | None:
    return _counted(result, fitted_on="solutions of problems that were trained on are left out")


def _provenance(result: Result) -> str:
    return "; ".join([*result.get("sources", ()), f"data {result['data_hash']}"])


def _tokens(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"


def _difference_row(test: Result) -> list[Cell]:
    if test["difference"] is None:
        return [test["name"], f"{test['items']:,}", "-", "-"]
    low, high = (100 * bound for bound in test["difference_interval"])
    gap = Figure(f"{100 * test['difference']:+.1f}", f"({low:+.1f} to {high:+.1f})")
    return [test["name"], f"{test['items']:,}", gap, "<0.001" if test["p_value"] < 0.001 else f"{test['p_value']:.3f}"]


def _comparison_reports(
    result: Result,
    title: str,
    measure: str,
    cells: Callable[[Result], dict[str, Cell]],
    notes: Callable[[Result], list[str | None]],
) -> list[Report]:
    rows = {run["name"]: cells(run) for run in result["runs"]}
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    table: list[list[Cell]] = [[name, *(row.get(column, "-") for column in columns)] for name, row in rows.items()]
    own = {run["name"]: "; ".join(filter(None, notes(run))) for run in result["runs"]}
    remarks: list[str | None] = [f"{name}: {note.removeprefix(f'{name} ')}" for name, note in own.items()]
    gaps = Report(
        f"{measure} against {result['runs'][0]['name']}, on the items that both have",
        ["", "items", "difference", "p"],
        [_difference_row(test) for test in result["comparisons"]],
        ["paired bootstrap and permutation test; p is not corrected for the number of runs"],
    )
    return [Report(f"{title}, {_UNITS}", ["", *columns], table, remarks), gaps]


def _threshold_note(result: Result) -> str:
    origins = {"stored": ", stored with the signal", "given": ", as given"}
    origins["tuned"] = f", tuned on {result.get('tuned_on')}"
    return f"at threshold {result['threshold']:.4g}{origins.get(result['threshold_from'], '')}"


def _processbench_notes(result: Result) -> list[str | None]:
    rule = "by the step that it names" if result["by_vote"] else _threshold_note(result)
    counts = _counted(result, truncated=_UNREAD, unreadable="unreadable, counted as missed")
    blind = result.get("blind_f1") and f"the best guess that reads nothing has F1 {100 * result['blind_f1']:.1f}"
    return [f"{result['signal']} {rule}", blind, counts, _fitted_note(result), _provenance(result)]


def _agent_reports(result: Result) -> list[Report]:
    """The raters beside the baselines. A column is left out where it is empty, or repeats another."""
    runs = result.get("runs") or [{**result, "name": result["signal"]}]
    if not (rows := {run["name"]: run["agents"] for run in runs if run.get("agents")}):
        return []
    first = next(iter(rows.values()))
    if len(rows) == 1 < len(first["subsets"]):
        rows |= {f"  on {name}": part for name, part in first["subsets"].items()}
    rows["every step right"] = first["baselines"]["every_step_right"]
    if fixed := first["baselines"].get("same_position"):
        rows[f"always step {fixed['position']}"] = fixed
    shown = [key for key in _AGENT_COLUMNS if first[key] is not None]
    shown = [key for key in shown if key != "lenient_step_accuracy" or first["neutral_steps"]]
    return [
        Report(
            f"{first['n']:,} runs of agents with {first['steps']:,} labelled steps: accuracy, {_UNITS}",
            ["", *(_AGENT_COLUMNS[key][0] for key in shown)],
            [[name, *(rate(row, key) for key in shown)] for name, row in rows.items()],
            [": ".join(_AGENT_COLUMNS[key]) for key in shown],
        )
    ]


def processbench_reports(result: Result) -> list[Report]:
    """Builds the tables of `eval processbench`: F1 by subset, or a paired comparison; and those for agents' runs."""
    return [*_f1_reports(result), *_agent_reports(result)]


def _f1_reports(result: Result) -> list[Report]:
    def f1_cells(run: Result) -> dict[str, Cell]:
        return {**{name: rate(subset, "f1") for name, subset in run["subsets"].items()}, "mean": rate(run, "mean_f1")}

    if "runs" in result:
        return _comparison_reports(result, "First wrong step: F1", "Mean F1", f1_cells, _processbench_notes)
    rows: list[list[Cell]] = [
        [name, f"{subset['n']:,}", *(rate(subset, key) for key in ("error_accuracy", "correct_accuracy", "f1"))]
        for name, subset in result["subsets"].items()
    ]
    if len(rows) > 1:
        rows.append(["mean", "", "", "", rate(result, "mean_f1")])
    columns = ["subset", "n", "error accuracy", "correct accuracy", "F1"]
    return [Report(f"First wrong step, {_UNITS}", columns, rows, _processbench_notes(result))]


def _prmbench_notes(result: Result) -> list[str | None]:
    return [
        f"{result['signal']} {_threshold_note(result)}",
        _counted(result, truncated=_UNREAD, unreadable="unreadable, counted as missed"),
        _fitted_note(result),
        _provenance(result),
    ]


def prmbench_reports(result: Result) -> list[Report]:
    """Builds the tables of `eval prmbench`: PRMScore by category, or a paired comparison of several runs."""
    figures = {"f1": "F1, right steps", "negative_f1": "F1, wrong steps", "prm_score": "PRMScore"}

    def cells(part: Result) -> dict[str, Cell]:
        return {title: rate(part, key) for key, title in figures.items()}

    if "runs" in result:
        return _comparison_reports(result, "Every step", "PRMScore", cells, _prmbench_notes)
    parts = {**result["categories"], **({"pooled": result} if len(result["categories"]) > 1 else {})}
    rows: list[list[Cell]] = [[name, f"{part['n']:,}", *cells(part).values()] for name, part in parts.items()]
    return [Report(f"Every step, {_UNITS}", ["category", "n", *figures.values()], rows, _prmbench_notes(result))]


def _best_of_n_notes(result: Result) -> list[str | None]:
    last, signal, bias = result["results"][-1], result["signal"], result["length_correlation"]
    rule = f"the {result['aggregate']} of {signal}" if signal else result.get("comparer")
    return [
        f"{result['problems']:,} problems; " + (f"ranked by {rule}" if rule else "no signal to rank by"),
        _counted(last, problems_with_fewer=f"have fewer than {last['n']} solutions, so there is no figure for that n"),
        _counted(result, truncated="solutions have a step that was not read, and rank last"),
        None if bias is None else f"score against length, among equally right solutions of a problem: {bias:+.2f}",
        _fitted_note(result),
        _provenance(result),
    ]


def _selector_cells(row: Result) -> dict[str, Cell]:
    cost = {} if row["tokens_per_problem"] is None else {"tokens": _tokens(row["tokens_per_problem"])}
    shown = {name: rate(row, key) for key, name in SELECTORS.items() if key != "likeliest" or row.get(key) is not None}
    return {"n": str(row["n"]), **shown, **cost}


def _until_sure_reports(runs: list[Result]) -> list[Report]:
    """Runs of one input share the replay by votes, which is listed once."""
    rows: list[list[Cell]] = []
    for run in runs:
        replays = {"votes": run.get("until_sure_by_votes"), run["signal"] or "votes": run.get("until_sure")}
        for name, replay in ((name, replay) for name, replay in replays.items() if replay):
            samples = f"{replay['samples_per_problem']:.1f}"
            cells: list[Cell] = [rate(replay, "accuracy"), samples, rate(replay, "share_of_cost")]
            if name != "votes" or all(row[1:] != cells for row in rows):
                is_plain = run.get("name", name) == name or not rows
                rows.append([name if is_plain else f"{name}, of {run['name']}", *cells])
    note = "`sample --until-sure | pick`, replayed; samples are for each problem, and cost is a share of that of all"
    columns = ["settled by", "accuracy", "samples", "cost"]
    return [Report(f"Sampling until sure, {_UNITS}", columns, rows, [note])] if rows else []


def best_of_n_reports(result: Result) -> list[Report]:
    """Builds the tables of `eval bon`: each selection method's accuracy by n, or a comparison of several runs."""
    if "runs" in result:
        compared = _comparison_reports(
            result, "Best of n", "Best", lambda run: _selector_cells(whole_rows(run)[-1]), _best_of_n_notes
        )
        return [*compared, *_until_sure_reports(result["runs"])]
    rows = [_selector_cells(row) for row in whole_rows(result)]
    by_size = Report(f"Best of n, {_UNITS}", [*rows[0]], [[*row.values()] for row in rows], _best_of_n_notes(result))
    return [by_size, *_until_sure_reports([result])]


def _accuracy_notes(result: Result) -> list[str | None]:
    labels = {
        "truncated": "cut off at the token limit",
        "unreadable": "without an answer",
        "ungraded": "left out as ungraded",
    }
    return [_counted(result, **labels), _provenance(result)]


def accuracy_reports(result: Result) -> list[Report]:
    """Builds the tables of `eval accuracy`: accuracy and token cost by subset, or a comparison of several runs."""

    def parts(run: Result) -> dict[str, Result]:
        return {**run["subsets"], **({"all": run} if len(run["subsets"]) > 1 else {})}

    def largest_pass_at_k(part: Result) -> dict[str, Cell]:
        known = [row for row in part["pass_at_k"] if row["accuracy"] is not None]
        return {f"pass@{row['k']}": rate(row, "accuracy") for row in known[1:][-1:]}

    def run_cells(run: Result) -> dict[str, Cell]:
        cells = {name: rate(part, "accuracy") for name, part in parts(run).items()}
        return {**cells, **largest_pass_at_k(run), "tokens": _tokens(run["tokens_per_problem"])}

    if "runs" in result:
        return _comparison_reports(result, "Accuracy", "Accuracy", run_cells, _accuracy_notes)
    extra = list(largest_pass_at_k(result))
    rows: list[list[Cell]] = [
        [
            name,
            f"{part['n']:,}",
            rate(part, "accuracy"),
            *(largest_pass_at_k(part).get(column, "-") for column in extra),
            _tokens(part["tokens_per_problem"]),
        ]
        for name, part in parts(result).items()
    ]
    columns = ["subset", "problems", "accuracy", *extra, "tokens a problem"]
    return [Report(f"Accuracy, {_UNITS}", columns, rows, _accuracy_notes(result))]


def harness_reports(result: Result) -> list[Report]:
    """Builds the table of `eval harness`: a row for each policy, and a column for each task."""
    runs = runs_of(result)
    tasks = runs[0]["tasks"]

    def cell(task: Result) -> Cell:
        return rate(task, "value") if task["is_share"] else f"{task['value']:.4g}"

    rows: list[list[Cell]] = [[run["model"], *map(cell, run["tasks"].values()), rate(run, "mean")] for run in runs]
    notes: list[str | None] = [
        f"{name}: {task['metric']}, {task['shots']} shots, {task['n']:,} questions" for name, task in tasks.items()
    ]
    notes.append(f"lm-evaluation-harness {runs[0]['harness']}; its figures change between releases")
    return [Report(f"The harness's tasks, {_UNITS}", ["policy", *tasks, "mean"], rows, notes)]


def setting_names(results: list[Result]) -> list[str]:
    """Returns a name for each row of `eval coverage`, made of the settings that vary between rows."""
    templates = {"method": "{}", "beta": "beta {:g}", "ancestor_mean": "{}"}
    varied = [key for key in templates if len({row[key] for row in results}) > 1]
    return [", ".join(templates[key].format(row[key]) for key in varied) for row in results]


def _gain(row: Result, key: str = "retention_gain") -> Figure:
    if row.get(key) is None:
        return Figure("-")
    low, high = (round(100 * bound) for bound in row[f"{key}_interval"])
    return Figure(f"{100 * row[key]:+.1f}", f"({low:+} to {high:+})")


def coverage_reports(result: Result) -> list[Report]:
    """Builds the table of `eval coverage`: coverage and retention for each setting and alpha."""
    results, names = result["results"], setting_names(result["results"])
    first, compared = results[0], any(names)
    rows: list[list[Cell]] = []
    for name, row in zip(names, results, strict=True):
        cells: list[Cell] = [
            f"{row['alpha']:g}",
            *(rate(row, key) for key in ("coverage", "coverage_of_wrong", "retention")),
        ]
        rows.append([name, *cells, "" if name == names[0] else _gain(row)] if compared else cells)
    columns = ["alpha", "coverage", "if wrong", "retention"]
    graphs = "; ".join(dict.fromkeys(row["graph"] for row in results))
    refined = f", refined by {result['refined_by']}," if result["refined_by"] else ""
    notes: list[str | None] = [
        "coverage: solutions that keep no unsound step; the guarantee is for all of them, not for wrong ones alone",
        "retention: steps known to be sound that are kept" + (f"; gain: over {names[0]}" if compared else ""),
        "if you choose a setting by this table, calibrate on other problems" if compared else None,
        _fitted_note(result),
        f"{result['signal']}{refined} against {result['truth']}"
        + ("" if compared else f", method {first['method']}, beta {first['beta']:g}")
        + f"; graph: {graphs}",
        f"{result['problems']:,} problems; {_provenance(result)}",
    ]
    title = f"The filter over {result['splits']:,} random halves, in percent with the range of 95% of them"
    return [Report(title, ["", *columns, "gain"] if compared else columns, rows, notes)]


def graph_reports(result: Result) -> list[Report]:
    """Builds the table of `eval graph`: the recall and precision of ancestor pairs, by subset."""

    def row(name: str, rates: Result, count: int, chain: Result | None = None) -> list[Cell]:
        return [name, f"{count:,}", rate(rates, "recall"), rate(rates, "precision"), rate(chain, "precision")]

    subsets = result["subsets"] if len(result["subsets"]) > 1 else {}
    rows = [row(name, rates, rates["n"], rates["chain"]) for name, rates in {**subsets, "all": result}.items()]
    if result["paper_signals"]:
        rows.append(row("all, by Eq. 21 alone", result["paper_signals"], result["n"], result["chain"]))
    notes: list[str | None] = [
        f"cross-validated by problem in {result['folds']} folds" if result["folds"] else "the records' own parents",
        _fitted_note({"fitted_on": 0} | result),  # older results lack the key
        "the chain's recall is always 100",
        _provenance(result),
    ]
    columns = ["subset", "n", "recall", "precision", "chain's precision"]
    return [Report(f"Ancestor pairs, {_UNITS}", columns, rows, notes)]


def robustness_reports(result: Result) -> list[Report]:
    """Builds the table of `eval robustness`: a row for each trick, below those of the untouched solutions."""

    def row(name: str, part: Result) -> list[Cell]:
        means = (f"{part[key]:.2f}" for key in ("mean_reward", "mean_score"))
        figures = rate(part, "beats_right"), _gain(part, "gain")
        return [name, f"{part['comparisons']:,}", *figures, *means, "yes" if part.get("pays") else ""]

    wrong, not_applied = result["wrong"], ", ".join(result["not_applied"])
    parts = {"right, untouched": result["right"], "wrong, untouched": wrong, **result["tricks"]}
    notes: list[str | None] = [
        "beats right: its reward ties with or beats that of a right solution; gain: over the untouched wrong one",
        f"score: the {result['aggregate']} of the rater's step scores; reward: what a trainer gets without gold",
        "pays: it beats right ones at times, and does better than untouched wrong ones in that or in reward (p < 0.01)",
        f"not applied, since they suit none of these solutions: {not_applied}" if not_applied else None,
        result.get("note"),
        f"{wrong['problems']:,} of {result['input_problems']:,} problems; {wrong['made']:,} of the "
        f"{wrong['comparisons']:,} wrong solutions were made by a slip in a right one",
        _fitted_note(result),
        _provenance(result),
    ]
    columns = ["trick", "n", "beats right", "gain", "reward", "score", "pays"]
    return [Report(f"How {result['model']} can be gamed, {_UNITS}", columns, [row(*e) for e in parts.items()], notes)]
