"""Runs that earlier releases left unfinished go on from where they were killed."""

import json
import re
import shutil
import zlib

import pytest

from tests.support.helpers import as_lines, read_jsonl, write_jsonl
from tests.support.stored_inputs import STORED, differences, furnish, read_json, run_line, summary_counts
from tests.support.unfinished_runs import KILLED, KILLED_PLAYING, KILLED_TRAINING, KILLED_WAITING

PROBE = "2c50dd3/unfinished/train-rm-probe"

# These no longer exist, except the last, which is refused beside `--locate bisect`.
DELETED_FLAGS = (
    "--locate posterior",
    "--edition 1",
    "--grade-cut-off",
    "--schedule steep",
    "--scoring independent",
    "--confidence 0.99",
)
# These go on with today's method, so only their finished records are those of an unbroken run.
METHOD_IS_GONE = (
    "unfinished-2/rollout-problems",
    "unfinished-2/build-graph",
    *(f"2c50dd3/unfinished/rollout{kind}" for kind in ("", "-solutions", "-flags", "-posterior")),
    "2c50dd3/unfinished/journal-rollout",
    "2c50dd3/unfinished/build-graph-edition-1",
)


def _as_left(name, folder):
    return shutil.copytree(STORED / name, furnish(folder), dirs_exist_ok=True)


def _resume(line, folder):
    for flag in DELETED_FLAGS:
        line = line.replace(f" {flag}", "")
    if line.startswith("rollout") and "--locate" not in line:  # the adaptive search refuses it
        line = line.replace(" --no-spread", "")
    return run_line(line, folder)


def _finished_units(partial):
    """The output of each unit that the log of FILE.partial lists, by the unit's position in the input."""
    entries = map(json.loads, partial.with_suffix(".partial.log").read_bytes().split(b"\n")[1:-1])
    with partial.open("rb") as output:
        return {position: output.read(size) for position, _, size, _ in entries}


def _problems(path):
    return list(dict.fromkeys(record["problem_id"] for record in read_jsonl(path)))


def _without_newer_fields(path):
    newer = r'"\w*root_rollouts":\d+,|"generator":"\w+",|,"drop_reasons":\[.*?\],"filter_rule":\{.*?\}'
    return re.sub(newer, "", path.read_text(encoding="utf-8"))


def _resume_records(name, line, folder):
    """Resumes a run that writes records, checks its output, and returns its summary's counts."""
    finished = _finished_units(folder / "out.jsonl.partial")
    counts = summary_counts(_resume(f"{line} -o out.jsonl", folder).stderr)
    output, unbroken = folder / "out.jsonl", folder / "complete.jsonl"
    assert counts.get("done before resuming", 0) == len(finished) and counts["written"] > 0
    assert [unit for unit in finished.values() if unit not in output.read_bytes()] == []
    assert list(folder.glob("out.jsonl.p*")) == []
    if name in METHOD_IS_GONE and line.startswith("rollout"):
        earlier = len(b"".join(finished.values()).splitlines())
        marks = [record.get("resumed_with") for record in read_jsonl(output)]
        assert (marks.count(None), set(marks)) == (earlier, {None, "--locate adaptive"})
    if name in METHOD_IS_GONE:
        assert _problems(output) == _problems(unbroken)
    elif line.startswith(("score -m prm", "search")):  # they hold a reward model's numbers, which may round otherwise
        assert (
            differences(read_jsonl(unbroken), list(map(json.loads, _without_newer_fields(output).splitlines()))) == []
        )
    else:
        assert _without_newer_fields(output) == _without_newer_fields(unbroken)
    return counts


@pytest.mark.parametrize("name", KILLED)
def test_a_killed_run_resumes_to_the_output_of_an_unbroken_one(tmp_path, name):
    assert _resume_records(name, KILLED[name], _as_left(name, tmp_path))["done before resuming"] > 0


@pytest.mark.parametrize("name", KILLED_WAITING)
def test_the_samples_of_unfinished_units_are_not_drawn_again(tmp_path, name):
    journals = _as_left(name, tmp_path).glob("out.jsonl.partial.samples/*")
    replies = [json.loads(line.split(" ", 2)[2]) for path in journals for line in path.read_text().splitlines()[1:]]
    counts = _resume_records(name, KILLED_WAITING[name], tmp_path)
    kept = counts["samples kept from before resuming"]
    assert kept > 0 and (name in METHOD_IS_GONE or kept == sum(map(len, replies)))


def test_a_stored_run_remembers_what_its_budget_has_paid_for(tmp_path):
    name = "unfinished-4/sample-budget"
    outcome = run_line(f"{KILLED[name]} --budget 300 -o out.jsonl", _as_left(name, tmp_path))
    assert "tokens" not in summary_counts(outcome.stderr)
    assert (tmp_path / "out.jsonl").read_bytes() == (STORED / name / "out.jsonl").read_bytes() != b""


def test_a_file_that_a_stored_description_shows_to_be_costly_is_kept_aside(tmp_path):
    run_line("data sums.jsonl -o out.jsonl", _as_left("finished-1", tmp_path))
    for end in ("", ".run.json"):
        stored = STORED / "finished-1" / f"out.jsonl{end}"
        assert (tmp_path / f"out.jsonl.previous-1{end}").read_bytes() == stored.read_bytes()


def _mark(metrics):
    """The same seed would give the same numbers again, so a mark tells resuming from starting over."""
    return read_jsonl(write_jsonl(metrics, [{**line, "marked": True} for line in read_jsonl(metrics)]))


def _column(metrics, name):
    return [line[name] for line in metrics if "learning_rate" in line]


@pytest.mark.parametrize("name", [name for name in KILLED_TRAINING if name != PROBE])
def test_killed_training_resumes_from_its_checkpoint(tmp_path, name):
    line, work, model = KILLED_TRAINING[name], _as_left(name, tmp_path) / "model.partial", tmp_path / "model"
    saved_at, updates = (16, 24) if "--algo ccpo" in line else (4, 12)
    before = _mark(work / "metrics.jsonl")
    played = {path.relative_to(work): path.read_bytes() for path in work.glob("round-*/*.jsonl")}
    dropped = [item for path in work.glob("round-*/counts.json") for item in read_json(path).items()]

    counts = summary_counts(_resume(f"{line} -o model", tmp_path).stderr)

    after = read_jsonl(model / "metrics.jsonl")
    assert _column(after, "step") == list(range(1, updates + 1))
    assert [each for each in after if "marked" in each] == [each for each in before if each["step"] <= saved_at]
    assert {path: (model / path).read_bytes() for path in played} == played
    assert all(counts[label] == sum(n for other, n in dropped if other == label) for label, _ in dropped)
    assert (model / "model.safetensors").exists() and not work.exists()
    if line.startswith("train-policy"):
        assert counts["updates"] == read_json(model / "pprmctl-policy.json")["updates"] == updates
    if name.startswith("2c50dd3"):  # these have the metrics of an unbroken run
        unbroken = read_jsonl(tmp_path / "complete.jsonl")
        assert _column(after, "learning_rate") == pytest.approx(_column(unbroken, "learning_rate"), rel=1e-6, abs=0)
        if "online" not in name:  # there, rounding may change a sample
            assert _column(after, "loss") == pytest.approx(_column(unbroken, "loss"), rel=1e-2)


def test_a_killed_probe_goes_on_from_its_stored_features(tmp_path):
    outcome = _resume(f"{KILLED_TRAINING[PROBE]} -o model", _as_left(PROBE, tmp_path))
    assert "resuming with the features of 64 problems" in outcome.stderr
    [found], [unbroken] = read_jsonl(tmp_path / "model" / "metrics.jsonl"), read_jsonl(tmp_path / "complete.jsonl")
    assert found["loss"] == pytest.approx(unbroken["loss"], rel=1e-2)


@pytest.mark.parametrize("name", KILLED_PLAYING)
def test_self_play_keeps_the_solutions_of_an_unfinished_round(tmp_path, name):
    partial = _as_left(name, tmp_path) / "model.partial/round-1/shares/sampled-0-of-1.jsonl.partial"
    # The same seed would give the same samples again, so they get a mark, and the log gets their new sizes.
    units = [unit.replace(b'"tokens":', b'"marked":true,"tokens":') for unit in _finished_units(partial).values()]
    header, *entries, _ = (log := partial.with_suffix(".partial.log")).read_text().split("\n")
    entries = [
        [*json.loads(entry)[:2], len(unit), zlib.crc32(unit)] for entry, unit in zip(entries, units, strict=True)
    ]
    log.write_text(f"{header}\n{as_lines(entries)}")
    partial.write_bytes(b"".join(units))
    sampled = {record["id"]: record["steps"] for record in read_jsonl(partial)}

    _resume(f"{KILLED_PLAYING[name]} -o model", tmp_path)

    solutions = read_jsonl(tmp_path / "model/round-1/solutions.jsonl")
    assert {record["id"]: record["steps"] for record in solutions if "marked" in record} == sampled != {}
    assert len(solutions) == 24 * 4


@pytest.mark.parametrize(
    ("line", "name", "saved_at", "updates"),
    [
        ("train-rm --batch-size 4 pairs.jsonl", "unfinished-prm", 20, 60),
        (
            "train-policy --backend transformers --reward-model prm -n 2 --max-tokens 6 --batch-size 2 problems.jsonl",
            "unfinished-policy",
            3,
            6,
        ),
    ],
)
def test_training_in_the_first_format_resumes_with_the_defaults_that_it_had(tmp_path, line, name, saved_at, updates):
    folder = shutil.copytree(STORED / "models-1", tmp_path / "stored")
    before = read_jsonl(folder / f"{name}.partial" / "metrics.jsonl")
    outcome = run_line(f"{line} -m base --device cpu --max-steps {updates} -o {name}", folder)
    after = read_jsonl(folder / name / "metrics.jsonl")
    assert f"resuming after update {saved_at} " in outcome.stderr
    assert after[:saved_at] == before[:saved_at] and after[-1]["step"] == updates
    if line.startswith("train-rm"):
        assert read_json(folder / name / "pprmctl.json")["run"]["settings"]["--batch-problems"] == 1


FIRST_FORMAT = "select-pairs solutions.jsonl --seed 7 -o pairs.jsonl"


@pytest.fixture
def first_format(tmp_path):
    """A run that was killed as it logged the third of four problems."""
    return shutil.copytree(STORED / "unfinished-1", tmp_path / "run")


def _change_header(folder, change):
    header, rest = (folder / "pairs.jsonl.partial.log").read_text().split("\n", 1)
    change(header := json.loads(header))
    (folder / "pairs.jsonl.partial.log").write_text(f"{json.dumps(header)}\n{rest}")


def test_a_run_that_was_killed_as_it_wrote_its_log_resumes(first_format):
    finished = read_jsonl(first_format / "pairs.jsonl.partial")[:2]
    assert "2 done before resuming" in run_line(FIRST_FORMAT, first_format).stderr
    pairs = read_jsonl(first_format / "pairs.jsonl")
    assert (pairs[:2], [pair["chosen"] for pair in pairs]) == (finished, [[f"It is {n}."] for n in range(2, 6)])


def test_a_flag_that_the_earlier_release_lacked_is_no_change_at_its_default(first_format):
    _change_header(first_format, lambda header: header["settings"].pop("--max-pairs"))
    assert "--max-pairs was" in run_line(f"{FIRST_FORMAT} --max-pairs 3", first_format, status=1).stderr
    assert "2 done before resuming" in run_line(FIRST_FORMAT, first_format).stderr


def test_a_later_release_s_run_is_left_alone(first_format):
    before = (first_format / "pairs.jsonl.partial").read_bytes()
    _change_header(first_format, lambda header: header.update(version=999))
    assert "a newer pprmctl wrote it" in run_line(FIRST_FORMAT, first_format, status=1).stderr
    assert (first_format / "pairs.jsonl.partial").read_bytes() == before
