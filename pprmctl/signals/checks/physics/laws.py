"""Checks one solution's physics. This is our reading of CCPO's checks of scientific laws, which it does not state."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from pprmctl.signals.checks.claims.arithmetic import Verdict
from pprmctl.signals.checks.physics.balances import check_balances
from pprmctl.signals.checks.physics.equations import Side, check_equation, equations_in
from pprmctl.tasks.physics.notation import plain_physics

# A step that tries out an option, or takes a claim back, may well hold a false equation.
_NOT_ASSERTED = re.compile(
    r"\b(?:incorrect|wrong|false|contradict\w*|impossible|does not|mistake"
    r"|not (?:true|correct|possible|equal|valid))\b",
    re.IGNORECASE,
)


def _dimensions_of_variables(chains: Sequence[list[Side | None]]) -> dict[str, Any]:
    """A variable has the dimensions of the value that it is set to, unless it is set to values of several kinds."""
    found = defaultdict(set)
    for first, *others in chains:
        if first and len(first.tokens) == len(first.words) == 1 and (last := others[-1]) and last.is_quantity:
            found[first.text].add(unit.dimensions if (unit := last.tokens[-1].unit) else None)
    return {name: dimensions for name, (dimensions, *others) in found.items() if dimensions is not None and not others}


def check_physics(problem: str, steps: Sequence[str]) -> Iterator[tuple[int, Verdict]]:
    """Yields verdicts on the steps' dimensions, conversions, arithmetic with units, and conservation balances."""
    texts = list(map(plain_physics, steps))
    given, *by_step = (list(equations_in(text)) for text in (plain_physics(problem), *texts))
    chains = [chain for found in (given, *by_step) for chain in found]
    variables = _dimensions_of_variables(chains)
    letters = {letter for chain in chains for side in filter(None, chain) for word in side.words for letter in word}
    for index, found in enumerate(by_step):
        if not _NOT_ASSERTED.search(texts[index]):
            yield from ((index, verdict) for chain in found for verdict in check_equation(chain, variables, letters))
    yield from check_balances(texts)
