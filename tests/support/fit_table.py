"""Writes the manual's table of which job fits which machine, from the memory plan. `make manual` runs it."""

import re
import tempfile
from functools import partial
from pathlib import Path

import pprmctl
from pprmctl.models.devices.inference import InferenceJob
from pprmctl.models.devices.memory_plan import Box
from pprmctl.models.devices.shape import ModelShape
from tests.support.shapes import config_folder, config_of

PAGE = Path(__file__).parents[2] / "docs" / "scale.md"
BOXES = ("1x24", "1x48", "1x80", "2x80", "4x80", "8x80")


def _run_only(size, gpus, **kind):
    return InferenceJob([ModelShape.of(config_of(size))], 2, {}, **kind).report(Box.described(gpus))


def _jobs(size, folder):
    reward, policy = (partial(train, model=folder, dry_run=True) for train in (pprmctl.train_rm, pprmctl.train_policy))
    return {
        "`rollout`, `sample`": partial(_run_only, size, samples=True, vllm=True),
        "`score`": partial(_run_only, size, samples=False),
        "`train-rm --lora`": partial(reward, lora=True),
        "`train-rm`": reward,
        "`train-policy --lora --reward-model`": partial(policy, lora=True, reward_model=folder),
        "`train-policy --reward-model`": partial(policy, reward_model=folder),
        "`train-policy --lora --algo dpo`": partial(policy, lora=True, algo="dpo"),
        "`train-policy --algo dpo`": partial(policy, algo="dpo"),
    }


def table():
    lines = [f"| Job | Size | {' | '.join(BOXES)} |", "|---|--:|" + "--:|" * len(BOXES)]
    with tempfile.TemporaryDirectory() as parent:
        for size in ("1.5B", "7B"):
            for name, plan in _jobs(size, config_folder(Path(parent), size)).items():
                plans = [plan(gpus=box) for box in BOXES]
                cells = (f"{each['peak_gib']:.0f}" if each["fits"] else "no" for each in plans)
                lines.append(f"| {name} | {size} | {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(re.sub(r"\| Job \| Size.*\n(\|.*\n)*", table(), PAGE.read_text(encoding="utf-8")), encoding="utf-8")
