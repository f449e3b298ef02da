"""`make picking`: `pick` and sampling until sure, on 32 real samples of each of 1,000 problems.

The truth is the data's own `reference_correct`. Tokens are counted with Qwen2.5's vocabulary.
"""

import random
from itertools import groupby
from statistics import fmean

import numpy as np
from scipy.optimize import minimize
from scipy.special import betainc

import pprmctl
from pprmctl.solving.ballots import ballots_of
from pprmctl.solving.picking import doubt_terms, picked
from pprmctl.solving.settings import SURENESS
from pprmctl.solving.until_sure import StoppingRule
from pprmctl.tasks.chosen import chosen_task
from pprmctl.tasks.grading import RunGrader
from pprmctl.tasks.settings import GraderSettings, TaskSettings
from tests.support.helpers import DATA
from tests.support.vocabularies import qwen_tokenizer

TRUTH = "reference_correct"


def samples(name):
    records = list(pprmctl.read_records(DATA / f"samples-32/{name}.jsonl.gz"))
    lengths = map(len, qwen_tokenizer()(["\n\n".join(record["steps"]) for record in records]).input_ids)
    return list(pprmctl.grade(record | {"tokens": n} for record, n in zip(records, lengths, strict=True)))


def with_scores(records, rater):
    if rater == "shuffled":  # as high as Qwen's, and of no use at all
        lowest = random.Random(0).sample([min(record["step_scores"]) for record in records], len(records))
        return [r | {"step_scores": [score] * len(r["steps"])} for r, score in zip(records, lowest, strict=True)]
    if rater == "checks":
        unscored = [record | {"step_scores": None} for record in records]
        return list(pprmctl.verify(unscored, peers=0))
    by_name = ({"votes": None, "qwen": record["step_scores"]} | record.get("other_scores", {}) for record in records)
    return [record | {"step_scores": scores[rater]} for record, scores in zip(records, by_name, strict=True)]


def problems_of(records, field):
    with RunGrader(chosen_task(TaskSettings()), GraderSettings()) as grader:
        return [ballots_of(list(own), grader, field) for _, own in groupby(records, lambda r: r["problem_id"])]


def fitted_doubt(problems):
    """Maximises the likelihood of our own grades of the picks among 1, 2, 4, 8 and, with triple weight, all 32."""
    rows, draw = [], random.Random(0)
    for ballots in (draw.sample(each, n) for each in problems for n in (1, 2, 4, 8, 32, 32, 32) for _ in range(4)):
        if (chosen := picked(ballots)).group is not None:
            every = sum(ballot.votes for ballot in ballots if ballot.group is not None)
            own = sum(ballot.votes for ballot in ballots if ballot.group == chosen.group)
            rows.append([every, own, bool(chosen.record["correct"]), 1, *np.log(doubt_terms(ballots))])
    every, own, right, *terms = np.array(rows).T

    def loss(powers):
        chance = own / (every + np.exp(powers @ np.array(terms)))
        return -np.log(np.where(right, chance, 1 - chance)).mean()

    factor, *powers = minimize(loss, [-1.0, 0, 0, 0]).x
    return [round(float(value), 3) for value in (np.exp(factor), *powers)]


def baseline(problems, weight, is_settled):
    """Replays a rule that looks at the two leading answers after each sample."""
    rows, draw = [], random.Random(0)
    for ballots in (draw.sample(each, len(each)) for each in problems for _ in range(32)):
        totals, taken = {}, []
        for ballot in ballots:
            taken.append(ballot)
            if ballot.group is not None:
                totals[ballot.group] = totals.get(ballot.group, 0) + weight(ballot)
            if is_settled(*sorted([*totals.values(), 0, 0], reverse=True)[:2]):
                break
        chosen = max(taken, key=lambda ballot: (totals.get(ballot.group, -1), weight(ballot)))
        rows.append([chosen.record[TRUTH], len(taken), sum(ballot.record["tokens"] for ballot in taken)])
    return "{:.3f} with {:.2f} samples and {:,.0f} tokens".format(*np.mean(rows, axis=0))


def thirds(picks):
    parts = ([each for each in picks if min(int(3 * each["pick_probability"]), 2) == third] for third in range(3))
    means = (
        (len(part), *(fmean(each[key] for each in part) for key in ("pick_probability", TRUTH)))
        for part in parts
        if part
    )
    return "; ".join("{} at {:.2f} are {:.2f} right".format(*each) for each in means)


def main():
    for name in ("math500", "gsm8k"):
        records = samples(name)
        by_votes, by_scores = (problems_of(records, field) for field in (None, "step_scores"))
        if name == "math500":
            print(f"the doubt by votes: {fitted_doubt(by_votes)}; by scores: {fitted_doubt(by_scores)}")
        print(f"{name}: all 32 take {sum(record['tokens'] for record in records) / len(by_votes):,.0f} tokens")
        print("  a Beta rule:", baseline(by_votes, lambda _: 1, lambda a, b: betainc(a + 1, b + 1, 0.5) <= 0.05))
        print("  a lead of 0.8:", baseline(by_scores, lambda ballot: ballot.weight**4, lambda a, b: a - b >= 0.8))
        for rater in ("votes", "qwen", *records[0].get("other_scores", ["checks", "shuffled"])):
            result = pprmctl.eval_bon(rated := with_scores(records, rater), truth=TRUTH)
            replay = "{accuracy:.4f} with {samples_per_problem:.2f} samples and {tokens_per_problem:,.0f} tokens"
            print(f"  {rater}: {result['picked']}\n    until sure: {replay.format(**result['until_sure'])}")
            print(f"    {thirds(list(pprmctl.pick(rated)))}", flush=True)
        rule = StoppingRule(32, SURENESS, is_graded=True)
        stopped = [ballot.record for each in by_scores for ballot in rule.replayed(each)]
        print("  after stopping by qwen:", thirds(list(pprmctl.pick(stopped))))
    weak = pprmctl.grade(DATA / "gsm8k/example_model_solutions.jsonl")
    print("GSM8K's examples:", thirds([each | {TRUTH: each["correct"]} for each in pprmctl.pick(weak)]))
    for method in ("vote", "likeliest"):
        print(
            f"Qwen2.5-Math's, by {method}:",
            thirds(list(pprmctl.pick(DATA / "best-of-n/math-100x8.jsonl", method=method))),
        )


if __name__ == "__main__":
    main()
