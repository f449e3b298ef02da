"""Reads the papers' figures, and how each relates to a table of ours, from figures.toml."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from pprmctl.errors import UsageError


@dataclass(frozen=True)
class PaperTable:
    """A table or figure of a paper. figures.toml describes the fields."""

    name: str
    source: str
    unlike: str | None = None
    rests_on: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    rows: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def shared_figures(self) -> dict[str, dict[str, str]]:
        """Returns the figures that have a counterpart, by our names for their rows and columns."""
        return {
            row: {ours: figure for ours, figure in zip(self.columns.values(), figures, strict=True) if ours}
            for row, (_, *figures) in self.rows.items()
        }


def paper_tables() -> dict[str, PaperTable]:
    """Returns every table, by the name of the Make target's file."""
    stored = tomllib.loads(Path(__file__).with_name("figures.toml").read_text(encoding="utf-8"))
    shared, tables = stored.pop("shared"), {}
    for name, given in stored.items():
        table = {key: given[key] for key in given.keys() - {"with"}}
        for group in given.get("with", ()):
            table |= {key: table.get(key, []) + more for key, more in shared[group].items()}
        tables[name] = PaperTable(name, **table)
    return tables


def paper_table(name: str) -> PaperTable:
    """Returns one table, or raises `UsageError`."""
    if name not in (tables := paper_tables()):
        raise UsageError(f"`paper=` has no table {name!r}; there are: {', '.join(tables)}")
    return tables[name]
