"""Adds checks, support and consistency to the solutions of a problem."""

from collections.abc import Sequence

from pprmctl.records.fields import Record
from pprmctl.records.signals import Values, with_signal
from pprmctl.signals.checks.settings import PEERS
from pprmctl.signals.checks.step_checks import StepCheck, check_steps
from pprmctl.signals.checks.support import consistency, step_support

CONSISTENCY = "step_consistency"


def field_names(field: str = CONSISTENCY) -> tuple[str, str, str]:
    """Where the checks, failures and support go, when consistency goes to `field`."""
    stem = "step" if field == CONSISTENCY else field
    return f"{stem}_checks", f"{stem}_failures", f"{stem}_support"


def with_checks(
    solutions: Sequence[Record],
    checks: Sequence[Sequence[StepCheck]],
    *,
    peers: int = PEERS,
    field: str = CONSISTENCY,
    model: str = "",
) -> list[Record]:
    """Copies of one problem's solutions, with `checks` from any source, and the support and consistency that follow."""
    checks_field, failures_field, support_field = field_names(field)
    # A calibration holds only for checks made in the same way, so the source names what differs from the usual.
    source = " ".join(filter(None, ("verify", model, f"peers={peers}" * (peers != PEERS))))
    verified = []
    for solution, own, support in zip(solutions, checks, step_support(solutions, peers), strict=True):
        combined: Values = [consistency(check.value, share) for check, share in zip(own, support, strict=True)]
        record = with_signal(solution, checks_field, [check.value for check in own], source)
        record[failures_field] = [check.failure for check in own]
        verified.append(with_signal(with_signal(record, support_field, support, source), field, combined, source))
    return verified


def verify_solutions(solutions: list[Record], peers: int = PEERS, field: str = CONSISTENCY) -> list[Record]:
    """Copies of one problem's solutions, in their order, checked without a model."""
    checks = [check_steps(solution.get("problem") or "", solution["steps"]) for solution in solutions]
    return with_checks(solutions, checks, peers=peers, field=field)
