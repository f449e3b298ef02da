"""How the cost of `eval bon`, `select-pairs` and `rollout` grows, on inputs at the usual size and at ten times that.

Times are CPU seconds of the command and its workers, with their start; memory is the peak of the largest of them.
"""

import random
import tempfile
from pathlib import Path

from tests.bench.records import measure
from tests.support.helpers import PPRMCTL, write_jsonl
from tests.support.policy import make_tokenizer
from tests.support.servers import RoomyHandler, serving

STEP = "1+2=3;3+4=7;7+1=8"


def symbolic_answers(count):
    """One problem, whose samples all give different answers."""
    answers = (rf"\sqrt{{{index + 2}}} x + {index}" for index in range(count))
    return [
        {"problem": "p", "steps": [answer], "final_answer": answer, "correct": False, "step_scores": [0.5]}
        for answer in answers
    ]


def many_samples(count):
    generator = random.Random(0)
    return [
        {
            "problem": "p",
            "answer": "1",
            "steps": [f"Try {index}.", rf"\boxed{{{generator.randrange(count // 4)}}}"],
            "step_scores": [generator.random(), generator.random()],
        }
        for index in range(count)
    ]


def valued_solutions(count, steps):
    """Solutions of one problem that part at their first step. Every other one is wrong from there on."""
    return [
        {"problem": "p", "steps": [f"{index}.{depth}" for depth in range(steps)], "step_values": [index % 2] * steps}
        for index in range(count)
    ]


# Each case's command, usual size and input.
CASES = {
    "`eval bon`, distinct symbolic answers": ("eval bon", 16, symbolic_answers),
    "`eval bon`, samples of one problem": ("eval bon", 410, many_samples),
    "`select-pairs`, solutions of 8 steps": ("select-pairs", 400, lambda size: valued_solutions(size, 8)),
    "`select-pairs`, steps in two solutions": ("select-pairs", 1000, lambda size: valued_solutions(2, size)),
}


def rollout_cost(folder, steps):
    """CPU seconds for each completion, and peak memory, against a server that answers at once."""

    def answer(body):
        left = max(steps - len(body["prompt"]) // (len(STEP) + 1), 0)
        text = "\n\n".join([*[STEP] * left, rf"{body['seed'] % 997}\boxed{{{body['seed'] % 2}}}"])
        return 200, {"choices": [{"text": text, "finish_reason": "stop"}], "usage": {"completion_tokens": len(text)}}

    make_tokenizer().save_pretrained(folder / "tokenizer")
    command = [*PPRMCTL, "rollout", "-q", "-m", "served", "--tokenizer", "tokenizer", "--max-tokens", "8192"]
    costs = []
    for problems in (1, 13):  # the difference leaves out the start
        write_jsonl(folder / "in.jsonl", [{"problem": f"{index}+1", "answer": "1"} for index in range(problems)])
        with serving(RoomyHandler) as server:
            server.answer = answer
            seconds, memory = measure([*command, "--searches", "4", "--base-url", server.url, "in.jsonl"], folder)
        costs.append((seconds, len(server.seen)))
    return (costs[1][0] - costs[0][0]) / (costs[1][1] - costs[0][1]), memory


def main():
    print("| Work | Sizes | Time, larger over usual | MiB at the larger |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for title, (command, usual, make) in CASES.items():
            costs = []
            for size in (usual, 10 * usual):
                write_jsonl(folder / "in.jsonl", make(size))
                costs.append(measure([*PPRMCTL, *command.split(), "-q", "in.jsonl"], folder))
            print(f"| {title} | {usual:,}, {10 * usual:,} | {costs[1][0] / costs[0][0]:.1f}x | {costs[1][1]:.0f} |")
        (short, _), (long, memory) = (rollout_cost(folder, steps) for steps in (20, 200))
        print(f"| `rollout`, steps in a solution | 20, 200 | {long / short:.1f}x a completion | {memory:.0f} |")
        print(f"\n`rollout` handles {1 / short:.0f} and {1 / long:.0f} completions a CPU-second.")


if __name__ == "__main__":
    main()
