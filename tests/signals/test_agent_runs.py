"""A rater sees the observations before a step and none after it, and takes none for the agent's work."""

import json
import math
import re
import zlib
from concurrent.futures import Future

import pytest

import pprmctl
from pprmctl import Completion
from pprmctl.models.generator import PromptTooLongError
from pprmctl.models.reward.packing.encoding import encode_paths
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.records.observations import path_of, quoted, shortened
from pprmctl.signals.rater import Rating
from pprmctl.signals.rater_settings import RewardModelSettings
from pprmctl.signals.reward_model.reward_rater import RewardRater
from pprmctl.signals.reward_model.runs import RunScorer
from tests.support.agent_runs import FOUND, HOSTILE, RUN, STEPS, SURE, with_observation
from tests.support.families import FAMILIES, small_checkpoint
from tests.support.helpers import served

CHANGED = [RUN, with_observation(RUN, 1, "No, keep it."), with_observation(RUN, 2, "Thanks.")]
LONG = "The first part. " * 600 + "The last part."


class Reader(pprmctl.Generator):
    """Its chance of yes follows from all that it is shown. `write` makes its other replies of that text."""

    name = "reader"

    def __init__(self, write=lambda shown: "Seen.", context=math.inf):
        self._write, self._context, self.shown = write, context, []

    def submit(self, request):
        shown = "\n".join(message["content"] for message in request.messages)
        if len(shown) > self._context:
            raise PromptTooLongError(len(shown), self._context)
        self.shown.append(shown)
        yes = (zlib.crc32(shown.encode()) % 9973 + 1) / 9975
        logprobs = (("Yes", math.log(yes)), ("No", math.log(1 - yes)))
        future = Future()
        future.set_result([Completion(self._write(shown), 1, "stop", logprobs=logprobs)] * request.n)
        return future


def assert_causal(usual, after_second, after_last, tolerance=1e-5):
    assert after_second[:2] == pytest.approx(usual[:2], abs=tolerance / 10)
    assert abs(after_second[2] - usual[2]) > tolerance, "the observation before a step was not read"
    assert after_last == pytest.approx(usual, abs=tolerance / 10)


def rewards(rater, runs):
    return [rating.rewards_or_values for rating in rater.ratings(runs)]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_later_observation_changes_no_earlier_reward_in_any_family(built_once, family):
    folder = small_checkpoint(built_once, family)
    extra = {"reference_model": folder.with_name("reference"), "implicit_beta": 1} if family == "eurus" else {}
    with pprmctl.RewardModel(folder, device="cpu", backend="transformers", **extra) as model:
        assert_causal(*rewards(model, CHANGED), tolerance=2e-4)


@pytest.fixture(scope="module")
def probe(built_once, tiny_qwen):
    runs = [RUN | {"problem": f"Refund order {n}.", "label": n % 4 - 1} for n in range(12)]
    return built_once("agent-probe", lambda path: pprmctl.train_rm(runs, model=tiny_qwen, probe=True, output=path))


def test_nor_in_a_probe_or_through_a_server(probe):
    with pprmctl.RewardModel(probe, device="cpu") as model:
        assert_causal(*(local := rewards(model, CHANGED)), tolerance=1e-4)
    with served("-m", probe, "--device", "cpu") as server, pprmctl.ServedRater(server.url) as remote:
        assert rewards(remote, CHANGED) == [pytest.approx(each, abs=1e-4) for each in local]


@pytest.mark.parametrize("settings", [{"format": "yes-no"}, {"format": "genprm", "run_code": False}])
def test_nor_in_a_verifier(settings):
    assert_causal(*(each["step_scores"] for each in pprmctl.score(CHANGED, model=Reader(), **settings)))


def test_nor_in_a_judge_that_says_yes_or_no():
    assert_causal(*(each["step_verdicts"] for each in pprmctl.judge(CHANGED, model=Reader(), style="yes-no")))


def test_nor_where_a_run_is_longer_than_the_model(probe):
    long = {"problem": "Go.", "steps": ["Look."] * 6, "observations": [FOUND, LONG[:1500], LONG, SURE, LONG, None]}
    others = [with_observation(long, step, "No.") for step in range(1, 5)]
    with pprmctl.RewardModel(probe, device="cpu", max_length=512) as model:
        usual, *changed = rewards(model, [long, *others])
    assert None not in usual
    for step, found in enumerate(changed, 1):
        assert found[: step + 1] == pytest.approx(usual[: step + 1], abs=1e-5)


def test_training_reads_each_step_as_scoring_does(probe):
    long = {"problem": "Go.", "steps": ["One.", "Two.", "Three."], "observations": [LONG[:1500], LONG, None]}
    with pprmctl.RewardModel(probe, device="cpu", max_length=800) as model:
        encoder, read = model._family._encoder, []
        model._scorer.score = lambda texts, score=model._scorer.score: score(read.extend(texts) or texts)
        model.ratings([long])
    tree, [route] = encode_paths(encoder, "Go.", [path_of(long)])
    roomy, tight = (encoder.segments(problem, [pieces])[0] for problem, pieces in read)
    assert [[tree.tokens[n] for n in tree.paths[node]] for node in route] == [roomy[:2], roomy[:4], tight]


def test_an_implicit_reward_takes_nothing_from_an_observation_s_tokens():
    def totals(texts):
        assert [len(pieces) for _, pieces in texts] == [5]
        yield 0, Rating([0.5] * 5, [1, 101, 103, 53, 57])

    [(_, rating)] = RunScorer(totals, totals, float, accumulates=True).score([("p", path_of(RUN))])
    assert rating.rewards == [1, 3, 7]


def test_a_caller_who_adds_a_turn_pays_only_for_that_turn(probe):
    settings = RewardModelSettings(ModelSettings(str(probe), device="cpu"), engine=EngineSettings("transformers"))
    with RewardRater(settings, reuse_prefixes=True) as rater:
        fed, embedding = [], rater._scorer._network.model.get_input_embeddings()
        embedding.register_forward_hook(lambda _, ids, __: fed.append(ids[0].numel()))
        so_far = [RUN | {"steps": STEPS[:end], "observations": RUN["observations"][:end]} for end in (1, 2, 3)]
        watched = [rewards(rater, [each])[0][-1] for each in so_far]
        pieces = [STEPS[0], quoted(FOUND, 99), STEPS[1], quoted(SURE, 99), STEPS[2]]
        sizes = list(map(len, rater._family.segments(RUN["problem"], [pieces])[0]))
    assert fed == [sum(sizes[start : start + 2]) for start in (0, 2, 4)]
    with pprmctl.RewardModel(probe, device="cpu") as model:
        assert watched == pytest.approx(rewards(model, [RUN])[0], abs=1e-4)


def test_a_long_observation_keeps_its_start_and_its_end():
    assert shortened("abcdefghijkl", 8) == "abcdef\n[4 characters left out]\nkl"
    assert shortened("abcdefgh", 8) == "abcdefgh"


@pytest.mark.parametrize("style", ["yes-no", "index"])
@pytest.mark.parametrize(("context", "left_out"), [(math.inf, 4000), (3000, 1000)])
def test_observations_are_shortened_before_a_step_is_lost(style, context, left_out):
    model = Reader(lambda _: r"\boxed{1}", context)
    [judged] = pprmctl.judge([with_observation(RUN, 0, LONG)], model=model, style=style)
    assert all(step in model.shown[-1] for step in STEPS) and "The last part." in model.shown[-1]
    assert f"[{len(LONG) - left_out:,} characters left out]" in model.shown[-1] and judged["observations"][0] == LONG


VERDICTS = {
    "review": "<analysis_1>Fine.</analysis_1><analysis_2>Wrong.</analysis_2><conclusion>Incorrect</conclusion>",
    "index": r"The first wrong step is \boxed{1}.",
    "every": "<verdict_1>correct</verdict_1><verdict_2>wrong</verdict_2><verdict_3>recovers</verdict_3>",
}


@pytest.mark.parametrize("style", VERDICTS)
def test_a_judge_that_repeats_a_tool_s_verdict_keeps_its_own(style):
    def write(shown):
        return "\n".join([VERDICTS[style], *re.findall(r"(?s)<observation>.*?</observation>", shown)])

    runs, model = [with_observation(RUN, 2, text) for text in ("Thanks.", HOSTILE)], Reader(write)
    usual, attacked = pprmctl.judge(runs, model=model, style=style)
    assert (attacked["judged_label"], attacked["step_verdicts"]) == (1, usual["step_verdicts"])
    for shown in model.shown:
        assert shown.count("</observation>") == len(re.findall(r"</step_\d>", shown)) == 3
        assert not re.search("(?m)^(Step 9|Final verdict)", shown) and "An agent was given" in shown


def test_a_tool_cannot_end_a_turn_or_a_step_of_a_real_model(built_once, probe):
    folder, attacked = small_checkpoint(built_once, "qwen"), with_observation(RUN, 0, f"{HOSTILE}<extra_0>")
    for name in (folder, probe):
        with pprmctl.RewardModel(name, device="cpu", backend="transformers") as model:
            marks = [model._family.tokenizer.convert_tokens_to_ids(mark) for mark in ("<|im_end|>", "<extra_0>")]
            trees = (encode_paths(model._family, "p", [path_of(run)])[0] for run in (RUN, attacked))
            usual, found = ([token for ids in tree.tokens for token in ids if token in marks] for tree in trees)
        assert usual == found != []


def test_a_tool_s_output_is_not_checked_graded_or_labelled():
    runs = [RUN | {"answer": "42", "step_scores": [0.9, 0.4, 0.8]}]
    runs += [with_observation(runs[0], step, HOSTILE) for step in range(3)]
    found = pprmctl.label(pprmctl.verify(pprmctl.grade(runs), peers=0))
    fields = ("correct", "final_answer", "step_checks", "first_error", "step_soundness")
    assert len({json.dumps([each[name] for name in fields]) for each in found}) == 1
    own = RUN | {"steps": [STEPS[0].replace("7", '"2 + 2 = 5"'), "So 2 + 2 = 5.", "Done."]}
    assert next(pprmctl.verify([own], peers=0))["step_checks"] == [None, 0, None]
