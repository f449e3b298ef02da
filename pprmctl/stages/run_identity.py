"""What tells one run of a model from another, and the description of it that goes into FILE.run.json."""

import contextlib
import hashlib
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pprmctl.files.reading import Source, source_name, unpickled
from pprmctl.hashing import digest
from pprmctl.keywords import settings_in_use
from pprmctl.masking import masked
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.pipeline.runner import Run
from pprmctl.records.fields import Record, Row
from pprmctl.records.provenance import Provenance
from pprmctl.settings import Option, Settings, group_in, name_of
from pprmctl.signals.rater_settings import names_the_checks

# The settings that name servers, each with those that name the models on them.
_SERVED = {"base_url": ("model", "judge"), "reward_base_url": ("reward_model",)}


def _values_in_use(stage: Settings) -> Iterator[tuple[Option, Any]]:
    for option, value in settings_in_use(stage):
        yield from ((option, each) for each in (value if option.repeats else [value]) if each is not None)


def model_names(stage: Settings) -> list[str]:
    """Lists the models that a stage runs."""
    given = (
        value for option, value in _values_in_use(stage) if option.metavar == "MODEL" and option.name != "tokenizer"
    )
    return [name_of(each) for each in given if not names_the_checks(each)]


def is_told_by_its_settings(stage: Settings) -> bool:
    """Says whether equal settings mean an equal run. They do not with a Python object, which may have changed since."""
    model = group_in(stage, ModelSettings)
    is_plain = all(isinstance(value, str | int | float | Path) for _, value in _values_in_use(stage))
    return is_plain and not (model and model.loaded is not None)


def served_weights(stage: Settings) -> dict[str, str]:
    """Asks the stage's servers what they serve under its models' names, since a name can outlast its weights.

    The result has the form of stored settings. It lacks a server that does not answer or does not say.
    """
    found, given = {}, list(_values_in_use(stage))
    for servers, models in _SERVED.items():
        if urls := tuple(value for option, value in given if option.name == servers):
            from pprmctl.models.engines.connection import weights_behind

            engine = replace(group_in(stage, EngineSettings) or EngineSettings(), backend="server", base_url=urls)
            for name in (name_of(value) for option, value in given if option.name in models):
                if weights := weights_behind(name, engine):
                    found[f"what is served as {name}'s weights"] = weights
    return found


def names_a_model(record: Record) -> bool:
    """Says whether a model wrote a record or rated its steps."""
    sources = [Provenance.parse(str(text)) for text in (record.get("sources") or {}).values()]
    is_rated = any(each.model for source in sources for each in (source, *source.parts))
    return is_rated or ("generator" in record and "tokens" in record)


class InputDigest:
    """A digest of a run's units in their order, which is complete once all have passed through `of`."""

    def __init__(self) -> None:
        self._hash, self.units = hashlib.blake2b(digest_size=8), 0

    def of(self, groups: Iterable[list[Row]]) -> Iterator[list[Row]]:
        """Passes on the units."""
        for rows in groups:
            self._hash.update(digest([row.record for row in rows]).encode())
            self.units += 1
            yield rows

    def __str__(self) -> str:
        return self._hash.hexdigest()


@contextlib.contextmanager
def read_ahead(groups: Iterator[list[Row]], units: int) -> Iterator[Iterator[list[Row]]]:
    """Reads so many units onto disk, and then gives all the units from the first."""
    with tempfile.TemporaryFile() as copy:
        copy.writelines(map(pickle.dumps, islice(groups, units)))
        yield chain(unpickled(copy), groups)


def description(
    stage: Settings, run: Run, sources: Sequence[Source], header: dict[str, Any], tokens: int, **more: Any
) -> dict[str, Any]:
    """Describes a run for FILE.run.json. `header` is what it would store while unfinished."""
    notes = run.server_notes
    models = [
        {"name": name, "answered_as": notes.answered_as.get(name), "not_sent": sorted(notes.unsent.get(name, ()))}
        for name in model_names(stage)
    ]
    return {
        "command": header["settings"]["command"],
        "models": models,
        "inputs": [masked(source_name(source)) for source in sources],
        "counts": dict(sorted((+run.counts).items())),
        "tokens": tokens,
        "header": header,
        **more,
    }
