"""`--budget` bounds what a run generates, spends it on the first problems, and lets a larger budget go on."""

import gzip
import itertools
import random
import threading
from concurrent.futures import Future

import pytest

import pprmctl
from tests.support.helpers import as_lines, count_lines, read_jsonl, run, start, wait_until, write_jsonl
from tests.support.scripted_model import MODELS, scripted_answer, scripted_server
from tests.support.stand_ins import Scripted
from tests.support.stored_inputs import RELEASED, summary_counts

LEFT = "left undone at the budget"
SUMS = RELEASED / "inputs" / "sums.jsonl"
POLICY = ("-m", MODELS / "base", "--max-tokens", 60)
CRITIC = ("-m", "critic", "--route", "chat")
YES_NO = ("-m", "yes-no:critic", "--route", "chat")


def _problems(number):
    terms = ([random.Random(index * 4 + place).randint(1, 9) for place in range(4)] for index in range(number))
    return [
        {"id": f"p{index}", "problem": "+".join(map(str, each)), "answer": str(sum(each))}
        for index, each in enumerate(terms)
    ]


class Served:
    """Runs commands against the scripted server, and takes the tokens from the server's side."""

    def __init__(self, server):
        self.server, self.flags = server, ("--base-url", server.url)

    def __call__(self, *arguments, **options):
        self.server.seen.clear()
        outcome = run(*arguments, *self.flags, **options)
        # The trials by which a server's dialect is found ask for one token, and for no probabilities.
        asked = [body for body in self.server.seen if body["max_tokens"] > 1 or body.get("logprobs")]
        outcome.tokens = sum(self.server.answer(body)[1].get("usage", {}).get("completion_tokens", 0) for body in asked)
        return outcome


@pytest.fixture(scope="module")
def _server():
    with scripted_server() as server:
        yield server


@pytest.fixture
def served(_server):
    _server.answer = scripted_answer
    return Served(_server)


class Held(pprmctl.Generator):
    """Replies with 10 tokens, but only once `together` requests wait; the newest first. Counts what it generates."""

    def __init__(self, together=1):
        self.together, self.waiting, self.tokens, self.capacity = together, [], 0, 64

    def submit(self, request):
        self.waiting.append((future := Future(), request.n))
        self.tokens += 10 * request.n
        if len(self.waiting) >= self.together:
            self.together = 1
            while self.waiting:
                answered, n = self.waiting.pop()
                answered.set_result([pprmctl.Completion("So 1 + 1 = 2.\n\n\\boxed{2}", 10, "stop")] * n)
        return future


@pytest.mark.parametrize(
    ("command", "problems", "budgets"),
    [
        (("sample", *POLICY, "-n", 2), 16, (400, 700)),
        (("rollout", *POLICY, "-k", 4, "--searches", 1), 5, (900,)),
    ],
    ids=["sample", "rollout"],
)
def test_a_larger_budget_extends_the_file_and_pays_for_nothing_twice(tmp_path, served, command, problems, budgets):
    command, output = (*command, write_jsonl(tmp_path / "in.jsonl", _problems(problems))), tmp_path / "out.jsonl"
    whole, spent, sizes = served(*command), 0, [0]
    for budget in budgets:
        outcome = served(*command, "-o", output, "--budget", budget)
        records, counts, spent = read_jsonl(output), summary_counts(outcome.stderr), spent + outcome.tokens
        done = {record["problem_id"] for record in records}
        assert budget - 240 < spent <= budget and counts[LEFT] == problems - len(done) and len(done) > sizes[-1]
        assert records == [record for record in whole.records if int(record["problem_id"][1:]) < len(done)]
        sizes.append(len(done))
    assert served(*command, "--budget", budgets[-1]).records == records
    served(*command, "-o", output, "--budget", budgets[-1])
    assert not served.server.seen and read_jsonl(output) == records
    assert spent + served(*command, "-o", output).tokens == whole.tokens and read_jsonl(output) == whole.records
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out.jsonl", "out.jsonl.run.json"]


@pytest.mark.parametrize(
    ("command", "budget"),
    [
        (("judge", *CRITIC, "--max-tokens", 250, "--votes", 2), 1500),
        (("score", *YES_NO, "--combine-with", "verify"), 30),
    ],
    ids=["judge", "score"],
)
def test_a_rater_stops_at_its_budget(served, command, budget):
    def one_word(body):
        status, reply = scripted_answer(body)
        return status, reply | {"usage": {"completion_tokens": 1}} if body.get("logprobs") else reply

    served.server.answer = one_word
    outcome = served(*command, "--budget", budget, SUMS)
    done, counts = [record["id"] for record in outcome.records], summary_counts(outcome.stderr)
    assert outcome.tokens <= budget and done == [record["id"] for record in read_jsonl(SUMS)][: len(done)]
    assert counts["written"] == len(done) > 0 and counts[LEFT] == 18 - len(done)


@pytest.mark.parametrize("others", [[], ["verify"]])
def test_a_search_and_the_verifier_that_guides_it_share_the_budget(tmp_path, others):
    def tokens(output, budget=None):
        policy, verifier = Scripted("\\boxed{2}"), Scripted("Step 1: \\boxed{correct}")
        guide = {"reward_model": verifier, "format": "thinkprm", "critique_tokens": 20, "combine_with": others}
        sampling = {"model": policy, "candidates": 2, "max_tokens": 20}
        pprmctl.search(_problems(6), **sampling, **guide, budget=budget, output=tmp_path / output)
        return sum(5 * request.n for request in policy.requests + verifier.requests)

    first = tokens("out", 90)
    assert first <= 90 and 0 < count_lines(tmp_path / "out") < 6
    assert first + tokens("out") == tokens("whole") and read_jsonl(tmp_path / "out") == read_jsonl(tmp_path / "whole")


def test_solutions_that_need_no_model_do_not_pass_the_cut():
    steps = itertools.cycle([["1 + 1 = 3"], ["1 + 1 = 2"]])
    solutions = [{**problem, "steps": next(steps)} for problem in _problems(20)]
    repaired = pprmctl.repair(solutions, model=Held(), max_tokens=20, budget=45)
    assert [record["id"] for record in repaired] == [f"p{index}" for index in range(6)]
    assert repaired.counts[LEFT] == 14


def test_verify_stops_between_problems():
    checked = pprmctl.verify(SUMS, model=(model := Held()), max_tokens=20, sandbox="none", budget=200)
    assert len(list(checked)) in range(3, 18, 3) and model.tokens <= 200


def test_as_many_requests_are_in_flight_as_fit_and_an_endless_input_ends():
    endless = ({"id": number, "problem": f"{number}+1", "answer": "2"} for number in itertools.count())
    model = Held(together=50)
    assert len(list(pprmctl.sample(endless, model=model, max_tokens=20, budget=1000))) == 99 and model.tokens == 990


def test_what_was_generated_before_a_kill_counts_even_without_a_budget(tmp_path, served):
    command, output = ("judge", *CRITIC, "--max-tokens", 250, SUMS), tmp_path / "out.jsonl.gz"
    unbroken, is_killed = served(*command, "--budget", 1500), threading.Event()
    early = "7+7+1+5"
    served.server.answer = lambda body: (
        scripted_answer(body) if body["max_tokens"] == 1 or early in str(body) else is_killed.wait() and None
    )
    with start(*command, *served.flags, "-o", output) as process:
        try:
            wait_until(lambda: count_lines(tmp_path / "out.jsonl.gz.partial.log") == 4)
        finally:
            process.kill()
            is_killed.set()
    with scripted_server() as another:
        resumed = Served(another)(*command, "-o", output, "--budget", 1500)
    assert 0 < resumed.tokens < unbroken.tokens and gzip.decompress(output.read_bytes()).decode() == unbroken.stdout


def test_a_refused_record_stays_a_reject_and_does_not_move_the_cut(tmp_path):
    class Refusing(Held):
        def submit(self, request):
            if "too long" in request.messages[-1]["content"]:
                raise pprmctl.RecordError("no room")
            return super().submit(request)

    problems = [{"id": "long", "problem": "too long"}, *_problems(9)]
    files = {"output": tmp_path / "out", "rejects": tmp_path / "rejects", "on_error": "skip"}
    for _ in range(2):
        assert len(list(pprmctl.sample(problems, model=Refusing(), max_tokens=20, budget=50, **files))) == 4
        assert count_lines(tmp_path / "rejects") == 1


def test_a_run_that_lost_its_records_does_not_shorten_the_file(tmp_path):
    settings = {"max_tokens": 20, "output": tmp_path / "out"}
    kept = list(pprmctl.sample(_problems(20), model=Held(), budget=100, **settings))
    (tmp_path / "out.partial").unlink()
    with pytest.raises(pprmctl.PprmctlError, match="Nothing was overwritten"):
        pprmctl.sample(_problems(20), model=Held(), budget=130, **settings)
    assert read_jsonl(tmp_path / "out") == kept


def test_the_writer_of_a_pipe_can_finish(served):
    feed = as_lines({"id": number, "problem": "?", "steps": ["1+1=2"], "padding": "x" * 2000} for number in range(400))
    with start("judge", *CRITIC, "--max-tokens", 100, "--budget", 100, "--batch-size", 1, *served.flags) as process:
        process.stdin.write(feed.encode())  # far more than a pipe holds
        process.stdin.flush()
        _, messages = process.communicate()
    assert process.returncode == 0 and summary_counts(messages.decode())[LEFT] == 399


@pytest.mark.parametrize("flags", [("--max-tokens", 500), ("--max-tokens", 9, "--extra-body", '{"max_tokens": 500}')])
def test_a_budget_that_is_too_small_for_anything_is_an_error(tmp_path, served, flags):
    outcome = served("judge", *CRITIC, *flags, "--budget", 499, SUMS, "-o", tmp_path / "out", status=1)
    assert "--budget is too small" in outcome.stderr and "may take 500" in outcome.stderr
    assert "paragraph" not in str(served.server.seen) and not list(tmp_path.iterdir())


def test_an_evaluation_covers_the_same_sample_of_every_subset_for_each_model():
    problems = [{**problem, "subset": "easy" if index < 30 else "hard"} for index, problem in enumerate(_problems(40))]
    models = [Scripted("\\boxed{2}"), Held()]
    result = pprmctl.eval_accuracy(problems, model=models, max_tokens=20, budget=230)
    assert 5 * len(models[0].requests) + models[1].tokens <= 230 and result["counts"][LEFT] == 28
    for each in result["runs"]:
        assert (each["sample"], each["reduced"]) == ({"size": 12, "of": 40}, ["a random sample of 12 of 40"])
        assert {name: subset["n"] for name, subset in each["subsets"].items()} == {"easy": 9, "hard": 3}
    assert len({each["data_hash"] for each in result["runs"]}) == 1
    with pytest.raises(pprmctl.PprmctlError, match="a sample of every subset"):
        pprmctl.eval_accuracy(problems, model=Held(), max_tokens=20, budget=20)
    ample, plain = (pprmctl.eval_accuracy(problems, model=Held(), budget=budget) for budget in (10**6, None))
    assert ample == plain


def test_a_table_says_that_it_is_of_a_sample(served):
    flags = ("--judge", "critic", "-m", "verify", "--combine", "--max-tokens", 250, "--markdown")
    outcome = served("eval", "processbench", *flags, "--budget", 1200, SUMS)
    assert outcome.tokens <= 1200 and "(reduced)" in outcome.stdout and "a random sample of 8 of 18" in outcome.stdout


def test_a_dry_run_gives_the_records_that_the_budget_buys():
    settings = {"n": 2, "max_tokens": 20, "budget": 200}
    estimate = pprmctl.sample(_problems(30), model=Held(), dry_run=True, **settings)
    bought = list(pprmctl.sample(_problems(30), model=Held(), **settings))
    assert (estimate["records"], estimate["records_within_budget"]) == (60, len(bought))


@pytest.mark.parametrize(
    ("function", "keywords"),
    [
        ("verify", {}),
        ("score", {"model": "verify"}),
        ("score", {"model": "some/reward-model"}),
        ("eval_accuracy", {}),
        ("eval_processbench", {"model": "verify"}),
        ("eval_prmbench", {"judge": "m", "compare": True}),
    ],
)
def test_a_budget_is_refused_where_it_cannot_work(function, keywords):
    with pytest.raises(pprmctl.UsageError, match="`budget=`"):
        getattr(pprmctl, function)([], budget=1000, **keywords)
