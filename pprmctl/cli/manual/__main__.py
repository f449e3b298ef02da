"""`make manual`: writes man/ and completions/ in a checkout."""

from pathlib import Path

from pprmctl.cli.commands import NAMES
from pprmctl.cli.manual import completions, man
from pprmctl.cli.manual.description import describe


def generated_files(checkout: Path) -> dict[Path, str]:
    commands = {name: describe(name) for name in NAMES}
    files = {
        "man/man1/pprmctl.1": man.program_page(commands),
        **{f"man/man1/{man.page_name(name)}.1": man.command_page(command) for name, command in commands.items()},
        "man/man5/pprmctl-records.5": man.records_page((checkout / "docs" / "records.md").read_text(encoding="utf-8")),
        "completions/pprmctl.bash": completions.bash(list(commands.values())),
        "completions/_pprmctl": completions.zsh(list(commands.values())),
        "completions/pprmctl.fish": completions.fish(list(commands.values())),
    }
    return {checkout / name: text for name, text in files.items()}


if __name__ == "__main__":
    for path, text in generated_files(Path()).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
