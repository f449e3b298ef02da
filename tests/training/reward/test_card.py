"""The card in a reward model's folder."""

import contextlib
import json
import re
import shutil

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import pprmctl
from pprmctl.models.reward.manifest import read_manifest
from pprmctl.models.settings import ModelSettings
from pprmctl.training.reward.card import write_card
from tests.support.families import card_scores
from tests.support.helpers import write_jsonl

SOLUTIONS = [{"problem": "1+2+3", "steps": ["1+2=3", last]} for last in ("3+3=6", "3+3=7")]


def _labelled(numbers, sound, wrong):
    return [
        {"problem": f"{number}+1", "steps": [f"{number}+1={number + gap}"], **fields}
        for number in numbers
        for gap, fields in ((1, sound), (2, wrong))
    ]


def test_its_lines_give_the_scores_of_the_command(prm):
    expected = [record["step_scores"] for record in pprmctl.score(SOLUTIONS, model=prm, device="cpu")]
    assert card_scores(prm, SOLUTIONS) == [pytest.approx(scores, abs=1e-4) for scores in expected]


def test_it_gives_the_data_and_the_figures_with_no_path_secret_or_markup(tmp_path, policy):
    base = shutil.copytree(policy, tmp_path / "private" / "base`<b>|\n# [x](y)")
    sources = ("score /private/my prm@0123456789ab qwen vllm", "judge https://me:secret@private.example/v1?key=secret")
    records = _labelled(range(4), {"label": -1}, {"label": 0})
    for start, source in zip((4, 6), sources, strict=True):
        scores = ({"step_scores": [value], "sources": {"step_scores": source}} for value in (0.9, 0.1))
        records += _labelled((start, start + 1), *scores)
    held_out = write_jsonl(base.with_name("dev.jsonl"), _labelled((8, 9), {"label": -1}, {"label": 0}))
    folder = pprmctl.train_rm(records, model=base, held_out=held_out, device="cpu", output=tmp_path / "m")

    card, manifest = ModelCard.load(folder / "README.md"), json.loads((folder / "pprmctl.json").read_text())
    assert (card.data.base_model, card.data.pipeline_tag) == (None, "token-classification")
    assert not re.search(f"private|secret|{re.escape(str(tmp_path))}", card.content)
    page = MarkdownIt("js-default", {"html": True}).render(card.text)
    assert not re.search("<b>|<a ", page) and page.count("<h1>") == 1
    assert "| `step_labels` | labels that came with the data | 8 | 3 | 6 |" in card.text
    assert "model-labelled: `judge a server` (4), `score my prm` (4) | 8 | 3 | 6 |" in card.text
    run = manifest["run"]
    assert f"| `step_scores` | 1 | {run['kinds']['step_scores']['validation_loss']:.3f} |" in card.text
    assert f"4 held-out solutions from `dev.jsonl`, ProcessBench's F1 is **{run['held_out_f1']:.3f}**" in card.text
    assert f"**{manifest['threshold'] or 0.5:.6g}**" in card.text


def test_a_base_on_the_hub_is_named_in_the_front_matter(tmp_path, prm):
    manifest = read_manifest(ModelSettings(prm))
    manifest.run["settings"]["--model"] = "Qwen/Qwen2.5-7B"
    write_card(tmp_path, manifest)
    assert ModelCard.load(tmp_path / "README.md").data.base_model == "Qwen/Qwen2.5-7B"


def test_a_probe_s_card_says_that_it_needs_pprmctl_and_its_lines_run(tmp_path, policy):
    records = _labelled(range(4), {"label": -1}, {"label": 0})
    folder = pprmctl.train_rm(records, model=policy, probe=True, device="cpu", output=tmp_path / "m")
    text, names = (folder / "README.md").read_text(), {}
    with contextlib.chdir(folder):
        exec(text.partition("```python\n")[2].partition("```")[0], names)
    assert "cannot be scored without pprmctl" in text and len(names["scored"]["step_scores"]) == 2
    with pytest.raises(pprmctl.PprmctlError, match="is a probe, whose head"):
        pprmctl.train_rm(records, model=folder, device="cpu", output=tmp_path / "further")
