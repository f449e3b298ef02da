"""What tells a public reward model's family and format, and what is asked for where nothing does."""

import json
import pickle
import shutil
import zipfile
from functools import partial

import pytest
import torch

import pprmctl
from pprmctl.models.reward.checkpoint import Checkpoint
from pprmctl.models.reward.recognition import family_of
from pprmctl.models.settings import FormatSettings, ModelSettings
from pprmctl.signals.rater_settings import verifier_named
from tests.support import hub
from tests.support.families import FAMILIES, PROBLEM, SOLUTIONS, plain_trl, save_trl_s_settings, small_checkpoint
from tests.support.helpers import CPU, run
from tests.support.servers import serving
from tests.support.stand_ins import Scripted

LOCAL = {"device": "cpu", "backend": "transformers"}
LABELLED = [solution | {"label": label} for solution, label in zip(SOLUTIONS, (-1, 1, -1), strict=True)]


@pytest.fixture
def checkpoint(built_once):
    return partial(small_checkpoint, built_once)


def _scores(model, field="step_scores", **keywords):
    return [record[field] for record in pprmctl.score(SOLUTIONS, model=model, **LOCAL, **keywords)]


def _expected(plain, folder, **keywords):
    with torch.no_grad():
        return [pytest.approx(plain(folder, s["problem"], s["steps"], **keywords), abs=2e-5) for s in SOLUTIONS]


@pytest.mark.parametrize(
    ("path", "family"),
    [
        ("shepherd-prm/base", None),
        ("shepherd-prm/checkpoint-5", None),
        ("math-shepherd-mistral-7b-prm/base", None),
        ("math-shepherd-mistral-7b-rl", None),
        ("llama-teacher-prm", None),
        ("my-llama-prm800k-sft", None),
        ("ReasonFlux-PRM-Qwen-2.5-7B", None),
        ("models--versaprm--base/snapshots/abc", None),
        ("VersaPRM/snapshots/policy", None),
        ("models--peiyi9979--math-shepherd-mistral-7b-prm/snapshots/abc", "math-shepherd"),
        ("RLHFlow_Llama3.1-8B-PRM-Mistral-Data", "rlhflow"),
        ("models--openreasoner--Math-psa/snapshots/abc/checkpoint-2127", "math-psa"),
        ("models--UW-Madison-Lee-Lab--Qwen-PRM800K/snapshots/abc", "versaprm"),
        ("VersaPRM-Base-3B", "versaprm"),
    ],
)
def test_only_a_model_s_own_published_name_tells_its_family(tmp_path, policy, path, family):
    found = family_of(Checkpoint(ModelSettings(shutil.copytree(policy, tmp_path / path))))
    assert (found and found.name) == family


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("GenPRM/GenPRM-1.5B", "genprm"),
        ("thinkprm", "thinkprm"),
        ("/cache/models--launch--ThinkPRM-14B/snapshots/abc/", "thinkprm"),
        ("GenPRM/base-model", None),
        ("/runs/GenPRM-7B/policy", None),
        ("/runs/distilled-from-genprm", None),
    ],
)
def test_so_it_is_for_a_verifier(name, format):
    assert verifier_named(name, FormatSettings()) == (format and (format, name))


def test_our_own_model_may_have_a_verifier_s_name(tmp_path, prm):
    assert _scores(shutil.copytree(prm, tmp_path / "genprm-7b-student")) == _scores(prm)


def test_an_architecture_that_two_formats_share_is_asked_about(tmp_path, checkpoint):
    copy = shutil.copytree(checkpoint("universal"), tmp_path / "copy")
    with pytest.raises(pprmctl.PprmctlError, match=r"format='outcome'.*format='universal'"):
        _scores(copy)
    assert _scores(copy, format="universal") == _expected(FAMILIES["universal"][2], copy)
    assert _scores(copy, format="outcome") == _expected(FAMILIES["outcome of Qwen"][2], copy)
    with pytest.raises(pprmctl.PprmctlError, match="Universal-PRM, but its head is not one that pprmctl knows"):
        _scores(shutil.copytree(checkpoint("rlhflow"), tmp_path / "Universal-PRM-7B"))


def _classifier(checkpoint, folder):
    return shutil.copytree(checkpoint("trl"), folder, ignore=shutil.ignore_patterns("training_args.bin"))


@pytest.mark.parametrize(
    ("name", "saved", "given", "used"),
    [
        ("Qwen2.5-Math-7B-Instruct-PRM-0.2", None, None, "\n\n"),
        ("Qwen2.5-Math-1.5B-Instruct-PRM-0.2", r"\n\n", None, r"\n\n"),
        ("PURE-PRM-7B", None, None, "\n"),
        ("mine", " ки", None, " ки"),
        ("mine", r"\n", r"\n", r"\n"),
        ("mine", "\n", r"\n\n", "\n\n"),
    ],
)
def test_a_separator_is_given_or_saved_or_published(tmp_path, checkpoint, name, saved, given, used):
    folder = _classifier(checkpoint, tmp_path / name)
    if saved:
        save_trl_s_settings(folder, saved)
    assert _scores(folder, separator=given) == _expected(plain_trl, folder, separator=used)


def test_any_other_separator_is_asked_for_and_no_pickle_is_run(tmp_path, checkpoint):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    folder = _classifier(checkpoint, tmp_path / "Qwen2.5-0.5B-Math-Shepherd-PRM-0.2")
    assert "give that text with --separator" in run("score", "-m", folder, *CPU, feed=SOLUTIONS, status=2).stderr
    with zipfile.ZipFile(folder / "training_args.bin", "w") as archive:
        archive.writestr("training_args/data.pkl", pickle.dumps(MakesAFile()))
    for _ in ("another trainer's settings", "damaged ones"):
        with pytest.raises(pprmctl.UsageError, match="separator="):
            _scores(folder)
        (folder / "training_args.bin").write_text("damaged")
    assert not (tmp_path / "ran").exists()


def test_a_classifier_gets_the_separator_beside_another_model(tmp_path, checkpoint):
    folder, other = _classifier(checkpoint, tmp_path / "mine"), checkpoint("qwen")
    found = _scores(other, "step_scores_2", combine_with=[folder], lowest=True, separator="\n\n")
    assert found == _expected(plain_trl, folder, separator="\n\n")
    assert len(pprmctl.eval_processbench(LABELLED, model=[other, folder], separator="\n\n", **LOCAL)["runs"]) == 2
    with pytest.raises(pprmctl.UsageError, match="trl family"):
        _scores(other, combine_with=[checkpoint("skywork")], lowest=True, separator="\n")


def test_a_run_that_assumed_a_line_break_resumes_with_it(tmp_path, checkpoint):
    folder, output = _classifier(checkpoint, tmp_path / "Qwen2.5-Math-7B-Instruct-PRM-0.2"), tmp_path / "out.jsonl"
    command = ("score", "-m", folder, *CPU, "--backend", "transformers", "-o", output)
    feed = [{"problem": PROBLEM, "steps": [f"It is {number}"]} for number in range(3)]
    # The model has no room for the last problem, so the run stops there.
    stopped = run(
        *command,
        "--max-length",
        64,
        "--separator",
        "\n",
        feed=[*feed, {"problem": "x " * 99, "steps": ["y"]}],
        status=1,
    )
    header, *finished = (log := tmp_path / "out.jsonl.partial.log").read_text().splitlines(keepends=True)
    assert finished, stopped.stderr
    earlier = json.loads(header) | {"version": 5}
    earlier["settings"]["--separator"] = None
    log.write_text("".join([json.dumps(earlier) + "\n", *finished]))
    run(*command, feed=[*feed, *SOLUTIONS])
    scores = [json.loads(line)["step_scores"] for line in output.read_text().splitlines()]
    assert scores[len(feed) :] == _expected(plain_trl, folder)


def _files(folder, inside=""):
    return {inside + path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.slow
def test_math_psa_loads_by_its_hub_id_and_from_a_clone(tmp_path, checkpoint):
    adapter, expected = checkpoint("math-psa"), _scores(checkpoint("math-psa"))
    clone = shutil.copytree(adapter, tmp_path / "Math-psa" / "checkpoint-2127").parent
    assert _scores(clone) == expected
    with pytest.raises(pprmctl.PprmctlError, match="is an adapter"):
        pprmctl.train_rm(LABELLED, model=clone, output=tmp_path / "m")

    published = _files(adapter, "checkpoint-2127/")
    name = "checkpoint-2127/adapter_config.json"
    elsewhere = {"base_model_name_or_path": "../models/Qwen2.5-Math-7B-Instruct"}
    published[name] = json.dumps(json.loads(published[name]) | elsewhere).encode()
    with serving(hub.Hub) as server:
        base = _files(adapter.with_name("psa-base"))
        server.repositories = {"openreasoner/Math-psa": published, "Qwen/Qwen2.5-Math-7B-Instruct": base}
        env = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "cache"), "HF_HUB_CACHE": str(tmp_path / "cache")}
        scored = run("score", "-m", "openreasoner/Math-psa", *CPU, feed=SOLUTIONS, env=env).records
    assert [record["step_scores"] for record in scored] == [pytest.approx(each, abs=1e-5) for each in expected]
    assert f"Math-psa@{hub.COMMIT[:12]} math-psa" in scored[0]["sources"]["step_scores"]


@pytest.mark.parametrize("family", ["actprm", "reasonflux", "universal", "versaprm", "reasoneval"])
def test_each_reads_a_long_solution_and_serves_evaluation_and_search(checkpoint, family):
    long = {"problem": PROBLEM, "steps": ["She has 3 pens."] * 20 + ["So she has 7. " * 40]}
    with pprmctl.RewardModel(checkpoint(family), max_length=200, **LOCAL) as model:
        [scored] = model.score([long])
        assert len(scored["step_scores"]) == 21 and None not in scored["step_scores"]
        assert pprmctl.eval_processbench(LABELLED, model=model)["truncated"] == 0
    with torch.no_grad():
        assert scored["step_scores"][:2] == pytest.approx(
            FAMILIES[family][2](checkpoint(family), PROBLEM, long["steps"][:2]), abs=2e-5
        )
        policy = Scripted("She has 3\n\nSo \\boxed{7}")
        [found] = pprmctl.search(
            [{"problem": PROBLEM}], model=policy, reward_model=checkpoint(family), reward_device="cpu"
        )
        assert found["step_scores"] == pytest.approx(
            FAMILIES[family][2](checkpoint(family), PROBLEM, found["steps"]), abs=2e-5
        )
    assert len(found.get("step_scores_uncertainty", [])) == (len(found["steps"]) if family == "actprm" else 0)


@pytest.mark.parametrize("family", ["actprm", "reasoneval"])
@pytest.mark.parametrize("engine", [{"backend": "vllm"}, {"base_url": "SERVER"}])
def test_a_head_that_vllm_lacks_is_refused_there(checkpoint, server, family, engine):
    engine = {name: server.url if value == "SERVER" else value for name, value in engine.items()}
    with pytest.raises(pprmctl.PprmctlError, match="vLLM cannot"):
        pprmctl.score(SOLUTIONS, model=checkpoint(family), **engine)
    assert not server.seen
