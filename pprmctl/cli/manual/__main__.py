"""`make manual`: writes the help, man pages, completions and reference pages from the declarations."""

import json
from pathlib import Path

from pprmctl.cli.manual import completions, man, reference
from pprmctl.cli.manual.description import MAIN_OPTIONS, Command, describe
from pprmctl.stages.commands import NAMES


def _help(command: Command) -> dict[str, object]:
    sections = {**({"Input": [command.argument]} if command.argument else {}), **command.groups}
    terms = {title: {flag.usage: flag.help for flag in flags} for title, flags in sections.items()}
    main = {flag.usage: flag.brief for flag in command.groups[MAIN_OPTIONS]}
    text = {"usage": command.usage, "paragraphs": command.paragraphs, "examples": command.examples}
    return {**text, "main": main, "sections": terms}


def generated_files(checkout: Path) -> dict[Path, str]:
    """Returns the content of each generated file."""
    commands = {name: describe(name) for name in NAMES}
    files = {
        "man/man1/pprmctl.1": man.program_page(commands),
        **{f"man/man1/{man.page_name(name)}.1": man.command_page(command) for name, command in commands.items()},
        "man/man5/pprmctl-records.5": man.records_page((checkout / "docs" / "records.md").read_text(encoding="utf-8")),
        "completions/pprmctl.bash": completions.bash(list(commands.values())),
        "completions/_pprmctl": completions.zsh(list(commands.values())),
        "completions/pprmctl.fish": completions.fish(list(commands.values())),
        "pprmctl/cli/manual/help.json": json.dumps({n: _help(c) for n, c in commands.items()}, indent=1) + "\n",
        "docs/reference/commands.md": reference.commands_page(commands),
        "docs/reference/python.md": reference.python_page(commands),
    }
    return {checkout / name: text for name, text in files.items()}


if __name__ == "__main__":
    for path, text in generated_files(Path()).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
