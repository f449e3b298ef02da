"""PairRM as a comparer of whole solutions."""

from collections.abc import Iterator, Sequence
from typing import Any

from pprmctl.errors import UsageError
from pprmctl.models.settings import ModelSettings
from pprmctl.records.fields import SEPARATOR, Record
from pprmctl.records.signals import sigmoid
from pprmctl.signals.comparer import Comparer
from pprmctl.tasks.solutions import as_solution

# What needs torch is imported where it is used, since `pprmctl.PairRM` is a public name.


def pair_rm_config(settings: ModelSettings) -> Any:
    """Loads a checkpoint's configuration, and refuses one that is not in PairRM's layout."""
    from pprmctl.models.families.pair_rm import MARKERS
    from pprmctl.models.loading import load_config

    config = load_config(settings)
    if not all(hasattr(config, name) for name in (*MARKERS, "n_tasks")):
        raise UsageError(f"{settings.model} is not in PairRM's layout; use one such as llm-blender/PairRM-hf")
    return config


class PairRM(Comparer):
    """Compares two solutions of a problem by reading both. Use it as a context manager.

    The keywords are those that load a model, such as `device` and `dtype`. PairRM favours a position, so each pair is
    read in both orders, and the two log-odds are averaged.
    """

    def __init__(self, model: Any = "llm-blender/PairRM-hf", **settings: Any) -> None:
        from pprmctl.models.devices import choose_dtype, claim_devices
        from pprmctl.models.families.pair_rm import MOST_TOKENS, PairEncoder, PairRMNetwork
        from pprmctl.models.loading import load_tokenizer, load_weights, refuse_missing

        given = model if isinstance(model, ModelSettings) else ModelSettings(model, **settings)
        config, self.name = pair_rm_config(given), given.model
        tokenizer, self._claim = load_tokenizer(given), claim_devices(given.device)
        self._encoder = PairEncoder(tokenizer, config, min(given.max_length or MOST_TOKENS, MOST_TOKENS))
        device = self._claim.groups[0][0]
        self._network, missing = load_weights(PairRMNetwork, given, [device], choose_dtype(given.dtype, device))
        refuse_missing(given.model, missing)

    def compare(self, pairs: Sequence[tuple[Record, Record]]) -> Iterator[float]:
        solutions = {id(solution): as_solution(solution) for pair in pairs for solution in pair}
        problems = {text: self._encoder.problem(text) for text in {each["problem"] for each in solutions.values()}}
        parts = {
            key: self._encoder.solution(problems[s["problem"]], SEPARATOR.join(s["steps"]), s.get("final_answer"))
            for key, s in solutions.items()
        }
        orders = list(dict.fromkeys((id(a), id(b)) for pair in pairs for a, b in (pair, pair[::-1])))
        rows = [self._encoder.pair(problems[solutions[a]["problem"]], parts[a], parts[b]) for a, b in orders]
        logits = dict(zip(orders, self._network.logits(rows), strict=True))
        return (sigmoid((logits[id(a), id(b)] - logits[id(b), id(a)]) / 2) for a, b in pairs)

    def close(self) -> None:
        from pprmctl.models.devices import release_memory

        self._network = None
        release_memory()
        self._claim.close()
