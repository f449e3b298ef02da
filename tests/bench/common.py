"""What the model benchmarks share: a clock, a model, and search trees with text of a realistic length."""

import asyncio
import contextlib
import random
import tempfile
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from pprmctl.models.devices.gpus import avoid_cudnn_attention
from pprmctl.signals.rollouts.problem_search import search_problem
from pprmctl.signals.rollouts.simulation import SimulatedSolver
from pprmctl.signals.settings import QSettings, SearchSettings
from tests.support.families import save_trl_s_settings
from tests.support.helpers import SMOL
from tests.support.shapes import SHAPES, random_config

ON_GPU = torch.cuda.is_available()
DEVICE, DTYPE = ("cuda:0", torch.bfloat16) if ON_GPU else ("cpu", torch.float32)
# About those of ProcessBench's MATH solutions.
PROBLEM_TOKENS, STEP_TOKENS, STEPS = 60, 70, 7
_WORDS = ("we", "add", "the", "two", "terms", "and", "so", "get", "a", "new", "sum", "of", "both", "sides", "then")


def timed(work):
    """The seconds and the result. On a CPU it is one thread's own time, so other jobs on the machine do not count."""
    if not ON_GPU:
        torch.set_num_threads(1)
    avoid_cudnn_attention()  # or only a baseline that ran before we loaded a model would pay for its plans
    clock, settle = (time.perf_counter, torch.cuda.synchronize) if ON_GPU else (time.process_time, lambda: None)
    settle()
    started, result = clock(), work()
    settle()
    return clock() - started, result


@contextlib.contextmanager
def model_folder(name, model_class=AutoModelForCausalLM):
    """A random Qwen2 of that shape; or the named model, with a new head if `model_class` wants one."""
    with tempfile.TemporaryDirectory() as folder:
        tokenizer = AutoTokenizer.from_pretrained(SMOL if name in SHAPES else name)
        torch.manual_seed(0)
        with torch.device(DEVICE):
            if name in SHAPES:
                model = model_class.from_config(random_config(name, len(tokenizer)), dtype=DTYPE)
            else:
                model = model_class.from_pretrained(name, dtype=DTYPE)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        if hasattr(model, "score"):
            save_trl_s_settings(Path(folder), "\n")
        del model
        yield Path(folder)


def text(seed, tokens):
    generator = random.Random(seed)
    return " ".join(generator.choices(_WORDS, k=round(tokens * generator.uniform(0.5, 1.5))))


def search_tree(seed, **settings):
    """What `rollout --locate bisect` writes for one problem, on a simulated policy."""
    solver = SimulatedSolver(STEPS, STEP_TOKENS * STEPS, random.Random(seed).uniform(0.3, 0.7), seed, 1024, set())
    problem = {"id": seed, "problem": text(seed, PROBLEM_TOKENS), "answer": "1"}
    records = asyncio.run(search_problem([problem], solver, SearchSettings(locate="bisect", **settings), QSettings()))
    return [{**r, "steps": [text(f"{d} {step}", STEP_TOKENS) for d, step in enumerate(r["steps"])]} for r in records]
