"""No key, password or token reaches anything that is written or printed, and none is sent where it was not meant."""

import base64
import json
import random
import re

import pytest

import pprmctl
from pprmctl.models.engines.connection import Connection
from pprmctl.models.settings import EngineSettings
from tests.support.helpers import run, served, write_jsonl
from tests.support.replaying import replaying

LABELLED = [{"problem": "1+2", "answer": "3", "steps": [f"1+2={n}"], "label": -1 if n == 3 else 0} for n in (3, 4)]


def _secret(seed):
    return "".join(random.Random(seed).choices("abcdefghjkmnpqrstuvwxyzABCDEFGH0123456789", k=24))


def _all_output(folder, outcomes):
    texts = [path.read_text(errors="replace") for path in folder.rglob("*") if path.is_file()]
    plots = [base64.b64decode(found).decode() for found in re.findall(r"svg\+xml;base64,([^\"]*)", "".join(texts))]
    return "".join([*texts, *plots, *(each.stdout + each.stderr for each in outcomes)])


def _planted(place, url, secret):
    """The flags and the environment that give the secret in this place."""
    flags = {
        "password": ("--base-url", url.replace("://", f"://me:{secret}@")),
        "token as user": ("--base-url", url.replace("://", f"://{secret}@")),
        "query": ("--base-url", f"{url}/v1?api-version=1&key={secret}"),
        "body": ("--base-url", url, "--extra-body", json.dumps({"provider": {"api_key": secret}})),
        "named variable": ("--base-url", url, "--key-variable", "PPRMCTL_OTHER"),
    }.get(place, ("--base-url", url))
    variables = {"variable": {"OPENAI_API_KEY": secret}, "named variable": {"PPRMCTL_OTHER": secret}}
    return ("-m", "replayed", "--route", "chat", *flags), variables.get(place)


@pytest.mark.parametrize("place", ["password", "token as user", "query", "body", "variable", "named variable"])
def test_no_planted_secret_appears_in_any_output(tmp_path, place):
    with replaying(lambda _: "\\boxed{3}") as server:
        (flags, variables), usual = _planted(place, server.url, secret := _secret(place)), server.answer
        options = {"feed": [*LABELLED, {**LABELLED[0], "problem": "refused"}], "env": variables, "cwd": tmp_path}
        # The server quotes all that it was sent.
        server.answer = lambda body: (
            (400, {"error": str(server.seen[-1])[-200:] + str(body.get("provider"))})
            if "refused" in str(body)
            else usual(body)
        )
        skipping = ("--on-error", "skip", "--rejects", "rejects.jsonl")
        outcomes = [
            run("sample", *flags, "-o", "unfinished.jsonl", "--debug", status=1, **options),
            run("sample", *flags, *skipping, "-o", "samples.jsonl", **options),
            run("eval", "accuracy", *flags, "--on-error", "skip", "--predictions", "p", "-o", "page.html", **options),
        ]
        sent = str(server.seen[-1])
    assert secret in sent or secret in base64.b64decode(server.seen[-1]["key"].split()[1]).decode()
    assert secret[:8] not in (written := _all_output(tmp_path, outcomes)) and "answered 400" in written


def test_the_login_of_a_served_rater_stays_out_of_records_results_and_pages(tmp_path):
    with served("-m", "verify") as process:
        url, options = process.url.replace("://", f"://me:{_secret(1)}@") + f"?t={_secret(2)}", {"cwd": tmp_path}
        evaluation = ("eval", "processbench", "-m", url, "-m", "verify", "--predictions", "predictions.jsonl")
        outcomes = [
            run("score", "-m", url, "-o", "scored.jsonl", feed=LABELLED, **options),
            *(run(*evaluation, "-o", name, feed=LABELLED, **options) for name in ("result.json", "page.html")),
        ]
    written = _all_output(tmp_path, outcomes)
    assert _secret(1) not in written and _secret(2) not in written and "://***@127.0.0.1" in written


@pytest.mark.parametrize("key", ["{}\n{}", "{}é{}"])
def test_a_key_that_cannot_be_sent_is_refused_without_being_shown(key):
    with replaying(str) as server:
        variables = {"OPENAI_API_KEY": key.format(_secret(1), _secret(2))}
        errors = run("sample", *server.flags, "--debug", feed=LABELLED, env=variables, status=2).stderr
    assert "OPENAI_API_KEY holds" in errors and _secret(1) not in errors and _secret(2) not in errors


@pytest.mark.parametrize("body", ['{"api_key": "SECRET"', '{"model": "m", "api_key": "SECRET"}'])
def test_an_error_in_python_holds_no_secret(body):
    for keywords in (
        {"base_url": "http://me:a/SECRET@127.0.0.1:1"},
        {"base_url": "http://127.0.0.1:1", "extra_body": body},
    ):
        with pytest.raises(pprmctl.PprmctlError) as raised:
            list(pprmctl.sample(LABELLED, model="m", route="chat", **keywords))
        assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize(
    ("url", "named", "is_sent"),
    [
        ("http://gpu-7.invalid:8000/v1", None, False),
        ("http://localhost.invalid/v1", None, False),
        ("http://gpu-7.invalid:8000/v1", "OPENAI_API_KEY", True),
        ("https://api.invalid/v1", None, True),
        ("http://localhost:8000/v1", None, True),
        ("http://[::1]:8000/v1", None, True),
    ],
)
def test_the_usual_key_crosses_a_network_in_plain_text_only_if_it_is_named(monkeypatch, url, named, is_sent):
    monkeypatch.setenv("OPENAI_API_KEY", _secret(0))
    connection = Connection(EngineSettings(base_url=(url,), key_variable=named), 1)  # nothing is sent
    connection.close()
    assert bool(connection._servers[0].headers) == is_sent


def test_a_page_names_no_local_folder(tmp_path):
    (folder := tmp_path / "private-folder").mkdir()
    rated = [{**each, "step_scores": [0.5], "sources": {"step_scores": f"score {folder}/prm"}} for each in LABELLED]
    files = [write_jsonl(folder / name, rated) for name in ("first.jsonl", "second.jsonl")]
    run("eval", "processbench", "--compare", *files, "-o", folder / "result.json")
    (pages := tmp_path / "pages").mkdir()
    run("eval", "processbench", "--compare", *files, "-o", pages / "result.html")
    run("report", *files, folder / "result.json", "-o", pages / "report.html")
    assert "private-folder" not in (written := _all_output(pages, [])) and "second.jsonl" in written
