"""`build-graph` and `eval graph`."""

import json
import random
import select
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import pprmctl
from pprmctl.errors import PprmctlError, UsageError
from pprmctl.evaluation.graph_recall import evaluate_graphs
from pprmctl.filtering.conformal.calibration import read_calibration
from pprmctl.filtering.graph import edge_weights
from pprmctl.filtering.graph.edge_signals import EDGE_SIGNALS, FITTED_SIGNALS, MOST_STEPS, edge_signals
from pprmctl.filtering.graph.edge_weights import GraphBuilder, read_weights, weighted_edges
from pprmctl.filtering.graph.fitting import GoldGraph, fit_weights, path_strengths
from pprmctl.filtering.graph.number_roles import Quantities
from pprmctl.filtering.graph.parents import ancestors, chain
from pprmctl.filtering.graph.terms import read_terms
from pprmctl.records.fields import problem_key
from pprmctl.reports.evaluation_tables import graph_reports
from pprmctl.reports.tables import as_markdown
from pprmctl.tasks.solutions import read_records
from tests.support.helpers import CPU, as_lines, data_file, run, start
from tests.support.labelled_graphs import RECALL, joined, labelled_solutions

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
STORED = Path(__file__).parents[2] / "stored" / "graph-weights-1.json"
STORED_2 = STORED.with_name("graph-weights-2.json")
SHIPPED_1 = Path(edge_weights.__file__).with_name("graph_weights_lexical_1.json")


def shopping(pens=3, pen_price=4, books=5, book_price=7):
    first, second = pens * pen_price, books * book_price
    return {
        "problem": f"Pens cost ${pen_price} and books cost ${book_price}. What do {pens} pens and {books} books cost?",
        "steps": [
            f"Step 1: The pens cost {pens} * {pen_price} = {first} dollars.",
            f"Step 2: The books cost {books} * {book_price} = {second} dollars.",
            f"Step 3: Together that is {first} + {second} = {first + second} dollars.",
            "Step 4: Therefore we are done.",
        ],
        "gold_parents": [[], [], [0, 1], [2]],
    }


def named_signals(problem, steps, names=tuple(EDGE_SIGNALS)):
    return dict(zip(names, np.moveaxis(edge_signals(problem, steps, None, names), -1, 0), strict=True))


def test_equation_21_by_hand():
    """The sums are 0.5 + 0.2 x 0.5 = 0.6 for 0 -> 1, 0.5 for 0 -> 2, and 0.3 + 0.2 x 0.25 = 0.35 for 1 -> 2."""
    signals = np.ones((3, 3, 3))
    signals[1, 0], signals[2, 0], signals[2, 1] = (1, 0, 0.5), (1, 0, 0), (0, 1, 0.25)
    assert weighted_edges(signals, [0.5, 0.3, 0.2], 0.3) == [[], [0], [0, 1]]
    assert weighted_edges(signals, [0.5, 0.3, 0.2], 0.5) == [[], [0], []]


def test_terms_of_a_step():
    terms = read_terms(r"Step 7: So a box holds $x_1 = 1,200 \div 8 = 150.0$ eggs, and y = 150 + 2.")
    assert (terms.numbers, terms.results) == (["1", "1200", "8", "150", "150", "2"], {"150"})
    assert (terms.symbols, terms.words, terms.carries_on) == ({"x_1", "y"}, ["box", "hold", "egg"], True)


def test_worked_signals():
    record = shopping()
    signals = named_signals(record["problem"], record["steps"])
    parallel, used, closing = ({name: signals[name][pair] for name in signals} for pair in ((1, 0), (2, 0), (3, 2)))
    assert [parallel[name] for name in ("variable_overlap", "output_use", "siblings", "new_given")] == [0, 0, 1, 1]
    assert parallel["restates_problem"] == 2 / 3  # books and cost, but not dollars
    assert [used[name] for name in ("variable_overlap", "output_use", "nearness")] == [1 / 3, 1, 1 / 2]
    assert used["similarity"] == pytest.approx(1)  # the first two steps are alike in form
    assert [closing[name] for name in ("similarity", "loose_end", "carries_on")] == [0, 1, 1]
    assert [parallel[name] for name in ("takes_result", "parallel", "same_form", "problem_words")] == [0, 1, 1, 2 / 3]
    assert parallel["same_subject"] == 2 / 4  # cost and dollars, but not pens or books
    assert [used[name] for name in ("takes_result", "only_taker", "parallel")] == [1, 1, 0]
    assert used["distance"] == pytest.approx(np.log(2))
    assert [closing[name] for name in ("untaken", "terse", "takes")] == [1, 1, 0]


@pytest.mark.parametrize(
    ("step", "roles"),
    [
        ("Step 2: Find the cost of 3 hats.\nA hat is $1,200.", [("3", "goal"), ("1200", "fact")]),
        ("Total = 4 hats x 5\n= 20", [("4", "operand"), ("5", "operand"), ("20", "result")]),
        (r"\frac{8}{2} = \boxed{4}", [("8", "operand"), ("2", "operand"), ("4", "result")]),
        ("Twelve - 2 gives <<12-2=10>>10", [("12", "operand"), ("2", "operand"), ("10", "result")]),
        ("By equation (1), on the 3rd day y_2 = 7.", [("7", "result")]),
        ("- Hats: 6\n- Caps = 9", [("6", "fact"), ("9", "fact")]),
    ],
)
def test_the_part_that_each_number_plays(step, roles):
    assert [(mention.value, mention.role) for mention in Quantities(step).mentions] == roles


def test_a_problem_implies_numbers_that_it_does_not_write():
    assert Quantities("Twice a week it grows 2.5%.").implied_numbers() == {"2", "7", "100", "0.025"}


@pytest.mark.parametrize(
    ("signal", "problem", "steps", "sources"),
    [
        ("takes_result", "", ["Ann has 3 * 4 = 12 figs.", "Bo has 2 * 6 = 12 nuts.", "Ann eats 12 figs."], [0]),
        ("takes_result", "", ["Ann has 3 * 4 = 12 figs.", "Bo has 2 * 6 = 12 nuts.", "In all, 12 + 12 = 24."], [0, 1]),
        ("takes", "A trip lasts 6 days.", ["It costs 2 * 3 = $6.", "The trip lasts 6 days."], []),
        ("takes", "A trip lasts 6 days.", ["It costs 2 * 3 = $6.", "Twice the cost is $6 * 2."], [0]),
        ("takes_result", "", ["It is odd.", "It is prime.", "Use Step 1, not step 9 or step 0."], [0]),
        ("takes_stated", "Of 40 figs, 9 rot.", ["There are 40 figs.", "9 rot.", "9 * 2 = 18", "40 - 9 = 31"], [0]),
        ("takes_result", "A trip lasts 6 days.", ["It costs 2 * 3 = $6.", "Twice the cost is $6 * 2."], []),
        ("takes_symbol", "", ["Let w be the width.", "Then w is even.", "So 2w = 8."], [0]),
    ],
)
def test_the_last_step_is_traced_to_its_sources(signal, problem, steps, sources):
    assert np.flatnonzero(named_signals(problem, steps)[signal][-1]).tolist() == sources


@pytest.mark.parametrize(
    ("third", "signals", "needed"),
    [("Now add them up:", [1, 1, 0], {0, 1}), ("Next, we need to find the bill.", [0, 0, 1], set())],
)
def test_a_step_that_announces_work_needs_its_inputs_and_a_heading_needs_nothing(third, signals, needed):
    record = shopping()
    record["steps"][2:] = [third, "That is 12 + 35 = 47 dollars."]
    found = named_signals(record["problem"], record["steps"])
    assert [found["announces"][2, 0], found["leads_in"][3, 2], found["heading"][2, 1]] == signals
    assert ancestors(GraphBuilder(read_weights()).add_parents(record)["parents"])[2] == needed


def test_an_opening_plan_leads_into_no_step():
    assert not named_signals("", ["We multiply, and then add.", "3 * 4 = 12"])["leads_in"].any()


def test_a_result_is_found_however_long_ago_it_was_worked_out():
    steps = ["The wall needs 37 * 11 = 407 bricks.", *["It rains."] * 80, "They weigh 407 * 2 = 814 kg."]
    assert 0 in GraphBuilder(read_weights()).add_parents({"steps": steps})["parents"][-1]


def test_a_signal_is_the_same_whichever_others_are_asked_for_and_any_text_gives_finite_ones():
    generator = random.Random(0)
    pieces = ["15%", "Let", "figs", "Find", "add", "step 1", r"\frac{", "two", *"2x=+\n.:$}İ٣"]
    for _ in range(100):
        problem, *steps = (" ".join(generator.choices(pieces, k=generator.randrange(12))) for _ in range(6))
        first, second = (
            named_signals(problem, steps, names) for names in (generator.sample(list(EDGE_SIGNALS), 3), EDGE_SIGNALS)
        )
        assert all(np.array_equal(first[name], second[name]) for name in first.keys() & second.keys())
        assert np.isfinite(list(second.values())).all()


def test_a_paths_strength_says_at_which_thresholds_a_step_is_an_ancestor():
    generator = np.random.default_rng(0)
    for count in range(2, 10):
        scores = generator.normal(size=(count, count))
        strengths = path_strengths(scores[None])
        for threshold in scores.ravel() + 1e-9:
            above = ancestors([[i for i in range(j) if scores[j, i] > threshold] for j in range(count)])
            assert list(strengths > threshold) == [i in above[j] for j in range(count) for i in range(j)]


@pytest.mark.parametrize("flags", [[], ["--weights", STORED], ["--weights", STORED_2]], ids=["shipped", "1", "2"])
def test_parallel_steps_stay_apart_and_records_without_a_signal_get_verified(flags):
    scored, renamed = {"step_scores": [1]}, {"mine": [1], "sources": {"mine": "score"}}
    records = run(
        "build-graph", *flags, feed=[shopping() | scored, shopping(), shopping(), shopping() | renamed]
    ).records
    assert [ancestors(record["parents"]) for record in records] == [[set(), set(), {0, 1}, {0, 1, 2}]] * 4
    assert ["step_consistency" in record for record in records] == [False, True, True, False]
    assert records[1]["step_support"][0] == 1
    assert records[0]["sources"]["parents"].startswith("build-graph lexical, weights ")


def test_a_chain_needs_no_text_and_records_with_a_signal_stream():
    with start("build-graph", "--method", "chain") as process:
        process.stdin.write(as_lines([{"step_scores": [1, 0.5, None]}]).encode())
        process.stdin.flush()
        assert select.select([process.stdout], [], [], 120)[0]
        assert json.loads(process.stdout.readline())["parents"] == [[], [0], [1]]
    assert "field `steps` is missing" in run("build-graph", feed=[{"step_scores": [1]}], status=1).stderr
    assert run("build-graph").stdout == ""


@pytest.mark.parametrize("steps", [[], [""], ["", " "], ["1," * 30_000, "= " * 30_000, "9" * 30_000, "\\frac{" * 9000]])
def test_odd_solutions_get_a_valid_graph(steps):
    parents = GraphBuilder(read_weights()).add_parents({"steps": steps})["parents"]
    assert len(parents) == len(steps) and all(i < j for j, needed in enumerate(parents) for i in needed)


def test_a_very_long_solution_gets_the_chain_and_is_counted():
    outcome = run("build-graph", "--no-verify", feed=[{"steps": ["1 + 1 = 2"] * (MOST_STEPS + 1)}])
    assert outcome.records[0]["parents"] == chain(MOST_STEPS + 1) and "1 chained" in outcome.stderr


def test_fitted_weights_learn_the_graphs_that_they_are_given(tmp_path):
    generator, path = random.Random(0), tmp_path / "weights.json"
    unusual = [[], [0], [], [2]]
    records = [shopping(*generator.sample(range(3, 60), 4)) | {"gold_parents": unusual} for _ in range(30)]
    run("build-graph", "--fit", "-o", path, feed=records)
    assert run("build-graph", "--fit", feed=records[::-1]).stdout == path.read_text()
    assert run("build-graph", "--weights", path, feed=[shopping()]).records[0]["parents"] == unusual
    result = run("eval", "graph", "--recall", 1, "--folds", 3, feed=records).result
    assert (result["folds"], result["precision"], result["chain"]["precision"]) == (3, 1, pytest.approx(2 / 6))


@pytest.mark.parametrize(
    ("arguments", "change", "status", "complaint"),
    [
        (["build-graph", "--fit"], {"gold_parents": None}, 1, "`gold_parents` is missing"),
        (["build-graph", "--fit"], {"gold_parents": [[]] * 4}, 1, "no edge"),
        (["build-graph", "--fit", "--method", "chain"], {}, 2, "--fit has no effect without --method weighted"),
        (["build-graph", "--weights", STORED.with_name("calibration-1.json")], {}, 1, "no pprmctl graph weights file"),
        (["build-graph", "--fit", "--weights", STORED], {}, 2, "--weights has no effect"),
        (["build-graph", "--method", "chain", "--weights", STORED], {}, 2, "--weights has no effect"),
        (["build-graph", "--method", "chain", "-m", MINILM], {}, 2, "-m has no effect"),
        (["build-graph", "--recall", 0.93], {}, 2, "--recall has no effect without --fit"),
        (["eval", "graph"], {"gold_parents": [[0], [], [], []]}, 1, "earlier steps only"),
        (["eval", "graph"], {}, 1, "10 folds need as many problems"),
    ],
)
def test_refusals(arguments, change, status, complaint):
    assert complaint in run(*arguments, feed=[shopping() | change], status=status).stderr


def test_weights_name_only_known_signals():
    with pytest.raises(PprmctlError, match="'luck' is none of"):
        read_weights(json.loads(STORED_2.read_text()) | {"weights": {"luck": 1}})


def test_the_weights_that_python_reads_by_default_are_those_of_the_command():
    [built] = run("build-graph", "--no-verify", feed=[shopping()]).records
    assert built["sources"]["parents"].endswith(read_weights().name) and read_weights() == read_weights(edition=2)


def test_a_calibration_for_other_shipped_weights_names_their_file_where_it_cannot_build_their_graphs():
    stored = json.loads(STORED.with_name("calibration-1.json").read_text())
    graph = f"{MINILM}, {read_weights(model=MINILM, edition=1).name}"
    calibration = read_calibration(stored | {"graph": graph, "method": "graph", "signal": "step_scores"})
    with pytest.raises(PprmctlError, match=r"its weights are .*graph_weights_embedding_1\.json"):
        calibration.apply(GraphBuilder(read_weights()).add_parents(shopping() | {"step_scores": [1] * 4}))


def test_a_stored_calibration_filters_as_it_did_whichever_shipped_weights_built_the_graphs():
    inputs = STORED.parent / "released-1" / "inputs"
    calibration = inputs / "calibration.json"
    released, today = (
        run("filter", "--calibration", calibration, feed=run("build-graph", *flags, inputs / "stories.jsonl").stdout)
        for flags in (["--weights", SHIPPED_1], [])
    )
    assert today.records == released.records
    assert f"{len(today.records)} graphs built again" in today.stderr and "built again" not in released.stderr


def test_an_edge_that_a_longer_path_implies_does_not_move_the_weights():
    sparse, full = shopping(), shopping() | {"gold_parents": [[], [], [0, 1], [0, 1, 2]]}
    first, second = (fit_weights([GoldGraph.of(each, None)], 1) for each in (sparse, full))
    assert first.weights == second.weights and first.weights["takes_result"] > 0 > first.weights["parallel"]


def test_the_shipped_weights_are_those_that_the_public_data_gives():
    fitted = run("build-graph", "--fit", "--recall", RECALL, feed=joined(labelled_solutions("fit"))).result
    shipped = read_weights()
    assert fitted["weights"] == pytest.approx(shipped.weights, abs=1e-3)
    assert fitted["threshold"] == pytest.approx(shipped.threshold, abs=1e-2)
    assert fitted["problems"] == shipped.problems == read_weights(model=MINILM).problems


def test_the_shipped_weights_beat_version_1_on_problems_that_they_were_not_fitted_to():
    fit, test = (joined(labelled_solutions(part)) for part in ("fit", "test"))
    assert not set(map(problem_key, fit)) & set(map(problem_key, test))
    first, second = (
        evaluate_graphs(run("build-graph", "--no-verify", *flags, feed=test).records)
        for flags in (["--weights", SHIPPED_1], [])
    )
    assert second["recall"] > max(first["recall"], 0.92) and second["precision"] > max(first["precision"], 0.88)


def test_weights_serve_only_their_kind_of_similarity():
    with pytest.raises(UsageError, match="fitted with lexical similarity; leave out `model=`"):
        read_weights(STORED, MINILM)


def test_weights_serve_only_the_embedding_model_that_they_were_fitted_with(tmp_path):
    failed = run("build-graph", "-m", "another/embedder", feed=[shopping()], status=2)
    assert f"fitted with {MINILM}, and do not suit the similarities of another/embedder" in failed.stderr
    for embedder in (None, SimpleNamespace(model="another/all-MiniLM-L6-v2", revision=None)):
        with pytest.raises(UsageError, match=f"fitted with {MINILM}"):
            GraphBuilder(read_weights(model=MINILM), embedder)
    for copy in ("all-MiniLM-L6-v2", "models--sentence-transformers--all-MiniLM-L6-v2/snapshots/0"):
        (tmp_path / copy).mkdir(parents=True)
        assert read_weights(model=str(tmp_path / copy)).similarity == MINILM


def test_the_evaluation_leaves_out_the_problems_that_the_weights_were_fitted_on():
    seen, new = shopping(), shopping() | {"problem": "Another problem."}
    weights = pprmctl.build_graph([seen], fit=True)
    respelt = seen | {"id": "other", "problem": f" {seen['problem'].upper()}"}
    graphs = list(pprmctl.build_graph([seen, respelt, new], weights=weights, verify=False))
    result = run("eval", "graph", feed=graphs).result
    assert (result["n"], result["fitted_on"]) == (1, 2)
    assert "cross-validate with --folds 10" in run("eval", "graph", feed=graphs[:2], status=1).stderr
    assert pprmctl.eval_graph(pprmctl.build_graph(graphs, verify=False))["n"] == 3


def test_recall_and_precision_pool_ancestor_pairs(tmp_path):
    """The gold graphs have 5 and 1 ancestor pairs. Those found have 3 and 1, of which 2 and 1 are true."""
    records = [shopping() | {"parents": [[], [0], [1], []]}, {"parents": [[], [0]], "gold_parents": [[], [0]]}]
    result = run("eval", "graph", "--plot", tmp_path / "plot.png", feed=records).result
    assert (result["recall"], result["precision"], result["folds"]) == (3 / 6, 3 / 4, None)
    assert (result["chain"]["recall"], result["chain"]["precision"]) == (1, 6 / 7)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "| all | 2 | 50.0 " in as_markdown(*graph_reports(result))


def test_cross_validated_graphs_beat_the_chain_on_public_data():
    result = run("eval", "graph", data_file("graphs/gsm8k.jsonl"), data_file("graphs/math.jsonl")).result
    assert result["recall"] > 0.9 and result["precision"] > 0.88
    assert result["precision"] > result["paper_signals"]["precision"] > result["chain"]["precision"]


@pytest.mark.parametrize(("name", "precision"), [("gsm8k", 0.727), ("math", 0.854)])
def test_the_chains_known_precision(name, precision):
    result = evaluate_graphs(list(map(GraphBuilder(None).add_parents, read_records(data_file(f"graphs/{name}.jsonl")))))
    assert (result["recall"], result["precision"]) == (1, pytest.approx(precision, abs=0.0005))


def test_embeddings_find_meaning_without_shared_words_and_read_long_steps_to_the_end():
    from pprmctl.models.embedding import SentenceEmbedder
    from pprmctl.models.settings import ModelSettings

    embedder = SentenceEmbedder(ModelSettings(MINILM, device="cpu")).__enter__()
    filler = "and so on " * 200
    texts = ["The car's speed", "Velocity of an automobile", "Seven is prime", "", filler + "cat", filler + "tax law"]
    vectors = embedder.embed(texts)
    cosines = vectors @ vectors.T
    assert np.diag(cosines) == pytest.approx(1) and cosines[0, 1] > 0.5 > cosines[0, 2] and cosines[4, 5] < 0.999
    assert embedder.embed(texts[:1])[0] == pytest.approx(vectors[0], abs=1e-5)


def test_an_embedding_model_that_the_caller_loaded_is_used_as_it_is():
    from sentence_transformers import SentenceTransformer

    from pprmctl.models.embedding import SentenceEmbedder

    loaded = SentenceTransformer(MINILM, device="cpu", truncate_dim=64)
    loaded.max_seq_length = 16
    embedder = SentenceEmbedder(SimpleNamespace(model="mine", revision=None, loaded=loaded))
    short, cat, law = embedder.embed(["Seven is prime", "and so on " * 9 + "cat", "and so on " * 9 + "tax law"])
    assert short == pytest.approx(loaded.encode("Seven is prime", normalize_embeddings=True), abs=1e-5)
    assert cat @ law < 0.999 and loaded.max_seq_length == 16


def test_a_plain_model_embeds_by_its_mean_state_unless_it_lacks_weights(tiny_qwen, tmp_path):
    from safetensors.torch import load_file, save_file
    from transformers import AutoModel, AutoTokenizer

    from pprmctl.models.embedding import SentenceEmbedder
    from pprmctl.models.settings import ModelSettings

    settings = ModelSettings(str(shutil.copytree(tiny_qwen, tmp_path / "model")), device="cpu")
    tokens = AutoTokenizer.from_pretrained(tiny_qwen)("one and two", return_tensors="pt")
    mean = AutoModel.from_pretrained(tiny_qwen)(**tokens).last_hidden_state[0].mean(dim=0).detach().numpy()
    vectors = (
        SentenceEmbedder(settings).__enter__().embed(["one and two", "a longer text, so that the first is padded"])
    )
    assert vectors[0] == pytest.approx(mean / np.linalg.norm(mean), abs=1e-5)
    weights = load_file(Path(tiny_qwen) / "model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, tmp_path / "model" / "model.safetensors")
    with pytest.raises(PprmctlError, match="lacks the weights norm"):
        SentenceEmbedder(settings).__enter__()


def test_weights_can_be_fitted_to_chains_alone():
    solution = shopping()
    graph = GoldGraph.of({**solution, "gold_parents": chain(len(solution["steps"]))}, None)
    assert ancestors(fit_weights([graph], 1).parents(graph.signals, FITTED_SIGNALS)) == ancestors(graph.parents)


def test_build_graph_with_an_embedding_model():
    [record] = run("build-graph", "-m", MINILM, *CPU, feed=[shopping()]).records
    assert ancestors(record["parents"])[1:3] == [set(), {0, 1}] and MINILM in record["sources"]["parents"]
