"""The task for programming problems."""

import re
from collections.abc import Iterable

from pprmctl.records.fields import Record
from pprmctl.tasks.code.python_source import defines, entry_name, statement_starts
from pprmctl.tasks.executed import ExecutedTask
from pprmctl.tasks.listings import PYTHON, Listing
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.task import Message, TaskGrader

_TESTS = ("test", "test_list", "base_input", "public_test_cases")
_LANGUAGES = ("", *PYTHON)
_LOOKS_LIKE_CODE = re.compile(
    r"^\s*(?:def|class|import|from|return|raise|yield|pass|while|for)\b|\w\(|\w\s*=", re.MULTILINE
)
_READS_INPUT = re.compile(r"\binput\b|\bstdin\b|\bopen\(0")


class Code(ExecutedTask):
    """Python programs. The final answer is the code, which is right if it passes all of the problem's tests."""

    name = "code"
    system = "Reason step by step, and then give the whole solution in one Python code block."
    test_fields = (
        *_TESTS,
        *("task_id", "prompt", "prompt_sft", "entry_point", "starter_code", "canonical_solution", "code", "completion"),
        *("plus_input", "atol", "test_setup_code", "test_imports", "private_test_cases", "private_tests_sha256"),
    )
    remedy = "add its tests with `join=`, or give assertions in `test` or `test_list`"

    def messages(self, problem: Record) -> list[Message]:
        text = problem["problem"]
        if problem.get("entry_point") and text == problem.get("prompt") and "```" not in text:
            text = f"Write the function that this code asks for.\n\n```python\n{text.strip()}\n```"
        return [{"role": "user", "content": text}]

    def cut_points(self, code: str) -> Iterable[int]:
        return statement_starts(code, self._split_rule)

    def has_tests(self, record: Record) -> bool:
        return any(map(record.get, _TESTS))

    def chosen_listing(self, candidates: list[Listing], solution: Record) -> Listing | None:
        """Returns the last block that defines what is asked for. Later ones tend to show how it is used."""
        candidates = [each for each in candidates if each.language in _LANGUAGES and _LOOKS_LIKE_CODE.search(each.text)]
        if candidates and not candidates[0].is_fenced:
            return candidates[0]
        if name := entry_name(solution):
            preferred = [each for each in candidates if defines(each.text, name)]
        elif solution.get("public_test_cases"):
            preferred = [each for each in candidates if _READS_INPUT.search(each.text)]
        else:
            preferred = [each for each in candidates if defines(each.text)]
        return (preferred or candidates)[-1] if candidates else None

    def grader(self, settings: GraderSettings) -> TaskGrader:
        from pprmctl.tasks.code.grader import CodeGrader

        return CodeGrader(self, settings)
