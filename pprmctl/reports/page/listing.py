"""The records that a page lists: a sample of whole problems, with the signals that rate them."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field

import orjson

from pprmctl.hashing import digest
from pprmctl.records.fields import Record, problem_key
from pprmctl.records.images import image_references, inline_image
from pprmctl.records.observations import is_run, path_of
from pprmctl.records.provenance import provenance_of
from pprmctl.records.signals import SOUNDNESS, Signal
from pprmctl.records.tree import shown_ratings
from pprmctl.reports.page.entries import entry_of, evaluated_field, listed_signals, opinion, ratings
from pprmctl.reports.signal_names import SignalName, signal_name, told_apart

MOST_RECORDS, MOST_BYTES = 5000, 32 << 20
_MAY_BE_PATHS = ("source", "generator", "model", "run")
_PICTURES = tuple(f"data:image/{kind};base64," for kind in ("png", "jpeg", "gif", "webp"))


def _is_prediction(record: Record) -> bool:
    """Says whether an evaluation wrote the record, to show what became of one of its items."""
    return "prediction_of" in record and isinstance(record.get("match"), bool)


def _by_solution(records: list[Record]) -> list[list[Record]]:
    """Groups the predictions of several runs about one solution. Any other record stands alone."""
    groups: dict[object, list[Record]] = defaultdict(list)
    met = Counter[tuple[str, str]]()
    for place, record in enumerate(records):
        if _is_prediction(record):
            solution, run = digest(record["id"], record.get("steps")), str(record.get("run"))
            met[solution, run] += 1
            groups[solution, met[solution, run]].append(record)
        else:
            groups[place].append(record)
    return list(groups.values())


@dataclass(frozen=True)
class _ListedSignal:
    """One signal of the page. Two files share it if the same model made their values, with the same threshold."""

    field: str
    named: SignalName
    model: str
    # Which values get a cross.
    rule: str
    # The run of an evaluation that measured it, which is "" if that had only one.
    run: str | None

    @classmethod
    def of(cls, record: Record, signal: Signal) -> "_ListedSignal":
        source, threshold = provenance_of(record, signal.field), f"{signal.threshold:.3g}"
        if signal.field == SOUNDNESS or signal.monte_carlo:
            rule = "the steps from the error that it finds"
        else:
            rule = f"a value below {threshold}"
        run = str(record.get("run") or "") if signal.field == evaluated_field(record) else None
        return cls(signal.field, signal_name(signal.field, source), source.model if source else "", rule, run)


def _add_tree_values(rated: list[tuple[Record, Signal, Record]]) -> None:
    """Gives each opinion the values that its steps have in the tree, where other solutions may have rated them too."""
    by_state = shown_ratings([record for record, _, _ in rated], rated[0][1]) if rated else {}
    for record, _, own in rated:
        path = path_of(record)
        found = [by_state.get(path[: step + 1], (None, None)) for step in range(len(path))]
        in_tree = ratings([value for value, _ in found], [is_good for _, is_good in found])
        own |= {} if in_tree.items() <= own.items() else {"in_tree": in_tree}


@dataclass
class RecordListing:
    """Keeps the problems with the lowest hashes that fit the limits, so the sample does not depend on the order."""

    most_records: int = MOST_RECORDS
    # How many records were offered, and how many are listed.
    total: int = 0
    shown: int = 0
    _kept: list[tuple[int, int, int, int, Record]] = field(default_factory=list)
    _bytes: int = 0
    # Nothing with a higher hash than a problem that was dropped may come in after it.
    _bound: float = float("inf")
    # Each signal's key in the entries and in addresses, and each evaluated run's number and signal.
    _keys: dict[_ListedSignal, str] = field(default_factory=dict)
    _runs: dict[str, tuple[int, str | None]] = field(default_factory=dict)

    def _key(self, record: Record, signal: Signal) -> str:
        if (listed := _ListedSignal.of(record, signal)) not in self._keys:
            namesakes = sum(each.field == listed.field for each in self._keys)
            self._keys[listed] = f"{listed.field}-{namesakes + 1}" if namesakes else listed.field
        return self._keys[listed]

    def _entry(self, records: list[Record], rated: dict[str, list[tuple[Record, Signal, Record]]]) -> Record:
        """One solution, from its record or from each run's prediction of it."""
        entry, evaluated = entry_of(records[0]), set(map(evaluated_field, records))
        if _is_prediction(records[0]):
            entry.pop("run", None)
        for record in records:
            own, own_key = evaluated_field(record), None
            for signal in (each for each in listed_signals(record) if each.field == own or each.field not in evaluated):
                if (key := self._key(record, signal)) not in entry["signals"]:
                    entry["signals"][key] = opinion(record, signal)
                    rated[key] += [(record, signal, entry["signals"][key])] if record.get("steps") else []
                own_key = key if signal.field == own else own_key
            if _is_prediction(record):
                place, _ = self._runs.setdefault(str(record.get("run") or ""), (len(self._runs), own_key))
                entry["mistakes"] += [] if record["match"] else [place]
        return entry

    def add(self, source: str, records: list[Record]) -> None:
        """Offers one problem's records. The predictions of several runs about one solution become one entry."""
        solutions = _by_solution(records)
        self.total += len(solutions)
        if (rank := int(digest(problem_key(records[0])), 16)) > self._bound:
            return
        rated: dict[str, list[tuple[Record, Signal, Record]]] = defaultdict(list)
        entries = [self._entry(each, rated) for each in solutions[: self.most_records]]
        openings = [entry["steps"][0] for entry in entries if entry.get("steps")]
        has_tree = len(set(openings)) < len(openings)
        for each in rated.values() if has_tree else ():
            _add_tree_values(each)
        urls = (inline_image(reference) or "" for reference in image_references(records[0]))
        problem = {
            "source": source,
            "text": records[0].get("problem") or "",
            "is_code": records[0].get("task") in ("code", "lean", "isabelle"),
            "is_run": is_run(records[0]),
            "has_tree": has_tree,
            "images": [url for url in urls if url.startswith(_PICTURES)],
            "entries": entries,
        }
        size = len(orjson.dumps(problem))
        heapq.heappush(self._kept, (-rank, self.total, len(entries), size, problem))
        self.shown, self._bytes = self.shown + len(entries), self._bytes + size
        while len(self._kept) > 1 and (self.shown > self.most_records or self._bytes > MOST_BYTES):
            negated, _, records_in_it, size, _ = heapq.heappop(self._kept)
            self.shown, self._bytes, self._bound = self.shown - records_in_it, self._bytes - size, -negated

    def _problems(self) -> list[Record]:
        return [kept[-1] for kept in sorted(self._kept, key=lambda kept: kept[1])]

    def data(self, without_paths: Callable[[str], str]) -> Record:
        """Returns all that the script needs: the signals, any evaluation's runs, and the problems in their order."""
        fields = [each.field for each in self._keys]
        tags = (
            each.run or (each.model if fields.count(each.field) > 1 else "") or key for each, key in self._keys.items()
        )
        names = told_apart([(each.named, without_paths(tag)) for each, tag in zip(self._keys, tags, strict=True)])
        signals = [
            {"key": key, **asdict(named), "model": without_paths(each.model), "rule": each.rule}
            for (each, key), named in zip(self._keys.items(), names, strict=True)
        ]
        by_key = {each["key"]: each["name"] for each in signals}
        runs = [{"signal": key, "name": by_key.get(key, without_paths(run))} for run, (_, key) in self._runs.items()]

        def shortened(part: Record) -> Record:
            return part | {name: without_paths(part[name]) for name in _MAY_BE_PATHS if name in part}

        problems = [shortened(each) | {"entries": list(map(shortened, each["entries"]))} for each in self._problems()]
        return {"signals": signals, "runs": runs, "problems": problems}

    def prose(self) -> Iterator[str]:
        """Yields the listed texts that may hold formulas, which are all but those of code, proofs and agents."""
        for problem in self._problems():
            if not (is_literal := problem["is_code"] or problem["is_run"]):
                yield problem["text"]
            for entry in problem["entries"]:
                for name in () if is_literal else ("steps", "chosen", "rejected"):
                    yield from entry.get(name) or ()
                # An answer is LaTeX without delimiters.
                yield from (
                    rf"\({entry[name]}\)" for name in ("answer", "final_answer") if name in entry and not is_literal
                )
                for each in entry["signals"].values():
                    yield from filter(None, each["reasons"] + each["replies"])
