"""Every command that writes, under everything that can go wrong while it does."""

import random
import re
import signal
import subprocess
import sys
import time
from base64 import b64encode
from dataclasses import dataclass

import pytest

from pprmctl.keywords import by_flag
from pprmctl.models.settings import EngineSettings
from tests.support.helpers import PPRMCTL, Outcome, as_lines, count_lines, read_jsonl, wait_until, write_jsonl
from tests.support.mishaps import Running, contents
from tests.support.servers import completion

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")

PROBLEMS = [{"id": f"p{index}", "problem": f"{index}+1", "answer": "1"} for index in range(8)]
SOLUTIONS = [
    {
        "id": f"gsm8k-{index}-{answer}",
        "problem": f"What is {index} + 1 - {index}?",
        "answer": "1",
        "steps": [f"{index} + 1 = {index + 1}.", f"The answer is {answer}."],
        "step_scores": [0.9, 0.8 if answer == 1 else index / 100],
        "label": -1 if answer == 1 else 1,
        "parents": [[], [0]],
        "gold_parents": [[], [0]],
    }
    for index in range(30)
    for answer in (1, 2)
]
# A bad row comes early, so that every run has something for --rejects.
SKIPPING = ("--on-error", "skip")
REJECTING = (*SKIPPING, "--rejects", "rejects")


@dataclass(frozen=True)
class Command:
    words: str
    # Records go out as they finish, and a second run resumes; otherwise the file is written in one go.
    resumes: bool = True
    outputs: tuple[str, ...] = ("out",)
    records: tuple[dict, ...] = tuple(SOLUTIONS)


PREDICTING = {"resumes": False, "outputs": ("out", "predictions")}
COMMANDS = {
    "data": Command("data"),
    "grade": Command("grade"),
    "verify": Command("verify --grouped"),
    "select-pairs": Command("select-pairs"),
    "build-graph": Command("build-graph"),
    "filter": Command("filter --calibration {calibration}"),
    "export": Command("export --to trl-stepwise"),
    "export verl": Command("export --to verl", resumes=False),
    "calibrate": Command("calibrate --alpha 0.2", resumes=False),
    "eval processbench": Command("eval processbench --predictions predictions", **PREDICTING),
    "eval bon": Command("eval bon --predictions predictions", **PREDICTING),
    "eval accuracy": Command("eval accuracy --predictions predictions", **PREDICTING),
    "eval coverage": Command("eval coverage --splits 4 --alpha 0.2", resumes=False),
    "eval graph": Command("eval graph", resumes=False),
    "sample": Command("sample {server} --tokenizer {tokenizer}", records=tuple(PROBLEMS)),
    "rollout": Command("rollout {server} --tokenizer {tokenizer} -k 2", records=tuple(PROBLEMS)),
    "judge": Command("judge {server} --style index", records=tuple(SOLUTIONS[:8])),
}
SERVED = ["sample", "rollout", "judge"]


def _answer(body):
    status, reply = completion(body)
    [choice] = reply["choices"]
    return status, {**reply, "choices": [{**choice, "message": {"content": choice["text"]}}]}


def _ended(running, *statuses):
    outcome = Outcome(*running.wait())
    assert outcome.status in statuses, outcome.stderr
    assert "Traceback" not in outcome.stderr and "Exception ignored" not in outcome.stderr
    wait_until(lambda: not running.others(), 60)
    return outcome


def _run(folder, *arguments, feed="", status=0, **options):
    return _ended(Running(arguments, folder, **options).feed(feed), status)


@pytest.fixture
def prepare(built_once, server, tmp_path):
    """A command's arguments, its input, and the files that an undisturbed run writes."""
    server.answer = _answer

    def tokenizer(path):
        from tests.support.policy import make_tokenizer

        make_tokenizer().save_pretrained(path)

    def calibration(path):
        _run(tmp_path, "calibrate", "--alpha", 0.2, "-o", path, feed=as_lines(SOLUTIONS))

    def prepared(name):
        command, values = COMMANDS[name], {"server": f"-m served --base-url {server.url} --batch-size 2"}
        for build in (tokenizer, calibration):
            if f"{{{build.__name__}}}" in command.words:
                values[build.__name__] = built_once(f"safety-{build.__name__}", build)
        arguments = command.words.format(**values).split()
        feed = as_lines(command.records[:2]) + "{oops\n" + as_lines(command.records[2:])
        (tmp_path / "undisturbed").mkdir()
        (tmp_path / "work").mkdir()
        _run(tmp_path / "undisturbed", *arguments, *REJECTING, "-o", "out", feed=feed)
        return arguments, feed, contents(tmp_path / "undisturbed")

    return prepared


@pytest.mark.parametrize("name", COMMANDS)
def test_no_mishap_loses_or_doubles_a_record_or_leaves_half_a_file(tmp_path, prepare, name):
    (arguments, feed, expected), command = prepare(name), COMMANDS[name]
    assert sorted(expected) == sorted([*command.outputs, "rejects"]) and all(expected.values())
    folder, generator, finished = tmp_path / "work", random.Random(name), [0]
    writing = (*arguments, *REJECTING, "-o", "out")
    largest = max(map(len, expected.values()))

    def check_files():
        for file, content in expected.items():
            assert not (folder / file).exists() or (folder / file).read_bytes() == content, file
        if command.resumes and not (folder / "out").exists():
            finished.append(max(count_lines(folder / "out.partial.log") - 1, 0))
            assert finished[-1] >= finished[-2]

    # Ctrl-C while input is awaited, and meanwhile a second run on the same output.
    first = Running(writing, folder).feed("".join(feed.splitlines(keepends=True)[:4]), end=False)
    wait_until(first.has_read_all)
    if command.resumes or name == "export verl":
        second = _run(folder, *arguments, *SKIPPING, "-o", "out", feed=feed, status=1)
        assert "another run is writing" in second.stderr
    else:  # nothing is held until the end, so the second run simply finishes first
        _run(folder, *arguments, *SKIPPING, "-o", "out", feed=feed)
        check_files()
        for file in command.outputs:
            (folder / file).unlink()
    first.signal(signal.SIGINT)
    _ended(first, 130)
    assert not expected.keys() & contents(folder).keys()
    check_files()

    # Killed in the middle of a write; then a full disk; then killed at any moment.
    killed_at, full_at = sorted(generator.sample(range(largest // 2, largest), 2))
    _run(folder, *writing, feed=feed, file_bytes=killed_at, fatal=True, status=-signal.SIGXFSZ)
    check_files()
    assert "make room" in _run(folder, *writing, feed=feed, file_bytes=full_at, status=1).stderr
    check_files()
    assert finished[-1] > 0 or not command.resumes
    last = Running(writing, folder).feed(feed, end=False)
    wait_until(last.has_read_all)
    last.feed("")
    time.sleep(generator.uniform(0, 0.03))
    last.signal(signal.SIGKILL)
    _ended(last, 0, -signal.SIGKILL)
    check_files()

    unfinished = command.resumes and not (folder / "out").exists()
    summary = _run(folder, *writing, feed=feed).stderr
    assert not unfinished or f" {finished[-1]} done before resuming" in summary
    assert contents(folder) == expected

    # The output named as input, a closed pipe, and empty input.
    assert "both input and output" in _run(folder, *arguments, "out", "-o", "out", status=2).stderr
    assert contents(folder) == expected
    piped = _ended(Running((*arguments, *SKIPPING, "-q"), folder, closed_pipe=True).feed(feed), 0, 1)
    assert (piped.status, piped.stderr) == (0, "") or "a pipe closed before predictions was written" in piped.stderr
    empty = _run(folder, *arguments, "-o", "out", status=1)
    assert contents(folder) == expected
    assert re.fullmatch(r"(pprmctl filter: calibrated for .*\n)?pprmctl .*: error: there is no.*\n", empty.stderr)


@pytest.mark.parametrize("name", SERVED)
def test_a_server_that_dies_and_is_then_overloaded_costs_no_record_and_shows_no_key(tmp_path, server, prepare, name):
    arguments, feed, expected = prepare(name)
    folder, needed = tmp_path / "work", len(server.seen)
    arguments = [word.replace("://", "://ann:pass%21word@") for word in arguments] + [*REJECTING, "-o", "out"]
    secrets = ["sk-secret", "pass%21word", "pass!word", b64encode(b"ann:pass!word").decode()]
    options = {"feed": feed, "env": {"OPENAI_API_KEY": "sk-secret"}}

    server.seen, server.answer = [], lambda body: _answer(body) if len(server.seen) < needed - 1 else None
    said = _run(folder, *arguments, "--retries", 0, status=1, **options).stderr
    assert "cannot be reached" in said and not (folder / "out").exists()
    left, done = str(contents(folder)), count_lines(folder / "out.partial.log") - 1

    server.answer = lambda _: (429, {"error": " ".join(secrets)})
    said += _run(folder, *arguments, "--retries", 0, status=1, **options).stderr
    assert "keeps answering 429" in said

    server.seen, server.answer = [], lambda body: (429, {}) if len(server.seen) == 2 else _answer(body)
    said += _run(folder, *arguments, **options).stderr
    assert done > 0 and f" {done} done before resuming" in said
    assert contents(folder) == expected
    assert not [secret for secret in secrets if secret in said + left]


def test_a_password_is_not_among_the_settings_that_are_stored():
    stored = by_flag(EngineSettings(base_url=("http://ann:password@127.0.0.1/v1",)), only_result=False)
    assert stored["--base-url"] == ["http://***@127.0.0.1/v1"]


@pytest.mark.parametrize(
    ("command", "number", "status"), [("grade", signal.SIGINT, 130), ("grade", 9, -9), ("verify", signal.SIGTERM, 143)]
)
def test_workers_end_with_the_command(tmp_path, command, number, status):
    records = [{"problem": f"p{index}", "answer": "x + 1", "steps": [r"\boxed{1 + x}"]} for index in range(300)]
    flags = ("--grouped", "--workers", 2) if command == "verify" else ()
    running = Running((command, *flags, "-o", "out"), tmp_path).feed(as_lines(records), end=False)
    wait_until(running.others, 60)
    running.signal(number)
    _ended(running, status)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("data in.partial -o in --restart", "in.partial is both input and output"),
        ("data --exclude in.partial --on-error skip --rejects in.partial", "both input and output"),
        ("judge -m served --style index --template template -o template", "template is both input and output"),
        ("data --on-error skip --rejects out -o out", "named for two outputs"),
        ("data --on-error skip --rejects out.partial -o out", "named for two outputs"),
        ("eval bon --on-error skip --rejects out --predictions out", "named for two outputs"),
    ],
)
def test_files_that_clash_are_refused_and_left_as_they_were(tmp_path, words, message):
    write_jsonl(tmp_path / "in.partial", SOLUTIONS)
    (tmp_path / "template").write_text("{problem} {steps}")
    before = contents(tmp_path)
    assert message in _run(tmp_path, *words.split(), feed=as_lines(SOLUTIONS), status=2).stderr
    assert contents(tmp_path) == before


def test_appending_to_the_input_is_refused(tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", SOLUTIONS)
    with path.open("ab") as file:
        done = subprocess.run([*PPRMCTL, "data", "--limit", "999", path], stdout=file, stderr=subprocess.PIPE)
    assert (done.returncode, read_jsonl(path)) == (2, SOLUTIONS)


def test_compared_files_share_their_rejects(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(as_lines(SOLUTIONS) + f"{name}?\n")
    _run(tmp_path, "eval", "processbench", "--compare", "a", "b", *REJECTING)
    assert [record["row"] for record in read_jsonl(tmp_path / "rejects")] == ["a?", "b?"]


MARKED = "\x1b]0;x\x07[bold]a[red]"


@pytest.mark.parametrize(
    ("arguments", "feed", "status"),
    [
        (["data"], [{MARKED: 1, "answer": "1"}], 1),
        (["data", MARKED + ".jsonl"], [], 1),
        (["data", "--exclude", MARKED], PROBLEMS, 0),
        (
            ["select-pairs", "--grouped"],
            [{**s, "problem_id": MARKED} for s in [*SOLUTIONS[:3], SOLUTIONS[0] | {"id": 9}]],
            1,
        ),
    ],
)
def test_escapes_and_markup_stay_text_in_errors_and_summaries(tmp_path, arguments, feed, status):
    write_jsonl(tmp_path / MARKED, PROBLEMS)
    said = _run(tmp_path, *arguments, feed=as_lines(feed), status=status, env={"FORCE_COLOR": "1"}).stderr
    assert r"\x1b]0;x\x07[bold]a[red]" in said and "\x1b" not in said
