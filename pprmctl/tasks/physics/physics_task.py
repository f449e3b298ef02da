"""The task for physics problems."""

from collections.abc import Iterator

from pprmctl.records.fields import Record
from pprmctl.tasks.grades import PendingVerdict
from pprmctl.tasks.maths.maths_task import Maths
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.task import TaskGrader

# The other modules of this package are imported where they are used, since their patterns are slow to compile.


class Physics(Maths):
    """Physics problems. Answers are compared as quantities, so 5600 W is 5.6 kW; formulas are compared as maths."""

    name = "physics"
    system = (
        r"Reason step by step, and put your final answer with its unit within \boxed{}. If the problem lists options, "
        "put the right one's letter there."
    )
    tool_system = ""
    checks = "physics"

    def final_answer(self, solution: Record) -> str | None:
        from pprmctl.tasks.physics.answers import with_its_unit

        answer = super().final_answer(solution)
        return answer and with_its_unit(answer, self.separator.join(solution["steps"]))

    def same_answer(self, first: str, second: str) -> bool:
        from pprmctl.tasks.physics.answers import same_quantity

        return super().same_answer(first, second) if (same := same_quantity(first, second)) is None else same

    def grade(self, solution: Record) -> bool | None:
        if type(self).same_answer is not Physics.same_answer:
            return super().grade(solution)
        with _PhysicsGrader(self, GraderSettings()) as grader:
            return grader.is_correct(solution)

    def grader(self, settings: GraderSettings) -> TaskGrader:
        is_plain = type(self).grade is Physics.grade and type(self).same_answer is Physics.same_answer
        return _PhysicsGrader(self, settings) if is_plain else TaskGrader(self)


class _PhysicsGrader(TaskGrader):
    def __init__(self, task: Physics, settings: GraderSettings) -> None:
        from pprmctl.tasks.maths.grader import Grader

        super().__init__(task)
        self._maths, self._tolerance = Grader(settings), settings.tolerance

    def _compared(self, gold: str, answer: str, problem: str) -> PendingVerdict:
        from pprmctl.tasks.physics.answers import same_quantity

        if (same := same_quantity(gold, answer, self._tolerance, problem)) is None:
            return self._maths.compare(gold, answer, problem)
        return PendingVerdict("match" if same else "mismatch")

    def compare(self, first: str, second: str) -> PendingVerdict:
        return self._compared(first, second, "")

    def fingerprints(self, answers: list[str]) -> Iterator[list[str]]:
        from pprmctl.tasks.physics.answers import read_physical_quantity

        found = zip(map(read_physical_quantity, answers), self._maths.fingerprints(answers), strict=True)
        return (["a quantity"] if quantity else prints for quantity, prints in found)

    def start(self, solution: Record, answer: str | None) -> PendingVerdict:
        from pprmctl.tasks.maths.choices import in_the_same_terms, options_of

        if not self.task.can_grade(solution):
            return PendingVerdict("no_gold")
        if answer is None:
            return PendingVerdict("no_answer")
        gold, problem = str(solution[self.task.gold_field or "answer"]), solution.get("problem") or ""
        # Options may lie within the tolerance of each other, and a value that is one of them names that one.
        options = options_of(problem)
        exact = [letter for letter, text in options.items() if _is_exactly(text, answer)]
        if gold.strip("() ") in options and len(exact) == 1:
            return PendingVerdict("match" if exact == [gold.strip("() ")] else "mismatch")
        return self._compared(*in_the_same_terms(gold, answer, problem), problem)

    def close(self) -> None:
        self._maths.close()


def _is_exactly(option: str, answer: str) -> bool:
    from pprmctl.tasks.physics.answers import same_quantity

    return bool(same_quantity(option, answer, 0.0))
