"""The task for questions on any subject that list their options."""

import re

from pprmctl.records.fields import Record
from pprmctl.tasks.maths.maths_task import Maths
from pprmctl.tasks.thinking import without_thinking

_LETTER = re.compile(r"(?:(?:option|choice) )?[(\[]?([A-J])(?:$|[)\]:]|\.(?!\w)| [-–] )", re.IGNORECASE)
_MARKUP = re.compile(r"\\(?:text|math)\w*|\\ |[{}$*`\"“”]")


def _plain(text: str) -> str:
    return " ".join(_MARKUP.sub(" ", text).split()).removesuffix(".")


def _letter(answer: str, problem: str) -> str | None:
    """The option that an answer names: by its letter, its words or its value. A hedge between two names none."""
    from pprmctl.tasks.maths.choices import options_of
    from pprmctl.tasks.maths.grader import shared_grader

    options, answer = options_of(problem), _plain(answer)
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
            reply = without_thinking(text, starts_in_thinking=bool(solution.get("starts_in_thinking"))).strip()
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
