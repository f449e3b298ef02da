"""The tasks whose problems have one final answer: maths, which is the default, and multiple choice."""

from pprmctl.records.fields import Record
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.task import Task, TaskGrader, reply_of
from pprmctl.tasks.thinking import began_in_thinking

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

        text = self.separator.join(solution["steps"])
        return extract_answer(
            text,
            solution.get("problem") or "",
            cut_off=solution.get("finish") == "length",
            starts_in_thinking=began_in_thinking(solution, text),
        )

    def gives_answer(self, solution: Record) -> bool:
        """Says whether a solution states an answer or concludes with one. To end on a number is not enough."""
        from pprmctl.tasks.maths.conclusions import is_placeholder

        answer = self.final_answer(solution)
        return answer is not None and not is_placeholder(answer) and self._has_answer(solution, ending="conclusion")

    def states_answer(self, solution: Record) -> bool:
        return self._has_answer(solution, ending="bare")

    def _has_answer(self, solution: Record, ending: str) -> bool:
        from pprmctl.tasks.maths.extraction import extract_answer

        return extract_answer(reply_of(self, solution), solution.get("problem") or "", ending=ending) is not None

    def is_finished(self, text: str) -> bool:
        from pprmctl.tasks.maths.stated_answers import states_answer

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


def _by_value(answer: str, problem: str) -> str | None:
    """The letter of the one option that equals an answer as maths."""
    from pprmctl.tasks.maths.choices import listed_options
    from pprmctl.tasks.maths.grader import shared_grader

    options = listed_options(problem) if any(map(str.isdigit, answer)) else {}
    named = [letter for letter, text in options.items() if shared_grader().compare(text, answer).result() == "match"]
    return named[0] if len(named) == 1 else None


class MultipleChoice(Maths):
    """Multiple choice. The final answer is the option's capital letter, however it is named; or several, as in "AC"."""

    name = "choice"
    system = r"Reason step by step, and put the letter of the right option within \boxed{}."

    def final_answer(self, solution: Record) -> str | None:
        from pprmctl.tasks.maths.choices import listed_options
        from pprmctl.tasks.maths.option_letters import named_letters

        answer, problem = super().final_answer(solution), solution.get("problem") or ""
        letters = answer and (named_letters(answer, listed_options(problem)) or _by_value(answer, problem))
        letters = letters or (solution.get("finish") != "length" and self._in_the_whole_reply(solution)) or ""
        return letters if letters.isalpha() else None  # "A or C" is a hedge

    def _has_answer(self, solution: Record, ending: str) -> bool:
        return super()._has_answer(solution, ending) or bool(self._in_the_whole_reply(solution))

    def _in_the_whole_reply(self, solution: Record) -> str | None:
        """The reply may be an option's text and nothing else, or choose among options that the record lacks."""
        from pprmctl.tasks.maths.choices import listed_options
        from pprmctl.tasks.maths.option_letters import named_by_text
        from pprmctl.tasks.maths.option_replies import chosen_letters

        reply, problem = reply_of(self, solution), solution.get("problem") or ""
        options = listed_options(problem)
        if self.is_finished(reply):
            return named_by_text(reply, options)
        return named_by_text(reply, options) or chosen_letters(
            reply, options or dict.fromkeys("ABCDEFGHIJ", ""), problem
        )

    def same_answer(self, first: str, second: str) -> bool:
        return first == second

    def can_grade(self, problem: Record) -> bool:
        """Says whether the gold answer names options."""
        return super().can_grade(problem) and self._gold_letters(problem) is not None

    def _gold_letters(self, problem: Record) -> str | None:
        from pprmctl.tasks.maths.choices import gold_letters

        gold, text = str(problem[self.gold_field or "answer"]), problem.get("problem") or ""
        return gold_letters(gold, text) or _by_value(gold, text)

    def grade(self, solution: Record) -> bool | None:
        return self.final_answer(solution) == self._gold_letters(solution) if self.can_grade(solution) else None
