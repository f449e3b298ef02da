"""Keeps a probe's features on disk, so that runs on the same frozen model and the same text read each step once."""

import contextlib
import hashlib
import sqlite3
from array import array
from pathlib import Path
from unittest import mock

from safetensors.torch import load, save

from pprmctl.models.reward.probe import features
from pprmctl.models.reward.probe.head import StepFeatures


class FeatureCache:
    """The features of steps, by the tokens up to each one's end. `reading` names the model, its dtype and the layer."""

    def __init__(self, path, reading):
        self._store = sqlite3.connect(path, check_same_thread=False)
        self._store.execute("create table if not exists steps (key blob primary key, features blob)")
        # A change to the code that computes features must not be served the old ones.
        self._root = hashlib.sha256(reading.encode() + Path(features.__file__).read_bytes()).digest()

    def _keys(self, row):
        keys, start = {}, 0
        for node, last in row.ends.items():
            before = keys[row.parents[node]] if node else self._root
            keys[node], start = hashlib.sha256(before + array("q", row.ids[start : last + 1])).digest(), last + 1
        return list(keys.values())

    def get(self, row):
        """Returns the features of a packed row's nodes, or None unless all are kept."""
        query = "select features from steps where key = ?"
        found = [self._store.execute(query, [key]).fetchone() for key in self._keys(row)]
        return StepFeatures.joined([StepFeatures(**load(each)) for (each,) in found]) if all(found) else None

    def put(self, row, found):
        steps = [(key, save(vars(found.picked([index])))) for index, key in enumerate(self._keys(row))]
        with self._store:
            self._store.executemany("insert or ignore into steps values (?, ?)", steps)

    @contextlib.contextmanager
    def in_use(self):
        """Within this block, every probe in this process asks the cache before it runs its model."""
        read = features.FeatureReader.__call__

        def of_row(reader, row):
            if (found := self.get(row)) is None:
                self.put(row, found := read(reader, [row]))
            return found

        def cached(reader, rows):
            return StepFeatures.joined([of_row(reader, row) for row in rows])

        with mock.patch.object(features.FeatureReader, "__call__", cached):
            yield
