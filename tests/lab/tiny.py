"""Stand-ins for the papers' models and data under `make SCALE=tiny`: the lab's task and policy, a judge trained a
little on that task, and a random checkpoint of each public family. Their figures mean nothing."""

import random
import shutil
import sys
from itertools import product
from pathlib import Path

from tokenizers import Regex, normalizers

from tests.support import task
from tests.support.families import FAMILIES
from tests.support.helpers import write_jsonl
from tests.support.policy import make_tokenizer, train_policy, train_tiny_model
from tests.support.stand_ins import data_url, save_pair_rm, write_harness_task, write_isabelle

_BENCHMARKS = ("gsm8k", "amc23", "math500", "olympiadbench", "aime24", "mmlu-stem", "sat", "minerva", "svamp")
_EACH = 6


def _labelled(problem, generator):
    steps = task.worked_steps([int(term) for term in problem["problem"].split("+")], generator, 0.15)
    return {**problem, "steps": steps, "label": task.first_error(problem["problem"], steps)}


def _train_judge(folder):
    tokenizer, generator = make_tokenizer("-"), random.Random(0)
    tokenizer.backend_tokenizer.normalizer = normalizers.Replace(Regex(r"<paragraph_\d+>\n|\n</paragraph_\d+>"), "")

    def example():
        solution = _labelled({"problem": task.problem_text(task.draw_terms(generator, held_out=False))}, generator)
        return solution["problem"] + ":" + "\n\n".join(solution["steps"]) + ":", rf"\boxed{{{solution['label']}}}"

    train_tiny_model(folder, tokenizer, lambda: [example() for _ in range(16)], seed=0, steps=150)


def small_sums():
    """The lab's sums are modulo 10, which `verify` cannot know; these never reach 10."""
    chains = [terms for terms in product(range(5), repeat=4) if sum(terms) < 10]
    drawn = random.Random(0).sample(chains, 100)
    return [{"problem": task.problem_text(t), "answer": str(sum(t)), "type": ("even", "odd")[t[0] % 2]} for t in drawn]


def _other_tasks(problems):
    """Sums that are graded as each of the other tasks, which the policy cannot pass."""
    as_code = {"task": "code", "test": "assert total() == 0"}
    figure = {"task": "physics", "image": data_url(), "image_caption": "1"}
    theorem = {"task": "isabelle", "formal_statement": 'theorem one: "True"'}
    kinds = dict.fromkeys(("leetcode", "livecodebench", "humaneval", "humaneval-plus", "mbpp", "mbpp-plus"), as_code)
    kinds |= {"phyx-open": figure, "minif2f-isabelle": theorem}
    return {
        name: [{**problem, **fields, "id": f"{name}/{index}", "subset": name} for index, problem in enumerate(problems)]
        for name, fields in kinds.items()
    }


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    train_policy(folder / "policy", seed=0, steps=800)
    shutil.copytree(folder / "policy", folder / "other-policy", dirs_exist_ok=True)
    save_pair_rm(folder / "pair-rm")
    write_harness_task(folder / "tasks")
    write_isabelle(folder / "isabelle")
    _train_judge(folder / "judge")
    (folder / "judge.txt").write_text("{problem}:{steps}")
    for name in ("math-shepherd", "math-psa", "er-prm", "skywork", "eurus"):
        FAMILIES[name][1](folder / name)
    generator, training = random.Random(0), task.problems(100, 0, held_out=False)
    held_out = iter(task.problems(_EACH * len(_BENCHMARKS) + 40, 0, held_out=True))
    sets = {name: [{**next(held_out), "subset": name} for _ in range(_EACH)] for name in _BENCHMARKS}
    sets["processbench"] = [
        {**_labelled(problem, generator), "subset": ("gsm8k", "math")[index % 2]}
        for index, problem in enumerate(held_out)
    ]
    sets |= {"math-train": training, "math-shepherd": [_labelled(problem, generator) for problem in training]}
    sets |= {"small-sums": small_sums(), "ultrafeedback": [{"prompt": each["problem"]} for each in training[:16]]}
    sets |= _other_tasks(training[:2])
    for name, records in sets.items():
        write_jsonl(folder / f"{name}.jsonl", records)
    (folder / "ready").touch()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
