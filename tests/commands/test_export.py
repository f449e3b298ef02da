import math
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow.parquet
import pytest

from pprmctl.tasks.solutions import read_records
from tests.support.forking import CONTEXT
from tests.support.helpers import CPU, run

PAIRS = [{"problem": f"{n} + 1?", "chosen": ["Add.", f"{n + 1}"], "rejected": ["Add.", f"{n}"]} for n in range(4)]
TRAINING = {"max_steps": 1, "per_device_train_batch_size": 2, "use_cpu": True, "bf16": False, "report_to": "none"}
# The last release with a trainer for stepwise data. `make test` installs it apart from the one that we use.
OLD_TRL = Path(sys.prefix) / "trl-1.13"


def _train_with_old_trl(base, rows, folder):
    """Returns the trained model's scores for the first row. It replaces TRL, so it needs a process of its own."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "trl"]:
        del sys.modules[name]
    sys.path.insert(0, str(OLD_TRL))
    import datasets
    import torch
    import transformers
    from trl.experimental.prm import PRMConfig, PRMTrainer

    trainer = PRMTrainer(
        transformers.AutoModelForTokenClassification.from_pretrained(base, num_labels=2),
        PRMConfig(folder, **TRAINING),
        processing_class=transformers.AutoTokenizer.from_pretrained(base),
        train_dataset=datasets.Dataset.from_json(rows, cache_dir=folder),
    )
    trainer.train()
    trainer.save_model(folder)
    row = trainer.train_dataset[0]
    logits = trainer.model.eval()(torch.tensor([row["input_ids"]])).logits[0]
    return logits[torch.tensor(row["labels"]) != -100].softmax(-1)[:, 1].tolist()


def test_stepwise_rows_end_where_the_labels_do():
    values = [[None, 0.5, 0, None], [0.25, None, None, 0], [None, None, None, 0], [0.5, 0, 0.5, 1]]
    feed = [{"problem": "p", "steps": list("abcd"), "step_values": row} for row in values]
    outcome = run("export", "--to", "trl-stepwise", feed=feed)
    assert [(row["completions"], row["labels"]) for row in outcome.records] == [
        (list("abc"), [True, True, False]),
        (["a"], [True]),
        (list("abcd"), [True, False, True, True]),
    ]
    assert "2 cut before a step without a label" in outcome.stderr and "1 left out without a label" in outcome.stderr


@pytest.mark.parametrize("flags", [(), ("--no-chat",)])
def test_trl_s_preference_trainers_take_our_pairs(tmp_path, tiny_qwen, flags):
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer, RewardConfig, RewardTrainer

    run("export", "--to", "trl-preference", *flags, "-o", tmp_path / "rows.jsonl", feed=PAIRS)
    assert [record["chosen"] for record in read_records(tmp_path / "rows.jsonl")] == [pair["chosen"] for pair in PAIRS]
    rows = Dataset.from_json(str(tmp_path / "rows.jsonl"), cache_dir=tmp_path)
    dpo = DPOTrainer(str(tiny_qwen), args=DPOConfig(tmp_path, **TRAINING), train_dataset=rows)
    assert dpo.train().training_loss == pytest.approx(math.log(2), abs=1e-3)  # the policy starts as its reference
    reward = RewardTrainer(str(tiny_qwen), args=RewardConfig(tmp_path, **TRAINING), train_dataset=rows)
    assert len(reward.train_dataset) == 4 and 0 < reward.train().training_loss < 10


@pytest.mark.skipif(not OLD_TRL.exists(), reason="TRL 1.13 is not installed beside the environment")
def test_trl_s_prm_trainer_takes_our_rows_and_we_score_its_model_as_it_does(tmp_path, tiny_qwen):
    feed = [{"problem": "What is 2 + 2?", "steps": ["Add them.", f"It is {n}."], "label": 1} for n in (5, 6)]
    run("export", "--to", "trl-stepwise", "-o", tmp_path / "rows.jsonl", feed=feed)
    with ProcessPoolExecutor(1, CONTEXT) as fork:
        paths = map(str, (tiny_qwen, tmp_path / "rows.jsonl", tmp_path / "m"))
        expected = fork.submit(_train_with_old_trl, *paths).result()
    [scored] = run("score", "-m", tmp_path / "m", *CPU, "--backend", "transformers", feed=feed[:1]).records
    assert scored["step_scores"] == pytest.approx(expected, abs=1e-5)


def test_verl_gets_each_answered_problem_once_as_parquet(tmp_path):
    feed = [{"id": 7, "problem": "a", "answer": 1}] * 2 + [{"id": "x", "problem": "b", "answer": "y"}, {"problem": "c"}]
    run("export", "--to", "verl", "--system", "Think.", "-o", tmp_path / "train.parquet", feed=feed)
    first, _ = pyarrow.parquet.read_table(tmp_path / "train.parquet").to_pylist()
    assert first == {
        "data_source": "DigitalLearningGmbH/MATH-lighteval",
        "prompt": [{"role": "system", "content": "Think."}, {"role": "user", "content": "a"}],
        "ability": "math",
        "reward_model": {"style": "rule", "ground_truth": "1"},
        "extra_info": {"split": "train", "index": 0, "id": "7", "question": "a"},
    }
    assert [(r["problem"], r["answer"]) for r in read_records(tmp_path / "train.parquet")] == [("a", "1"), ("b", "y")]
    run("export", "--to", "verl", "-o", tmp_path / "train.parquet", feed=[feed[2], {}], status=1)
    assert pyarrow.parquet.read_table(tmp_path / "train.parquet").num_rows == 2
    assert [path.name for path in tmp_path.iterdir()] == ["train.parquet"]
