"""Every command as a Python function: the same results, and good manners inside another program."""

import ast
import asyncio
import inspect
import itertools
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import typer

import pprmctl
from pprmctl.cli.flags import command_app
from pprmctl.cli.session import with_flags
from pprmctl.models.engines import transformers_engine
from pprmctl.settings import all_options
from pprmctl.signals.reward_model.reward_rater import RewardRater
from pprmctl.stages.commands import NAMES, function_name, stage_of
from tests.support.command_lines import CASES as RELEASED_CASES
from tests.support.function_results import equal_but_for_rounding, run_examples
from tests.support.helpers import CPU, read_jsonl, run, wait_until
from tests.support.scripted_model import scripted_url
from tests.support.stand_ins import write_harness_task
from tests.support.stored_inputs import (
    RELEASED,
    arguments_of,
    files_under,
    furnish,
    run_line,
    summary_counts,
)

CHECKOUT = Path(__file__).parents[2]
CASES = RELEASED_CASES | {"combine": "combine rated.jsonl", "combine-fit": "combine --fit rated.jsonl"}
CASES |= {
    "uncertain": "select-uncertain --signal step_scores -n 3 rated.jsonl",
    "prmbench": "eval prmbench --signal step_scores rated.jsonl",
    "stats": "stats --by problem_id rated.jsonl",
    "report": "report rated.jsonl -o report.html",
}
SOLUTIONS = [{"id": f"s{index}", "problem": "p", "answer": "3", "steps": [f"It is {index}."]} for index in range(6)]


def _call_for(line, url):
    """The function, the input and the keywords that a command line stands for."""
    line, _, fed = line.partition(" < ")
    arguments = arguments_of(line, url)
    name = next(name for name in NAMES if name.split() == arguments[: len(name.split())])
    context = typer.main.get_command(command_app(stage_of(name))).make_context(name, arguments[len(name.split()) :])
    given = {key: value for key, value in context.params.items() if context.get_parameter_source(key).name != "DEFAULT"}
    files = given.pop("files", None)
    records = list(files) if files else read_jsonl(fed) if fed else []
    return (
        getattr(pprmctl, function_name(name)),
        records,
        {k: v for k, v in given.items() if k not in ("quiet", "json")},
    )


def _written(folder, before):
    return {name: (folder / name).read_bytes() for name in files_under(folder) - before}


def test_the_cases_cover_every_command_with_an_input():
    covered = {name for name in NAMES for line in CASES.values() if line.startswith(f"{name} ") or line == name}
    assert set(NAMES) - covered == {"demo", "doctor", "serve", "eval harness", "eval seeds"}


@pytest.mark.parametrize("case", CASES)
def test_a_function_and_its_command_give_equal_results(tmp_path, monkeypatch, capfd, case):
    ours, theirs = furnish(tmp_path / "function"), furnish(tmp_path / "command")
    before, printed = files_under(ours), run_line(CASES[case], theirs)
    monkeypatch.chdir(ours)
    monkeypatch.setenv("COLUMNS", "100")
    with scripted_url() as url:
        function, records, keywords = _call_for(CASES[case], url)
        result = function(records, **keywords)
        found = list(result) if isinstance(result, pprmctl.Records) else result
    assert capfd.readouterr().out == ""
    written = _written(ours, before)
    assert written == _written(theirs, before)
    if isinstance(result, Path):
        assert result == Path(keywords["output"]) and written
    elif isinstance(result, str):
        assert re.sub(r"\x1b\[[\d;]*m", "", found) == re.sub(r"\x1b\[[\d;]*m", "", printed.stdout)
    elif isinstance(result, dict):
        if "--markdown" in CASES[case]:
            assert all(f"{100 * row['coverage']:.1f}" in printed.stdout for row in found["results"])
        elif not str(keywords.get("output")).endswith(".md"):
            assert found == json.loads(written.get(str(keywords.get("output"))) or printed.stdout)
    else:
        counts = {label: number for label, number in result.counts.items() if number or label == "written"}
        assert "quiet" in case or counts == summary_counts(printed.stderr)
        assert len(found) == counts["written"]
        if "output" not in keywords:
            assert equal_but_for_rounding(found, printed.records)


@pytest.mark.parametrize("name", NAMES)
def test_a_function_stands_in_its_module_and_passes_on_each_keyword_that_it_names(name, monkeypatch):
    function, calls = getattr(pprmctl, function_name(name)), []
    assert f"def {function_name(name)}(" in inspect.getsource(function) and stage_of(name).name == name
    parameters = inspect.signature(function).parameters.values()
    named = {each.name: object() for each in parameters if each.kind is each.KEYWORD_ONLY}
    assert named and named.keys() <= {keyword for each in all_options(stage_of(name)) for keyword in each.keywords}
    assert {each.default for each in parameters} <= {None, inspect.Parameter.empty}  # a default is declared once
    monkeypatch.setitem(function.__globals__, "run_stage", lambda *given, **keywords: calls.append((*given, keywords)))
    records = ["input"] if stage_of(name).argument else []
    function(*records, **named, other=1)
    assert calls == [(stage_of(name), "input" if records else None, named | {"other": 1})]


def test_the_doctor_s_function_gives_its_command_s_checks():
    ours, theirs = ([(c["name"], c["status"]) for c in r["checks"]] for r in (pprmctl.doctor(), run("doctor").result))
    assert ours == theirs


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("demo", "serve")])  # they have their own tests
def test_each_docstring_s_example_holds(tmp_path, monkeypatch, policy, prm, name):
    shutil.copytree(prm, tmp_path / "prm")
    write_harness_task(tmp_path / "tasks")
    monkeypatch.chdir(tmp_path)
    function = getattr(pprmctl, function_name(name))
    run_examples(function, MODEL=policy)


def test_the_main_job_is_three_calls_and_equals_the_pipe(tmp_path, policy, problems, tree):
    few = {"limit": 12, "k": 4, "searches": 2, "max_tokens": 48, "device": "cpu"}
    labelled = [{**record, "label": -1 if record["correct"] else 0} for record in read_jsonl(tree)[-40:]]
    pairs = pprmctl.select_pairs(pprmctl.rollout(problems, model=policy, **few))
    folder = pprmctl.train_rm(pairs, model=policy, device="cpu", output=tmp_path / "function")
    result = pprmctl.eval_processbench(labelled, model=folder, device="cpu")

    flags = [part for name, value in few.items() for part in (with_flags(f"`{name}=`"), value)]
    piped = run("select-pairs", feed=run("rollout", "-m", policy, *flags, problems).stdout).stdout
    run("train-rm", "-m", policy, *CPU, "-o", tmp_path / "command", feed=piped)
    expected = run("eval", "processbench", "-m", tmp_path / "command", *CPU, feed=labelled).result
    assert (result["revision"], result["subsets"]) == (expected["revision"], expected["subsets"])


def _script(text, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", inspect.cleandoc(text), *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_the_package_and_its_model_free_functions_import_no_engine():
    done = _script("""
        import sys, pprmctl
        assert "pydantic" not in sys.modules
        solutions = [{"problem": "p", "answer": "3", "steps": ["1 + 2 = 3"], "label": -1}]
        pprmctl.eval_bon(pprmctl.grade(pprmctl.verify(solutions)))
        for name in pprmctl.__all__:
            getattr(pprmctl, name)
        print([name for name in ("torch", "transformers", "vllm", "typer") if name in sys.modules])
    """)
    assert done.stdout == "[]\n"


def test_a_judge_on_a_chat_server_imports_no_engine(server):
    server.answer = lambda _: (200, {"choices": [{"message": {"content": r"\boxed{0}"}, "finish_reason": "stop"}]})
    done = _script(
        """
        import sys, pprmctl
        [judged] = pprmctl.judge([{"problem": "p", "steps": ["a"]}], model="m", base_url=sys.argv[1], style="index")
        print(judged["judged_label"], "torch" in sys.modules, "transformers" in sys.modules)
        """,
        server.url,
    )
    assert done.stdout == "0 False False\n"


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "cpu,cpu"])
def test_streams_signals_and_logging_stay_as_the_caller_had_them(tmp_path, policy, problems, device):
    """The script has no `__main__` guard, trains in one or two processes, and leaves a stage unfinished at its end."""
    done = _script(
        """
        import logging, os, signal, sys, pprmctl
        def state():
            loggers = [(l.level, list(l.handlers), l.propagate) for l in map(logging.getLogger, (None, "pprmctl"))]
            signals = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
            return sys.stdin, sys.stdout, sys.stderr, [os.fstat(fd).st_ino for fd in (0, 1, 2)], loggers, signals
        before, (_, policy, problems, folder, device) = state(), sys.argv
        small = {"model": policy, "max_tokens": 48, "limit": 8, "device": "cpu"}
        pairs = pprmctl.select_pairs(pprmctl.rollout(problems, k=8, searches=1, **small))
        prm = pprmctl.train_rm(pairs, model=policy, device=device, output=f"{folder}/prm")
        pprmctl.train_policy(problems, reward_model=prm, backend="transformers", output=f"{folder}/policy", **small)
        unfinished = pprmctl.sample(problems, **small)
        next(unfinished)
        print(state() == before)
        """,
        *(policy, problems, tmp_path, device),
    )
    assert done.stdout == "True\n"
    assert (tmp_path / "policy" / "pprmctl-policy.json").exists()


def test_functions_work_inside_an_event_loop_and_off_the_main_thread(policy, problems):
    def work():
        small = {"model": policy, "max_tokens": 48, "limit": 3, "device": "cpu", "k": 4, "searches": 1}
        return list(pprmctl.rollout(problems, **small)), pprmctl.rollout(problems, dry_run=True, **small)

    async def in_a_loop():
        return work()

    with ThreadPoolExecutor(1) as threads:
        assert asyncio.run(in_a_loop()) == threads.submit(work).result() == work()


def test_stages_stream_endless_input_and_leave_no_thread_when_closed(policy):
    before = set(threading.enumerate())
    endless = ({"id": index, "problem": "1+2+3", "answer": "6"} for index in itertools.count())
    with pprmctl.sample(endless, model=policy, device="cpu", max_tokens=8) as samples, pprmctl.grade(samples) as graded:
        assert [record["id"] for record in itertools.islice(graded, 3)] == ["0/0", "1/0", "2/0"]
    # tqdm keeps one thread for all its bars, and transformers shows one as it loads.
    wait_until(lambda: {type(thread).__name__ for thread in set(threading.enumerate()) - before} <= {"TMonitor"})


def test_each_stage_of_a_chain_has_its_own_counts():
    data = pprmctl.data([*SOLUTIONS, {"answer": "no problem"}], on_error="skip")
    graded = pprmctl.grade(data, limit=6)
    result = pprmctl.eval_accuracy(graded)
    assert graded.counts == {"written": 6, "read": 6, "wrong": 5, "correct": 1}
    assert result["counts"] == {"evaluated": 6}
    list(data)
    assert data.counts == {"written": 6, "read": 6, "skipped as bad": 1}


def test_records_from_python_read_as_those_of_a_file_do_and_stay_unchanged():
    given = {"Question": "p", "response": "a\n\nb", "answer": np.int64(3), "step_scores": np.array([0.5, 1])}
    kept = dict(given)
    [record] = pprmctl.data([given])
    as_text = '{"Question": "p", "response": "a\\n\\nb", "answer": 3, "step_scores": [0.5, 1]}'
    assert [record] == run("data", feed=as_text).records == list(pprmctl.data(given))
    assert (record["steps"], record["answer"], record["step_scores"]) == (["a", "b"], "3", [0.5, 1])
    assert given.keys() == kept.keys() and all(given[key] is kept[key] for key in kept)
    assert list(pprmctl.data([])) == []


@pytest.mark.parametrize(
    ("records", "keywords", "error", "message"),
    [
        (SOLUTIONS, {"limit": -1}, pprmctl.UsageError, "`limit=` must be at least 0, not -1"),
        (SOLUTIONS, {"on_error": "ignore"}, pprmctl.UsageError, "`on_error=` must be 'fail' or 'skip'"),
        (SOLUTIONS, {"rejects": "r"}, pprmctl.UsageError, "no effect without `on_error='skip'`"),
        (
            SOLUTIONS,
            {"task": "poetry"},
            pprmctl.UsageError,
            "`task=` must be maths, choice, code, physics, lean, isabelle, agent, open or FILE.py:OBJECT",
        ),
        (SOLUTIONS, {"limt": 1}, TypeError, "no keyword `limt=`; did you mean `limit=`"),
        ("absent.jsonl", {}, pprmctl.PprmctlError, "absent.jsonl: no such file"),
        (None, {}, pprmctl.UsageError, "no input"),
        (3, {}, pprmctl.UsageError, "the input must be"),
    ],
)
def test_a_mistake_in_a_call_is_raised_at_once_and_names_the_keyword(records, keywords, error, message):
    with pytest.raises(error, match=message):
        pprmctl.grade(records, **keywords)


@pytest.mark.parametrize(
    ("bad", "message"),
    [({"steps": [1]}, r"field `steps`\[0\] is 1"), ({"steps": ["a"], "when": {1}}, "holds a set"), (7, "not 7")],
)
def test_a_bad_record_is_raised_in_its_turn_with_its_place(bad, message):
    graded = pprmctl.grade([SOLUTIONS[0], bad])
    assert next(graded)["id"] == "s0"
    with pytest.raises(pprmctl.PprmctlError, match=f"<records>:2: .*{message}.*`on_error='skip'`"):
        next(graded)


def test_no_message_below_the_command_line_names_a_flag():
    named = []
    for path in (CHECKOUT / "pprmctl").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())) if "cli" not in path.parts else ():
            if isinstance(node, ast.Raise) or "_log." in ast.unparse(getattr(node, "func", ast.Pass())):
                named += [(path.name, flag) for flag in re.findall(r"[ '\"](--[a-z]\S*|-[mno] )", ast.unparse(node))]
    assert named == []


def test_the_command_line_prints_keywords_as_flags_and_leaves_other_text():
    stage_of("score")
    message = "add `on_error='skip'`, `pack=False`, `restart=True` or `model=`, not `x=1`"
    assert with_flags(message) == "add --on-error skip, --no-pack, --restart or -m, not `x=1`"


def test_a_flag_s_own_spelling_is_a_keyword_too():
    assert list(pprmctl.verify(SOLUTIONS, as_="mine")) == list(pprmctl.verify(SOLUTIONS, field="mine"))
    problems = [{"problem": "1+2", "answer": "3"}]
    estimates = [pprmctl.rollout(problems, model="m", dry_run=True, **k) for k in ({"k": 2}, {"rollouts": 2}, {})]
    assert estimates[0] == estimates[1] != estimates[2]


def test_output_is_written_at_the_call_and_a_failed_call_resumes(tmp_path):
    with pytest.raises(pprmctl.PprmctlError):
        pprmctl.grade([*SOLUTIONS[:3], {}], output=tmp_path / "out")
    graded = pprmctl.grade(SOLUTIONS, output=tmp_path / "out")
    assert graded.counts["done before resuming"] == 3
    assert read_jsonl(tmp_path / "out") == list(graded) == list(pprmctl.grade(SOLUTIONS))


def test_a_loaded_model_serves_many_calls_and_is_loaded_once(policy, prm, problems, monkeypatch):
    small = {"limit": 2, "max_tokens": 24}

    def results(model, rater, **loading):
        samples = list(pprmctl.sample(problems, model=model, n=2, **small, **loading))
        labelled = [{**sample, "problem": "One that it has not seen.", "label": -1} for sample in samples]
        return [
            list(pprmctl.score(samples, model=rater, **loading)),
            list(pprmctl.rollout(problems, model=model, k=2, searches=1, **small, **loading)),
            list(pprmctl.judge(samples, model=model, **small, **loading)),
            [found["steps"] for found in pprmctl.search(problems, model=model, reward_model=rater, **small, **loading)],
            pprmctl.eval_accuracy(problems, model=model, **small, **loading),
            pprmctl.eval_processbench(labelled, model=rater, **loading),
        ]

    expected = results(policy, prm, device="cpu")
    with pprmctl.LanguageModel(policy, device="cpu") as model, pprmctl.RewardModel(prm, device="cpu") as rater:
        monkeypatch.setattr(transformers_engine, "load_weights", None)
        monkeypatch.setattr(RewardRater, "_load_scorer", None)
        assert results(model, rater) == expected
    for call in (lambda: pprmctl.sample(problems, model=model), lambda: pprmctl.score(SOLUTIONS, model=rater)):
        with pytest.raises(pprmctl.UsageError, match="has been closed"):
            list(call())


def test_a_model_of_transformers_samples_as_it_is_in_memory_but_is_not_trained_by_its_old_name(
    tmp_path, policy, problems
):
    from transformers import AutoModelForCausalLM

    model, small = AutoModelForCausalLM.from_pretrained(policy), {"limit": 3, "max_tokens": 24}
    expected = list(pprmctl.sample(problems, model=policy, device="cpu", **small))
    assert list(pprmctl.sample(problems, model=model, **small)) == expected
    model.lm_head.weight.data *= -1
    assert list(pprmctl.sample(problems, model=model, **small)) != expected
    with pprmctl.LanguageModel(model) as wrapped:
        for given in (model, wrapped):
            with pytest.raises(pprmctl.UsageError, match="save this one"):
                pprmctl.train_rm(SOLUTIONS, model=given, output=tmp_path / "prm")


def test_a_loaded_model_is_trained_by_its_name_and_is_not_sent_to_other_processes(
    tmp_path, policy, prm, pairs, problems
):
    small = {"device": "cpu", "max_steps": 1, "limit": 16}
    with pprmctl.LanguageModel(policy, device="cpu") as model, pprmctl.RewardModel(prm, device="cpu") as rater:
        folders = [
            pprmctl.train_rm(pairs, model=m, output=tmp_path / str(i), **small) for i, m in enumerate((model, policy))
        ]
        assert len({(folder / "pprmctl.json").read_text() for folder in folders}) == 1
        online = {**small, "model": policy, "backend": "transformers", "max_tokens": 48}
        folders = [
            pprmctl.train_policy(problems, reward_model=r, output=tmp_path / f"p{i}", **online)
            for i, r in enumerate((rater, prm))
        ]
        assert len({(folder / "model.safetensors").read_bytes() for folder in folders}) == 1
        with pytest.raises(pprmctl.UsageError, match="give its name"):
            pickle.dumps(rater)


def test_a_loaded_embedding_model_builds_the_graphs_that_its_name_does():
    from sentence_transformers import SentenceTransformer

    name, solutions = "sentence-transformers/all-MiniLM-L6-v2", RELEASED / "inputs" / "stories.jsonl"
    expected = list(pprmctl.build_graph(solutions, model=name, device="cpu", limit=4))
    found = list(pprmctl.build_graph(solutions, model=SentenceTransformer(name, device="cpu"), limit=4))
    assert [each["parents"] for each in found] == [each["parents"] for each in expected]
    # Only the name tells the commit.
    assert pprmctl.provenance_of(found[0], "parents").matches(pprmctl.provenance_of(expected[0], "parents"))


def test_a_type_checker_sees_keywords_and_results(tmp_path):
    lines = [
        "import pprmctl",
        "tree = pprmctl.rollout('problems.jsonl', model='m', k=4, locate='bisect')",
        "folder = pprmctl.train_rm(pprmctl.select_pairs(tree), model='m', output='prm/')",
        "f1: float = pprmctl.eval_processbench(['a.json', 'b.json'], model=folder)['mean_f1']",
        "steps: list[str] = next(pprmctl.build_graph([{'steps': []}]))['steps']",
        "pprmctl.grde('x')",
        "pprmctl.select_pairs(tree, max_pairs='many')",
        "pprmctl.score('x')",
        "text: str = folder",
    ]
    (tmp_path / "user.py").write_text("\n".join(lines))
    mypy = [sys.executable, "-m", "mypy", "--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    options = {"cwd": tmp_path, "env": {**os.environ, "MYPYPATH": str(CHECKOUT)}, "capture_output": True, "text": True}
    found = subprocess.run([*mypy, "--output=json", "user.py"], **options).stdout.splitlines()
    faults = [(fault["line"], fault["code"]) for fault in map(json.loads, found) if fault["severity"] == "error"]
    assert faults == [(6, "attr-defined"), (7, "arg-type"), (8, "call-arg"), (9, "assignment")]
