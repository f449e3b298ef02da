"""The default task: a problem with one final answer, which is compared with the gold one as mathematics."""

from pprmctl.records.fields import Record
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.task import Task, TaskGrader

# The other modules of this package are imported where they are used, since their patterns are slow to compile.


class Maths(Task):
    """Maths problems. Subclass it to change the prompt or the steps, and keep its grading."""

    name = "maths"
    # Qwen2.5-Math was trained under these exact sentences, and other models follow them too.
    system = r"Please reason step by step, and put your final answer within \boxed{}."
    tool_system = (
        "Please integrate natural language reasoning with programs to solve the problem above, and put your final "
        r"answer within \boxed{}."
    )

    def final_answer(self, solution: Record) -> str | None:
        from pprmctl.tasks.maths.extraction import extract_answer

        return extract_answer(
            self.separator.join(solution["steps"]),
            solution.get("problem") or "",
            cut_off=solution.get("finish") == "length",
            starts_in_thinking=bool(solution.get("starts_in_thinking")),
        )

    def is_finished(self, text: str) -> bool:
        from pprmctl.tasks.maths.statements import states_answer

        return states_answer(text)

    def same_answer(self, first: str, second: str) -> bool:
        from pprmctl.tasks.maths.grader import shared_grader

        return shared_grader().compare(first, second).result() == "match"

    def grade(self, solution: Record) -> bool | None:
        from pprmctl.tasks.maths.choices import in_the_same_terms

        if self.gold_field is None or not self.can_grade(solution):
            return None
        gold, answer = str(solution[self.gold_field]), self.final_answer(solution)
        return answer is not None and self.same_answer(*in_the_same_terms(gold, answer, solution.get("problem") or ""))

    def grader(self, settings: GraderSettings) -> TaskGrader:
        from pprmctl.tasks.maths.grader import MathsGrader

        own_rules = type(self).grade is not Maths.grade or type(self).same_answer is not Maths.same_answer
        return TaskGrader(self) if own_rules else MathsGrader(self, settings)
