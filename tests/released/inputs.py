"""Makes up the inputs that `record` stores."""

import json
import random
from itertools import accumulate

from tests.helpers import as_lines


def _rating(random, good):
    """Mostly on the right side of 0.5."""
    return round(random.uniform(0.42, 0.99) if good else random.uniform(0.01, 0.58), 3)


def _scores(random, label, count):
    return [_rating(random, label < 0 or step < label) for step in range(count)]


def _sums(random):
    problems, solutions = [], []
    for number in range(6):
        terms = [random.randint(1, 9) for _ in range(4)]
        problem = {"problem": "+".join(map(str, terms)), "answer": str(sum(terms))}
        problems.append({"id": f"p{number}", **problem})
        for index, label in enumerate(random.sample([-1, number % 3, (-1, (number + 1) % 3)[number % 2]], 3)):
            totals = list(accumulate(term + (place - 1 == label >= 0) for place, term in enumerate(terms)))
            steps = [f"{totals[step]}+{terms[step + 1]}={totals[step + 1]}" for step in range(3)]
            steps.append(rf"\boxed{{{totals[-1]}}}")
            names = {"id": f"p{number}/{index}", "problem_id": f"p{number}"}
            solutions.append({**names, **problem, "steps": steps, "label": label})
    return problems, solutions


def _story(random, number):
    boxes, each, bags, few, lost = (random.randint(2, 9) + extra for extra in (0, 10, 0, 0, 0))
    label = random.choice([-1, -1, -1, 0, 1, 2, 3])
    first, second = boxes * each + (label == 0), bags * few + (label == 1)
    total = first + second + (label == 2)
    left = total - lost + (label == 3)
    thing, subset = (("pens", "shop"), ("eggs", "farm"))[number % 2]
    return {
        "id": f"s{number}",
        "subset": subset,
        "problem": f"Ann has {boxes} boxes of {each} {thing} and {bags} bags of {few}. She loses {lost}. What is left?",
        "answer": str(boxes * each + bags * few - lost),
        "steps": [
            f"The boxes hold {boxes} * {each} = {first} {thing}.",
            # Wording that hides an edge or suggests a false one, so that no graph is perfect.
            random.choice(["In the bags there are", f"Beside those {first}, the bags hold"])
            + f" {bags} * {few} = {second}.",
            random.choice([f"Together that is {first} + {second} = {total}.", f"Her stock comes to {total}."]),
            f"After the loss she has {total} - {lost} = {left}.",
            rf"The answer is \boxed{{{left}}}.",
        ],
        "label": label,
        "gold_parents": [[], [], [0, 1], [2], [3]],
        "step_scores": _scores(random, label, 5),
    }


def made_up():
    """Each file's text, by name."""
    seeded = random.Random(0)
    problems, sums = _sums(seeded)
    stories = [_story(seeded, number) for number in range(40)]
    rated = [
        {
            **s,
            "step_values": [seeded.choice([0.25, 0.5, 1.0]) * (s["label"] < 0 or n < s["label"]) for n in range(4)],
            "step_scores": _scores(seeded, s["label"], 4),
        }
        for s in sums
    ]
    answers = [
        (r"\frac{1}{2}", r"So it is \boxed{0.5}."),
        ("12", "The answer is 13."),
        ("(x+1)^2", r"We get \boxed{x^2+2x+1}."),
        ("1,000", "She pays $1000 in all."),
        ("B", r"The choice is \boxed{\text{(B)}}."),
        ("7", "I cannot tell."),
        (None, r"\boxed{3}"),
    ]
    records = {
        "problems": problems,
        "sums": sums,
        "rated": rated,
        "kept": [{**s, "kept": list(range(s["label"] % 5))} for s in sums[:4]],
        "examples": sums[:1],
        "pairs": [
            {"problem": f"{a}+{b}", "chosen": [f"{a}+{b}={a + b}"], "rejected": [f"{a}+{b}={a + b + 1}"]}
            for a in range(4)
            for b in range(3)
        ],
        "stories": stories,
        "rival": [{**s, "step_scores": _scores(seeded, s["label"], 5)} for s in stories],
        "answers": [{"problem": "What is it?", "answer": gold, "steps": ["Let us see.", end]} for gold, end in answers],
        "gsm8k-layout": [{"question": "What is twice 4?", "answer": "It is 2*4=<<2*4=8>>8.\n#### 8"}],
        "renamed": [{"text": "1+1", "result": 2, "note": "naïve"}],
        "mistyped": [{"problem": "1+1", "answer": "2", "steps": ["1+1=2"], "step_scores": [0.5], "label": "first"}],
    }
    weights = {"similarity": "lexical", "weights": {"output_use": 1.0, "carries_on": 1.0}, "threshold": 0.75}
    return {
        **{f"{name}.jsonl": as_lines(content) for name, content in records.items()},
        "broken.jsonl": as_lines(sums[:1]) + 'oops\n{"problem": "1+1"}\n' + as_lines(sums[1:2]),
        "sheet.csv": 'Question,Answer,Response\n"1+2, doubled",6,"1+2=3\n\n3+3=6"\n',
        "template.txt": "Check this.\n\n{problem}\n\n{steps}\n",
        "weights.json": json.dumps({"format": "pprmctl graph weights", "format_version": 1, **weights}) + "\n",
    }
