"""PairRM as a comparer of whole solutions."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from pprmctl.errors import UsageError
from pprmctl.models.loadable import closed_error
from pprmctl.models.settings import ModelSettings
from pprmctl.records.fields import SEPARATOR, Record
from pprmctl.records.observations import in_context
from pprmctl.records.signals import sigmoid
from pprmctl.signals.comparer import Comparer
from pprmctl.tasks.solutions import as_solution

# What needs torch is imported where it is used, since `pprmctl.PairRM` is a public name.


class PairRMComparer(Comparer):
    """Compares solutions with a model in PairRM's layout. It is checked at once, and loaded by a `with` block."""

    def __init__(self, settings: ModelSettings) -> None:
        from pprmctl.models.devices.claims import Claim, takes_gpus
        from pprmctl.models.loading import load_config, revision_of
        from pprmctl.models.reward.pair_rm import MARKERS, MOST_TOKENS, PairEncoder
        from pprmctl.models.tokenizing import load_tokenizer

        config = load_config(settings)
        if not all(hasattr(config, name) for name in (*MARKERS, "n_tasks")):
            raise UsageError(f"{settings.model} is not in PairRM's layout; use one such as llm-blender/PairRM-hf")
        self._settings, self.name, self.revision = settings, settings.model, revision_of(settings)
        self.takes_gpus, self._claim = takes_gpus(settings.device), Claim([])
        most_tokens = min(settings.max_length or MOST_TOKENS, MOST_TOKENS)
        self._encoder = PairEncoder(load_tokenizer(settings), config, most_tokens)
        self._network: Any = None

    def __enter__(self) -> Self:
        from pprmctl.models.devices.claims import choose_dtype, claim_devices
        from pprmctl.models.loading import load_weights, refuse_missing
        from pprmctl.models.reward.pair_rm import PairRMNetwork

        if self._network is None:
            settings, claim = self._settings, claim_devices(self._settings.device)
            device = claim.groups[0][0]
            network, missing = load_weights(PairRMNetwork, settings, [device], choose_dtype(settings.dtype, device))
            refuse_missing(self.name, missing)
            self._network, self._claim = network, claim
        return self

    def compare(self, pairs: Sequence[tuple[Record, Record]]) -> Iterator[float]:
        if self._network is None:
            raise closed_error(self.name)
        solutions = {id(solution): as_solution(solution) for pair in pairs for solution in pair}
        problems = {text: self._encoder.problem(text) for text in {each["problem"] for each in solutions.values()}}
        parts = {
            key: self._encoder.solution(problems[s["problem"]], SEPARATOR.join(in_context(s)), s.get("final_answer"))
            for key, s in solutions.items()
        }
        orders = list(dict.fromkeys((id(a), id(b)) for pair in pairs for a, b in (pair, pair[::-1])))
        rows = [self._encoder.pair(problems[solutions[a]["problem"]], parts[a], parts[b]) for a, b in orders]
        logits = dict(zip(orders, self._network.logits(rows), strict=True))
        return (sigmoid((logits[id(a), id(b)] - logits[id(b), id(a)]) / 2) for a, b in pairs)

    def close(self) -> None:
        from pprmctl.models.devices.claims import release_memory

        self._network = None
        release_memory()
        self._claim.close()


class PairRM(PairRMComparer):
    """Compares two solutions of a problem by reading both. Use it as a context manager.

    The keywords are those that load a model, such as `device` and `dtype`. PairRM favours a position, so each pair is
    read in both orders, and the two log-odds are averaged.
    """

    def __init__(self, model: Any = "llm-blender/PairRM-hf", **settings: Any) -> None:
        super().__init__(ModelSettings(model, **settings))
        self.__enter__()
