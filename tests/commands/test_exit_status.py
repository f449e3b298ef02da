"""A mistake on the command line exits with 2, and one in the input with 1."""

import pytest

from tests.support.command_lines import CRITIC, GUIDE, POLICY, PRM, TRAINED
from tests.support.helpers import run
from tests.support.stored_inputs import furnish, run_line

FAILURES = [
    *(
        (2, line)
        for line in (
            "",
            "no-such-command",
            "eval",
            "grade --no-such-flag",
            "grade --limit many",
            "grade --limit -1",
            "grade --on-error never",
            "grade --shard 2/2",
            "grade --rejects rejects.jsonl",
            "grade sums.jsonl -o sums.jsonl",
            "data problems.jsonl --split train",
            "sample problems.jsonl",
            f"sample {POLICY} -n 0 problems.jsonl",
            "sample -m base --backend server problems.jsonl",
            f"search {POLICY} problems.jsonl",
            f"repair {POLICY} --attempts 0 sums.jsonl",
            f"rollout {POLICY} --locate guess problems.jsonl",
            f"judge {CRITIC} --votes 0 sums.jsonl",
            f"score {PRM} --as steps sums.jsonl",
            "verify --peers -1 sums.jsonl",
            "select-pairs --level word sums.jsonl",
            "train-rm -m base pairs.jsonl",
            f"train-policy {TRAINED} --algo guess pairs.jsonl",
            "export sums.jsonl",
            "build-graph --fit --method chain stories.jsonl",
            "calibrate --alpha 1.5 graphs.jsonl",
            "filter --calibration calibration.json --method chain graphs.jsonl",
            "eval processbench --threshold high stories.jsonl",
            "eval processbench --json --markdown stories.jsonl",
            "eval bon --plot out.gif sums.jsonl",
            "eval accuracy -n 2 sums.jsonl",
            "eval accuracy --compare",
            "eval coverage --method guess graphs.jsonl",
            "eval graph --folds 1 graphs.jsonl",
            "show --tree --format dot sums.jsonl",
            "demo --problems other",
            "doctor --json --markdown",
        )
    ),
    *(
        (1, f"{command} {file}")
        for command in (
            "data",
            f"sample {POLICY}",
            f"search {POLICY} {GUIDE}",
            f"repair {POLICY}",
            "grade",
            f"rollout {POLICY}",
            f"judge {CRITIC}",
            f"score {PRM}",
            "verify",
            "select-pairs",
            f"train-rm {TRAINED}",
            f"train-policy {TRAINED} --algo dpo",
            "export --to trl-stepwise",
            "build-graph",
            "calibrate",
            "filter --calibration calibration.json",
            "eval processbench",
            "eval bon",
            "eval accuracy",
            "eval coverage",
            "eval graph",
            "show",
        )
        for file in ("absent.jsonl", "mistyped.jsonl")
    ),
    (1, "grade broken.jsonl"),
    (1, "filter --calibration absent.json graphs.jsonl"),
    (1, "filter --calibration calibration.json sums.jsonl"),
    (1, "calibrate"),
    (1, "eval processbench"),
    (1, "train-rm -m base --device cpu pairs.jsonl -o prm"),
]


@pytest.mark.parametrize(("status", "line"), FAILURES)
def test_a_failure_has_its_exit_status_and_a_message(tmp_path, status, line):
    assert run_line(line, furnish(tmp_path), status).stderr


@pytest.mark.parametrize("line", ["--version", "--help", "eval --help", "demo --help", "eval bon -h"])
def test_the_version_and_help_go_to_standard_output(line):
    assert "pprmctl" in run(*line.split()).stdout
