"""How often `label` and `rollout` name the step that experts do, and how the pairs of simulated policies spread.

The commands never see an expert's label, and their rollouts come from a stand-in server. The paper's bisection runs in
this process, on the same draws.
"""

import gzip
import json
import time
from collections import Counter

import numpy as np

from tests.support.curves import (
    Replay,
    human_curves,
    is_set_aside,
    is_solvable,
    planted_curves,
    replayable,
    verdicts,
    with_all_evidence,
)
from tests.support.helpers import DATA, run
from tests.support.simulated import POLICIES, grow_trees, pairs_of

SEEDS, PLANTED = 10, 300
EVIDENCE = {
    "the grade alone": ["correct"],
    "the checks": ["step_checks"],
    "the rollouts": ["step_values"],
    "the PRM": ["step_scores"],
    "all": [],
}


def _with_interval(hits):
    """The mean, with a 95% interval from resampling the solutions."""
    hits = np.array(hits, dtype=float)
    draws = hits[np.random.default_rng(0).integers(len(hits), size=(2000, len(hits)))].mean(axis=1)
    return "{:.3f} ({:.2f}-{:.2f})".format(hits.mean(), *np.quantile(draws, (0.025, 0.975)))


def _halves(rows):
    aside = np.array([is_set_aside(row["id"]) for row in rows])
    return {"set aside": aside, "design": ~aside, "both": aside | ~aside}


def _one_line_rule(row):
    scores = np.array(row["step_scores"])
    chances = np.cumprod([1, *scores[:-1]]) * (1 - scores) + 1e-12
    return chances.argmax(), chances.max() / chances.sum()


def _first_under_a_half(row):
    return next((step for step, score in enumerate(row["step_scores"]) if score < 0.5), -1), np.nan


def _first_zero(row):
    return [*row["successes"][1:], 0].index(0), np.nan


def _labelling(rows):
    rules = {"first zero": _first_zero, "first score under 0.5": _first_under_a_half, "one-line rule": _one_line_rule}
    found = {name: list(map(rule, rows)) for name, rule in rules.items()}
    for name, fields in EVIDENCE.items():
        flags = [part for field in fields for part in ("--signal", field)]
        records = run("label", *flags, feed=list(map(with_all_evidence, rows))).records
        found[f"label: {name}"] = [(each["first_error"], each["first_error_probability"]) for each in records]
    labels, solvable = np.array([row["label"] for row in rows]), np.array(list(map(is_solvable, rows)))
    for half, chosen in _halves(rows).items():
        print(f"\n| {half}: {chosen.sum()} | all | solvable: {solvable[chosen].sum()} | surer half | probability |")
        print("|---|--:|--:|--:|--:|")
        for name, results in found.items():
            errors, chances = np.array(results)[chosen].T
            hits = errors == labels[chosen]
            surer = hits[np.argsort(-chances, kind="stable")[: len(hits) // 2]]
            cells = [_with_interval(hits), _with_interval(hits[solvable[chosen]])]
            cells += ["", ""] if np.isnan(chances).all() else [_with_interval(surer), f"{chances.mean():.3f}"]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


def _right_answers():
    """The published scores stop at the true error, which flatters the errors found and not the sound solutions."""
    lines = gzip.decompress((DATA / "raters" / "processbench-1000.jsonl.gz").read_bytes()).splitlines()
    scores = {row["id"]: row["qwen-prm-7b"] for row in map(json.loads, lines)}
    files = (DATA / "processbench" / f"{subset}.json" for subset in ("gsm8k", "math"))
    rows = [row for path in files for row in json.loads(path.read_bytes()) if row["id"] in scores]
    rows = [row for row in rows if row["final_answer_correct"]]
    solutions = [{"problem": r["problem"], "steps": r["steps"], "step_scores": scores[r["id"]]} for r in rows]
    checked = run("verify", "--peers", 0, feed=solutions).records
    print("\n| Right answers, with the PRM and the checks | sound, and labelled so | faulty, and located |")
    print("|---|--:|--:|")
    for name, grade in {"with the grade": {"correct": True}, "without": {}}.items():
        found = run("label", feed=[each | grade for each in checked]).records
        labels = (row["label"] for row in rows)
        tally = Counter((label < 0, label == each["first_error"]) for label, each in zip(labels, found, strict=True))
        cells = (f"{tally[sound, True]} of {tally[sound, True] + tally[sound, False]}" for sound in (True, False))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def _searched(curves, *, bisect=False):
    """Whether each search ends on the right step, and its tokens."""
    replay = Replay(curves)
    if bisect:
        errors = verdicts(replay.in_process(locate="bisect"))
    else:
        errors = [each["first_error"] for each in run("label", feed=replay.by_command()).records]
    return np.array([(errors[n] == curve.label, replay.spent[n]) for n, curve in enumerate(curves)])


def _searching(rows):
    halves = _halves(rows)
    print(f"\n| {SEEDS} seeds | {' | '.join(f'{name}: {chosen.sum()}' for name, chosen in halves.items())} |")
    print("|---|--:|--:|--:|")
    for name, fields in {"bisect": (), "default": (), "with the PRM": ("step_scores",)}.items():
        results = _searched([replayable(row, *fields) for row in rows] * SEEDS, bisect=name == "bisect")
        hits, tokens = results.reshape(SEEDS, len(rows), 2).mean(axis=0).T
        cells = (f"{_with_interval(hits[chosen])}, {tokens[chosen].mean():,.0f} tokens" for chosen in halves.values())
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def _planted():
    print(f"\n| {PLANTED} planted errors | default | bisect |\n|---|--:|--:|")
    conditions = {
        "3% rescued": planted_curves(PLANTED, 0.03),
        "10% rescued": planted_curves(PLANTED, 0.1),
        "four options": planted_curves(PLANTED, 0.25, lowest_rate=0.5, answer="B"),
    }
    for name, curves in conditions.items():
        results = (_searched(curves, bisect=bisect) for bisect in (False, True))
        cells = (f"{_with_interval(each[:, 0])}, {each[:, 1].mean():,.0f} tokens" for each in results)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def _queue(slots=16):
    """A server that takes 2 ms a token. The last searches cannot fill it, so the second figure leaves them out."""
    replay, spans = Replay(planted_curves(10 * slots, 0.03)), []
    with replay.served() as (server, model):

        def slowly(body, answer=server.answer):
            began, reply = time.monotonic(), answer(body)
            time.sleep(reply[1]["usage"]["completion_tokens"] / 500)
            spans.append((began, time.monotonic()))
            return reply

        server.answer = slowly
        run("rollout", *model, "--batch-size", slots, feed=replay.solutions())
    starts, ends = np.array(spans).T
    for name, end in {"the whole run": ends.max(), "until 90% of the rollouts": np.quantile(starts, 0.9)}.items():
        busy = (np.minimum(ends, end) - np.minimum(starts, end)).sum() / (slots * (end - starts.min()))
        print(f"\nThe server's {slots} slots are {busy:.0%} busy, {name}.", flush=True)


def _fullest(pairs, problems):
    [(depth, most)] = Counter(len(pair["rejected"]) for pair in pairs).most_common(1)
    return f"{most / len(pairs):.0%} at {depth}, of {len(pairs) / problems:.0f}"


def _spreading(problems=40):
    print(f"\nThe fullest of seven steps, and the pairs of a problem; {problems} problems of each policy.\n")
    print("| policy | the paper's rules | its tree, with spread pairs | the defaults |\n" + "|---" * 4 + "|")
    for name, policy in POLICIES.items():
        crowded = grow_trees(policy, problems, locate="bisect", spread=False)
        columns = pairs_of(crowded, spread=False), pairs_of(crowded), pairs_of(grow_trees(policy, problems))
        print(f"| {name} | {' | '.join(_fullest(pairs, problems) for pairs in columns)} |", flush=True)


def main():
    if (path := DATA / "human-curves" / "curves.jsonl.gz").exists():
        rows = human_curves(path)
        _labelling(rows)
        _right_answers()
        _searching(list(filter(is_solvable, rows)))
    else:
        print("locating: the experts' labels are skipped, since human-curves/ is not under PPRMCTL_TEST_DATA")
    _planted()
    _queue()
    _spreading()


if __name__ == "__main__":
    main()
