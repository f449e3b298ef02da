"""Recognises the rows of public benchmarks in code, physics and formal proof. Each gets its `task`."""

import re
from string import ascii_uppercase
from typing import Any

from pprmctl.files.literals import unpacked
from pprmctl.files.multiple_choice import with_options
from pprmctl.files.samples import one_record_each
from pprmctl.records.fields import Record

_USUAL_SOLUTIONS = ("steps", "response", "completion")
_QUOTED_OPTION = re.compile(r'(?s)(?:^|,\s*)[A-J]\s*:\s*"(.*?)"(?=\s*(?:,\s*[A-J]\s*:|$))')


def _first(row: Record, *names: str) -> Any:
    return next((row[name] for name in names if row.get(name) not in (None, "")), None)


def _problem_of(task: str, row: Record, problem: str, name: Any, *solutions: str) -> list[Record]:
    """`solutions` are the columns that hold a solution's text, where the usual ones do not."""
    record = {**row, "task": task, "problem": row.get("problem") or problem}
    if row.get("problem_id") is None and isinstance(name, str | int):
        record["problem_id"] = name
    if all(row.get(column) is None for column in _USUAL_SOLUTIONS):
        column = next((each for each in solutions if row.get(each) is not None), None)
        if column and isinstance(listed := unpacked(row[column]), list) and column.endswith("_list"):
            return one_record_each(record, column, listed)
        record |= {"steps": row[column]} if column else {}
    return [record]


def _with_starter(statement: str, starter: str | None) -> str:
    if not (starter and starter.strip()):
        return f"{statement.strip()}\n\nThe program must read standard input, and print its answer."
    return f"{statement.strip()}\n\nComplete this code.\n\n```python\n{starter.rstrip()}\n```"


def function_with_tests(row: Record) -> list[Record]:
    """Reads HumanEval and EvalPlus, whose `prompt` is the start of a program, and DeepSeek's LeetCode problems."""
    problem = row.get("prompt_sft") or row["prompt"]
    if str(row.get("task_id")).startswith("Mbpp/"):  # a docstring around the statement
        problem = problem.strip().strip('"').strip()
    return _problem_of("code", row, problem, _first(row, "task_id", "name"), "solution")


def mbpp(row: Record) -> list[Record]:
    """Reads MBPP. Only its assertions name the function, so they are part of the problem."""
    statement = _first(row, "text", "prompt", "question", "problem")
    if not isinstance(statement, str) or not isinstance(tests := unpacked(row["test_list"]), list):
        return [row]
    listed = "\n".join(tests)
    problem = f"{statement}\n\nIt must pass these tests.\n\n```python\n{listed}\n```"
    return _problem_of("code", row, problem, row.get("task_id"), "solution")


def leetcode_dataset(row: Record) -> list[Record]:
    """Reads LeetCodeDataset. Its own rows come with two solutions, which are set aside as references."""
    if row.get("steps") is None and row.get("completion") and row.get("response") not in (None, row["completion"]):
        row = {f"reference_{key}" if key in ("completion", "response") else key: value for key, value in row.items()}
    problem = _with_starter(row["problem_description"], row.get("starter_code"))
    return _problem_of("code", row, problem, row.get("task_id"), "solution")


def livecodebench(row: Record) -> list[Record]:
    """Reads LiveCodeBench, and the samples that its runner saves."""
    problem = _with_starter(row["question_content"], row.get("starter_code"))
    return _problem_of("code", row, problem, row.get("question_id"), "output_list", "code_list", "solution")


def minif2f(row: Record) -> list[Record]:
    """Reads a theorem to prove. Isabelle quotes its propositions, and Lean ends a statement in `:=`."""
    statement, name = row["formal_statement"], _first(row, "name", "problem_name", "id")
    informal = _first(row, "informal_statement", "informal_stmt")
    if re.search(r":=\s*(?:by|sorry|by\s+sorry)?\s*$", statement) or '"' not in statement:
        comment = row.get("informal_prefix") or (f"/-- {informal} -/\n" if informal else "")
        comment = "" if comment.strip() in statement else comment
        source = "\n\n".join(filter(None, [str(row.get("header") or "").strip(), comment + statement.strip()]))
        task, problem = "lean", f"```lean4\n{source}\n```"
    else:
        task, problem = "isabelle", f"{informal or ''}\n\n```isabelle\n{statement.strip()}\n```".lstrip()
    return _problem_of(task, row, problem, name, "proof", "formal_proof")


def phyx(row: Record) -> list[Record]:
    """Reads PhyX, with options or open-ended. Like its leaderboard, it takes the shortened description."""
    description = _first(row, "question_description_simplified", "question_simply", "question_description") or ""
    problem = row["question"] if description in row["question"] else f"{description.strip()} {row['question']}"
    options = unpacked(row.get("options"))
    options = _QUOTED_OPTION.findall(options.strip()) if isinstance(options, str) else options
    record = row | with_options({"problem": problem, "answer": row.get("answer")}, options, None)
    if row.get("form") == "open" and record.get("problem"):
        letter = ascii_uppercase.index(record["answer"])
        texts = re.split(r"\n\([A-J]\) ", record["problem"].removeprefix(problem))[1:]
        record = {name: value for name, value in row.items() if name != "options"} | {"answer": texts[letter]}
    if row.get("category") and str(row.get("subset") or "phyx").startswith("phyx"):
        record["subset"] = row["category"]
    return _problem_of("physics", record, problem, _first(row, "index", "id"), "prediction")
