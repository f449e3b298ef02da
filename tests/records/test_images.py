"""Problems with images: where they may come from, and that they reach each kind of model or are accounted for."""

import base64
import json
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

import pprmctl
from pprmctl.models.image_prompts import without_images
from pprmctl.records.images import image_bytes
from pprmctl.tasks.chosen import chosen_task, conversation
from pprmctl.tasks.settings import TaskSettings
from tests.support import hub
from tests.support.helpers import CPU, SMOL, data_file, run, write_jsonl
from tests.support.servers import RoomyHandler, serving
from tests.support.stand_ins import SMOL_VLM, data_url, png, save_tiny_vision_model

RED, BLUE = data_url("red"), data_url("blue")
PROBLEM = {"id": "p", "problem": "Which colour?", "answer": "1"}
# A dry run reads the problems as `sample` does, and asks no server.
UNASKED = {"model": "served", "base_url": "http://127.0.0.1:9", "route": "chat"}
SERVED = ("-m", "served", "--base-url", UNASKED["base_url"], "--route", "chat")


@pytest.fixture(scope="module")
def vision_model(built_once):
    return built_once("tiny-vision", save_tiny_vision_model)


def test_an_image_may_be_a_file_a_data_url_base64_a_column_a_chat_s_part_or_pillow_s(tmp_path):
    from PIL import Image

    (tmp_path / "images").mkdir()
    for name in ("a.png", "images/b.png"):
        (tmp_path / name).write_bytes(png())
    turn = {
        "role": "user",
        "content": [{"type": "image_url", "image_url": {"url": "a.png"}}, {"type": "text", "text": "q"}],
    }
    rows = [{**PROBLEM, **own} for own in ({"image": "a.png"}, {"images": ["b.png", RED]}, {"images": "['a.png']"})]
    found = list(pprmctl.data(write_jsonl(tmp_path / "problems.jsonl", [*rows, {"messages": [turn]}])))
    assert [each["images"] for each in found] == [[RED], [RED, RED], [RED], [RED]]
    assert (found[0]["image"], found[1]["image_names"][0], found[3]["problem"]) == ("a.png", "b.png", "q")
    (tmp_path / "table.parquet").write_bytes(hub.parquet([{**PROBLEM, "figure": {"bytes": png(), "path": "x.png"}}]))
    for source in (tmp_path / "table.parquet", [{**PROBLEM, "image": Image.open(tmp_path / "a.png")}]):
        assert next(pprmctl.data(source))["images"] == [RED]
    bare = {**PROBLEM, "image": base64.b64encode(png()).decode()}
    assert (
        conversation(chosen_task(TaskSettings()), next(pprmctl.data([bare])), "")[0]["content"][0]["image_url"]["url"]
        == RED
    )


def test_a_record_cannot_name_a_file_outside_its_folder_unless_that_is_allowed(tmp_path):
    (folder := tmp_path / "data").mkdir()
    (outside := tmp_path / "private.png").write_bytes(png())
    (folder / "link.png").symlink_to(outside)
    (folder / "text.png").write_text("no image")
    names = ["../private.png", str(outside), f"file://{outside}", "link.png"]
    problems = write_jsonl(folder / "problems.jsonl", [{**PROBLEM, "image": name} for name in names])
    done = run("data", problems)
    assert done.records == [{**each, "image": name} for each, name in zip([PROBLEM] * 4, names, strict=True)]
    assert "--image-folder" in run("sample", "--dry-run", *SERVED, feed=done.records, status=1).stderr
    assert "name its folder with --image-folder" in run("sample", "--dry-run", *SERVED, problems, status=1).stderr
    assert [each["images"] for each in pprmctl.data(problems, image_folder=tmp_path)] == [[RED]] * 4
    for image, fault in {"text.png": "is not a whole PNG", RED[:80]: "is not", "a\0b": "cannot read"}.items():
        with pytest.raises(pprmctl.PprmctlError, match=fault):
            pprmctl.sample(write_jsonl(problems, [{**PROBLEM, "image": image}]), dry_run=True, **UNASKED)
    assert next(pprmctl.grade([{**PROBLEM, "image": "missing.png", "response": "1"}]))["correct"] is True


def test_a_url_is_fetched_only_if_that_is_allowed():
    class Images(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.seen.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(png())

        def log_message(self, *_):
            pass

    with serving(Images) as server:
        records = [{**PROBLEM, "image": f"{server.url}/a.png"}]
        assert "allow that with --fetch-images" in run("sample", "--dry-run", *SERVED, feed=records, status=1).stderr
        assert "images" not in next(pprmctl.data(records)) and not server.seen
        assert next(pprmctl.data(records, fetch_images=True))["images"] == [RED] and server.seen == ["/a.png"]


@pytest.mark.parametrize("tokenizer", [None, SMOL])
def test_a_server_gets_the_image_on_its_chat_route(tokenizer):
    choice = {"text": "1", "message": {"content": r"\boxed{1}"}, "finish_reason": "stop"}
    record = {**PROBLEM, "image": RED, "image_caption": "A red square."}
    with serving(RoomyHandler) as server:
        server.answer = lambda body: (200, {"choices": [choice]})
        served = {"model": "served", "base_url": server.url, "tokenizer": tokenizer}
        [solution] = pprmctl.sample([record], route="auto" if tokenizer else "chat", **served)
        image = {"type": "image_url", "image_url": {"url": RED}}
        assert server.seen[-1]["messages"][-1]["content"] == [image, {"type": "text", "text": "Which colour?"}]
        list(pprmctl.judge([solution], style="index", allow_empty=True, **served))
        assert server.seen[-1]["messages"][-1]["content"][0] == image
        list(pprmctl.sample([record], images="captions", route="chat", **served))
        assert server.seen[-1]["messages"][-1]["content"].endswith("A red square.\n\nWhich colour?")


def test_the_image_changes_what_a_vision_model_is_given_and_writes(vision_model, monkeypatch):
    from transformers import Idefics3ForConditionalGeneration as Network

    given, generate = [], Network.generate
    monkeypatch.setattr(Network, "generate", lambda self, **own: given.append(own) or generate(self, **own))
    with pprmctl.LanguageModel(vision_model, device="cpu") as model:

        def written(*problems, **settings):
            return [each["steps"] for each in pprmctl.sample(list(problems), model=model, max_tokens=6, **settings)]

        problems = [{**PROBLEM, "image": RED}, {**PROBLEM, "image": BLUE}, PROBLEM]
        alone = [written(problem, temperature=0)[0] for problem in problems]
        assert len(set(map(str, alone))) == 3
        red, blue = (own["pixel_values"].mean(dim=(0, 1, 3, 4)).tolist() for own in given)
        assert (red, blue) == (pytest.approx([1, -1, -1], abs=0.01), pytest.approx([-1, -1, 1], abs=0.01))
        mixed = [{**problem, "id": index} for index, problem in enumerate(problems)]
        mixed.append({"problem": "Two <image> of them, in a longer question?", "images": [RED, BLUE]})
        assert written(*mixed, temperature=0)[:3] == alone
        assert written(problems[0], n=3)[:2] == written(problems[0], n=2) != written(problems[0], n=2, seed=1)


def test_a_text_model_gets_the_caption_or_refuses_and_no_image_is_dropped_silently(tiny_qwen, tmp_path):
    pictured, small = {**PROBLEM, "image": RED}, {"model": tiny_qwen, "device": "cpu", "max_tokens": 2}
    with pytest.raises(pprmctl.PprmctlError, match=r"takes only text.*`images='ignore'`"):
        list(pprmctl.sample([pictured], **small))
    found = pprmctl.sample([{**pictured, "image_caption": "Red."}], **small)
    assert len(list(found)) == found.counts["prompts with a caption for their images"] == 1
    ignored = pprmctl.data([{**PROBLEM, "images": [RED]}], images="ignore")
    assert [(each["images"], each["unused_images"]) for each in ignored] == [([], [RED])]
    assert ignored.counts["read without their images"] == 1
    with pytest.raises(pprmctl.PprmctlError, match="without an `image_caption`"):
        pprmctl.train_policy([pictured], output=tmp_path / "policy", **small)


def test_a_rater_or_an_export_gets_the_caption_or_refuses(tiny_qwen, tmp_path):
    class Reading(pprmctl.Rater):
        def rate(self, solutions):
            return [pprmctl.Rating([float("Red." in each["problem"])]) for each in solutions]

    bare = {**PROBLEM, "images": [RED], "steps": ["1"], "label": -1}
    trained = ("train-rm", "-m", tiny_qwen, *CPU, "-o", tmp_path / "prm")
    for command in (("score", "-m", "verify"), ("export", "--to", "trl-stepwise"), trained):
        assert "--images ignore" in run(*command, feed=[bare], status=1).stderr
    [scored] = pprmctl.score([{**bare, "image_caption": "Red."}], model=Reading())
    assert (scored["step_scores"], scored["images"]) == ([1], [RED])
    [again] = pprmctl.export([scored], to="trl-stepwise", signal="step_labels")
    assert again["prompt"].count("Red.") == 1
    assert without_images(conversation(chosen_task(TaskSettings()), scored, ""))[0]["content"] == scored["problem"]


def test_a_loaded_reward_model_reads_the_caption_too():
    pictured = {**PROBLEM, "images": [RED], "steps": ["1"]}
    captioned = {**pictured, "image_caption": "2+3"}
    with pprmctl.RewardModel(Path(__file__).parents[1] / "stored" / "models-2" / "prm", device="cpu") as model:
        with pytest.raises(pprmctl.PprmctlError, match="without an `image_caption`"):
            list(model.score([pictured]))
        given = captioned, next(pprmctl.data([captioned], images="captions")), {**PROBLEM, "steps": ["1"]}
        own, as_text, bare = (model.ratings([each])[0].rewards for each in given)
    assert own == pytest.approx(as_text) and own != pytest.approx(bare)


def test_a_damaged_image_in_a_table_is_never_left_out(tmp_path):
    cells = [{"bytes": content, "path": "x.png"} for content in (png(), png()[:40])]
    for figures in (cells, cells[::-1], [None, cells[1]]):
        (tmp_path / "table").write_bytes(hub.parquet([{**PROBLEM, "figures": figures}]))
        with pytest.raises(pprmctl.PprmctlError, match="is not a whole PNG"):
            pprmctl.sample(tmp_path / "table", dry_run=True, **UNASKED)


def test_one_question_about_two_images_is_two_problems():
    asked = [{"problem": "Which colour?", "images": [image]} for image in (RED, BLUE)]
    graded = [{**each, "steps": ["red"], "correct": each["images"] == [RED]} for each in asked]
    assert [each["accuracy"] for each in pprmctl.eval_accuracy(graded)["pass_at_k"]] == [0.5]
    assert pprmctl.sample([{**each, "id": 0} for each in asked * 2], dry_run=True, **UNASKED)["requests"] == 2


def test_phyx_is_read_with_options_and_open_ended():
    found = list(pprmctl.data(data_file("phyx/transcribed.jsonl")))
    assert [image_bytes(each["images"][0]) for each in found] == [
        data_file(f"phyx/images/{index}.png").read_bytes() for index in range(6)
    ]
    assert found[1]["problem"].startswith("An earth-orbiting") and found[1]["subset"] == "Electromagnetism"
    assert found[5]["problem"].endswith("model?\n(A) 0.325m/s\n(B) 0.120m/s\n(C) 0.491m/s\n(D) 0.212m/s")
    row = json.loads(data_file("phyx/transcribed.jsonl").read_text().splitlines()[5])
    [open_ended] = pprmctl.data([{**row, "form": "open"}], images="ignore")
    assert open_ended["answer"] == "0.491m/s" and open_ended["problem"].endswith("model?")
    answers = ("428 cm", "5600 W", "-14.7 J", "0.45 m", "0.837 c", "C")
    solved = [{**each, "response": rf"\boxed{{{text}}}"} for each, text in zip(found, answers, strict=True)]
    assert pprmctl.eval_accuracy(solved)["accuracy"] == 1


@pytest.mark.slow
def test_smolvlm_answers_the_six_phyx_questions():
    found = run(
        "sample", "-m", SMOL_VLM, *CPU, "--temperature", 0, "--max-tokens", 48, data_file("phyx/transcribed.jsonl")
    )
    assert [bool(each["steps"]) and each["correct"] is not None for each in found.records] == [True] * 6
