"""Every command in the manual and in the papers' targets parses and is not refused, and every link leads somewhere."""

import contextlib
import re
import subprocess

import pytest
import typer

import pprmctl
from pprmctl.cli.flags import command_app
from pprmctl.cli.manual.description import describe
from pprmctl.keywords import from_keywords
from pprmctl.stages.commands import NAMES, stage_of
from tests.support.manual_pages import CHECKOUT, PAGES, blocks, pipelines


def _assert_parses(arguments):
    name = next(name for name in NAMES if name.split() == arguments[: len(name.split())])
    arguments = [word.replace("$API", "http://127.0.0.1/v1").replace("$SLURM_ARRAY_TASK_ID", "0") for word in arguments]
    context = typer.main.get_command(command_app(stage_of(name))).make_context(name, arguments[len(name.split()) :])
    keywords = {key: value for key, value in context.params.items() if key not in ("files", "quiet", "debug")}
    with contextlib.suppress(pprmctl.PprmctlError, FileNotFoundError):  # a file that the command names is not here
        try:
            from_keywords(stage_of(name), keywords)
        except pprmctl.UsageError as error:
            assert "no such file" in str(error), arguments


def test_every_command_in_the_manual_and_in_help_parses():
    texts = [block for page in PAGES for block in blocks(page, "sh")] + [
        e for name in NAMES for e in describe(name).examples
    ]
    commands = [arguments for text in texts for stages in pipelines(text) for arguments in stages]
    assert len(commands) > 60
    for arguments in commands:
        _assert_parses(arguments)


@pytest.mark.parametrize(("scale", "stages"), [("full", 250), ("day", 150)])
def test_every_command_of_the_papers_targets_parses_and_training_excludes_the_benchmarks(tmp_path, scale, stages):
    command = ["make", "--dry-run", "papers", f"SCALE={scale}", f"OUT={tmp_path}", "PPRMCTL=pprmctl"]
    plan = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True).stdout
    commands = [stages[0] for stages in pipelines(plan) if ";" not in " ".join(stages[0])]
    # Parsing is slow, and the day's commands differ from the full ones only in their flags.
    telling = re.compile("[^/]*" if scale == "full" else "-.*|grpo|ccpo|dpo")
    for arguments in {(each[0], *filter(telling.fullmatch, each)): each for each in commands}.values():
        _assert_parses(arguments)
    outputs = [arguments[arguments.index("-o") + 1] for arguments in commands]
    assert len(set(outputs)) == len(outputs) > stages
    training, self_play = (set(arguments) for arguments in commands if "math:train" in arguments)
    benchmarks = {name for a in commands if a[0] == "data" and "--exclude" not in a for name in a[1:-2]}
    benchmarks -= {"--shard", "0/64"}
    not_maths = re.compile("humaneval|mbpp|leetcode|livecodebench|phyx|minif2f|ultrafeedback")
    assert (
        {"processbench", "math500"} < {name for name in benchmarks if not not_maths.match(name)} <= training & self_play
    )


@pytest.mark.parametrize("page", [*PAGES, CHECKOUT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = (page.parent / (file or page.name)).read_bytes()
        headings = re.findall(r"^#+ (.*)", target.decode() if anchor else "", re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor


def test_two_policies_never_share_a_folder_and_seeds_run_apart(tmp_path):
    def written(*arguments):
        command = ["make", "--dry-run", *arguments, f"RESULTS={tmp_path}", "PPRMCTL=pprmctl"]
        plan = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True).stdout
        commands = [stages[0] for stages in pipelines(plan) if ";" not in " ".join(stages[0])]
        return commands, {each[each.index("-o") + 1] for each in commands if each[0] == "train-policy"}

    targets = ("table-4", "ccpo-table-4")
    (_, usual), (_, other) = written(*targets), written(*targets, "POLICY=a/b", "CCPO_POLICY=a/c")
    assert len(usual) == len(other) == 6 and not usual & other
    commands, folders = written("seeds-table-4", "SEEDS=0 1")
    assert len(folders) == 8 and commands[-1][:4] == [
        "eval",
        "seeds",
        *(f"{tmp_path}/full-{n}/table-4.json" for n in "01"),
    ]


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\((docs/[\w/-]+\.md)", (CHECKOUT / "README.md").read_text(encoding="utf-8")))
    assert linked == {str(page.relative_to(CHECKOUT)) for page in PAGES[1:]}
