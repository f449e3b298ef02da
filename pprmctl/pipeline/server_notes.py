"""What a run learns from its servers: which model really answers to each name, and which settings they will not take.

An engine at any depth calls these functions, and the note goes to the run in whose context it works, as a count does.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from pprmctl.errors import PprmctlError
from pprmctl.pipeline.ledger import Ledger


@dataclass
class ServerNotes:
    """The notes of one run, by the names that the user gave its models."""

    answered_as: dict[str, str] = field(default_factory=dict)
    unsent: dict[str, set[str]] = field(default_factory=dict)
    _ledger: Ledger | None = None

    def keep_in(self, ledger: Ledger) -> None:
        """Takes up the notes of a run's earlier starts, and adds any new ones to its ledger."""
        self._ledger = ledger
        self.answered_as |= ledger.history().answered_as

    def note_answer(self, model: str, answered_as: str) -> None:
        """Refuses a reply from another model than the earlier replies came from."""
        if model not in self.answered_as and self._ledger:
            self._ledger.note("answered", model, answered_as)
        if (earlier := self.answered_as.setdefault(model, answered_as)) != answered_as:
            raise PprmctlError(
                f"{model} is now answered by {answered_as!r:.100}, where the run's earlier replies came from "
                f"{earlier!r:.100}. Serve that model again, or begin a new run with `restart=True`"
            )


_current: ContextVar[ServerNotes] = ContextVar("server_notes")


@contextlib.contextmanager
def taking_notes(notes: ServerNotes) -> Iterator[None]:
    """Sends the notes that are made inside it to `notes`."""
    token = _current.set(notes)
    try:
        yield
    finally:
        _current.reset(token)


def note_reply(model: str, answered_as: object, unsent: set[str]) -> None:
    """Notes the model that a server's reply names, and the settings that were left out of its request."""
    if (notes := _current.get(None)) is None:
        return
    if unsent:
        notes.unsent.setdefault(model, set()).update(unsent)
    if answered_as and isinstance(answered_as, str):
        notes.note_answer(model, answered_as)
