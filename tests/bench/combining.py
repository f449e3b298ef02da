"""What combining signals gains on public data: first-error F1, and the filter's retention.

    python -m tests.bench.combining [f1] [raters] [retention] [characters] [refit]

Every figure comes from the real commands, which are printed on standard error. `refit` rewrites the weights that ship
for the filter without a model; run it after a change to `verify`. It needs the data under PPRMCTL_TEST_DATA.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import combinations
from pathlib import Path

from pprmctl import combine, eval_processbench, read_records, verify
from pprmctl.files.overlap import fingerprint
from pprmctl.filtering.conformal.refinement import SHIPPED_WEIGHTS
from pprmctl.signals.combining.weights import solution_key
from tests.support.helpers import DATA, PPRMCTL, read_jsonl, write_jsonl

BENCHMARK = [DATA / "processbench" / "gsm8k.json", DATA / "processbench" / "math.json"]
MR_GSM8K, MR_BEN = DATA / "labelled" / "mr-gsm8k.json", DATA / "train" / "mr-ben-math.jsonl.gz"
FIT = ("--fit", "--text-features", "--signal", "step_checks", "--signal", "step_support")
MODELS = {"qwen": "qwen-prm-7b.jsonl", "skywork": "skywork-prm-7b.jsonl"}


def command(*arguments):
    """Runs pprmctl, and returns the file that `-o` names, or else the JSON object that it prints."""
    words = list(map(str, arguments))
    print("pprmctl", shlex.join(words), file=sys.stderr)
    printed = subprocess.run([*PPRMCTL, *words, "--quiet"], stdout=subprocess.PIPE, check=True).stdout
    return Path(words[words.index("-o") + 1]) if "-o" in words else json.loads(printed)


def signals(*names):
    return [word for name in names for word in ("--signal", name)]


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def published(folder):
    """The solutions that have both their text and the models' published scores, joined by id, and verified."""
    scores = {name: read_jsonl(DATA / "prm-scores" / file) for name, file in MODELS.items()}
    by_id = {name: {each["id"]: each["step_scores"] for each in rows} for name, rows in scores.items()}
    solutions = [each for file in BENCHMARK for each in json.loads(file.read_bytes()) if each["id"] in by_id["qwen"]]
    joined = [each | {name: by_id[name][each["id"]] for name in MODELS} for each in solutions]
    return command("verify", write_jsonl(folder / "joined.jsonl", joined), "-o", folder / "published.jsonl")


def verified(file, folder):
    return command("verify", file, "-o", folder / f"{file.stem}.verified.jsonl")


def with_peers(file, folder):
    """Verifies solutions of GSM8K's test problems beside the four of GPT-3 that GSM8K publishes, then drops those."""
    solutions, peers = list(read_records(file)), defaultdict(list)
    for peer in read_records(DATA / "gsm8k" / "example_model_solutions.jsonl"):
        peers[fingerprint(peer["problem"])].append(peer)
    problems = {each["problem_id"]: each["problem"] for each in solutions}
    added = [
        {"problem_id": name, "problem": problem, "steps": peer["steps"]}
        for name, problem in problems.items()
        for peer in peers[fingerprint(problem)]
    ]
    together = verified(write_jsonl(folder / f"{file.stem}-peers.jsonl", solutions + added), folder)
    return write_jsonl(together, [each for each in read_jsonl(together) if "label" in each])


def with_baselines(file):
    """Adds signals that only fall with a step's position, so that calibration chooses how many steps to keep."""
    records = read_jsonl(file)
    for each in records:
        each["first_steps"] = falling = [1 / (2 + step) for step in range(len(each["steps"]))]
        each["first_checked_steps"] = [
            0 if check == 0 else value for value, check in zip(falling, each["step_checks"], strict=True)
        ]
    return write_jsonl(file, records)


def coverage_rows(data, label, file, *flags, graph=False):
    """Prints coverage / retention, with the range of the retention in 95% of the halves."""
    methods = ["chain", "graph"] if graph else ["chain"]
    result = command("eval", "coverage", *flags, *(word for each in methods for word in ("--method", each)), file)
    for method in methods:
        cells = (
            "{:.2f} / {:.2f} ({:.2f}-{:.2f})".format(each["coverage"], each["retention"], *each["retention_interval"])
            for each in result["results"]
            if each["method"] == method
        )
        row(
            data,
            label + ", over the graph" * (method == "graph") + " (without those fitted on)" * bool(result["fitted_on"]),
            *cells,
        )


def f1(folder):
    """Each row is tested against the first of its group, which is that group's first model alone."""
    scored = published(folder)
    row("Signals", "Rule", "gsm8k", "math", "Mean F1", "Against the first model alone")
    for models in (["qwen"], ["skywork"], ["qwen", "skywork"]):
        rules = {
            "alone, at 0.5": None,
            "fitted": ("--folds", 5, *signals(*models)),
            "with the checks, lowest": ("--lowest", *signals(*models, "step_checks")),
            "with the checks, fitted": ("--folds", 5, *signals(*models, "step_checks")),
        }
        file, fields = scored, [models[0]]
        for index, flags in enumerate(filter(None, rules.values())):
            fields.append(f"rule_{index}")
            file = command("combine", *flags, "--as", fields[-1], file, "-o", folder / f"{fields[-1]}.jsonl")
        result = command("eval", "processbench", *signals(*fields), file)
        for rule, run, test in zip(rules, result["runs"], [None, *result["comparisons"]], strict=True):
            mean = "{:.3f} ({:.2f}-{:.2f})".format(run["mean_f1"], *run["mean_f1_interval"])
            gain = test and "{:+.3f} ({:+.3f} to {:+.3f})".format(test["difference"], *test["difference_interval"])
            if test or len(models) == 1:
                row(
                    " + ".join(models),
                    rule,
                    *(f"{each['f1']:.3f}" for each in run["subsets"].values()),
                    mean,
                    gain or "",
                )


def raters(folder):
    """What `combine` does by default with many raters, beside the best of them and their lowest opinion."""
    rows = list(read_records(DATA / "raters" / "processbench-1000.jsonl.gz"))
    names = [name for name, values in rows[0].items() if isinstance(values, list)]
    texts = {each["id"]: each for file in BENCHMARK for each in json.loads(file.read_bytes())}
    checked = list(verify([each | texts[each["id"]] for each in rows if each["id"] in texts]))

    def figures(records, *fields):
        alone = max(eval_processbench(records, signal=field)["mean_f1"] for field in fields)
        rules = (combine(records, signal=fields, lowest=lowest) for lowest in (True, False))
        return alone, *(eval_processbench(combined)["mean_f1"] for combined in rules)

    row("Signals", "The best part", "The lowest opinion", "`combine`")
    cases = [(rows, *pair) for pair in combinations(names, 2)] + [(checked, name, "step_checks") for name in names]
    for records, *fields in (*cases, (rows, *names), (checked, *names, "step_checks")):
        row(" + ".join(fields), *(f"{each:.3f}" for each in figures(records, *fields)))


def retention(folder):
    """All rows filter over the chain but those named for the graph."""
    sets = {
        "ProcessBench gsm8k": verified(BENCHMARK[0], folder),
        "ProcessBench math": verified(BENCHMARK[1], folder),
        "ProcessBench gsm8k with 4 more samples": with_peers(BENCHMARK[0], folder),
        "MR-GSM8K": verified(MR_GSM8K, folder),
    }
    row("Data", "Signal", *(f"alpha {alpha}" for alpha in (0.05, 0.1, 0.2)))
    for name, file in sets.items():
        file = command("build-graph", with_baselines(file), "-o", folder / "graphs.jsonl")
        rows = {
            "the first n steps": signals("first_steps"),
            "the first n steps, up to a failed check": signals("first_checked_steps"),
            "`verify`": [],
            "`verify`, `--refine`": ["--refine"],
        }
        if name == "MR-GSM8K":  # the shipped weights were fitted on it
            other = command("combine", *FIT, verified(MR_BEN, folder), "-o", folder / "other.json")
            file = command("combine", "--weights", other, "--as", "other", file, "-o", folder / "other.jsonl")
            rows["weights fitted on Mr-Ben alone"] = signals("other")
        for label, flags in rows.items():
            coverage_rows(name, label, file, *flags, graph=label.startswith("`verify`"))
    file = published(folder)
    for flags in (
        ("--as", "lowest"),
        ("--folds", 5, "--as", "fitted"),
        ("--folds", 5, "--text-features", "--as", "text"),
    ):
        file = command("combine", *signals("qwen", "step_checks"), *flags, file, "-o", folder / f"{flags[-1]}.jsonl")
    labels = {
        "qwen": "alone",
        "lowest": "and the checks",
        "fitted": "and the checks, fitted",
        "text": "and the checks and text, fitted",
    }
    for field, label in labels.items():
        coverage_rows("500 of gsm8k and math", f"Qwen {label}", file, *signals(field))


def characters(folder):
    """Retention at alpha 0.1 by characters, which gives no credit for preferring short steps. It is in-sample."""
    row("Data", "Signal", "Characters of sound steps kept")
    for source in BENCHMARK:
        file = with_baselines(verified(source, folder))
        for flags in ([], ["--refine"], signals("first_steps")):
            calibration = command("calibrate", *flags, file, "-o", folder / "calibration.json")
            filtered = read_jsonl(command("filter", "--calibration", calibration, file, "-o", folder / "kept.jsonl"))
            sound = [
                (len(text), step in each["kept"])
                for each in filtered
                for step, text in enumerate(each["steps"])
                if not 0 <= each["label"] <= step
            ]
            share = sum(size for size, kept in sound if kept) / sum(size for size, _ in sound)
            row(source.stem, " ".join(flags) or "`verify`", f"{share:.2f}")


def refit(folder):
    """No problem of ProcessBench takes part. MR-GSM8K comes both alone and with peers, as a user's solutions may."""
    excluded = [word for file in BENCHMARK for word in ("--exclude", file)]
    files = [verified(MR_GSM8K, folder), with_peers(MR_GSM8K, folder), verified(MR_BEN, folder)]
    training = command("data", *excluded, *files, "-o", folder / "training.jsonl")
    weights = command("combine", *FIT, training) | {"problems": sorted(set(map(solution_key, read_jsonl(training))))}
    for signal in weights["signals"]:  # they serve for any settings of `verify`
        signal["source"] = None
    SHIPPED_WEIGHTS.write_text(json.dumps(weights, separators=(",", ":")) + "\n")


def main(*parts):
    with tempfile.TemporaryDirectory() as folder:
        for part in parts or ("f1", "retention", "characters"):
            {each.__name__: each for each in (f1, raters, retention, characters, refit)}[part](Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
