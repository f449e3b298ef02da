"""`train-rm` against TRL's RewardTrainer: one pass over the same pairs with the same model, loading left out."""

import random
import tempfile

import torch
from datasets import Dataset as Table
from peft import LoraConfig
from trl import RewardConfig, RewardTrainer

from pprmctl import Maths
from pprmctl.files.exports import preference_row
from pprmctl.models.prompts import prompt_format
from pprmctl.models.reward.packing.encoding import InputFormat, StepEncoder
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.models.tokenizing import load_tokenizer
from pprmctl.pipeline.runner import Progress
from pprmctl.records.fields import Row
from pprmctl.records.signals import Signal
from pprmctl.signals.pairs import select_pairs
from pprmctl.signals.settings import PairSettings, QSettings
from pprmctl.tasks.chosen import chosen_task, conversation
from pprmctl.tasks.settings import TaskSettings
from pprmctl.training.reward.dataset import Dataset
from pprmctl.training.reward.examples import ExampleMaker
from pprmctl.training.reward.gradient_training import TrainingLoop
from pprmctl.training.reward.settings import ObjectiveSettings, OptimiserSettings
from pprmctl.training.reward.trainable import TrainableModel
from pprmctl.training.settings import RunSettings
from pprmctl.training.world import World
from tests.bench.common import DEVICE, ON_GPU, model_folder, search_tree, timed

BATCH, MICRO_BATCH, PROBLEMS = 64, 4, 16
UPDATES = 8 if ON_GPU else 2


def _ours(folder, problems, mixed):
    settings = ModelSettings(str(folder))
    optimiser = OptimiserSettings(
        batch_size=BATCH, batch_problems=mixed, max_steps=UPDATES, lora=ON_GPU, gradient_checkpointing=ON_GPU
    )
    tokenizer, world = load_tokenizer(settings), World(torch.device(DEVICE))
    prompt = prompt_format(tokenizer, Maths.system)
    encoder = StepEncoder(tokenizer, InputFormat(prompt.before, prompt.after, "\n\n"), 8192)
    rows = ([Row(pair, "") for pair in pairs] for pairs in problems)
    dataset = Dataset(rows, ExampleMaker("bt", None, None), encoder, 0, 0)
    trainable = TrainableModel(settings, optimiser, PackingSettings(), world)

    def one_pass():
        loop = TrainingLoop(trainable, dataset, ObjectiveSettings(), optimiser, world)
        loop.run(RunSettings(folder), lambda _: None, lambda *_: None, Progress())

    if ON_GPU:
        one_pass()  # compiles the attention kernels, which a real run pays for once
    return timed(one_pass)[0]


def _trl(folder, pairs):
    with tempfile.TemporaryDirectory() as output:
        batches = {"per_device_train_batch_size": MICRO_BATCH, "gradient_accumulation_steps": BATCH // MICRO_BATCH}
        device = {"use_cpu": not ON_GPU, "bf16": ON_GPU, "gradient_checkpointing": ON_GPU}
        quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "logging_strategy": "no"}
        stored = {"model_init_kwargs": {"dtype": "bfloat16" if ON_GPU else "float32"}}
        trainer = RewardTrainer(
            str(folder),
            args=RewardConfig(output, num_train_epochs=1, max_length=None, **batches, **device, **quiet, **stored),
            train_dataset=Table.from_list(
                [preference_row(pair, conversation(chosen_task(TaskSettings()), pair, None), "\n\n") for pair in pairs]
            ),
            peft_config=LoraConfig(r=16, target_modules="all-linear", task_type="SEQ_CLS") if ON_GPU else None,
        )
        return timed(trainer.train)[0]


def main(model):
    signal = Signal("step_values", 0, monte_carlo=True)
    problems = [select_pairs(search_tree(seed), signal, PairSettings(), QSettings()) for seed in range(PROBLEMS)]
    pairs = [pair for own in problems for pair in own]
    some = random.Random(0).sample(pairs, UPDATES * BATCH // 2)  # TRL takes the same time for any pair
    with model_folder(model) as folder:
        trl_rate = len(some) / _trl(folder, some)
        for mixed in (PROBLEMS, 1):
            rate = UPDATES * BATCH / _ours(folder, problems, mixed)
            print(
                f"train-rm --batch-problems {mixed} on {UPDATES * BATCH} pairs: {rate:.1f} pairs a second, "
                f"which is {rate / trl_rate:.1f}x TRL's"
            )
