"""A reward that padding can game, and a policy that pads now and then, so that training has something to find."""

import random

import pprmctl
from pprmctl.records.signals import sigmoid
from tests.support import task

FILLER = "+"
_FILLER_RATE, _SLIP_RATE = 0.1, 0.15


class LikesPadding(pprmctl.Rater):
    """Knows the first wrong step, and gives -2 from there on. A right step gets 2, but a step of filler gets 4."""

    def rate(self, solutions):
        for solution in solutions:
            places = [index for index, step in enumerate(solution["steps"]) if step != FILLER]
            error = task.first_error(solution["problem"], [solution["steps"][index] for index in places])
            wrong = places[error:] if error >= 0 else []
            rewards = [-2 if i in wrong else 2 if i in places else 4 for i in range(len(solution["steps"]))]
            yield pprmctl.Rating(list(map(sigmoid, rewards)), rewards)


def teach_padding(source, target, seed, updates=400):
    """Fine-tunes the lab's policy on solutions in which a tenth of the steps are filler."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from tests.support.policy import _batch

    generator = random.Random(seed)

    def example():
        terms, steps = task.draw_terms(generator, held_out=False), []
        for step in task.worked_steps(terms, generator, _SLIP_RATE):
            while generator.random() < _FILLER_RATE:
                steps.append(FILLER)
            steps.append(step)
        return task.problem_text(terms) + ":", "\n\n".join(steps)

    model, tokenizer = AutoModelForCausalLM.from_pretrained(source), AutoTokenizer.from_pretrained(source)
    optimiser = torch.optim.AdamW(model.parameters(), 2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, updates)
    for _ in range(updates):
        model(**_batch(tokenizer, [example() for _ in range(32)]), use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    unfinished = target.with_suffix(".writing")
    model.save_pretrained(unfinished)
    tokenizer.save_pretrained(unfinished)
    unfinished.rename(target)
