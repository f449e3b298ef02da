import gc
import os
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from tests.support import task
from tests.support.helpers import CPU, SMOL, run, sandbox_or_skip, save_tiny_model, write_jsonl
from tests.support.servers import serving

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # for tests that call TRL themselves
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_sessionstart():
    gc.disable()  # importing the tests makes many objects and little garbage


def pytest_collection_finish():
    # Each full collection would otherwise walk all that the tests have imported.
    gc.freeze()
    gc.enable()


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """Builds a file or folder once for all of pytest-xdist's workers; under PPRMCTL_TEST_CACHE, once for many runs."""
    root = tmp_path_factory.getbasetemp()
    root = Path(os.environ.get("PPRMCTL_TEST_CACHE", root.parent if "PYTEST_XDIST_WORKER" in os.environ else root))

    def get(name, build):
        with FileLock(root / f"{name}.lock"):
            if not (root / name).exists():
                build(root / name)
        return root / name

    return get


@pytest.fixture
def isolated():
    sandbox_or_skip().close()


@pytest.fixture
def server():
    with serving() as running:
        yield running


@pytest.fixture(scope="session")
def smol_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOL)


@pytest.fixture(scope="session")
def tiny_qwen(built_once, smol_tokenizer):
    """Random weights, with a real tokenizer and chat template."""
    return built_once("tiny-qwen", lambda folder: save_tiny_model(folder, smol_tokenizer))


@pytest.fixture(scope="session")
def policy(built_once):
    """The lab's policy, which solves about half of its problems. About 1 sample in 400 is malformed."""
    from tests.support.policy import save_stored_policy

    return built_once("policy", save_stored_policy)


@pytest.fixture(scope="session")
def problems(built_once):
    return built_once("problems.jsonl", lambda path: write_jsonl(path, task.problems(60, 0, held_out=False)))


@pytest.fixture(scope="session")
def tree(built_once, policy, problems):
    search = ("--locate", "bisect", "-k", 8, "--searches", 4, "--max-tokens", 48, "--batch-size", 256)
    return built_once("tree.jsonl", lambda path: run("rollout", "-m", policy, *CPU, *search, problems, "-o", path))


@pytest.fixture(scope="session")
def pairs(built_once, tree):
    return built_once("pairs.jsonl", lambda path: run("select-pairs", tree, "-o", path))


@pytest.fixture(scope="session")
def prm(built_once, policy, pairs):
    training = ("--max-steps", 30, "--learning-rate", 1e-3, "--batch-size", 32)
    return built_once("prm", lambda path: run("train-rm", "-m", policy, *CPU, *training, pairs, "-o", path))
