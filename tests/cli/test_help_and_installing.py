"""--help, man pages, completions, doctor, and the installed package."""

import math
import os
import pty
import re
import select
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
import typer

from pprmctl.cli.flags import command_app
from pprmctl.cli.manual.__main__ import generated_files
from pprmctl.cli.manual.description import describe
from pprmctl.cli.manual.help import command_help, short_help
from pprmctl.cli.manual.man import command_page
from pprmctl.stages.commands import NAMES, stage_of
from pprmctl.stages.try_out import doctor_checks
from tests.support.helpers import SMOL, run

CHECKOUT = Path(__file__).parents[2]
COMPLETIONS = CHECKOUT / "completions"
# What is typed, and what a Tab makes of it.
TABS = {
    "pprmctl select-p": "select-pairs",
    "pprmctl eval cov": "coverage",
    "pprmctl eval bon --agg": "--aggregate",
    "pprmctl score --format sky": "skywork",
    "pprmctl train-rm --loss ou": "outcome",
}


def needs(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def test_generated_files_are_fresh():
    stored = {
        path: path.read_text()
        for name in ("man", "completions")
        for path in (CHECKOUT / name).rglob("*")
        if path.is_file()
    }
    fresh = generated_files(CHECKOUT)
    stored |= {path: path.read_text() for path in fresh if path.exists()}
    assert [path.name for path in stored.keys() | fresh.keys() if stored.get(path) != fresh.get(path)] == [], (
        "make manual"
    )


@pytest.mark.parametrize("name", NAMES)
def test_help_lists_just_the_flags_that_the_parser_takes(name):
    command, parser = describe(name), typer.main.get_command(command_app(stage_of(name)))
    taken = [flag for option in parser.params for flag in (*option.opts, *option.secondary_opts) if flag[0] == "-"]
    assert sorted([*taken, "-h", "--help"]) == sorted(flag for option in command.flags for flag in option.names)
    assert len(set(taken)) == len(taken) and all(flag.help for flag in command.flags)
    assert f"pprmctl {name}" in command_help(name).partition("Example:\n")[2].partition("\n\n")[0]


@pytest.mark.parametrize("name", NAMES)
def test_help_opens_with_a_summary_and_an_example_and_lists_the_main_flags_first(name):
    command = describe(name)
    _, summary, example, *_ = command_help(name).split("\n\n")
    assert summary.split() == command.paragraphs[0].split() and example.startswith("Example:")
    (first, main), *_, (last, _) = command.groups.items()
    assert (first, last) == ("Main options", "Messages") and main
    assert all(flag in main for flag in command.flags if flag.required)


@pytest.mark.parametrize("name", NAMES)
def test_short_help_fits_one_screen_and_has_the_example_and_the_main_flags(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text, command = short_help(name), describe(name)
    assert sum(max(math.ceil(len(line) / 80), 1) for line in text.split("\n")) <= 23  # and the next prompt
    assert command.examples[0] in text and f"`pprmctl {name} --help`" in text
    listed = re.findall(r"(?m)^  (-\S+?),? ", text)
    assert listed == [flag.names[0] for flag in command.groups["Main options"]]


def test_a_flag_of_several_families_has_each_one_s_meaning():
    [beta] = [flag.help for flag in describe("train-policy").flags if flag.names == ("--beta",)]
    assert "ccpo" in beta and "dpo" in beta


def test_help_version_and_a_mistyped_command():
    assert "Rate each step:" in run("--help").stdout and "eval bon" in run("eval", "-h").stdout
    assert run("sample", "-m", "x", "--help").stdout.startswith("Usage: pprmctl sample -m MODEL")
    assert "--on-error" in run("grade", "--help").stdout and "--on-error" not in run("grade", "-h").stdout
    assert re.fullmatch(r"pprmctl \d+\.\d+\.\d+\n", run("--version").stdout)
    assert "did you mean `eval bon`" in run("eval", "bom", status=2).stderr
    assert "Usage:" in run(status=2).stderr


def test_man_pages_render_without_a_warning(tmp_path):
    (tmp_path / "odd.1").write_text(command_page(replace(describe("grade"), paragraphs=[r".Find \boxed{}."])))
    pages = [*sorted((CHECKOUT / "man").rglob("pprmctl*")), tmp_path / "odd.1"]
    done = subprocess.run([needs("groff"), "-man", "-Tutf8", "-ww", "-P-cbou", *pages], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("EXIT STATUS") == len(NAMES) + 2 and r".Find \boxed{}" in done.stdout


@pytest.mark.parametrize(("typed", "completed"), TABS.items())
def test_bash_and_fish_complete(typed, completed):
    words = typed.split()
    script = f'. "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD={len(words) - 1}; _pprmctl; echo "${{COMPREPLY[@]}}"'
    command = [needs("bash"), "-c", script, "bash", COMPLETIONS / "pprmctl.bash", *words]
    assert subprocess.run(command, capture_output=True, text=True).stdout == completed + "\n"
    command = [
        needs("fish"),
        "--no-config",
        "-c",
        "source $argv[1]; complete -C $argv[2]",
        COMPLETIONS / "pprmctl.fish",
        typed,
    ]
    offered = subprocess.run(command, capture_output=True, text=True).stdout
    assert [line.split("\t")[0] for line in offered.splitlines()] == [completed]


def test_zsh_completes_at_a_terminal(tmp_path):
    ours, theirs = pty.openpty()
    setup = f'fpath=({COMPLETIONS} $fpath); autoload compinit; compinit -u -D; pprmctl() {{ echo "ran $* ." }}'
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(
        [needs("zsh"), "-f", "-i"], cwd=tmp_path, env={**os.environ, "TERM": "xterm"}, **streams
    ) as shell:
        try:
            for keys, expected in {
                setup + "; pprmctl": "",
                **{f"{t}\t": f"{t[7:].rpartition(' ')[0]} {c}" for t, c in TABS.items()},
            }.items():
                os.write(ours, keys.encode() + b"\n")
                seen = b""
                while not re.search(rb"ran [^$]*? \.\r\n", seen):
                    assert select.select([ours], [], [], 120)[0], seen
                    seen += os.read(ours, 4096)
                assert f"ran{expected or ' '} .".encode() in seen
        finally:
            shell.kill()
            os.close(ours), os.close(theirs)


def test_doctor_names_the_cure_for_what_is_missing_or_clashes(monkeypatch, tmp_path):
    checks = {check["name"]: check for check in run("doctor").result["checks"]}
    assert checks["torch"]["status"] == "ok" and all(c["cure"] for c in checks.values() if c["status"] != "ok")
    real = doctor_checks._version
    monkeypatch.setattr(doctor_checks, "_version", lambda name: "4.1.0" if name == "transformers" else real(name))
    monkeypatch.setenv("PATH", str(tmp_path))
    found = list(doctor_checks.findings())
    clash = next(finding for finding in found if finding.found.startswith("trl needs transformers"))
    assert "4.1.0 is installed" in clash.found and clash.cure.startswith("pip install 'transformers")
    assert (found[-1].name, found[-1].status) == ("sandbox", "missing") and "bubblewrap" in found[-1].cure


def _pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", *map(str, arguments), "-q", "--no-deps", "--no-build-isolation"], check=True
    )


def test_the_wheel_holds_every_file_of_the_package_and_the_manual(tmp_path):
    _pip("wheel", CHECKOUT, "-w", tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    names = {name.partition(".data/data/")[2] or name for name in zipfile.ZipFile(wheel).namelist()}
    sources = {str(p.relative_to(CHECKOUT)) for p in (CHECKOUT / "pprmctl").rglob("*.*") if p.suffix != ".pyc"}
    shared = ("man/man1/pprmctl-eval-bon.1", "man/man5/pprmctl-records.5", "bash-completion/completions/pprmctl")
    shared += ("zsh/site-functions/_pprmctl", "fish/vendor_completions.d/pprmctl.fish")
    assert sources | {f"share/{name}" for name in shared} <= names


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed_outside_the_checkout(tmp_path, source):
    if source == "wheel":
        _pip("wheel", CHECKOUT, "-w", tmp_path)
    _pip("install", "--target", tmp_path / "site", *(list(tmp_path.glob("*.whl")) or [f"git+{CHECKOUT.as_uri()}"]))
    options = {
        "cwd": tmp_path,
        "env": {**os.environ, "PYTHONPATH": str(tmp_path / "site")},
        "capture_output": True,
        "text": True,
    }
    where = subprocess.run([sys.executable, "-c", "import pprmctl; print(pprmctl.__file__)"], **options).stdout
    done = subprocess.run(
        [tmp_path / "site/bin/pprmctl", "demo", "-m", SMOL, "--problems", "easy", "--limit", "3"], **options
    )
    assert where.startswith(str(tmp_path)) and "proves no accuracy" in done.stdout, done.stderr
    assert 'id="formulas"' in (tmp_path / "pprmctl-demo" / "report.html").read_text(encoding="utf-8")
