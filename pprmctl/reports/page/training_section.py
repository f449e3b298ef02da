"""A trainer's folder as a section of a page: how the run went, its curves and its settings."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pprmctl.errors import PprmctlError
from pprmctl.files.formats import read_values
from pprmctl.reports import plots
from pprmctl.reports.page.glossary import METRICS, terms_in
from pprmctl.reports.page.sections import Plot, Section
from pprmctl.reports.page.summaries import counted, percent
from pprmctl.reports.tables import Cell, Report, Result

_REWARD_MODEL, _POLICY, _UNFINISHED = "pprmctl.json", "pprmctl-policy.json", "run.json"
_MOST_CURVES = 9
_Curves = dict[str, list[tuple[float, float]]]
_AGAINST_CHANCE = {
    True: "The run found that it beats chance.",
    False: "The run found that it cannot be told apart from chance.",
    None: "The run could not tell whether it beats chance.",
}


def _flat(values: Result, prefix: str = "") -> Iterator[list[Cell]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, "" if name == "settings" else f"{prefix}{name}.")
        elif value is not None:
            yield [prefix + name, f"{value:.4g}" if isinstance(value, float) else str(value)]


def _curves(path: Path) -> _Curves:
    curves: _Curves = {}
    with path.open("rb") as file:
        for _, line in read_values(file, str(path)):
            for name, value in line.items() if isinstance(line, dict) and "step" in line else ():
                if name != "step" and type(value) in (int, float):
                    curves.setdefault(name, []).append((line["step"], value))
    return curves


def _description(path: Path) -> Result:
    try:
        return dict(json.loads(path.read_bytes()).items())
    except (ValueError, AttributeError):
        raise PprmctlError(f"{path} is damaged; it must hold one JSON object") from None


def _of_a_reward_model(run: Result, curves: _Curves) -> Iterator[str]:
    base, problems = (run.get("settings") or {}).get("--model"), run.get("training_problems")
    yield (
        "This is the training of a reward model, which rates each step of a solution."
        + (
            f" It was made from {base}, with the step labels of {counted(problems, 'problem')}."
            if base and problems
            else ""
        )
    )
    if (auc := run.get("validation_auc") or curves.get("validation_auc", [(0, None)])[-1][1]) is None:
        yield "It was not measured on problems that it did not train on, so there is nothing to set against chance."
        return
    yield (
        f"On problems that it did not train on, it rates a good step above a bad one {percent(auc)} of the time, where "
        "chance gives 50%. Good and bad are by labels like those that it trained on, which may themselves be wrong."
    )
    if "better_than_chance" in run:
        yield _AGAINST_CHANCE[run["better_than_chance"]]


def _of_a_policy(described: Result, curves: _Curves) -> Iterator[str]:
    base = (described.get("settings") or {}).get("--model")
    yield f"This is the training of a policy, the model that writes solutions{f', from {base}' if base else ''}."
    measured = {"held_out_accuracy": "on the held-out problems", "accuracy": "on each update's own training problems"}
    if name := next((name for name in measured if len(curves.get(name, ())) > 1), None):
        (_, first), *_, (update, last) = curves[name]
        yield (
            f"Its accuracy {measured[name]} went from a baseline of {percent(first)} to {percent(last)} at update "
            f"{update}. No test was made of the difference; pprmctl eval accuracy makes one."
        )
    else:
        yield "Its accuracy was not measured before and after, so there is no baseline here."
    if described.get("kept_update") not in (None, described.get("updates")):
        yield f"The folder holds the weights of update {described['kept_update']}, which did better than the last."


def _metrics_table(curves: _Curves) -> tuple[Report, list[tuple[str, str]]]:
    rows: list[list[Cell]] = [[name, f"{c[0][1]:.4g}", f"{c[-1][1]:.4g}", str(c[-1][0])] for name, c in curves.items()]
    # A probe is fitted in one go, so its metrics have one value each.
    has_history = any(len(curve) > 1 for curve in curves.values())
    columns = ["metric", "first", "last", "at update"] if has_history else ["metric", "value"]
    by_kind = "KIND/METRIC is the metric for one kind of label alone" if any("/" in name for name in curves) else None
    report = Report("Metrics, from metrics.jsonl", columns, [row[: len(columns)] for row in rows], [by_kind])
    return report, [*((name, METRICS[name]) for name in curves if name in METRICS), *terms_in(report, "training")]


def training_section(folder: Path) -> Section:
    """Lays out a trainer's folder, finished or not. Of its metrics, it leaves out the counts that serve only others."""
    file = next((name for name in (_REWARD_MODEL, _POLICY, _UNFINISHED) if (folder / name).is_file()), None)
    if not (has_metrics := (folder / "metrics.jsonl").is_file()) and file is None:
        raise PprmctlError(f"{folder} is no folder of train-rm or train-policy; name the files in it instead")
    logged = _curves(folder / "metrics.jsonl") if has_metrics else {}
    curves = {name: logged[name] for metric in METRICS for name in logged if name.rpartition("/")[2] == metric}
    described = _description(folder / file) if file else {}
    if file == _POLICY or not {"reward", "steps", "pair_accuracy"}.isdisjoint(curves):
        section = Section("Training the policy", list(_of_a_policy(described, curves)))
    else:
        section = Section("Training the reward model", list(_of_a_reward_model(described.get("run") or {}, curves)))
    section.source, section.tables = str(folder), [_metrics_table(curves)] if curves else []
    varied = [name for name, points in curves.items() if len({value for _, value in points}) > 1 and "/" not in name]
    if varied:
        draw = partial(plots.plot_training, {name: curves[name] for name in varied[:_MOST_CURVES]})
        section.plots.append(Plot.drawn_by(draw, "Training curves, against the number of updates."))
    if file:
        settings = Report(f"From {file}", ["setting", "value"], list(_flat(described)), numeric=False)
        section.folded.append(Section("Settings", [], [(settings, [])]))
    return section
