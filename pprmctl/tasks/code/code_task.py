"""The task for programming problems."""

from collections.abc import Iterable

from pprmctl.files.code_sets import has_cases
from pprmctl.records.fields import Record
from pprmctl.tasks.executed import ExecutedTask
from pprmctl.tasks.listings import Listing
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.task import Message, TaskGrader

# The other modules of this package are imported where they are used, since their patterns are slow to compile.

_TESTS = ("test", "test_list", "base_input", "public_test_cases")


class Code(ExecutedTask):
    """Python programs. The final answer is the code, which is right if it passes all of the problem's tests."""

    name = "code"
    system = "Reason step by step, and then give the whole solution in one Python code block."
    test_fields = (
        *_TESTS,
        *("task_id", "prompt", "prompt_sft", "entry_point", "starter_code", "canonical_solution", "code", "completion"),
        *("plus_input", "atol", "test_setup_code", "test_imports", "private_test_cases", "private_tests_sha256"),
        *(
            "problem",
            "answer",
            "complete_prompt",
            "code_prompt",
            "language",
            "verification_info",
            "reward_model",
            "input_output",
        ),
    )
    remedy = "add its tests with `join=`, or give them in `test` or `test_list`"

    def messages(self, problem: Record) -> list[Message]:
        text = problem["problem"]
        if (
            problem.get("entry_point")
            and text in (problem.get("prompt"), problem.get("complete_prompt"))
            and "```" not in text
        ):
            text = f"Write the function that this code asks for.\n\n```python\n{text.strip()}\n```"
        return [{"role": "user", "content": text}]

    def cut_points(self, code: str) -> Iterable[int]:
        from pprmctl.tasks.code.python_source import statement_starts

        return statement_starts(code, self._split_rule)

    def has_tests(self, record: Record) -> bool:
        return any(map(record.get, _TESTS)) or has_cases(record)

    def listing_in(self, text: str, solution: Record, *, is_whole: bool) -> Listing | None:
        from pprmctl.tasks.code.extraction import program_in
        from pprmctl.tasks.code.suites import request_of

        return program_in(text, request_of(solution), is_whole=is_whole)

    def gives_answer(self, solution: Record) -> bool:
        """Says whether a solution has a program that is more than a stub."""
        from pprmctl.tasks.code.python_source import does_something

        if (program := self.listing_of(solution)) is None:
            return False
        return program.is_closed if (works := does_something(program.text)) is None else works

    def grader(self, settings: GraderSettings) -> TaskGrader:
        from pprmctl.tasks.code.grader import CodeGrader

        return CodeGrader(self, settings)
