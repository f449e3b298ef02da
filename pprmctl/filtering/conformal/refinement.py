"""A finer signal for filtering without a model.

`verify`'s consistency has few values, and it ranks a step whose arithmetic holds above one that claims nothing. Yet the
former is the likelier first error, since it is the one that ventures something. So `refine=True` ranks steps by
weights that were fitted to their checks, support and text. They are fixed before calibration, so the guarantee stays
exact. They lean on a model's style, though, and lose far more coverage than the checks do when that changes.
"""

from pathlib import Path

from pprmctl.errors import RecordError
from pprmctl.records.fields import Record
from pprmctl.records.provenance import related_field
from pprmctl.records.signals import Signal, Values
from pprmctl.signals.combining.weights import CombinationWeights, read_combination_weights

# `python -m tests.bench.combining refit` writes them.
SHIPPED_WEIGHTS = Path(__file__).with_name("refinement_weights.json")


def shipped_weights() -> CombinationWeights:
    """Reads the weights that ship, whose signals are the checks and the support."""
    return read_combination_weights(SHIPPED_WEIGHTS)


def checks_and_support(record: Record, signal: Signal) -> list[tuple[float | None, float | None]]:
    """Returns each step's check and support. Raises `RecordError` if the record cannot be refined."""
    checks, support = (related_field(signal.field, what) for what in ("checks", "support"))
    for name in (checks, support, "steps"):
        if record.get(name) is None:
            raise RecordError(
                f"field `{name}` is missing, and refining `{signal.field}` needs it; only a signal of "
                "`pprmctl verify` can be refined, so run that, or calibrate without `refine=True`"
            )
    return list(zip(Signal(checks).values(record), Signal(support).values(record), strict=True))


def refined_values(record: Record, signal: Signal, weights: CombinationWeights) -> Values:
    """Returns each step's chance of being sound. A failed check stays 0 and a null stays null, so neither is kept."""
    refined = weights.values(record, checks_and_support(record, signal))
    return [value if own else own for own, value in zip(signal.values(record), refined, strict=True)]
