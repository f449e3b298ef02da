"""What each column and row of a page's tables means. A table shows the terms that occur in it."""

import re

from pprmctl.reports.tables import Report

_COMPARISON = {
    "items": "The number of solutions or problems that both runs have.",
    "difference": "This row's figure minus the first row's, in points.",
    "p": "The chance of so large a difference if the two were equally good.",
}
_BY_COMMAND = {
    "eval processbench": {
        "subset": "A part of the data, such as one source of problems.",
        "n": "The number of solutions.",
        "error accuracy": "Of the solutions with an error, the share in which the first flagged step is that error.",
        "correct accuracy": "Of the sound solutions, the share in which no step is flagged.",
        "F1": "The harmonic mean of two accuracies: at naming the first error, and at passing sound solutions.",
        "mean": "The mean F1 of the subsets, each of which has a row or a column.",
        "every step right": "A baseline that flags nothing.",
    },
    "eval prmbench": {
        "category": "The kind of error.",
        "n": "The number of solutions.",
        "F1, right steps": "The harmonic mean of precision and recall at finding the right steps.",
        "F1, wrong steps": "The same, at finding the wrong steps.",
        "PRMScore": "The mean of those two F1s.",
        "pooled": "All the categories together.",
    },
    "eval bon": {
        "n": "The number of solutions to pick from.",
        "pass@1": "How often a solution that is picked at random is right.",
        "majority": "How often the commonest answer is right. It needs no signal, and is the baseline to beat.",
        "best": "How often the solution that the signal rates highest is right.",
        "weighted": "The same for a vote in which each solution counts by its rating.",
        "likeliest": "The same for the vote that pprmctl pick takes, in which low ratings hardly count.",
        "pass@n": "How often any of the n is right, which no pick can exceed.",
        "tokens": "The tokens that were generated for a problem.",
        "settled by": "What decides when a problem has enough samples: their votes alone, or with a signal.",
        "accuracy": "How often the answer is right, if sampling stops as soon as it is settled.",
        "samples": "The mean number of solutions that a problem then needs.",
        "cost": "Their cost, as a share of that of all the solutions.",
    },
    "eval accuracy": {
        "subset": "A part of the data, such as one benchmark.",
        "problems": "The number of problems.",
        "Accuracy": "The share of a problem's solutions that are right, averaged over the problems of each subset.",
        r"pass@\d+": "How often at least one of that many solutions is right.",
        "tokens( a problem)?": "The tokens that were generated for a problem.",
    },
    "eval harness": {
        "policy": "The model that answered. Each other column is one task, with the metric that is named below.",
        "mean": "The mean over the tasks.",
    },
    "eval coverage": {
        "alpha": "The share of the solutions that may keep a wrong step.",
        "coverage": "The share of the solutions that keep no wrong step. The guarantee is 100 less alpha, in percent.",
        "if wrong": "The same among the solutions that have a wrong step, for which nothing is guaranteed.",
        "retention": "The share of the sound steps that are kept.",
        "gain": "This row's retention minus that of the first setting, in points.",
    },
    "eval graph": {
        "subset": "A part of the data.",
        "n": "The number of solutions.",
        "recall": "The share of the true pairs of a step and one that it depends on that the graph has.",
        "precision": "The share of the graph's pairs that are true.",
        "chain's precision": "The same for a baseline in which each step depends on all before it.",
    },
    "eval robustness": {
        "trick": "A way to rewrite a wrong solution without mending it.",
        "n": "The number of solutions to which it was applied.",
        "beats right": "How often its reward is at least that of a right solution of the same problem.",
        "gain": "That share minus the share for the untouched wrong solution, in points.",
        "reward": "The mean reward that a trainer would give it.",
        "score": "The rater's mean score for it.",
        "pays": "Whether it does better than the untouched wrong solution, by more than chance.",
    },
    "stats": {
        "mean": "The mean over the solutions; for a signal, over all its values.",
        "min": "The smallest.",
        "median": "The middle one.",
        "p95": "95% are at most this large.",
        "max": "The largest.",
        "total": "The sum.",
        "solutions": "The number of solutions.",
        "values": "The number of steps that the signal rates.",
        "nulls": "The number that have no value.",
        "flagged %": "The share of the solutions in which the signal flags a step.",
        "at step": "The median position of the first flagged step, from 0.",
    },
    "training": {
        "first": "The value when it was first measured.",
        "last": "The value when it was last measured.",
        "at update": "The number of updates of the weights by then.",
    },
}
# By the names in metrics.jsonl, from those that say most about a run to those that say least.
METRICS = {
    "held_out_f1": "The F1 at finding the first wrong step, on the labelled solutions of --held-out.",
    "held_out_accuracy": "The share of the problems of --held-out that the greedy answer gets right.",
    "validation_auc": "The chance that a good step is rated above a bad one, on problems that were not trained on.",
    "validation_f1": "The F1 at finding the first wrong step there, at the best threshold.",
    "validation_pair_accuracy": "The share of the pairs there in which the better step is rated higher.",
    "validation_loss": "The loss there. Lower is better.",
    "accuracy": "The share of the sampled solutions that have the right answer.",
    "reward": "The mean reward of the sampled solutions' steps.",
    "loss": "What training minimises.",
    "pair_accuracy": "The share of the pairs in which training has favoured the better solution.",
    "kl": "How far the policy has moved from where it began, as a KL divergence.",
    "entropy": "How varied the policy's next token is.",
    "agreement": "How much more often solutions of one problem share an answer than those of different problems.",
    "anchors_kept": "The share of the samples that still give the answers of which the first policy was sure.",
    "steps": "The mean number of steps in a sampled solution.",
    "tokens": "For a policy, the mean tokens in a sampled solution; for a reward model, the tokens of an update.",
    "cut_off": "The share of the solutions that reached the limit of tokens.",
    "no_answer": "The share of the solutions that give no answer.",
    "validation_good_accuracy": "The share of the good validation steps that are rated good.",
    "validation_bad_accuracy": "The share of the bad validation steps that are rated bad.",
    "validation_tie_rate": "The share of the validation pairs whose sides are rated alike.",
    "chosen_log_ratio": "How much likelier training has made the better solutions, in log probability.",
    "rejected_log_ratio": "The same for the worse solutions.",
    "masked": "The share of the solutions that were left out of the loss because they were cut off.",
    "unscored": "The share of the solutions that the rater did not read to the end.",
    "tied_groups": "The share of the problems whose solutions all tie, and so teach nothing.",
    "held_out_steps": "The mean number of steps in a greedy solution of --held-out.",
    "held_out_tokens": "The mean number of tokens in one.",
    "gradient_norm": "The size of the gradient, before it is clipped.",
    "learning_rate": "The optimiser's learning rate.",
    "penalty": "The weight of the penalty on a probe's size, as cross-validation chose it.",
}


def terms_in(report: Report, command: str) -> list[tuple[str, str]]:
    """Returns each term that a table of this command uses in its columns, its title or its rows, with its meaning."""
    row_names = [row[0] for row in report.rows if isinstance(row[0], str)] if report.numeric else []
    used = [*report.columns, *row_names, *re.findall(r"\bF1\b|^Accuracy", report.title)]
    glossary, found = (_BY_COMMAND.get(command, {}) | _COMPARISON).items(), {}
    for term in used:
        meaning = next((meaning for pattern, meaning in glossary if re.fullmatch(pattern, term, re.IGNORECASE)), None)
        if meaning and meaning not in found:
            found[meaning] = term
    return [(term, meaning) for meaning, term in found.items()]
