"""What the tests may import, and that the Makefile and the manual name only parts of tests/ that exist."""

import ast
import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
TESTS = CHECKOUT / "tests"


def _imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_only_the_support_is_shared():
    """The benchmarks and the lab may also import their own modules. No test imports them, or another test."""
    forbidden = []
    for path in TESTS.rglob("*.py"):
        folder = path.relative_to(TESTS).parts[0]
        allowed = ("tests.support.", f"tests.{folder}.") if folder in ("bench", "lab") else "tests.support."
        ours = [name for name in _imported(path) if name.startswith("tests.")]
        forbidden += [(path.name, name) for name in ours if not name.startswith(allowed)]
    assert forbidden == []


def test_the_makefile_and_the_manual_name_only_tests_that_exist():
    pages = [CHECKOUT / "Makefile", *CHECKOUT.glob("docs/*.md")]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    paths = re.findall(r"(?<![\w/])tests/[\w/]+(?:\.\w+)?", text)
    modules = [name.replace(".", "/") for name in re.findall(r"-m (tests(?:\.\w+)+)", text)]
    assert paths and modules
    assert [
        name for name in paths + modules if not any((CHECKOUT / (name + end)).exists() for end in ("", ".py"))
    ] == []
