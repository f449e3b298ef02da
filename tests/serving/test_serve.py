"""`pprmctl serve`, its client, and the reward functions for other trainers."""

import importlib.util
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import pprmctl
from pprmctl import reward_client
from pprmctl.errors import RecordError
from pprmctl.serving.solution_rewards import completion_in, problem_in
from tests.support.helpers import CPU, read_jsonl, run, served, wait_until

GATED = """
import pathlib, time
import pprmctl
from pprmctl.errors import RecordError

class Gated(pprmctl.Rater):
    threshold = 0.25

    def rate(self, solutions):
        folder = pathlib.Path(__file__).parent
        with (folder / "batches").open("a") as file:
            print(len(solutions), file=file)
        while (folder / "closed").exists():
            time.sleep(0.01)
        if any("poison" in s["steps"] for s in solutions):
            raise RecordError("field `steps` is poisoned")
        return [pprmctl.Rating([len(step) / 100 for step in s["steps"]]) for s in solutions]
"""
ONE = {"problem": "1+2+3", "steps": ["1+2=3", "3+3=6"]}
PROMPT = "<|im_start|>system\nThink.<|im_end|>\n<|im_start|>user\n1+2+3<|im_end|>\n<|im_start|>assistant\n"


def post(server, records, **options):
    return httpx.post(f"{server.url}/score", json={"records": records}, timeout=300, **options)


def queued(server):
    return httpx.get(f"{server.url}/health").json()["queued"]


@pytest.fixture(scope="module")
def real(prm):
    with served("-m", prm, *CPU, "--max-records", 50, "--max-request-mb", 0.1) as server:
        yield server


@pytest.fixture
def gated(tmp_path):
    (tmp_path / "gated.py").write_text(GATED)
    return f"{tmp_path}/gated.py:Gated"


@pytest.fixture(scope="module")
def scored(prm, tree):
    return list(pprmctl.score(read_jsonl(tree)[:160], model=prm, device="cpu"))


def test_sixteen_callers_get_the_scores_that_score_gives(real, scored):
    with ThreadPoolExecutor(16) as callers, httpx.Client(base_url=real.url, timeout=300) as client:
        asked = ({"records": [{name: each[name] for name in ("id", "problem", "steps")}]} for each in scored)
        replies = list(callers.map(lambda body: client.post("/score", json=body).json()["records"][0], asked))
    for record, expected in zip(replies, scored, strict=True):
        assert (record["id"], record["sources"]["step_scores"]) == (expected["id"], expected["sources"]["step_scores"])
        assert record["step_scores"] == pytest.approx(expected["step_scores"], abs=1e-4)


def test_our_own_commands_take_the_url_and_keep_within_the_limits(real, scored, tree):
    records = run("score", "-m", real.url, feed=read_jsonl(tree)[:160]).records
    for record, expected in zip(records, scored, strict=True):
        assert record["step_rewards"] == pytest.approx(expected["step_rewards"], abs=1e-3)
        assert (record.keys(), record["sources"]) == (expected.keys(), expected["sources"])
    assert any(record.get("step_scores_fitted") for record in records)
    done = run("score", "-m", real.url, "--on-error", "skip", feed=[{**ONE, "problem": "1" * 200_000}, ONE])
    assert (len(done.records), "1 skipped as bad" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("path", "body", "status", "said"),
    [
        ("/score", b"{", 400, "not JSON"),
        ("/score", b"\xff", 400, "not JSON"),
        ("/score", [ONE], 422, "`records`"),
        ("/score", {"records": [ONE, 3]}, 422, "`records`[1]"),
        ("/score", {"records": [{"problem": "?"}]}, 422, "`records`[0]: field `steps`"),
        ("/score", {"records": [{"steps": ["a"]}]}, 422, "field `problem`"),
        ("/score", {"records": [{**ONE, "steps": ["a", 2]}]}, 422, "field `steps`[1]"),
        ("/score", {"records": [{**ONE, "problem": 3}]}, 422, "field `problem`"),
        ("/score", {"records": [ONE] * 51}, 413, "`records`"),
        ("/score", {"records": [{**ONE, "problem": "1" * 200_000}]}, 413, "bytes"),
        ("/get_reward", {"query": "text", "prompts": ["?"]}, 422, "`query`"),
        ("/get_reward", {"query": ["a", "b"], "prompts": ["a"]}, 422, "`prompts`"),
        ("/get_reward", {"query": ["a"], "prompts": ["a"], "labels": 3}, 422, "`labels`"),
    ],
)
def test_bad_input_gets_a_4xx_that_names_the_field(real, path, body, status, said):
    reply = httpx.post(real.url + path, **{"content" if isinstance(body, bytes) else "json": body})
    assert (reply.status_code, said in reply.json()["detail"]) == (status, True)


def test_callers_share_batches_a_full_queue_refuses_and_sigterm_finishes_the_rest(gated, tmp_path):
    (tmp_path / "closed").touch()
    with served("-m", gated, "--max-queue", 5) as server, ThreadPoolExecutor(5) as callers:
        sent = [callers.submit(post, server, [ONE])]
        wait_until((tmp_path / "batches").exists)
        sent += [callers.submit(post, server, [record]) for record in (ONE, ONE, ONE, {**ONE, "steps": ["poison"]})]
        wait_until(lambda: queued(server) == 5)
        refused = post(server, [ONE])
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        server.send_signal(signal.SIGTERM)
        with pytest.raises(httpx.TransportError):
            wait_until(lambda: queued(server) < 0)
        (tmp_path / "closed").unlink()
        assert [each.result().status_code for each in sent] == [200, 200, 200, 200, 422]
        assert server.wait(60) == 0
    assert (tmp_path / "batches").read_text().split()[:2] == ["1", "4"]


def test_the_key_is_needed_and_no_other_key_is_sent(gated, monkeypatch, server):
    with served("-m", gated, env={**os.environ, "PPRMCTL_API_KEY": "secret-key"}) as keyed:
        headers = ({}, {"Authorization": "Bearer other"}, {"Authorization": "Bearer secret-key"})
        assert [post(keyed, [ONE], headers=each).status_code for each in headers] == [401, 401, 200]
        assert httpx.get(f"{keyed.url}/health").json() == {"status": "ok"}
        monkeypatch.setenv("OPENAI_API_KEY", "secret-key")
        with pytest.raises(pprmctl.PprmctlError, match="set PPRMCTL_API_KEY"):
            pprmctl.ServedRater(keyed.url)
        monkeypatch.setenv("PPRMCTL_API_KEY", "secret-key")
        [record] = pprmctl.score([ONE], model=keyed.url)
        assert (record["step_scores"], record["step_scores_threshold"]) == ([0.05, 0.05], 0.25)
    assert "is no `pprmctl serve`" in run("score", "-m", server.url, feed=[ONE], status=1).stderr


def test_a_port_in_use_is_refused(real):
    assert "cannot listen" in run("serve", "-m", "verify", "--port", real.url.rpartition(":")[2], status=1).stderr


@pytest.mark.parametrize(
    "prompt",
    [
        PROMPT,
        "1+2+3",
        [{"role": "system", "content": "Think."}, {"role": "user", "content": "1+2+3"}],
        "<|start_header_id|>user<|end_header_id|>\n\n1+2+3<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
        "<bos><start_of_turn>user\n1+2+3<end_of_turn>\n<start_of_turn>model\n",
        "<｜begin▁of▁sentence｜><｜User｜>1+2+3<｜Assistant｜><think>\n",
        "<s>[INST] 1+2+3 [/INST]",
    ],
)
def test_the_problem_is_found_in_a_prompt(prompt):
    assert problem_in(prompt) == "1+2+3"


def test_a_response_is_found_in_a_query_that_spells_its_prompt_otherwise():
    assert completion_in(PROMPT.replace("Think.", "Think .") + "It is 6.", PROMPT).strip() == "It is 6."


def loaded_by_path():
    spec = importlib.util.spec_from_file_location("custom_module", pprmctl.rewards.__file__)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.mark.parametrize("where", ["local", "served"])
def test_verl_and_openrlhf_get_the_lowest_step_score_and_the_outcome_from_threads(
    real, prm, scored, where, monkeypatch
):
    monkeypatch.setenv("PPRMCTL_REWARD_MODEL", model := str(prm) if where == "local" else real.url)
    module = loaded_by_path()

    def rewards(record):
        text, prompt = "\n\n".join(record["steps"]), PROMPT.replace("1+2+3", record["problem"])
        query = f"{prompt}{text}<|im_end|><|endoftext|>"
        for_verl = module.compute_score(
            data_source="lab",
            solution_str=text,
            ground_truth=record["answer"],
            extra_info={"question": record["problem"], "index": 0},
            model=model,
        )
        by_file = module.reward_func([query], [prompt], [record["answer"]])["rewards"].tolist()
        body = {"query": [query], "prompts": [prompt], "labels": [record["answer"]]}
        return [
            for_verl["score"],
            *by_file,
            *httpx.post(f"{real.url}/get_reward", json=body, timeout=300).json()["rewards"],
        ]

    with ThreadPoolExecutor(8) as threads:
        for record, found in zip(scored[:24], threads.map(rewards, scored[:24]), strict=True):
            expected = min(record["step_scores"]) + 2 * record["correct"] if "boxed" in record["steps"][-1] else 0
            assert found == pytest.approx(3 * [expected], abs=1e-4)
    with pytest.raises(RecordError, match="extra_info"):
        module.compute_score("lab", "6", "6", {"index": 0})


AS_TRAINERS_CALL = f"""
import importlib.util, json
assert importlib.util.find_spec("pprmctl") is importlib.util.find_spec("httpx") is None
spec = importlib.util.spec_from_file_location("custom_module", "reward_client.py")
spec.loader.exec_module(client := importlib.util.module_from_spec(spec))
reply, prompt = "It is 6.", {PROMPT!r}
verl = client.compute_score(data_source="lab", solution_str=reply, ground_truth="6", extra_info={{"question": "1+2+3"}})
print(json.dumps([verl["score"], *client.reward_func([prompt + reply + "<|im_end|>"], [prompt], ["7"])["rewards"]]))
"""


def test_the_client_works_in_a_python_without_our_packages(gated, tmp_path):
    shutil.copy(reward_client.__file__, tmp_path)
    with served("-m", gated, "--outcome-weight", 2, "--api-key", "sesame") as server:
        env = {"PPRMCTL_REWARD_MODEL": server.url, "PPRMCTL_API_KEY": "sesame"}
        printed = subprocess.check_output([sys.executable, "-I", "-S", "-c", AS_TRAINERS_CALL], cwd=tmp_path, env=env)
        assert json.loads(printed) == pytest.approx([2.08, 0.08])
        with pytest.raises(RuntimeError, match=r"status 401.*API key"):
            reward_client.compute_score("lab", "6", "6", {"question": "1+2+3"}, model=server.url)
        with pytest.raises(ValueError, match="`aggregate` is the server's"):
            reward_client.compute_score("lab", "6", "6", {"question": "1+2+3"}, model=server.url, aggregate="mean")


def test_a_right_answer_adds_its_weight_even_where_it_needs_algebra_in_a_thread(gated):
    completions = [[{"role": "assistant", "content": text}] for text in (r"\boxed{(x+1)^2}", r"\boxed{x^2}", "")]
    function = pickle.loads(pickle.dumps(pprmctl.rewards.RewardFunction(gated, outcome_weight=2)))
    with function, ThreadPoolExecutor(1) as thread:
        call = thread.submit(function, prompts=["Square."] * 3, completions=completions, answer=["x^2+2x+1"] * 3)
        assert call.result() == pytest.approx([2.15, 0.11, 0])
        with pytest.raises(RecordError, match="gold answer"):
            function(prompts=["Square."], completions=["1"])


def test_a_real_grpo_trainer_takes_updates(policy, prm, problems, tmp_path):
    import torch
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    rows = [
        {"prompt": [{"role": "user", "content": r["problem"]}], "answer": r["answer"]} for r in read_jsonl(problems)
    ]
    sizes = {"per_device_train_batch_size": 16, "num_generations": 8, "max_completion_length": 48, "max_steps": 2}
    plain = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no", "logging_steps": 1}
    with pprmctl.rewards.RewardFunction(prm, device="cpu") as reward:
        arguments = GRPOConfig(str(tmp_path), learning_rate=1e-4, **sizes, **plain)
        trainer = GRPOTrainer(str(policy), reward_funcs=[reward], args=arguments, train_dataset=Dataset.from_list(rows))
        before = [weight.detach().clone() for weight in trainer.model.parameters()]
        trainer.train()
    logged = trainer.state.log_history[:2]
    assert all(0 < row["rewards/process_reward/mean"] < 3 and row["grad_norm"] > 0 for row in logged)
    assert not all(map(torch.equal, before, trainer.model.parameters()))
