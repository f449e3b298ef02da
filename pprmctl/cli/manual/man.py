"""Man pages in roff: one for the program, one for each command, and one for the record format."""

from collections.abc import Iterable, Iterator

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from pprmctl import __version__
from pprmctl.cli.manual.description import Command
from pprmctl.cli.manual.help import INTRODUCTION
from pprmctl.stages.commands import COMMANDS

_EXIT_STATUS = {
    "0": "Success, also with an empty result, skipped rows or a closed pipe.",
    "1": "Bad input, or a failure.",
    "2": "A mistake in the flags.",
    "130, 143": "Ctrl-C, SIGTERM. With -o, the same command resumes the run.",
}
# Each variable with a flag that a command has if the variable bears on it.
_ENVIRONMENT = {
    "OPENAI_API_KEY": ("--base-url", "The key for a server. It is never written anywhere."),
    "CUDA_VISIBLE_DEVICES": ("--device", "The GPUs that may be used."),
    "HF_HOME, HF_TOKEN, HF_HUB_OFFLINE": (
        "--help",
        "The cache of models and data sets, access to them, and working offline.",
    ),
    "TMPDIR": ("--help", "Where input is indexed and pipes are spooled. It needs room for the input."),
    "NO_COLOR": ("--help", "Turns colours off."),
}


def _escaped(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq").replace("`", r"\(ga")
    text = "".join(character if character.isascii() else rf"\[u{ord(character):04X}]" for character in text)
    return f"\\&{text}" if text.startswith(".") else text


def _terms(entries: Iterable[tuple[str, str]]) -> list[str]:
    return [f".TP\n\\fB{_escaped(term)}\\fR\n{_escaped(text)}" for term, text in entries]


def _literal(lines: Iterable[str]) -> str:
    return "\n".join([".PP", ".EX", *map(_escaped, lines), ".EE"])


def _page(name: str, section: int, summary: str, parts: dict[str, list[str]]) -> str:
    lines = [f'.TH {name.upper()} {section} "" "pprmctl {__version__}" "pprmctl manual"', ".nh", ".ad l", ".SH NAME"]
    lines.append(rf"{_escaped(name)} \- {_escaped(summary[0].lower() + summary[1:].rstrip('.'))}")
    for heading, content in parts.items():
        lines += [f".SH {heading}", *content] if content else []
    return "\n".join(lines) + "\n"


def _closing(flags: set[str] | None, see: str) -> dict[str, list[str]]:
    variables = ((name, text) for name, (flag, text) in _ENVIRONMENT.items() if flags is None or flag in flags)
    return {"EXIT STATUS": _terms(_EXIT_STATUS.items()), "ENVIRONMENT": _terms(variables), "SEE ALSO": [_escaped(see)]}


def page_name(command: str) -> str:
    """Returns the name that `man` knows a command by."""
    return f"pprmctl-{command.replace(' ', '-')}"


def command_page(command: Command) -> str:
    """Writes a command's man page."""
    argument = _terms([(command.argument.usage, command.argument.help)] if command.argument else [])
    options = [
        line
        for title, flags in command.groups.items()
        for line in (f".SS {title}", *_terms((flag.usage, flag.help) for flag in flags))
    ]
    parts = {
        "SYNOPSIS": [_escaped(command.usage)],
        "DESCRIPTION": [*(f".PP\n{_escaped(text)}" for text in command.paragraphs), *argument],
        "OPTIONS": options,
        "EXAMPLES": [_literal(command.examples)],
        **_closing({name for flag in command.flags for name in flag.names}, "pprmctl(1), pprmctl-records(5)"),
    }
    return _page(page_name(command.name), 1, command.paragraphs[0].partition(";")[0], parts)


def program_page(commands: dict[str, Command]) -> str:
    """Writes the man page that lists the commands."""
    listing = [
        line
        for title, names in COMMANDS.items()
        for line in (f".SS {title}", *_terms((f"{page_name(n)}(1)", commands[n].paragraphs[0]) for n in names))
    ]
    parts = {
        "SYNOPSIS": [_escaped("pprmctl COMMAND [OPTIONS] [FILE]...")],
        "DESCRIPTION": [f".PP\n{_escaped(text)}" for text in INTRODUCTION[1:]],
        "COMMANDS": listing,
        "EXAMPLES": [_literal(commands[name].examples[0] for name in ("rollout", "select-pairs", "train-rm"))],
        **_closing(None, "pprmctl-records(5)"),
    }
    return _page("pprmctl", 1, INTRODUCTION[0], parts)


def _plain(node: SyntaxTreeNode) -> str:
    return "".join(map(_plain, node.children)) if node.children else " " if node.type == "softbreak" else node.content


def _blocks(nodes: Iterable[SyntaxTreeNode]) -> Iterator[str]:
    for node in nodes:
        if node.type == "heading":
            yield from [] if node.tag == "h1" else [f".SS {_escaped(_plain(node))}"]
        elif node.type == "table":
            [headings], rows = ([list(map(_plain, row.children)) for row in part.children] for part in node.children)
            for term, *cells, last in rows:
                asides = "".join(f"({name}: {cell}) " for name, cell in zip(headings[1:], cells, strict=False) if cell)
                yield from _terms([(term, asides + last)])
        elif node.type.endswith("_list"):
            yield from (f".IP \\(bu 2\n{_escaped(_plain(item))}" for item in node.children)
        else:
            yield _literal(node.content.splitlines()) if node.type == "fence" else f".PP\n{_escaped(_plain(node))}"


def records_page(markdown: str) -> str:
    """Converts the manual's page on records to a man page, so that the format is described once."""
    tree = SyntaxTreeNode(MarkdownIt("commonmark").enable("table").parse(markdown))
    parts = {"DESCRIPTION": list(_blocks(tree.children)), "SEE ALSO": ["pprmctl(1)"]}
    return _page("pprmctl-records", 5, "The records that pprmctl reads and writes", parts)
