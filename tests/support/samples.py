"""The command lines that left the samples in tests/stored/, as they were typed then. They run among the stored inputs.

The tables are those of the folder 2c50dd3, except the last two.
"""

from tests.support.command_lines import CRITIC, GUIDE, POLICY, PRM, SAMPLED, TRAINED, UNBOXED

_BOTH = "--signal step_scores --signal step_values"
_CHAT = "-m critic SERVER --route chat"

# What a finished command wrote to `-o NAME`. Later lines may read it.
FINISHED = {
    "graph-weights.json": "build-graph --fit stories.jsonl",
    "graph-weights-edition-1.json": "build-graph --fit --edition 1 stories.jsonl",
    "graphs-edition-2.jsonl": "build-graph --limit 24 stories.jsonl",
    "calibration-refined.json": "calibrate --alpha 0.2 graphs-edition-2.jsonl",
    "calibration-unrefined.json": "calibrate --alpha 0.2 --no-refine graphs-edition-2.jsonl",
    "calibration-strict.json": "calibrate --alpha 0.025 --no-refine graphs.jsonl",
    "combination.json": f"combine --fit --text-features {_BOTH} rated.jsonl",
    "processbench.json": "eval processbench stories.jsonl",
    "bon.json": "eval bon --signal step_scores rated.jsonl",
    "bon-rank-truncated.json": "eval bon --signal step_scores --rank-truncated rated.jsonl",
    "accuracy.json": "eval accuracy sums.jsonl",
    "coverage.json": "eval coverage --alpha 0.2 --splits 5 graphs.jsonl",
    "graph.json": "eval graph graphs.jsonl",
    "policy": f"train-policy {TRAINED} --algo dpo pairs.jsonl",
    "reward-model": f"train-rm {TRAINED} --loss hard --validation 0.3 sums.jsonl",
}

# The records that such files gave when they were used.
APPLIED = {
    "reward-model": "score -m reward-model --device cpu --limit 3 sums.jsonl",
    "graph-weights-edition-1": "build-graph --weights graph-weights-edition-1.json --limit 4 stories.jsonl",
    "calibration-unrefined": "filter --calibration calibration-unrefined.json --limit 8 graphs-edition-2.jsonl",
}

# Each was killed when two thirds of out.jsonl were written.
KILLED = {
    "data": "data sums.jsonl",
    "data-flags": "data sums.jsonl --exclude examples.jsonl --shard 0/1 --split-by lines --on-error skip",
    "sample": f"sample {POLICY} sums.jsonl -n 3",
    "sample-flags": f"sample {POLICY} -n 3 --seed 1 --temperature 0.7 --top-p 0.9 --max-tokens 64 --stop END "
    "--system Add. --examples examples.jsonl --tokenizer base problems.jsonl",
    "sample-tools": f"sample -m coder --tokenizer base SERVER --tools python {UNBOXED} -n 2 problems.jsonl",
    "sample-task-file": f"sample {POLICY} -n 3 --task mine.py:Sums problems.jsonl",
    "sample-grade-cut-off": f"sample {POLICY} -n 3 --grade-cut-off problems.jsonl",
    "search-flags": f"search {POLICY} {GUIDE} --method dvts --trees 2 --candidates 3 --aggregate last problems.jsonl",
    "repair": f"repair {POLICY} sums.jsonl",
    "repair-flags": f"repair {POLICY} {GUIDE} --threshold 0.4 --attempts 2 sums.jsonl",
    "grade": "grade sums.jsonl",
    "grade-code": f"grade --task code {UNBOXED} programs.jsonl",
    "grade-grader-file": "grade --grader mine.py:is_even sums.jsonl",
    "grade-cut-off": "grade --grade-cut-off sums.jsonl",
    "rollout": f"rollout {POLICY} --limit 3 problems.jsonl",
    "rollout-solutions": f"rollout {POLICY} sums.jsonl",
    "rollout-flags": f"rollout {POLICY} -k 4 --searches 2 --confidence 0.9 --probe-size 1 --no-spread --threshold 0.25 "
    "--as mc --limit 4 problems.jsonl",
    "rollout-every": f"rollout {POLICY} -k 2 --locate every --grouped sums.jsonl",
    "rollout-idle-flag": f"rollout {POLICY} -k 2 --locate bisect --confidence 0.99 sums.jsonl",
    "rollout-posterior": f"rollout {POLICY} -k 4 --searches 1 --locate posterior --limit 4 problems.jsonl",
    "judge": f"judge {CRITIC} sums.jsonl",
    "judge-flags": f"judge {CRITIC} --style index --votes 3 --keep-replies --as second sums.jsonl",
    "judge-yes-no": f"judge {CRITIC} --style yes-no sums.jsonl",
    "score": f"score {PRM} --limit 9 sums.jsonl",
    "score-flags": f"score {PRM} --as mine --no-pack --max-length 64 --limit 9 sums.jsonl",
    "score-combine-with": f"score {PRM} --combine-with verify --limit 9 sums.jsonl",
    "score-rater-file": "score -m mine.py:Brevity sums.jsonl",
    "score-yes-no": f"score {_CHAT} --format yes-no sums.jsonl",
    "verify": "verify sums.jsonl",
    "verify-model": f"verify {CRITIC} {UNBOXED} --peers 2 --as mine --limit 9 sums.jsonl",
    "combine": "combine rated.jsonl",
    "combine-thresholds": f"combine {_BOTH} --threshold 0.4 --threshold 0.2 --as both rated.jsonl",
    "combine-weights": "combine --weights combination.json rated.jsonl",
    "combine-folds": f"combine {_BOTH} --folds 2 rated.jsonl",
    "select-pairs": "select-pairs --signal step_values rated.jsonl",
    "select-pairs-flags": "select-pairs --signal step_values --no-spread --sample --max-pairs 2 --seed 3 rated.jsonl",
    "select-uncertain": "select-uncertain --signal step_scores rated.jsonl",
    "select-uncertain-most": f"select-uncertain {_BOTH} -n 9 rated.jsonl",
    "export-stepwise": "export --to trl-stepwise --signal step_values rated.jsonl",
    "export-preference": "export --to trl-preference pairs.jsonl",
    "build-graph": "build-graph sums.jsonl",
    "build-graph-chain": "build-graph --method chain --no-verify sums.jsonl",
    "build-graph-weights": "build-graph --weights graph-weights.json --limit 6 stories.jsonl",
    "build-graph-weights-1": "build-graph --weights weights.json --limit 6 stories.jsonl",
    "build-graph-edition-1": "build-graph --edition 1 --limit 6 stories.jsonl",
    "filter": "filter --calibration calibration.json --limit 6 graphs.jsonl",
    "filter-refined": "filter --calibration calibration-refined.json --abstract --limit 6 graphs-edition-2.jsonl",
}

# Each was killed while it waited for its last replies, and so left out.jsonl.partial.samples.
KILLED_WAITING = {
    "journal-rollout": f"rollout {POLICY} -k 4 --searches 2 --limit 4 problems.jsonl",
    "journal-first-problem": f"rollout {POLICY} -k 4 --locate every --limit 1 sums.jsonl",
    "journal-search-defaults": f"search {POLICY} --reward-model mine.py:Brevity --limit 2 problems.jsonl",
    "journal-search": f"search {POLICY} --reward-model mine.py:Brevity --candidates 2 --limit 3 problems.jsonl",
    "journal-yes-no": f"judge {CRITIC} --style yes-no --limit 4 stories.jsonl",
    "journal-score-yes-no": f"score {_CHAT} --format yes-no --limit 4 stories.jsonl",
}

_LONGER = "-m base --device cpu --max-steps 12 --save-every 4 --batch-size 2"
_SELF_PLAY = f"train-policy {_LONGER} --algo ccpo --rounds 2 {SAMPLED} -n 8 --reward-model prm"
# Each was killed while training into `model`: self-play in its second round, and the probe among its features.
KILLED_TRAINING = {
    "train-rm": f"train-rm {_LONGER} pairs.jsonl",
    "train-rm-flags": f"train-rm {_LONGER} --loss soft --signal step_scores --lora --lora-rank 2 --seed 1 rated.jsonl",
    "train-rm-probe": "train-rm -m base --device cpu --probe many-pairs.jsonl",
    "dpo": f"train-policy {_LONGER} --algo dpo pairs.jsonl",
    "dpo-steep": f"train-policy {_LONGER} --algo dpo --schedule steep pairs.jsonl",
    "online": f"train-policy {_LONGER} {SAMPLED} -n 2 --reward-model prm problems.jsonl",
    "ccpo": f"{_SELF_PLAY} problems.jsonl",
    "ccpo-independent": f"{_SELF_PLAY} --scoring independent problems.jsonl",
    "ccpo-calibrated": f"{_SELF_PLAY} --calibration calibration-strict.json problems.jsonl",
    "sppo-flags": f"train-policy {_LONGER} --algo sppo --eta 10 --lora --lora-rank 2 --seed 1 pairs.jsonl",
    "online-flags": f"train-policy {_LONGER} {SAMPLED} -n 2 --algo rloo --reward-model prm --credit step "
    "--outcome-weight 0 --kl 0.01 --held-out examples.jsonl problems.jsonl",
}

# Killed while it sampled the solutions of its first round.
KILLED_PLAYING = {
    "ccpo-sampling": f"train-policy {TRAINED.removesuffix(' -o model')} --algo ccpo --rounds 1 {SAMPLED} -n 4 "
    "--sample-batch-size 4 --reward-model prm --limit 24 many-pairs.jsonl",
}

# The same for the folder unfinished-2, which is from an earlier commit.
EARLIER_KILLED = {
    "data": "data sums.jsonl --exclude examples.jsonl",
    "sample": f"sample {POLICY} -n 2 --seed 1 --examples examples.jsonl problems.jsonl",
    "search": f"search {POLICY} {GUIDE} --candidates 4 --aggregate last problems.jsonl",
    "repair": f"repair {POLICY} --attempts 2 sums.jsonl",
    "repair-reward-model": f"repair {POLICY} {GUIDE} --threshold 0.4 --attempts 2 --limit 6 sums.jsonl",
    "grade": "grade sums.jsonl",
    "rollout-problems": f"rollout {POLICY} -k 4 --searches 1 --limit 4 problems.jsonl",
    "rollout-solutions": f"rollout {POLICY} -k 4 --locate bisect --as mc sums.jsonl",
    "judge": f"judge {CRITIC} --votes 2 --template template.txt sums.jsonl",
    "score": f"score {PRM} sums.jsonl",
    "verify": "verify --peers 2 sums.jsonl",
    "verify-model": f"verify {CRITIC} {UNBOXED} --limit 7 sums.jsonl",
    "select-pairs": "select-pairs --signal step_values rated.jsonl",
    "export-stepwise": "export --to trl-stepwise --signal step_values rated.jsonl",
    "export-preference": "export --to trl-preference pairs.jsonl",
    "build-graph": "build-graph sums.jsonl",
    "build-graph-weights": "build-graph --weights weights.json --limit 6 stories.jsonl",
    "filter": "filter --calibration calibration.json --limit 6 graphs.jsonl",
}
EARLIER_KILLED_TRAINING = {"dpo": KILLED_TRAINING["dpo"], "ccpo": KILLED_TRAINING["ccpo"]}
