import json
import math
import random
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import pprmctl
from pprmctl.models.reward.probe.features import ROLES, STEP_SUMMARIES, SYMBOL_WIDTH, numbers_in, symbols_in
from pprmctl.models.reward.probe.head import ProbeHead, StepFeatures
from pprmctl.pipeline.runner import Progress
from pprmctl.training.reward import probe_training
from pprmctl.training.reward.probe_fitting import ProbeExamples, fit_probe
from pprmctl.training.reward.settings import ObjectiveSettings
from tests.support import task
from tests.support.helpers import CPU, read_jsonl, run, save_tiny_model, write_jsonl


def _roles(step, earlier=""):
    found = sorted(symbols_in(step, numbers_in(earlier)), key=lambda symbol: symbol.start)
    return [(step[each.start : each.end], *sorted(each.roles - {"number"})) for each in found]


def test_symbols_are_found_with_their_roles():
    assert _roles(r"2. **Cost**: 1,200 boxes \times \$2.50 = \$3000 in 7 days", "1200 at 2.5") == [
        ("1,200", "operand"),
        ("times", "operator"),
        ("2.50", "operand"),
        ("3000", "new number", "new result", "result"),
        ("7", "new number"),
    ]
    assert _roles("A well-known box: 4 x 5 = 10 + 10 = 4", "5") == [
        ("4", "new number", "operand"),
        ("x", "operator"),
        ("5", "operand"),
        ("10", "new number", "operand"),
        ("+", "operator"),
        ("10", "operand"),
        ("4", "result"),
    ]


@given(st.text("0123456789.,=+-*/x \\frac{}\n×", max_size=40))
def test_any_text_gives_symbols_inside_it_with_known_roles(text):
    assert all(0 <= s.start < s.end <= len(text) and s.roles <= set(ROLES) for s in symbols_in(text, set()))


def test_the_head_by_hand():
    head = ProbeHead(1, 1)
    weights = {"symbol_weights": [2.0], "symbol_bias": -1.0, "step_weights": [0.5], "step_bias": -3.0}
    head.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    features = StepFeatures(torch.tensor([[4.0], [0.0]]), torch.tensor([[1.0], [0.0]]), torch.tensor([0, 0]))
    odds_of_an_error = [(math.e + 1 / math.e + math.e**-3) * math.e**2, math.e**-3]
    assert head(features).tolist() == pytest.approx([-math.log(odds) for odds in odds_of_an_error], abs=1e-5)
    assert head(features.picked([1, 0])).tolist() == pytest.approx(head(features).tolist()[::-1])


def _solutions(count, *, held_out):
    """Worked solutions of the lab's task with planted slips. The lab's policy is surprised by those."""
    generator, found = random.Random(0), []
    for problem in task.problems(count, 0, held_out=held_out):
        steps = task.worked_steps(list(map(int, problem["problem"].split("+"))), generator, 0.2)
        found.append({**problem, "steps": steps, "label": task.first_error(problem["problem"], steps)})
    return found


@pytest.fixture(scope="session")
def labelled(built_once):
    return built_once("labelled.jsonl", lambda path: write_jsonl(path, _solutions(150, held_out=False)))


@pytest.fixture(scope="session")
def probe(built_once, policy, labelled):
    return built_once("probe", lambda path: run("train-rm", "--probe", "-m", policy, *CPU, labelled, "-o", path))


def _manifest(folder):
    return json.loads((folder / "pprmctl.json").read_text())


def test_a_probe_on_labels_finds_new_errors_at_its_stored_threshold_and_leaves_the_model_as_it_was(policy, probe):
    result = run("eval", "processbench", "-m", probe, *CPU, feed=_solutions(100, held_out=True)).result
    assert result["mean_f1"] > 0.9
    assert (result["threshold"], result["threshold_from"]) == (_manifest(probe)["threshold"], "stored")
    assert _manifest(probe)["run"]["validation_problems"] == 150
    weights, base = (load_file(folder / "model.safetensors") for folder in (probe, policy))
    assert all(torch.equal(weights[name], base[name].float()) for name in base)


@pytest.mark.parametrize(
    ("source", "loss"), [("pairs", ()), ("pairs", ("--loss", "bt")), ("tree", ("--loss", "soft"))], ids=str
)
def test_a_probe_learns_from_pairs_and_from_values(request, tmp_path, policy, source, loss):
    flags = ("--probe", "-m", policy, *CPU, "--validation", 0.5, *loss)
    run("train-rm", *flags, request.getfixturevalue(source), "-o", tmp_path / "m")
    right, wrong = ({"problem": "1+2+3+3", "steps": ["1+2=3", f"3+3={total}"]} for total in (6, 8))
    scores = [each["step_scores"][1] for each in pprmctl.score([right, wrong], model=tmp_path / "m", device="cpu")]
    assert scores[0] > scores[1]


def test_hidden_states_get_weight_when_only_they_tell(tmp_path, tiny_qwen):
    """A random model is no more surprised by one word than by another, and these steps have no numbers."""
    rows = [
        {"problem": f"Add {number}.", "steps": [word], "label": label}
        for number in range(60)
        for word, label in (("fine", -1), ("slip", 0))
    ]
    folder = pprmctl.train_rm(rows, probe=True, model=tiny_qwen, device="cpu", validation=0.5, output=tmp_path / "m")
    assert _manifest(folder)["run"]["validation_auc"] > 0.9
    assert read_jsonl(folder / "metrics.jsonl")[0]["penalty"] < 10000


@pytest.mark.parametrize("older", [False, True])
def test_a_head_learns_from_pooled_states_unless_an_older_file_lacks_them(older):
    torch.manual_seed(0)
    good, no_symbols = torch.arange(80) % 2, (torch.zeros(0, SYMBOL_WIDTH), torch.zeros(0, dtype=torch.long))
    whole = StepFeatures(torch.randn(80, STEP_SUMMARIES + 2), *no_symbols, torch.randn(80, 2) / 10 + good[:, None] + 5)
    first, second = whole.picked(range(40)), whole.picked(range(40, 80))
    parts = [StepFeatures(first.steps, *no_symbols) if older else first, second]
    examples = ProbeExamples(torch.arange(80)[:, None], good.double(), torch.arange(80) // 2)
    fitted = fit_probe(
        lambda: iter(parts), examples, ObjectiveSettings("hard", validation=0.5), torch.device("cpu"), Progress()
    )
    assert ("pooled_weights" in fitted.head.state_dict(), fitted.loss < 0.3) == (not older, not older)
    loss = torch.nn.functional.binary_cross_entropy_with_logits(fitted.head(whole), good.float())
    assert loss.item() == pytest.approx(fitted.loss, abs=1e-4)


def _plain_reward(folder, problem, steps, symbols):
    """The last step's reward by plain transformers. `symbols` gives each of its one-token symbols' roles."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    manifest, head = _manifest(folder), load_file(folder / "probe.safetensors")
    tokenizer, layout = AutoTokenizer.from_pretrained(folder), manifest["input_format"]
    texts = [layout["before"] + problem + layout["after"] + "".join(f"{s}\n\n" for s in steps[:n]) for n in (-1, 99)]
    before, ids = (tokenizer.encode(text + "A", add_special_tokens=False)[:-1] for text in texts)
    with torch.no_grad():
        output = AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([ids]), output_hidden_states=True)
    chances, tokens = output.logits[0, len(before) - 1 : -1].softmax(-1), ids[len(before) :]
    surprisal, entropy = -chances[range(len(tokens)), tokens].log(), torch.special.entr(chances).sum(-1)
    digits, odds = tokenizer.convert_tokens_to_ids(list("0123456789")), head["step_bias"].exp()
    for text, roles in symbols.items():
        at = [tokenizer.decode(token).strip() for token in tokens].index(text)
        values = [1, surprisal[at].log1p(), entropy[at]]
        if text.isdigit():
            among = chances[at, digits] / chances[at, digits].sum()
            values = [1, (-among[int(text)].log()).log1p(), torch.special.entr(among).sum()]
        weights = sum(head["symbol_weights"].view(-1, 3)[ROLES.index(role)] for role in roles)
        odds += (weights @ torch.tensor(values) + head["symbol_bias"]).exp()
    states = output.hidden_states[manifest["probe"]["layer"]][0, len(before) :]
    states = states / states.norm(dim=1, keepdim=True)
    summaries = torch.stack([surprisal.mean(), surprisal.max().log1p(), entropy.mean()])
    whole_step = torch.cat([summaries, states[-1]]) @ head["step_weights"] + states.mean(0) @ head["pooled_weights"]
    return -float(odds.log() + whole_step)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_rewards_equal_a_plain_computation_however_solutions_are_packed(tmp_path, smol_tokenizer, architecture):
    base, folder = save_tiny_model(tmp_path / "base", smol_tokenizer, architecture), tmp_path / "m"
    rows = [{"problem": "Add.", "steps": ["1 + 2 = 4"], "label": 0}]
    pprmctl.train_rm(rows, probe=True, probe_layer=1, model=base, device="cpu", output=folder)
    torch.manual_seed(0)
    head = {name: torch.randn_like(value) / 3 for name, value in load_file(folder / "probe.safetensors").items()}
    save_file(head, folder / "probe.safetensors")
    problem, steps = "Add 2, 3 and 4.", ["First, 2 + 3 = 5.", "Then 5 + 7 = 9."]
    symbols = {
        "5": ["number", "operand"],
        "+": ["operator"],
        "7": ["number", "new number", "operand"],
        "9": ["number", "new number", "result", "new result"],
    }
    expected = _plain_reward(folder, problem, steps, symbols)
    styled = ["Step 1: First, 2 + 3 = <<2+3=5>>5.", "Step 2: Then 5 + 7 = 9."]
    solutions = [{"problem": problem, "steps": each} for each in ([steps[0], "Try 9 - 7."], steps, styled, [""])]
    for pack in (True, False):
        scored = list(pprmctl.score(solutions, model=folder, device="cpu", pack=pack))
        assert [each["step_rewards"][-1] for each in scored[1:3]] == pytest.approx([expected] * 2, abs=1e-3)


def test_a_probe_guides_a_search_with_the_scores_that_it_gives_alone(policy, probe, problems):
    flags = ("--reward-model", probe, "--reward-device", "cpu", "--backend", "transformers", "--max-tokens", 48)
    found = run("search", "-m", policy, *CPU, *flags, "--limit", 3, problems).records
    again = pprmctl.score(found, model=probe, device="cpu")
    for searched, scored in zip(found, again, strict=True):
        assert searched["step_scores"] == pytest.approx(scored["step_scores"], abs=1e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cpu,cpu", marks=pytest.mark.slow)])
def test_a_broken_run_resumes_from_its_features(tmp_path, monkeypatch, policy, labelled, probe, device):
    features_of, calls = probe_training._features_of, []

    def breaking(network, problems, report):
        calls.append(len(problems))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return features_of(network, problems, report)

    monkeypatch.setattr(probe_training, "_features_of", breaking)
    with pytest.raises(KeyboardInterrupt):
        pprmctl.train_rm(labelled, probe=True, model=policy, device="cpu", output=tmp_path / "m")
    command = ("train-rm", "--probe", "-m", policy, labelled, "-o", tmp_path / "m")
    assert "--probe-layer was None and is now 1" in run(*command, *CPU, "--probe-layer", 1, status=1).stderr
    [stored] = (tmp_path / "m.partial" / "work").glob("features-*")
    stored.with_name("features-1.safetensors").write_bytes(stored.read_bytes()[:-999])
    stored.with_name("features-2.safetensors").write_bytes(stored.read_bytes()[:-999] + bytes(999))
    assert "resuming with the features of 64 problems" in run(*command, "--device", device).stderr
    for key in ("validation_loss", "validation_auc"):
        assert _manifest(tmp_path / "m")["run"][key] == pytest.approx(_manifest(probe)["run"][key], abs=5e-3)
    assert not (tmp_path / "m" / "work").exists()


def test_progress_moves_within_the_first_file_of_features(tmp_path, monkeypatch, policy, labelled):
    seen = []
    monkeypatch.setattr(Progress, "start", lambda _, total, unit, done=0: seen.append([unit, total]))
    monkeypatch.setattr(Progress, "advance", lambda _, count=1, note="": seen[-1].append(count))
    pprmctl.train_rm(
        labelled, probe=True, model=policy, device="cpu", limit=60, batch_tokens=256, output=tmp_path / "m"
    )
    [(total, *steps)] = (rest for unit, *rest in seen if unit == "problems")
    assert sum(steps) == total and max(steps) < total / 2 and seen[-1][0] == "fits"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--probe", "--lora"), "--lora has no effect"),
        (("--probe", "--epochs", 1), "--epochs has no effect"),
        (("--probe", "--center", 0.1), "--center has no effect without --loss bt"),
        (("--probe", "--probe-layer", 9), "has 2 layers"),
        (("--probe-layer", 1), "no effect without --probe"),
    ],
)
def test_settings_that_cannot_hold_are_refused(tmp_path, policy, flags, message):
    assert message in run("train-rm", "-m", policy, *CPU, *flags, "-o", tmp_path / "m", status=2).stderr


def test_a_probe_without_its_head_or_on_vllm_is_refused(tmp_path, probe):
    folder, feed = shutil.copytree(probe, tmp_path / "m"), [{"problem": "1+2", "steps": ["1+2=3"]}]
    assert "vLLM cannot run" in run("score", "-m", folder, *CPU, "--backend", "vllm", feed=feed, status=1).stderr
    (folder / "probe.safetensors").write_bytes(b"cut")
    assert "probe.safetensors is damaged" in run("score", "-m", folder, *CPU, feed=feed, status=1).stderr
