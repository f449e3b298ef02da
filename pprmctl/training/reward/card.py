"""A reward model's card: the README.md in its folder, which says what it learnt from, how well, and how to load it.

A card is made to be published. So it names a local model by its folder's own name alone, and no server at all.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

from pprmctl.models.reward import heads, seen
from pprmctl.models.reward.chance import doubt_about
from pprmctl.models.reward.manifest import Manifest
from pprmctl.records.provenance import Provenance
from pprmctl.records.signals import LABELS
from pprmctl.training.reward.card_code import PROBE_CODE, scoring_code
from pprmctl.training.reward.examples import GRADES, PAIRS

_HUB_ID = re.compile(r"\w[\w.-]*(?:/\w[\w.-]*)?", re.ASCII)
_NOT_PLAIN = re.compile(r"[^\w .,:=+@/()-]")
_MOST_NAME_LENGTH, _MOST_SOURCES = 200, 8
_ORIGINS = {
    LABELS: "labels that came with the data",
    PAIRS: "preference pairs, which are model-labelled if they were selected by a model's signal",
    GRADES: "grades of final answers",
}
_LOSSES = {
    "bt": "the Bradley-Terry loss on pairs of steps",
    "hard": "cross-entropy against each step's label, good or bad",
    "soft": "cross-entropy against each step's value",
    "outcome": "cross-entropy against each solution's grade",
}
_FIGURES = {"loss": "Loss", "auc": "AUC", "pair_accuracy": "Pair accuracy", "f1": "F1"}


def _is_hub_id(name: str) -> bool:
    return bool(_HUB_ID.fullmatch(name)) and not Path(name).exists()


def _public_name(name: str) -> str:
    if "://" in name:
        return "a server"
    return name if _is_hub_id(name) else re.split(r"[/\\]", name.rstrip("/\\"))[-1]


def _text(name: str) -> str:
    """A code span shows a name as it is, once it has no character that could end the span or a table's cell."""
    return f"`{_NOT_PLAIN.sub('?', name)[:_MOST_NAME_LENGTH] or '?'}`"


def _source(source: Provenance) -> str:
    """Its details are left out, since a user's own rater may put anything there."""
    parts = f"({', '.join(map(_source, source.parts))})" if source.parts else ""
    return " ".join(filter(None, (_public_name(source.kind), _public_name(source.model), parts)))


def _origin(kind: str, sources: dict[str, int]) -> str:
    named = Counter[str]()
    for text, records in sources.items():
        named[_text(_source(Provenance.parse(text))) if text else "not named"] += records
    if list(named) == ["not named"]:
        return _ORIGINS.get(kind, "not named")
    listed = [f"{name} ({records:,})" for name, records in named.most_common(_MOST_SOURCES)]
    return f"{_ORIGINS.get(kind, 'model-labelled')}: {', '.join(listed)}{', and others' * (len(named) > _MOST_SOURCES)}"


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows))


def _front_matter(manifest: Manifest, *, is_classifier: bool) -> str:
    base = manifest.run["settings"]["--model"]
    data = ModelCardData(
        library_name="transformers",
        base_model=base if _is_hub_id(base) else None,
        pipeline_tag="token-classification" if is_classifier else None,
        tags=["process-reward-model", "pprmctl"],
    )
    return f"---\n{data.to_yaml()}\n---"


def _introduction(manifest: Manifest) -> Iterator[str]:
    run, settings = manifest.run, manifest.run["settings"]
    base = _text(_public_name(settings["--model"]))
    yield f"# A process reward model from {base}"
    how = f"It is {base} with a new head, trained for {run.get('updates', 0):,} updates"
    if manifest.probe:
        how = f"It is a probe: {base} as it was, and a small head that reads layer {manifest.probe.layer}, fitted"
    elif run["base_family"]:
        how = f"It goes on from the reward model {base}, with its head and format, for {run['updates']:,} more updates"
    yield (
        f"This model gives each step of a solution a score from 0 to 1, and higher is better. {how} by "
        f"{_LOSSES[settings['--loss']]}. pprmctl {run['pprmctl']} made it, and `pprmctl.json` has all the settings."
    )
    if manifest.threshold is None:
        yield "No threshold could be chosen, so a step counts as good from a score of **0.5**."
    else:
        chosen_on = "held-out solutions" if "held_out_f1" in run else "validation problems"
        yield f"A step counts as good from a score of **{manifest.threshold:.6g}**, as chosen on the {chosen_on}."


def _data(run: dict[str, Any]) -> Iterator[str]:
    yield "## Data"
    sizes = ("records", "training_problems", "training_examples")
    rows = (
        [_text(kind), _origin(kind, own["sources"]), *(f"{own[size]:,}" for size in sizes)]
        for kind, own in run["kinds"].items()
    )
    yield _table(("Kind of label", "Source (records)", "Records", "Training problems", "Training examples"), rows)
    earlier = " What the model that it goes on from was trained on is not in this table." if run["base_family"] else ""
    yield (
        f"`{seen.FILE_NAME}` has digests of the problems that pprmctl trained or chose it on. Do not evaluate it on "
        f"those; `pprmctl score` marks them.{earlier}"
    )


def _figures(run: dict[str, Any]) -> Iterator[str]:
    yield "## Figures"
    kinds = {_text(kind): own for kind, own in run["kinds"].items() if "validation_loss" in own}
    if kinds:
        names = [name for name in _FIGURES if f"validation_{name}" in run]
        rows = (
            [kind, f"{own['validation_problems']:,}", *(_figure(own.get(f"validation_{name}")) for name in names)]
            for kind, own in (kinds | ({"all": run} if len(kinds) > 1 else {})).items()
        )
        yield _table(("Validation", "Problems", *(_FIGURES[name] for name in names)), rows)
        yield (
            "These measure agreement with the training data's own labels, on problems that were set aside. Each F1 is "
            "for finding the first wrong step, at the best threshold for its row."
        )
    if doubt := doubt_about(run):
        yield f"**This model {doubt}.**"
    if "held_out_f1" in run:
        name, update = _text(_public_name(run["settings"]["--held-out"])), run.get("kept_update")
        chose = f"the threshold and the checkpoint, after update {update:,}" if update else "the threshold"
        yield (
            f"On {run['held_out_solutions']:,} held-out solutions from {name}, ProcessBench's F1 is "
            f"**{run['held_out_f1']:.3f}**. They chose {chose}, so expect somewhat less on others."
        )
    elif not kinds:
        yield "No problem was set aside, so the model has not been measured."


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def _use(manifest: Manifest, *, separate_head: bool) -> Iterator[str]:
    yield "## Use"
    if manifest.probe:
        yield (
            "A probe cannot be scored without pprmctl, whose code computes the features that its head reads. Loaded "
            "by transformers alone, this folder is only the language model."
        )
        yield f"```python\n{PROBE_CODE}```"
    else:
        yield (
            "`pprmctl score -m FOLDER solutions.jsonl` scores a file. These lines give the same scores without "
            "pprmctl, for a solution that fits the model's context and spells no special token."
        )
        yield f"```python\n{scoring_code(manifest, separate_head=separate_head)}```"


def write_card(folder: Path, manifest: Manifest) -> None:
    """Writes the card of a model whose weights are in `folder`."""
    separate_head = (folder / heads.FILE_NAME).exists()
    has_two_layers = getattr(manifest.input_format, "family", None) == "qwen"
    blocks = (
        _front_matter(manifest, is_classifier=not (manifest.probe or separate_head or has_two_layers)),
        *_introduction(manifest),
        *_data(manifest.run),
        *_figures(manifest.run),
        *_use(manifest, separate_head=separate_head),
    )
    (folder / "README.md").write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
