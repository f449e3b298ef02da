"""The tasks whose problems have one final answer: maths, which is the default, and multiple choice."""

import re

from pprmctl.records.fields import Record
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.task import Task, TaskGrader
from pprmctl.tasks.thinking import began_in_thinking, without_thinking

# The other modules of this package are imported where they are used, since their patterns are slow to compile.

_LETTER = re.compile(r"(?:(?:option|choice) )?[(\[]?([A-J])(?:$|[)\]:]|\.(?!\w)| [-–] )", re.IGNORECASE)
_MARKUP = re.compile(r"\\(?:text|math)\w*|\\ |[{}$*`\"“”]")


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


def _plain(text: str) -> str:
    return " ".join(_MARKUP.sub(" ", text).split()).removesuffix(".")


def _letter(answer: str, problem: str) -> str | None:
    """The option that an answer names: by its letter, its words or its value. A hedge between two names none."""
    from pprmctl.tasks.maths.choices import listed_options
    from pprmctl.tasks.maths.grader import shared_grader

    options, answer = listed_options(problem), _plain(answer)
    if (found := _LETTER.match(answer)) and (not options or found[1].upper() in options):
        hedges = re.match(r"\s*(?:,|/|or\b|and\b)\s*\(?[A-J]\b", answer[found.end() :])
        return None if hedges else found[1].upper()
    named = [letter for letter, text in options.items() if _plain(text).casefold() == answer.casefold()]
    if not named and any(map(str.isdigit, answer)):
        named = [
            letter for letter, text in options.items() if shared_grader().compare(text, answer).result() == "match"
        ]
    return named[0] if len(named) == 1 else None


class MultipleChoice(Maths):
    """Multiple choice with one right option. The final answer is that option's capital letter, however it is named."""

    name = "choice"
    system = r"Reason step by step, and put the letter of the right option within \boxed{}."

    def final_answer(self, solution: Record) -> str | None:
        answer, problem = super().final_answer(solution), solution.get("problem") or ""
        if answer is None and solution.get("finish") != "length":  # the reply may be the option and nothing else
            text = self.separator.join(solution["steps"])
            reply = without_thinking(text, starts_in_thinking=began_in_thinking(solution, text)).strip()
            answer = None if "\n" in reply else reply
        return _letter(answer, problem) if answer else None

    def same_answer(self, first: str, second: str) -> bool:
        return first == second

    def can_grade(self, problem: Record) -> bool:
        """Says whether the gold answer names an option."""
        return super().can_grade(problem) and self._gold_letter(problem) is not None

    def _gold_letter(self, problem: Record) -> str | None:
        return _letter(str(problem[self.gold_field or "answer"]), problem.get("problem") or "")

    def grade(self, solution: Record) -> bool | None:
        return self.final_answer(solution) == self._gold_letter(solution) if self.can_grade(solution) else None
