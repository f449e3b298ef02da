"""The task of an agent that acts in turns, and whose steps are answered by tools or by a user."""

from pprmctl.records.fields import Record
from pprmctl.records.observations import CALL
from pprmctl.tasks.maths.maths_task import Maths


def closing_of(run: Record) -> Record | None:
    """Returns the run with its last turn alone, if that is a message. After a call, the agent has not finished."""
    last = run["steps"][-1].strip() if run["steps"] else ""
    return {**run, "steps": [last]} if last and not CALL.search(last) else None


class Agent(Maths):
    """An agent's runs. Subclass it, and override `grade`, to say when one has succeeded.

    By default a run keeps the `correct` that it came with. One without is graded by the answer in its closing message.
    """

    name = "agent"
    system = tool_system = ""
    takes_turns = True

    def split_steps(self, text: str) -> list[str]:
        return [text.strip()] if text.strip() else []

    def final_answer(self, solution: Record) -> str | None:
        return super().final_answer(closing) if (closing := closing_of(solution)) else None

    def gives_answer(self, solution: Record) -> bool:
        """Says whether the run ends on a message. Where there is a gold answer, that message must give one too."""
        if (closing := closing_of(solution)) is None:
            return False
        return super().gives_answer(closing) if self.can_grade(solution) else solution.get("finish") != "length"

    def states_answer(self, solution: Record) -> bool:
        return not self.can_grade(solution) or super().states_answer(closing_of(solution) or solution)

    def can_grade(self, problem: Record) -> bool:
        """Says whether there is a gold answer, and no verdict of the run's environment, which knows more."""
        has_its_own = problem.get("correct") is not None and problem.get("grade") in (None, "no_gold", "error")
        return not has_its_own and super().can_grade(problem)

    def grade(self, solution: Record) -> bool | None:
        """Grades the closing message. Returns None if a gold answer in words may be anywhere in its prose."""
        if (correct := super().grade(solution)) is not False or closing_of(solution) is None:
            return correct
        is_in_words = any(map(str.isalpha, str(solution[self.gold_field or "answer"]).replace("\\frac", "")))
        return None if is_in_words and not self.states_answer(solution) else False
