"""A rater that gives each step the reward which the step itself names, so that a test chooses what the rater says."""

import re

import pprmctl
from pprmctl.errors import RecordError
from pprmctl.records.signals import sigmoid

REFUSED = "This is too long to rate."
_WORDS = str.maketrans("-.0123456789", "mpabcdefghij")
_NUMBERS = {word: number for number, word in _WORDS.items()}


def step(reward):
    """Returns a step with this reward, or with None one that is left unread. No digit in it can pass for an answer."""
    return f"We go on ({'unread' if reward is None else str(reward).translate(_WORDS)})."


class Told(pprmctl.Rater):
    """A step that names no reward keeps the one before it, or 0."""

    def rate(self, solutions):
        for solution in solutions:
            if REFUSED in solution["steps"]:
                raise RecordError("it is too long")
            rewards = [0.0]
            for text in solution["steps"]:
                named = re.fullmatch(r"We go on \((\w+)\)\.", text)
                is_unread = rewards[-1] is None or (named and named[1] == "unread")
                rewards.append(None if is_unread else float(named[1].translate(_NUMBERS)) if named else rewards[-1])
            yield pprmctl.Rating([None if each is None else sigmoid(each) for each in rewards[1:]], rewards[1:])
