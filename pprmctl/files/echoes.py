"""Takes the prompt off a solution that begins with it, as one does that was decoded whole from `generate`."""

import re

from pprmctl.errors import RecordError
from pprmctl.records.fields import SEPARATOR, Record, has_step_fields

_TOKEN = r"<[\w|｜▁/]{1,30}>"
# A template's marks, or the bare names of the roles, which are all that is left if special tokens were not decoded.
_OPENS_A_PROMPT = re.compile(
    rf"(?:\s*+{_TOKEN})*?\s*+(?:(?:system|user)(?:\n|{_TOKEN})|(?:User|Human|USER|System|SYSTEM): |\[INST\]"
    r"|<[|｜](?:system|[Uu]ser|begin▁of▁sentence)[|｜]>|### Instruction:|Below is an instruction)"
)
_OPENS_THE_REPLY = re.compile(
    r"(?:<\|im_start\|>|<\|start\|>)assistant|assistant(?:<\|end_header_id\|>|\n)|<[|｜][Aa]ssistant[|｜]>"
    r"|(?:\n|<start_of_turn>)model\n|\b(?:Assistant|ASSISTANT):|\[/INST\]|### Response:"
)
# That pattern is slow to search for, and few texts have any of these.
_IN_EVERY_OPENING = ("ssistant", "model\n", "ASSISTANT", "[/INST]", "### Response")
# The most characters that a template puts between the problem and the reply.
_LONGEST_GAP = 100


def _echo_length(text: str, problem: str) -> int:
    if _OPENS_A_PROMPT.match(text):
        # Solved examples, with replies of their own, may come before the problem.
        after_problem = text.find(problem) + len(problem) if problem in text else 0
        reply = _OPENS_THE_REPLY.search(text, after_problem) or _OPENS_THE_REPLY.search(text)
        return reply.end() if reply else 0
    start = text[: len(problem) + _LONGEST_GAP]  # only the prompt's end may be left
    if any(map(start.__contains__, _IN_EVERY_OPENING)) and (reply := _OPENS_THE_REPLY.search(start)):
        return reply.end() if problem.endswith(re.sub(_TOKEN, "", text[: reply.start()]).strip()) else 0
    return 0


def without_echo(solution: Record) -> Record:
    """Returns the solution with a prompt at the start of `steps`, a text or a list, moved to `echoed_prompt`."""
    given, problem = solution.get("steps"), solution.get("problem")
    steps = [given] if type(given) is str else given
    if type(steps) is not list or solution.get("echoed_prompt") or set(map(type, steps)) != {str}:
        return solution
    text = SEPARATOR.join(steps)
    if not (length := _echo_length(text, problem.strip() if type(problem) is str else "")):
        return solution
    own, start = [], 0
    for step in steps:
        own += [rest] if (rest := step[max(length - start, 0) :].strip()) else []
        start += len(step) + len(SEPARATOR)
    if len(own) < len(steps) and has_step_fields(solution):
        raise RecordError(
            f"the solution begins with its prompt ({text!r:.40}), and its labels or signals count that among the "
            "steps; take the prompt off, and rate the solution again"
        )
    return {**solution, "steps": "".join(own) if type(given) is str else own, "echoed_prompt": text[:length]}
