"""Raters and generators: any of them works wherever one is taken."""

import asyncio
import json
import shutil

import pytest

import pprmctl
from pprmctl import Rating
from pprmctl.isolation.settings import SandboxSettings
from pprmctl.keywords import from_keywords, settings_in_use
from pprmctl.records.signals import Signal
from pprmctl.signals import checker
from pprmctl.signals.batching import SharedRater
from pprmctl.signals.lookup import named_rater
from pprmctl.signals.rater_settings import RaterSettings
from pprmctl.training.policy.self_play.winners import best_and_worst
from tests.support import task
from tests.support.helpers import CPU, read_jsonl, run
from tests.support.stand_ins import Scripted

ORACLE = """
import pprmctl


class Oracle(pprmctl.Rater):
    def rate(self, solutions):
        for solution in solutions:
            total, *terms = map(int, solution["problem"].split("+"))
            right = [f"{total}+{term}={(total := (total + term) % 10)}" for term in terms] + [f"\\\\boxed{{{total}}}"]
            yield pprmctl.Rating([float(right[i : i + 1] == [step]) for i, step in enumerate(solution["steps"])])
"""


@pytest.fixture
def oracle(tmp_path):
    (tmp_path / "oracle.py").write_text(ORACLE)
    return f"{tmp_path / 'oracle.py'}:Oracle"


def test_a_user_s_rater_scores_searches_repairs_and_is_evaluated(policy, problems, oracle):
    model = ("-m", policy, *CPU, "--max-tokens", 48)
    samples = run("sample", *model, "--limit", 20, problems).records
    labelled = [{**s, "label": task.first_error(s["problem"], s["steps"])} for s in samples if s["final_answer"]]
    assert run("eval", "processbench", "-m", oracle, feed=labelled).result["mean_f1"] == 1
    assert {s["sources"]["step_scores"] for s in run("score", "-m", oracle, feed=samples).records} == {"rater Oracle"}
    assert not all(sample["correct"] for sample in samples)
    searched = run("search", *model, "--reward-model", oracle, "--candidates", 16, "--limit", 20, problems).records
    repaired = run("repair", *model, "--reward-model", oracle, "--attempts", 16, feed=samples).records
    assert all(solution["correct"] for solution in searched + repaired)


@pytest.mark.parametrize("algo", ["grpo-p", "ccpo"])
def test_a_rater_without_raw_rewards_trains_a_policy_by_its_values(tmp_path, policy, problems, oracle, algo):
    flags = ("--algo", algo, *CPU, "--backend", "transformers", "--max-tokens", 48, "--max-steps", 1, "--limit", 12)
    flags += ("--rounds", 1) if algo == "ccpo" else ("--save-samples", 12, "--credit", "step", "--outcome-weight", 0)
    run("train-policy", "-m", policy, "--reward-model", oracle, *flags, problems, "-o", tmp_path / "out")
    if algo == "ccpo":
        pairs = read_jsonl(tmp_path / "out" / "round-1" / "pairs.jsonl")
        assert pairs and all(task.first_error(pair["problem"], pair["rejected"]) >= 0 for pair in pairs)
    else:
        firsts = [
            (s["step_scores"][0], s["step_advantages"][0]) for s in read_jsonl(tmp_path / "out" / "samples.jsonl")
        ]
        assert all(lead >= 0 if score else lead <= 0 for score, lead in firsts) and any(lead for _, lead in firsts)


def test_checks_and_a_judge_guide_a_search_as_a_reward_model_does():
    problem = [{"problem": "Add 1 and 2.", "answer": "3"}]
    policy, critic = Scripted(r"1 + 2 = 4, so \boxed{4}"), Scripted(r"\boxed{0}")
    with pprmctl.Checker() as checks:
        [checked] = pprmctl.search(problem, model=policy, reward_model=checks)
    [judged] = pprmctl.search(problem, model=policy, reward_model=pprmctl.Judge(critic, style="index", votes=3))
    assert (checked["step_consistency"], checked["step_failures"]) == ([0], ["1 + 2 is 3, not 4"])
    assert (judged["step_verdicts"], judged["sources"]) == ([0], {"step_verdicts": "judge generator index votes=3"})


@pytest.mark.parametrize(
    ("function", "keywords"),
    [
        ("rollout", {}),
        ("search", {"reward_model": "x"}),
        ("sample", {"tools": "python", "sandbox": "none"}),
    ],
)
def test_a_generator_that_cannot_continue_a_reply_is_refused_before_any_work(function, keywords):
    model, problems = Scripted(r"\boxed{3}", can_continue=False), [{"problem": "1+2", "answer": "3", "steps": ["4"]}]
    with pytest.raises(pprmctl.UsageError, match="cannot continue a reply"):
        getattr(pprmctl, function)(problems, model=model, **keywords)
    assert not model.requests
    assert next(pprmctl.sample(problems, model=model))["correct"]


def test_an_image_reaches_a_chat_server_and_is_refused_by_a_text_model(server, policy):
    class Pictures(pprmctl.Maths):
        def messages(self, problem):
            return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]

    server.answer = lambda _: (200, {"choices": [{"message": {"content": r"\boxed{3}"}, "finish_reason": "stop"}]})
    problems = [{"problem": "p", "answer": "3"}]
    with pprmctl.LanguageModel("served", base_url=server.url, chat=True) as model:
        assert next(pprmctl.sample(problems, model=model, task=Pictures))["correct"]
    assert server.seen[-1]["messages"][1:] == Pictures().messages(problems[0])
    with pytest.raises(pprmctl.PprmctlError, match="takes only text"):
        list(pprmctl.sample(problems, model=policy, device="cpu", task=Pictures))


class Fixed(pprmctl.Rater):
    def __init__(self, *ratings):
        self._ratings = ratings

    def rate(self, solutions):
        return self._ratings


def test_uncertainty_and_explanations_go_to_companion_fields():
    rater = Fixed(Rating([1, None], uncertainty=[0.1, None], explanations=["fine", None]))
    [scored] = pprmctl.score([{"problem": "p", "steps": ["a", "b"]}], model=rater, field="mine")
    assert [scored[f"mine{end}"] for end in ("", "_uncertainty", "_explanations")] == [
        [1, None],
        [0.1, None],
        ["fine", None],
    ]


@pytest.mark.parametrize("ratings", [[], [Rating([1])], [Rating([1, 2])], [Rating([1, float("nan")])], [[1, 1]]])
def test_a_rater_s_malformed_ratings_are_refused(ratings):
    with pytest.raises(pprmctl.PprmctlError, match="Fixed"):
        list(pprmctl.score([{"problem": "p", "steps": ["a", "b"]}], model=Fixed(*ratings)))


def test_every_caller_of_a_shared_call_that_fails_gets_its_error_and_later_calls_work():
    class FailsOnce(pprmctl.Rater):
        calls = 0

        def rate(self, solutions):
            self.calls += 1
            return [Rating([len(solution["steps"][0]) / (10 * (self.calls - 1))]) for solution in solutions]

    async def twice(shared):
        asked = [[{"steps": ["a" * size]} for size in sizes] for sizes in ([1, 2], [3], [], [4, 5])]
        return [await asyncio.gather(*map(shared.rate, asked), return_exceptions=True) for _ in range(2)]

    failed, answered = asyncio.run(twice(SharedRater(rater := FailsOnce())))
    assert [type(outcome) for outcome in failed] == [ZeroDivisionError] * 4 and rater.calls == 2
    assert [[rating.values[0] for rating in own] for own in answered] == [[0.1, 0.2], [0.3], [], [0.4, 0.5]]


def test_a_problem_that_kills_its_worker_is_not_checked_again_without_a_cap(monkeypatch):
    monkeypatch.setattr(checker, "_WORTH_WORKERS", 1)
    monkeypatch.setattr(checker, "_CPU_SECONDS", 1e-6)
    monkeypatch.setattr(checker, "check_steps", None)  # in this process only
    steps = [f"(x + {number})^3 = x^3 + {number} and {number} * 7 = {7 * number}" for number in range(500)]
    verified = pprmctl.verify([{"problem": name, "steps": steps} for name in "ab"], workers=2)
    assert [set(record["step_consistency"]) for record in verified] == [{None}, {None}]
    assert verified.counts["left unchecked at the limit of time or memory"] == 2


@pytest.mark.parametrize("name", ["bwrap", "None", "", "AUTO"])
def test_an_unknown_sandbox_is_refused_and_never_means_none(name):
    with pytest.raises(pprmctl.UsageError, match="`sandbox=` must be 'auto', 'bubblewrap', 'namespaces' or 'none'"):
        SandboxSettings(name)
    with pytest.raises(pprmctl.UsageError, match="`sandbox=` must be"):
        pprmctl.sample([], model=Scripted(""), tools="python", sandbox=name)


def test_text_in_place_of_steps_is_split_by_every_method_that_takes_a_solution(prm):
    listed = {"id": "s", "problem": "1+2", "steps": ["1+2=3", "3+1=5"], "step_scores": [1, 0.5], "label": -1}
    labelled = [{"problem": f"p{i}", "steps": ["a"], "step_scores": [0.1], "label": 0} for i in range(9)]
    calibration = pprmctl.read_calibration(pprmctl.calibrate(labelled))
    with pprmctl.RewardModel(prm, device="cpu") as model:
        calls = {
            "step_scores": lambda record: model.score([record])[0],
            "step_checks": lambda record: pprmctl.verify_solutions([record])[0],
            "parents": pprmctl.GraphBuilder(pprmctl.read_weights()).add_parents,
            "filtered": calibration.apply,
            "data_hash": lambda record: pprmctl.evaluate_processbench([record]),
        }
        for field, call in calls.items():
            for text in ({"steps": "1+2=3\n\n3+1=5"}, {"steps": None, "response": "1+2=3\n\n3+1=5"}):
                assert call({**listed, **text})[field] == call(listed)[field]


def test_a_calibration_and_an_unfinished_run_hold_for_any_spelling_of_the_model_s_folder(tmp_path, prm, tree):
    shutil.copytree(prm, tmp_path / "prm")
    trained_on = [record for record in read_jsonl(tree) if not record["branch"]][::8]
    solutions = [{**record, "problem": record["problem"] + "+0", "label": 0} for record in trained_on]

    def scored(name, *more, feed=solutions, status=0):
        return run("score", "-m", name, *CPU, *more, feed=feed, cwd=tmp_path, status=status)

    calibration = pprmctl.calibrate(scored("prm/").records, signal="step_scores")
    assert calibration["source"].startswith("score prm/@")
    kept = [
        [r["kept"] for r in pprmctl.filter(scored(n).records, calibration=calibration)] for n in ("prm/", "prm", prm)
    ]
    assert kept[0] == kept[1] == kept[2]
    other = json.loads(json.dumps(scored("prm").records).replace("prm@", "prm@0").replace(" pprmctl ", " trl "))
    with pytest.raises(pprmctl.PprmctlError, match="but the calibration is for"):
        list(pprmctl.filter(other, calibration=calibration))
    scored("prm/", "-o", "out", feed=[*solutions[:2], {}], status=1)
    assert "2 done before resuming" in scored("./prm", "-o", "out").stderr


def test_a_signal_named_like_rewards_keeps_its_threshold():
    solutions = [{"problem": "p", "steps": ["a"], "label": 0}]
    [scored] = pprmctl.score(solutions, model=Fixed(Rating([0.2], rewards=[-1.4])), field="mine_rewards")
    [checked] = pprmctl.verify(solutions, field="mine_rewards")
    found = Signal.of(scored, "mine_rewards"), Signal.of(checked, "mine_rewards")
    assert [(each.threshold, each.unbounded) for each in found] == [(0.5, False), (0.25, False)]
    assert ((raw := Signal.of(scored, "mine_rewards_rewards")).threshold, raw.unbounded) == (0, True)
    assert Signal.of({"their_rewards": [-3]}, "their_rewards").unbounded
    assert pprmctl.eval_processbench([scored], signal="mine_rewards")["subsets"]["all"]["error_accuracy"] == 1


def test_a_solution_that_the_reward_model_did_not_finish_ranks_last_everywhere():
    shared = {"problem": "p", "problem_id": "p", "answer": "3", "finish": "stop", "sources": {"step_scores": "score m"}}
    whole = {**shared, "id": "a", "steps": ["x", "It is 3."], "step_scores": [0.3, 0.3], "final_answer": "3"}
    unread = {**shared, "id": "b", "steps": ["y", "It is 4."], "step_scores": [0.9, None], "final_answer": "4"}
    best = pprmctl.eval_bon([whole, unread])["results"][-1]
    assert (best["best"], best["weighted"]) == (1, 1)
    assert best_and_worst([unread, whole])["chosen"] == whole["steps"]
    solution = {"problem": "p", "steps": unread["steps"]}
    [repaired] = pprmctl.repair([solution], model=Scripted("z"), reward_model=Fixed(Rating([0.9, None])), attempts=1)
    assert (repaired["steps"], repaired["repairs"]) == (["y"], 1)


def test_self_play_takes_any_comparer():
    class Shorter(pprmctl.Comparer):
        def compare(self, pairs):
            return [float(len(first["steps"]) < len(second["steps"])) for first, second in pairs]

    solutions = [{"problem_id": 1, "steps": ["s"] * size, "finish": "stop"} for size in (2, 1, 3)]
    pair = best_and_worst(solutions, comparer=Shorter())
    assert (len(pair["chosen"]), len(pair["rejected"])) == (1, 3)
    assert (pair["chosen_value"], pair["rejected_value"]) == (2.5 / 3, 0.5 / 3)


SERVER = {"base_url": "http://localhost:1"}


@pytest.mark.parametrize(
    ("settings", "refused"),
    [
        ({"route": "chat"}, "route"),
        ({"timeout": 5}, "timeout"),
        ({"backend": "transformers", "vllm_args": "{}"}, "vllm_args"),
        ({**SERVER, "device": "cpu"}, "device"),
        ({**SERVER, "batch_tokens": 64}, "batch_tokens"),
        ({"pack": False, "pack_tokens": 64}, "pack_tokens"),
        ({"weights": "weights.json"}, "weights"),
        ({"critiques": 2}, "critiques"),
        ({"model": "thinkprm:critic", "run_code": False}, "run_code"),
        ({"model": "verify", "windows": True}, "windows"),
        ({"format": "qwen", "implicit_beta": 0.001}, "implicit_beta"),
        ({"separator": "--"}, "separator"),
        ({"reference_model": "another"}, "reference_model"),
    ],
)
def test_a_setting_that_the_rater_cannot_use_is_refused(prm, settings, refused):
    with pytest.raises(pprmctl.UsageError, match=f"`{refused}=.* has no effect"):
        from_keywords(RaterSettings, {"model": prm, **settings})


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "http://localhost:1", "timeout": 5},
        {**SERVER, "combine_with": "another", "device": "cpu"},
        {"combine_with": "genprm:critic", "critiques": 2, "run_code": False},
        {"model": "verify", "combine_with": "another", "windows": True},
    ],
)
def test_a_setting_that_any_of_the_raters_uses_is_taken(prm, settings):
    in_use = settings_in_use(from_keywords(RaterSettings, {"model": prm, **settings}))
    assert settings.keys() <= {option.name for option, _ in in_use}


def test_a_named_rater_can_be_entered_again_and_one_that_was_passed_stays_open(prm):
    solution = {"problem": "1+2", "steps": ["1+2=3"]}
    with pprmctl.RewardModel(prm, device="cpu") as loaded:
        keywords = {"model": loaded, "combine_with": prm, "device": "cpu"}
        both = named_rater(from_keywords(RaterSettings, keywords))
        for _ in range(2):
            with both as rater:
                assert rater.rate([solution])[0].values == loaded.rate([solution])[0].values
        with pytest.raises(pprmctl.UsageError, match="has been closed"):
            both.rate([solution])


@pytest.mark.slow
def test_replicas_of_a_reward_model_combine_with_a_loaded_one(prm):
    solutions = [{"problem": f"1+{term}", "steps": [f"1+{term}=3"]} for term in (2, 3)]
    with pprmctl.RewardModel(prm, device="cpu") as loaded:
        scored = list(pprmctl.score(solutions, model=prm, device="cpu,cpu", combine_with=loaded))
    assert len(scored) == 2
    for record in scored:
        assert record["step_scores"] == pytest.approx(record["step_scores_2"], abs=1e-3)
