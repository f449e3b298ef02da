"""`sample --until-sure`, and its replay in `eval bon`."""

import itertools
import random
import threading
from collections import Counter
from concurrent.futures import Future

import pytest

import pprmctl
from tests.support.helpers import as_lines, data_file, run, start, wait_until, write_jsonl
from tests.support.scripted_model import MODELS, scripted_answer, scripted_server
from tests.support.stand_ins import Scripted

SUMS = [{"id": f"p{n}", "problem": f"{n}+4+7+2+5", "answer": str(n + 18)} for n in range(12)]


class Listed(pprmctl.Generator):
    """Gives the answers that its problem lists, in their order. A full stop is a reply with no answer."""

    def __init__(self):
        self.given, self.rounds = Counter(), []

    def submit(self, request):
        problem, future = request.messages[-1]["content"], Future()
        answers = itertools.islice(itertools.cycle(problem), self.given[problem], self.given[problem] + request.n)
        self.given[problem] += request.n
        self.rounds.append(request.n)
        future.set_result(
            [pprmctl.Completion("I am lost." if a == "." else rf"\boxed{{{a}}}", 5, "stop") for a in answers]
        )
        return future


class ByAnswer(pprmctl.Rater):
    def __init__(self, scores):
        self.scores = scores

    def rate(self, solutions):
        return [pprmctl.Rating([self.scores[each["steps"][-1][-2]]] * len(each["steps"])) for each in solutions]


def rounds(answers, scores=None, n=32, **settings):
    model, rater = Listed(), scores and ByAnswer(scores)
    list(pprmctl.sample([{"problem": answers}], model=model, n=n, until_sure=True, reward_model=rater, **settings))
    return model.rounds


def test_a_round_is_the_fewest_samples_that_could_settle_the_problem():
    assert rounds("1") == [3]
    assert rounds("1121111") == [3, 2]
    assert rounds("1.1111") == [3, 1]
    assert rounds("1", sureness=0.99) == [5]
    assert sum(rounds(".")) == sum(rounds("12")) == 32 and len(rounds("12")) < 10
    assert rounds("1", n=2) == [2]


def test_a_reward_model_settles_sooner_and_can_overrule_the_votes():
    assert rounds("1", {"1": 0.99}) == [1]
    assert rounds("2221", {"1": 0.995, "2": 0.1}) == [1, 1, 1, 1]


def test_a_rater_that_is_always_certain_or_always_doubts_does_not_decide_alone():
    assert sum(rounds("1", {"1": 1.0})) == 2
    assert sum(rounds("1", {"1": 0.01})) == 8  # 3 ln(19) sqrt(24 / 32) is 7.6
    passed = pprmctl.sample(
        SUMS[:1], model=Scripted(r"4+14=18, so \boxed{18}"), n=32, until_sure=True, reward_model="verify"
    )
    assert len(list(passed)) == 3


@pytest.mark.parametrize("is_rated", [False, True])
def test_the_replay_is_the_mean_of_real_runs_in_every_order(is_rated):
    scores = {"1": 0.97, "2": 0.6, "3": 0.99}
    rater, settings = ByAnswer(scores) if is_rated else None, {"sureness": 0.8}
    runs = []
    for order in itertools.permutations("1123"):
        problem = {"problem": "".join(order), "answer": "1"}
        runs += pprmctl.pick(
            pprmctl.sample([problem], model=Listed(), n=4, until_sure=True, reward_model=rater, **settings)
        )
    stored = list(pprmctl.sample([{"problem": "1123", "answer": "1"}], model=Listed(), n=4))
    replay = pprmctl.eval_bon(pprmctl.score(stored, model=rater) if rater else stored, **settings)["until_sure"]
    means = [sum(each[key] for each in runs) / 24 for key in ("correct", "picked_from", "search_tokens")]
    assert [replay[key] for key in ("accuracy", "samples_per_problem", "tokens_per_problem")] == pytest.approx(means)
    assert replay["share_of_cost"] == pytest.approx(means[1] / 4) and means[1] < 4


def test_later_rounds_do_not_flatter_the_models_accuracy():
    problem, rater = {"problem": "21", "answer": "1"}, ByAnswer({"1": 0.995, "2": 0.1})
    records = list(pprmctl.sample([problem], model=Listed(), n=8, until_sure=True, reward_model=rater))
    assert [(each["sampling_round"], each["correct"]) for each in records] == [(0, False), (1, True)]
    result = pprmctl.eval_bon(records)
    assert pprmctl.eval_accuracy(records)["accuracy"] == result["results"][0]["pass_at_1"] == 0
    assert pprmctl.eval_accuracy(pprmctl.pick(records))["accuracy"] == result["picked"]["likeliest"] == 1
    assert result["until_sure"] is None


def test_many_problems_keep_the_engine_full():
    class Full(pprmctl.Generator):
        """Replies only once as many requests wait as it has room for."""

        capacity, waiting = 16, []

        def submit(self, request):
            self.waiting.append(future := Future())
            if len(self.waiting) == self.capacity:
                while self.waiting:
                    self.waiting.pop().set_result([pprmctl.Completion(r"\boxed{1}", 5, "stop")])
            return future

    problems = [{"problem": f"p{number}"} for number in range(64)]
    found = pprmctl.sample(problems, model=Full(), n=64, until_sure=True, reward_model=ByAnswer({"1": 0.99}))
    assert len(list(found)) == 64


def test_it_gives_the_first_samples_of_a_plain_run_whatever_the_gold_answers_and_the_order():
    with scripted_server() as server:
        command = ("sample", "-m", MODELS / "base", "--base-url", server.url, "-n", 16)
        plain = {each["id"]: each["steps"] for each in run(*command, feed=as_lines(SUMS)).records}
        bare = [{"id": each["id"], "problem": each["problem"]} for each in random.Random(0).sample(SUMS, len(SUMS))]
        first, second = (
            {each["id"]: each["steps"] for each in run(*command, "--until-sure", feed=as_lines(given)).records}
            for given in (SUMS, bare)
        )
    assert first == second and first.items() <= plain.items() and 3 * len(SUMS) < len(first) < len(plain)


def test_a_killed_run_resumes_without_sampling_its_rounds_again(tmp_path):
    problems, output = write_jsonl(tmp_path / "in.jsonl", [{"problem": "+".join("3" * 12)}]), tmp_path / "out.jsonl"
    command = ("sample", "-m", MODELS / "base", "-n", 16, "--until-sure", problems)
    asked, is_in_second_round, is_killed = itertools.count(), threading.Event(), threading.Event()

    def first_round_only(body):
        if body["max_tokens"] == 1 or next(asked) < 3:  # one token is a trial of the server's dialect
            return scripted_answer(body)
        is_in_second_round.set()
        return is_killed.wait() and None

    with scripted_server() as server:
        unbroken, server.answer = run(*command, "--base-url", server.url), first_round_only
        with start(*command, "--base-url", server.url, "-o", output) as process:
            try:
                wait_until(is_in_second_round.is_set)
            finally:
                process.kill()
                is_killed.set()
    with scripted_server() as another:
        resumed = run(*command, "--base-url", another.url, "-o", output)
    assert output.read_text() == unbroken.stdout and "3 samples kept from before resuming" in resumed.stderr


def test_a_budget_ends_the_run_after_whole_problems():
    problems = [{"problem": f"11{digit}1111"} for digit in range(2, 10)]
    found = list(pprmctl.sample(problems, model=Listed(), n=16, until_sure=True, max_tokens=5, budget=110))
    assert Counter(each["problem"] for each in found) == {each["problem"]: 5 for each in problems[:4]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"until_sure": True}, "needs the most solutions"),
        ({"n": 4, "reward_model": "verify"}, "no effect without `until_sure=True`"),
        ({"n": 4, "sureness": 0.9}, "no effect without `until_sure=True`"),
        ({"n": 4, "until_sure": True, "aggregate": "last"}, "no effect without `reward_model=`"),
        ({"n": 4, "until_sure": True, "task": "open"}, "no answer to vote on"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(pprmctl.PprmctlError, match=message):
        list(pprmctl.sample(SUMS[:1], model=Listed(), **settings))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "accuracy", "samples"), [("math500", 0.835, 7), ("gsm8k", 0.96, 2)])
def test_on_real_samples_it_keeps_the_accuracy_for_a_fraction_of_the_samples(name, accuracy, samples):
    result = pprmctl.eval_bon(data_file(f"samples-32/{name}.jsonl.gz"), truth="reference_correct")
    by_scores, by_votes = result["until_sure"], result["until_sure_by_votes"]
    assert by_scores["accuracy"] >= accuracy and by_scores["samples_per_problem"] <= samples
    assert by_votes["accuracy"] >= result["results"][-1]["majority"] - 0.01 and by_votes["samples_per_problem"] < 32 / 3
