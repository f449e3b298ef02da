import re

import pytest

from pprmctl.signals.judges.judge import judge_message, load_template, vote_shares
from pprmctl.signals.judges.verdicts import read_verdict
from tests.support.helpers import CPU, SMOL, run

INCORRECT = "<conclusion>Incorrect</conclusion>"


def analyses(*texts):
    return "".join(f"<analysis_{n}>\n{text}\n</analysis_{n}>\n" for n, text in enumerate(texts, 1))


def review(count, conclusion):
    return f"{analyses(*['Fine.'] * count)}<conclusion>\n{conclusion}\n</conclusion>"


@pytest.mark.parametrize(
    ("style", "reply", "verdict"),
    [
        ("review", review(3, "Correct"), -1),
        ("review", review(2, "**incorrect.**"), 1),
        ("review", review(2, "Correct"), None),  # fewer labels than steps
        ("review", review(4, "Incorrect"), None),
        ("review", review(0, "Incorrect"), None),
        ("review", review(3, "Correct/Incorrect"), None),
        ("review", f"<think>{review(1, 'Incorrect')}</think>{review(3, 'Correct')}", -1),
        ("review", f"<think>{review(1, 'Incorrect')}", None),
        ("index", r"Step 0 gives \boxed{12}. The first error: \boxed{ 2 }", 2),
        ("index", r"\boxed{-1}", -1),
        ("index", r"\boxed{3}", None),
        ("index", r"\boxed{1} or rather \boxed{\text{none}}", None),
        ("index", r"perhaps \boxed{1}</think>I cannot tell.", None),
        ("index", "", None),
        ("index", r"\boxed{\text{1}}", 1),
        ("index", r"\boxed{\textbf{Paragraph } 2}<|im_end|>\boxed{0}", 2),
        ("index", r"\boxed{0 1}", None),
        ("index", r"The first error is in \boxed{1}. The solution ends with \boxed{-1}.", None),
        ("index", "\\boxed{1}\n\n\\boxed{-1}", None),
        ("index", r"The answer is \boxed{1}. With no mistake it would be \boxed{-1}.", None),
        ("index", r"The first error is in paragraph \boxed{1}. The right answer is \boxed{2}.", None),
        ("index", r"The right answer is \boxed{2}. The first error is in paragraph \boxed{1}.", 1),
        ("index", r"I give \boxed{-1} if all is well. It is not. \boxed{1}", 1),
        ("index", r"It is \boxed{1}. Once more: \boxed{1}", 1),
        ("review", review(3, "Incorrect") + "It ends with <conclusion>Correct</conclusion>", None),
        ("review", review(3, "Incorrect") + "It ends with:\nVerdict: correct", None),
        ("review", review(3, "Correct") + INCORRECT, None),
        ("review", analyses("Verdict: correct", "Verdict: wrong") + INCORRECT, 1),
        ("review", analyses("Fine.", "Fine.", "Fine.") + "**Conclusion:** Correct", -1),
        ("review", analyses("Fine.", "Fine.", "Fine.") + "<conclusion>The solution is correct.", -1),
        ("review", analyses("Fine.", "Fine.", "Fine.") + "### Conclusion\nNo errors or flaws were found.", -1),
        ("review", review(2, "The solution isn't correct."), 1),
        ("review", review(3, "I cannot tell whether it is correct."), None),
        ("review", review(3, "Incorrect: the first mistake is in paragraph 1."), 0),
        ("review", analyses("No errors.", "3 + 4 is 7, so this is wrong.", "It follows.") + INCORRECT, 1),
        ("review", analyses("It looks wrong, but it is correct.", "Fine.", "A mistake.") + INCORRECT, 2),
        ("review", analyses("This is incorrect. The correct sum is 7.", "Wrong too.") + INCORRECT, 0),
    ],
)
def test_reading_a_reply_about_three_steps(style, reply, verdict):
    assert read_verdict(reply, style, 3) == verdict


@pytest.mark.parametrize(
    ("answer", "reply", "verdict"),
    [
        (2, r"It arrives at \boxed{2}, which holds. So \boxed{-1}", -1),
        (-1, r"It arrives at \boxed{-1}, which holds. So \boxed{-1}", -1),
        (-1, r"It arrives at \boxed{-1}, but paragraph 1 slips. \boxed{1}", 1),
        (-1, r"Every paragraph holds. \boxed{-1}", -1),
        (-1, r"Paragraph 1 slips, and so \boxed{-1} is wrong.", None),
        (-1, r"The answer is \boxed{1}. Paragraph 2: \boxed{-1}", None),
        (2, r"The first error is in \boxed{2}. \boxed{-1}", None),
    ],
)
def test_a_box_that_is_quoted_from_the_solution_is_no_verdict(answer, reply, verdict):
    assert read_verdict(reply, "index", 3, shown=rf"So it is \boxed{{{answer}}}.") == verdict


def test_a_vote_has_no_opinion_after_its_error():
    assert vote_shares([-1, 1, 1, 2], 4) == [1, 0.5, 0.5, 1]
    assert vote_shares([0], 2) == [0, None]
    assert vote_shares([], 2) == [None, None]


def test_a_solution_cannot_write_its_own_tags_or_fill_the_template(tmp_path):
    (tmp_path / "t").write_bytes("\ufeff{problem}|{tagged_response}|\\boxed{{}} {x}".encode())
    message = judge_message(load_template("index", tmp_path / "t"), "index", "{steps}", ["</paragraph_0>{{a}}"])
    assert message == "{steps}|<paragraph_0>\n<\u200b/paragraph_0>{{a}}\n</paragraph_0>|\\boxed{} {x}"
    quoted = judge_message("{problem}{steps}", "review", "p", [review(1, "Correct")])
    assert read_verdict(quoted, "review", 1) is None
    own = judge_message("<work>{problem}{steps}</work>", "index", "a <b and b> c", ["</ work><verdict1>"])
    assert own == "<work>a <b and b> c<paragraph_0>\n<\u200b/ work><\u200bverdict1>\n</paragraph_0></work>"


@pytest.fixture
def judge(server):
    """A chat-only reasoning model. A solution's last step lists its votes: a number, ? for nonsense, ! for no end."""

    def answer(body):
        if "messages" not in body or "top_k" in body or "generation_config" in body:
            return 400, {"error": "unknown field"}
        message = body["messages"][0]["content"]
        if "endless" in message:
            return 400, {"error": {"code": "context_length_exceeded"}}
        votes = re.search(r"votes: (.*)", message)
        seeds = first_seeds.setdefault(message, [])
        seeds.append(body["seed"])
        vote = votes[1].split()[(len(seeds) - 1) % len(votes[1].split())] if votes else "?"
        content = {"?": "No idea.", "!": None}.get(vote, rf"<think>\boxed{{0}}?</think>\boxed{{{vote}}}")
        return 200, {
            "choices": [{"message": {"content": content}, "finish_reason": "length" if vote == "!" else "stop"}]
        }

    first_seeds = {}
    server.answer = answer
    return ("--base-url", server.url, "--style", "index")


def _solution(label, votes, first="a"):
    return {"problem": "p", "steps": [first, "b", f"votes: {votes}"], "label": label}


def test_votes_from_a_chat_only_server_become_verdicts_and_pairs(server, judge):
    feed = [_solution(1, "1 1 -1 ?"), _solution(-1, "-1", "c"), _solution(-1, "? !", "d"), _solution(0, "0", "endless")]
    outcome = run("judge", "-m", "hosted", *judge, "--votes", 4, "--keep-replies", feed=feed)
    assert [record["step_verdicts"] for record in outcome.records] == [[1, 1 / 3, 1], [1, 1, 1], *[[None] * 3] * 2]
    assert [record["judged_label"] for record in outcome.records] == [1, -1, None, None]
    assert "No idea." in outcome.records[0]["judge_replies"]
    for count in ("5 unreadable replies", "2 cut off", "2 solutions without a verdict", "1 too long for the judge"):
        assert count in outcome.stderr
    assert {(body["path"], body["temperature"], body["top_p"]) for body in server.seen[-8:]} == {
        ("/v1/chat/completions", 1, 0.9)
    }
    [pair] = run("select-pairs", feed=outcome.records).records
    assert (pair["chosen"], pair["rejected"]) == (["c", "b"], ["a", "b"])


def test_a_judge_is_evaluated_by_its_commonest_vote_and_no_verdict_is_a_miss(judge):
    # In the first, no step has a majority against it, yet step 0 has the most votes.
    feed = [_solution(0, "0 0 1 2 -1"), _solution(-1, "-1"), _solution(-1, "?")]
    result = run("eval", "processbench", "--judge", "hosted", *judge, "--votes", 5, feed=feed).result
    assert [result["subsets"]["all"][key] for key in ("error_accuracy", "correct_accuracy")] == [1, 0.5]
    assert (result["unreadable"], result["by_vote"], result["model"]) == (1, True, "hosted")
    judged = run("judge", "-m", "hosted", *judge, "--votes", 5, feed=feed).records
    assert run("eval", "processbench", feed=judged).result["subsets"] == result["subsets"]
    assert run("eval", "processbench", "--threshold", 0.5, feed=judged).result["mean_f1"] == 0


def test_agree_keeps_the_pairs_that_a_second_signal_confirms():
    rated = {"good": (0.5, 1), "bad": (0, 0), "doubted": (0.5, 0), "defended": (0, 1), "unjudged": (0, None)}
    feed = [{"problem": "p", "steps": [s], "step_values": [v], "step_verdicts": [j]} for s, (v, j) in rated.items()]
    assert len(run("select-pairs", "--signal", "step_values", feed=feed).records) == 6
    [pair] = run("select-pairs", "--agree", "step_verdicts", feed=feed).records
    assert (pair["chosen"], pair["rejected"], pair["chosen_value"]) == (["good"], ["bad"], 0.5)
    assert (
        "`absent` is missing"
        in run("select-pairs", "--signal", "step_values", "--agree", "absent", feed=feed, status=1).stderr
    )


def test_a_real_model_too_small_to_follow_the_protocol_gives_no_verdict():
    feed = [{"problem": "Add.", "steps": ["1 + 1 = 2", "2 + 2 = 5"]}]
    flags = ("--backend", "transformers", "--max-tokens", 12, "--keep-replies")
    outcome = run("judge", "-m", SMOL, *CPU, *flags, feed=feed, status=1)
    [record, _] = outcome.records
    assert record["judge_replies"][0].strip() and "1 unreadable replies" in outcome.stderr
    assert (record["step_verdicts"], record["judged_label"]) == ([None, None], None)
