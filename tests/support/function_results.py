"""Runs a function's examples, and compares its results with its command's."""

import doctest

import pprmctl
from tests.support.stored_inputs import differences


def run_examples(function, **names):
    test = doctest.DocTestParser().get_doctest(function.__doc__, {"pprmctl": pprmctl, **names}, "", None, 0)
    report = []
    outcome = doctest.DocTestRunner().run(test, out=report.append)
    assert outcome.attempted and not outcome.failed, "".join(report)


def equal_but_for_rounding(first, second):
    """A reward model batches whatever has arrived, so timing decides the last digits of its scores."""
    return differences(first, second) == differences(second, first) == []
