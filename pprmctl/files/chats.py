"""Rows that hold a chat or a model server's reply: `messages`, ShareGPT, RLHFlow's labels and OpenAI's batch files."""

import re
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.files.literals import unpacked
from pprmctl.records.fields import Record

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant"}
_THINKING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_SIGNS = {"+": 1, "-": 0}
_FIRST_STEP = (re.compile(r"[Ss]tep 1:"), re.compile(r"(?<=\?)\s|\n"))


def as_chat(value: Any) -> list[Record] | None:
    """Returns a list of turns, each with `role` and `content`; or None if the value is no chat."""
    if not (isinstance(value, list) and value and all(isinstance(turn, dict) for turn in value)):
        return None
    if not all(turn.keys() & {"content", "role"} or {"from", "value"} <= turn.keys() for turn in value):
        return None
    roles = (str(turn.get("role") or turn.get("from")).lower() for turn in value)
    return [
        {**turn, "role": _ROLES.get(role, role), "content": turn.get("content", turn.get("value"))}
        for turn, role in zip(value, roles, strict=True)
    ]


def _parts(turn: Record, kind: str) -> list[str]:
    content = turn.get("content")
    if not isinstance(content, list):
        return [str(content)] if kind == "text" and content is not None else []
    return [str(part[kind]) for part in content if isinstance(part, dict) and part.get(kind)]


def _text(turn: Record) -> str:
    return "\n\n".join(_parts(turn, "text"))


def _last_question(chat: list[Record]) -> tuple[Record | None, list[Record]]:
    """The user's last turn, and its parts that are no text."""
    asked = next((turn for turn in reversed(chat) if turn["role"] == "user"), None)
    parts = asked["content"] if asked and isinstance(asked["content"], list) else []
    return asked, [part for part in parts if isinstance(part, dict) and not str(part.get("type")).endswith("text")]


def question_of(chat: list[Record]) -> str | None:
    """Returns the text of the user's last turn."""
    asked, others = _last_question(chat)
    if any("image" not in str(part.get("type")) for part in others):
        raise RecordError("the user's turn holds more than text and images, and a problem can hold only those")
    return _text(asked) if asked else None


def images_asked_with(chat: list[Record], row: Record) -> Record:
    """Returns `images` if the user's last turn has some. A part may only mark the place of one in the row's columns."""
    parts = _last_question(chat)[1]
    if not parts or row.get("images") is not None or row.get("image") is not None:
        return {}
    return {"images": parts}


def reply_of(chat: list[Record]) -> Record:
    """Returns the `steps`, as text, and any `thinking` of the turns after the user's last; empty if there are none."""
    asked = max((index for index, turn in enumerate(chat) if turn["role"] == "user"), default=-1)
    replies = [turn for turn in chat[asked + 1 :] if turn["role"] == "assistant"]
    apart = (next(filter(None, map(turn.get, _THINKING_FIELDS)), None) for turn in replies)
    thoughts = [*map(str, filter(None, apart)), *(part for turn in replies for part in _parts(turn, "thinking"))]
    reply = {"steps": "\n\n".join(map(_text, replies))} if replies else {}
    return reply | ({"thinking": "\n\n".join(thoughts)} if thoughts else {})


def problem_and_first_step(text: str, layout: str) -> tuple[str, str]:
    """Cuts a text in which the first step follows the problem with no mark between them."""
    if (start := next(filter(None, (pattern.search(text) for pattern in _FIRST_STEP)), None)) is None:
        raise RecordError(f"cannot tell where the problem ends in {layout}")
    return text[: start.start()].strip(), text[start.start() :].strip()


def from_chat(chat: list[Record]) -> Record:
    """Returns the fields that a whole chat gives. In RLHFlow's, each of the user's turns is a step, answered + or -."""
    said = {role: [_text(turn).strip() for turn in chat if turn["role"] == role] for role in ("user", "assistant")}
    if len(said["user"]) == len(said["assistant"]) > 0 and set(said["assistant"]) <= _SIGNS.keys():
        problem, first = problem_and_first_step(said["user"][0], "the first turn of a chat with + and - for labels")
        labels = [_SIGNS[sign] for sign in said["assistant"]]
        return {"problem": problem, "steps": [first, *said["user"][1:]], "step_labels": labels}
    return {"problem": question_of(chat), **reply_of(chat)}


def _is_choice(choice: Any) -> bool:
    if not isinstance(choice, dict) or not isinstance(choice.get("message") or {}, dict):
        return False
    return "message" in choice or {"text", "finish_reason"} <= choice.keys()


def _body(row: Record) -> Record | None:
    """A server's reply: the row itself, its `response`, or the body of that."""
    response = unpacked(row.get("response"))
    for found in (response.get("body") if isinstance(response, dict) else None, response, row):
        choices = unpacked(found.get("choices")) if isinstance(found, dict) else None
        if found and isinstance(choices, list) and choices and all(map(_is_choice, choices)):
            return {**found, "choices": choices}
    if "custom_id" in row and (row.get("error") or (isinstance(response, dict) and "status_code" in response)):
        reason = row.get("error") or response.get("body")
        raise RecordError(f"request {row['custom_id']!s:.60} of the batch has no completion ({reason!s:.200})")
    return None


def from_server_reply(row: Record) -> list[Record]:
    """Returns the fields of each choice in a server's reply, as in OpenAI's batch output; none for any other row."""
    if (body := _body(row)) is None:
        return []
    usage = unpacked(body.get("usage"))
    tokens = usage.get("completion_tokens") if isinstance(usage, dict) and len(body["choices"]) == 1 else None
    return [
        reply_of([{**(choice.get("message") or {"content": choice.get("text")}), "role": "assistant"}])
        | {"finish_reason": choice.get("finish_reason")}
        | ({"tokens": tokens} if tokens else {})
        for choice in body["choices"]
    ]
