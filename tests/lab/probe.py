"""Where in the policy the right sum can be read: the accuracy of a linear probe on each layer's output at "="."""

import random

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support import task


def probe_layers(folder, fitted=2400, tested=600):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    generator = random.Random(0)
    chains = [task.draw_terms(generator, held_out=False)[:4] for _ in range(fitted + tested)]
    texts = [
        task.problem_text(terms) + ":" + "\n\n".join(task.worked_steps(terms, generator, 0)[:2]) for terms in chains
    ]
    ids, sums = torch.tensor(tokenizer(texts)["input_ids"]), torch.tensor([sum(terms[:3]) % 10 for terms in chains])
    with torch.no_grad():
        layers = model(ids[:, :-1], output_hidden_states=True).hidden_states[1:]
    accuracies = []
    for layer in layers:
        features = (layer[:, -1] - layer[:, -1].mean(0)) / layer[:, -1].std(0)
        probe = torch.nn.Linear(features.shape[1], 10)
        optimiser = torch.optim.Adam(probe.parameters(), 0.05)
        for _ in range(150):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(probe(features[:fitted]), sums[:fitted]).backward()
            optimiser.step()
        accuracies.append((probe(features[fitted:]).argmax(1) == sums[fitted:]).float().mean().item())
    return accuracies
