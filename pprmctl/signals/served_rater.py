"""A rater that `pprmctl serve` runs elsewhere."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, Self

from pprmctl.errors import PprmctlError, RecordError
from pprmctl.models.engines.connection import Connection, PassingFaultError, RefusedError
from pprmctl.models.settings import EngineSettings
from pprmctl.records.fields import Record, problem_fields
from pprmctl.records.observations import path_fields, path_of
from pprmctl.records.provenance import Provenance, related_field
from pprmctl.signals.rater import Rater, Rating
from pprmctl.tasks.solutions import as_solution

KEY_VARIABLE = "PPRMCTL_API_KEY"
_IN_FLIGHT, _RECORDS_EACH = 8, 64
_BAD_INPUT = (400, 413, 422)
_DETAILS = ("checks", "failures", "support", "code", "critiques", "fitted")


class ServedRater(Rater):
    """Rates steps through `pprmctl serve`, with the key in PPRMCTL_API_KEY. Use it as a context manager.

    Its values have the provenance and the threshold of the rater that is served. Any thread may call it.
    """

    batch_size = _IN_FLIGHT * _RECORDS_EACH

    def __init__(self, url: str, *, timeout: float = 1800.0, retries: int = 8) -> None:
        self._settings = EngineSettings(
            base_url=(url.rstrip("/").removesuffix("/score"),), timeout=timeout, retries=retries
        )
        self._connect()
        with self._connection.closed_on_failure():
            about = self._connection.run(self._connection.call("/health", first_contact=True)).result()
            if about == {"status": "ok"}:
                raise PprmctlError(f"the server at {self._connection.name} wants its API key; set {KEY_VARIABLE}")
            try:
                self._field, self.threshold, limits = about["field"], about["threshold"], about["limits"]
                self._provenance = Provenance.parse(about["source"])
                self._most_records, self._most_bytes = min(limits["records"], _RECORDS_EACH), limits["bytes"]
            except (KeyError, TypeError):
                raise PprmctlError(
                    f"{self._connection.name} is no `pprmctl serve`; for vLLM, name the model and give `base_url=`"
                ) from None
        self.revision = self._provenance.revision or str(self._provenance)

    def _connect(self) -> None:
        self._connection, self._process = Connection(self._settings, _IN_FLIGHT, KEY_VARIABLE), os.getpid()

    def __enter__(self) -> Self:
        if self._connection.is_closed:
            self._connect()
        return self

    @property
    def provenance(self) -> Provenance:
        return self._provenance

    def _parts(self, solutions: Sequence[Record]) -> Iterator[list[Record]]:
        """Lists that fit the server's limits, unless a record is too large by itself."""
        part: list[Record] = []
        size = 0
        for solution in map(as_solution, solutions):
            record = {**problem_fields(solution), **path_fields(path_of(solution))}
            own = len(json.dumps(record, default=str)) + len('{"records": []}')
            if part and (len(part) == self._most_records or size + own > self._most_bytes):
                yield part
                part, size = [], 0
            part, size = [*part, record], size + own
        if part:
            yield part

    def _rating(self, record: Record) -> Rating:
        def beside(what: str) -> Any:
            return record.get(related_field(self._field, what))

        details = {what: beside(what) for what in _DETAILS if beside(what) is not None}
        named = {what: beside(what) for what in ("rewards", "uncertainty", "explanations", "recoveries")}
        return Rating(record[self._field], details=details, **named)

    def _read(self, reply: Any) -> list[Rating]:
        try:
            sources = {record["sources"][self._field] for record in reply["records"]}
            ratings = list(map(self._rating, reply["records"]))
        except (KeyError, TypeError):
            raise PassingFaultError("no scores") from None
        if sources != {str(self._provenance)}:
            raise PprmctlError(f"the server at {self._connection.name} now has another rater than {self.name}")
        return ratings

    def rate(self, solutions: Sequence[Record]) -> list[Rating]:
        if self._process != os.getpid():  # a forked child lacks the connection's thread
            self._connect()
        calls = (self._connection.call("/score", {"records": part}, read=self._read) for part in self._parts(solutions))
        try:
            return [rating for sent in list(map(self._connection.run, calls)) for rating in sent.result()]
        except RefusedError as error:
            if error.status in _BAD_INPUT:
                raise RecordError(str(error)) from None
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        return ServedRater, self._settings.base_url

    def close(self) -> None:
        if self._process == os.getpid():
            self._connection.close()
