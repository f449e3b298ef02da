"""Command lines that run among the stored inputs, and the parts that they share."""

POLICY = "-m base SERVER"
CRITIC = "-m critic SERVER"
PRM = "-m prm --device cpu"
GUIDE = "--reward-model prm --reward-device cpu"
TRAINED = "-m base --device cpu --max-steps 2 --batch-size 4 -o model"
SAMPLED = "--backend transformers --max-tokens 8"
# The only code that runs is the scripted server's, and not every machine has a sandbox.
UNBOXED = "--sandbox none"

# One use of each command, which its function must match.
CASES = {
    "data": "data problems.jsonl --exclude examples.jsonl -o out.jsonl.gz",
    "sample": f"sample {POLICY} --seed 5 --examples examples.jsonl --limit 3 < sums.jsonl",
    "until-sure": f"sample {POLICY} -n 8 --until-sure --reward-model mine.py:Brevity --limit 3 problems.jsonl",
    "pick": "pick --signal step_scores rated.jsonl",
    # Under the default, min, deeper candidates tie on their shared steps, and rounding could decide.
    "search": f"search {POLICY} {GUIDE} --aggregate prod --limit 3 problems.jsonl",
    "repair": f"repair {POLICY} --signal step_scores --attempts 1 --limit 6 rated.jsonl",
    "grade": "grade --on-error skip --rejects rejects.jsonl broken.jsonl",
    "rollout": f"rollout {POLICY} -k 2 --as mc --grouped --siblings --keep-rollouts --limit 3 sums.jsonl",
    "rollout-dry-run": "rollout -m base --dry-run -k 4 --searches 2 --limit 2 problems.jsonl",
    "judge": f"judge {CRITIC} --template template.txt --limit 3 sums.jsonl",
    "score": f"score {PRM} --as mine --no-pack --limit 4 < rated.jsonl",
    "verify": "verify --limit 8 stories.jsonl",
    "label": "label --signal step_scores --min-probability 0.5 --limit 12 rated.jsonl",
    "select-pairs": "select-pairs --signal step_values --sample --max-pairs 1 --seed 3 rated.jsonl",
    "train-rm": f"train-rm {TRAINED} pairs.jsonl",
    "train-policy": f"train-policy {TRAINED} --algo dpo pairs.jsonl",
    "export": "export --to trl-stepwise --limit 3 sums.jsonl -o out.parquet",
    "build-graph": "build-graph --limit 6 sums.jsonl",
    "build-graph-fit": "build-graph --fit --recall 0.9 stories.jsonl -o fitted.json",
    "calibrate": "calibrate --method chain --alpha 0.2 -o out.json < graphs.jsonl",
    "filter": "filter --calibration calibration.json --limit 10 graphs.jsonl",
    "processbench": "eval processbench --threshold 0.35 -o out.json --plot out.png < stories.jsonl",
    "bon": "eval bon --signal step_scores --aggregate prod rated.jsonl -o out.md",
    "robustness": "eval robustness -m verify --max-problems 2 -n 1 sums.jsonl",
    "accuracy": "eval accuracy --compare sums.jsonl kept.jsonl",
    "coverage": "eval coverage --markdown --alpha 0.2 --splits 20 graphs.jsonl",
    "graph": "eval graph graphs.jsonl",
    "show": "show examples.jsonl kept.jsonl pairs.jsonl --limit 8",
}
