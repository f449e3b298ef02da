"""A user's own task, grader and rater. Unfinished runs hold this file's checksum."""

import pprmctl


class Sums(pprmctl.Task):
    system = "Add up."

    def final_answer(self, solution):
        _, mark, answer = "".join(solution["steps"][-1:]).rpartition("boxed{")
        return answer.rstrip("}") if mark else None


def is_even(solution):
    return solution["steps"][-1][-2] in "02468"


class Brevity(pprmctl.Rater):
    def rate(self, solutions):
        for solution in solutions:
            yield pprmctl.Rating([1 / len(step) for step in solution["steps"]])
