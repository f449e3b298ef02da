"""Reads a trainer's completion of several turns as an agent's run."""

import re
from typing import Any

from pprmctl.files.agent_runs import problem_text
from pprmctl.files.chats import as_chat
from pprmctl.files.replies import uses_tools
from pprmctl.files.transcripts import Transcript
from pprmctl.records.fields import Record
from pprmctl.tasks.thinking import without_end_tokens

# The results of one turn's calls, where a trainer has decoded a whole run as one text. A tool may write the closing
# tag itself, so they end only at the last one before the next call.
_RESULTS = re.compile(
    r"(?<=</tool_call>)\s*(?:<\|im_start\|>)?(?:user\s*)?<tool_response>"
    r"((?:(?!<tool_call>).)*</tool_response>|.*?(?:</tool_response>|\Z))\s*(?:(?:<\|im_start\|>)?assistant\n)?",
    re.DOTALL,
)
_CALL = re.compile(r"<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.DOTALL)


def _turns_in(text: str) -> list[Record]:
    chat = []
    for place, part in enumerate(_RESULTS.split(text)):
        if place % 2:
            chat.append({"role": "tool", "content": re.sub("</?tool_response>", "", part).strip()})
        elif part.strip():
            said = _CALL.sub(lambda call: f"\n<tool_call>{' '.join(call[1].strip().splitlines())}</tool_call>\n", part)
            chat.append({"role": "assistant", "content": said.replace("\n\n<tool_call>", "\n<tool_call>")})
    return chat


def chat_in(value: Any) -> list[Record] | None:
    """Returns a trainer's list or array of messages as a chat, or None if it is anything else."""
    return as_chat(value.tolist() if hasattr(value, "tolist") else value)


def run_in(prompt: Any, completion: Any, reply: Record, *, any_chat: bool) -> Record | None:
    """Returns the record of a completion with tools, or with `any_chat` of any completion; otherwise None.

    `reply` has the fields of its problem. The turns of the prompt are not the policy's, so they belong to the problem.
    """
    opening = chat_in(prompt) or [{"role": "user", "content": reply["problem"]}]
    if isinstance(completion, str):
        text = without_end_tokens(completion)
        turns = _turns_in(text) if any_chat or _RESULTS.search(text) else []
    else:
        turns = chat_in(completion) or []
    if not (any_chat or (turns and (reply.get("tools") or any(map(uses_tools, [*opening, *turns]))))):
        return None
    found = Transcript.of([*opening, *turns], len(opening))
    problem = problem_text(found.opening, {"tools": reply.get("tools")})
    return reply | {"problem": problem, "steps": found.steps, "observations": found.observations}
