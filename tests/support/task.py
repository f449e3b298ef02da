"""The lab's task: chains of additions modulo 10, one step a paragraph, where the truth of every step is known."""

import random

from pprmctl.hashing import derive_seed


def draw_terms(generator, held_out):
    """Three to five additions. A fifth of all chains are kept for testing, and nothing is ever trained on them."""
    while True:
        terms = [generator.randrange(10) for _ in range(generator.randint(3, 5) + 1)]
        if (derive_seed(terms) % 5 == 0) == held_out:
            return terms


def problem_text(terms):
    return "+".join(map(str, terms))


def problems(count, seed, *, held_out):
    generator, found = random.Random(derive_seed("problems", seed, held_out)), {}
    while len(found) < count:
        terms = draw_terms(generator, held_out)
        found[problem_text(terms)] = str(sum(terms) % 10)
    return [{"problem": problem, "answer": answer} for problem, answer in found.items()]


def worked_steps(terms, generator, slip_rate):
    """A solution in which each sum is wrong with chance `slip_rate`, and later steps build on the wrong value."""
    total, steps = terms[0], []
    for term in terms[1:]:
        slip = generator.randrange(1, 10) if generator.random() < slip_rate else 0
        steps.append(f"{total}+{term}={(total + term + slip) % 10}")
        total = (total + term + slip) % 10
    return [*steps, rf"\boxed{{{total}}}"]


def first_error(problem, steps):
    """The first step that differs from the one right solution, or -1."""
    right = worked_steps([int(term) for term in problem.split("+")], random.Random(0), 0)
    wrong = (index for index, step in enumerate(steps) if right[index : index + 1] != [step])
    return next(wrong, -1 if len(steps) == len(right) else len(steps) - 1)
