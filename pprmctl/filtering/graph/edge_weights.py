"""Weights that turn signals into edges (CCPO, Algorithm 3): i -> j where their weighted sum passes a threshold."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, field_validator

from pprmctl.errors import UsageError
from pprmctl.files.versioned import read_stored
from pprmctl.filtering.graph.edge_signals import EDGE_SIGNALS, LEXICAL, MOST_STEPS, Embedder, Matrix, edge_signals
from pprmctl.filtering.graph.parents import BUILDER, CHAIN, chain, same_graph, step_count
from pprmctl.hashing import digest
from pprmctl.records.fields import Record
from pprmctl.records.observations import is_run
from pprmctl.records.provenance import Provenance, related_field, with_field
from pprmctl.settings import same_model
from pprmctl.signals.combining.weights import problem_keys
from pprmctl.tasks.solutions import as_solution

_Finite = Annotated[float, Field(allow_inf_nan=False)]
# A calibration holds only for the graphs that it was made on, so weights that have shipped go on shipping.
_SHIPPED_VERSIONS = (1, 2)
_REMEDY = "make one with build-graph and `fit=True`"


def weighted_edges(signals: Matrix, weights: Sequence[float], threshold: float) -> list[list[int]]:
    """Returns each step's parents: the earlier steps whose weighted sum of signals passes the threshold (CCPO, Eq. 21).

    `signals` is shaped [later step, earlier step, signal].
    """
    scores = signals @ weights
    return [np.flatnonzero(row[:step] > threshold).tolist() for step, row in enumerate(scores)]


def _is_local_copy(folder: str, model: str) -> bool:
    """Whether a folder is named for a model on the hub, as a clone of it or its place in the hub's cache is."""
    path = Path(folder).absolute()
    is_named_so = path.name == Path(model).name or f"models--{model.replace('/', '--')}" in path.parts
    return is_named_so and path.is_dir() and model.count("/") == 1 and not Path(model).exists()


class GraphWeights(BaseModel, frozen=True):
    """The fitted weights and threshold that decide which edges a graph has."""

    format: str = "pprmctl graph weights"
    format_version: Annotated[int, Field(ge=1)] = 2
    # "lexical", or the embedding model that they were fitted with.
    similarity: str
    # A signal that is left out weighs nothing.
    weights: dict[str, _Finite]
    threshold: _Finite
    solutions: int = 0
    data_hash: str | None = None
    # The first of `problem_keys` of each problem that was fitted on.
    problems: list[str] = []

    @field_validator("weights")
    @classmethod
    def _known_signals(cls, weights: dict[str, float]) -> dict[str, float]:
        if unknown := weights.keys() - EDGE_SIGNALS.keys():
            raise ValueError(f"{min(unknown)!r:.40} is none of {', '.join(EDGE_SIGNALS)}")
        return weights

    @property
    def name(self) -> str:
        """Tells these weights from all others, in a graph's provenance."""
        return f"weights {digest(self.weights, self.threshold)[:8]}"

    @cached_property
    def _fitted(self) -> frozenset[str]:
        return frozenset(self.problems)

    def saw(self, record: Record) -> bool:
        """Says whether the weights were fitted on the record's problem."""
        return bool(self._fitted) and problem_keys(record)[0] in self._fitted

    def check_similarity(self, model: str | None) -> None:
        """Refuses any embedding model but the one that the weights were fitted with, or none if they need one."""
        if (self.similarity == LEXICAL) != (model is None):
            remedy = "leave out `model=`" if model else f"add `model={self.similarity!r}`"
            raise UsageError(f"the weights were fitted with {self.similarity} similarity; {remedy}")
        if model and not same_model(model, self.similarity) and not _is_local_copy(model, self.similarity):
            raise UsageError(
                f"the weights were fitted with {self.similarity}, and do not suit the similarities of {model}; name "
                "that model, or a folder with its name, or fit weights to this one with `fit=True`"
            )

    def parents(self, signals: Matrix, names: Sequence[str]) -> list[list[int]]:
        """Returns each step's parents, given the named signals of every pair of steps."""
        return weighted_edges(signals, [self.weights.get(name, 0.0) for name in names], self.threshold)


def _shipped_file(embedding: bool, version: int) -> Path:
    return Path(__file__).with_name(f"graph_weights_{'embedding' if embedding else LEXICAL}_{version}.json")


def read_weights(
    path: str | Path | dict[str, Any] | None = None, model: str | None = None, edition: int = 2
) -> GraphWeights:
    """Reads the weights in `path`, or those that ship, for similarity by the embedding `model` or by words.

    `edition` is the format version of the shipped weights to read. `build-graph` uses 2.
    """
    if edition not in _SHIPPED_VERSIONS:
        raise UsageError(f"`edition=` must be 1 or 2, not {edition!r:.60}")
    weights = read_stored(path or _shipped_file(bool(model), edition), GraphWeights, _REMEDY)
    weights.check_similarity(model)
    return weights


class GraphBuilder:
    """Finds the earlier steps that each step needs. Without weights, it builds chains."""

    def __init__(self, weights: GraphWeights | None, embedder: Embedder | None = None) -> None:
        if weights:
            weights.check_similarity(embedder.model if embedder else None)
        self._weights, self._embedder = weights, embedder
        similarity = f"{embedder.model} {embedder.revision or ''}".strip() if embedder else LEXICAL
        details = weights.name if weights else ""
        self.provenance = Provenance(BUILDER, similarity if weights else CHAIN, details=details)
        self.name = ", ".join(filter(None, (self.provenance.model, details)))

    def add_parents(self, record: Record) -> Record:
        """Returns a copy with `parents`.

        A solution of over `MOST_STEPS` steps gets the chain, which misses none. So does an agent's run, in which each
        step acts on the state that all the earlier ones have left.
        """
        count = step_count(record := as_solution(record))
        if self._weights is None or count > MOST_STEPS or is_run(record):
            return with_field(record, "parents", chain(count), self.provenance)
        names = list(self._weights.weights)
        signals = edge_signals(record.get("problem") or "", record["steps"], self._embedder, names)
        record = with_field(record, "parents", self._weights.parents(signals, names), self.provenance)
        return record | ({related_field("parents", "fitted"): True} if self._weights.saw(record) else {})


@lru_cache(16)
def shipped_weights_of(graph: str) -> Path | None:
    """Returns the file of the weights that built the graphs with this name, if they ship."""
    files = (_shipped_file(embedding, version) for embedding in (False, True) for version in _SHIPPED_VERSIONS)
    return next((file for file in files if graph.endswith(read_stored(file, GraphWeights, _REMEDY).name)), None)


@lru_cache(16)
def shipped_builder(graph: str) -> GraphBuilder | None:
    """Returns the builder of the graphs with this name, if it needs only weights that ship and no model."""
    builders = (GraphBuilder(read_weights(_shipped_file(False, version))) for version in _SHIPPED_VERSIONS)
    return next((builder for builder in builders if same_graph(graph, builder.name)), None)
