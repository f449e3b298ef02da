"""Rows that hold a chat: `messages`, ShareGPT, Gemini's `contents`, RLHFlow's labels, and the requests of a batch."""

import re
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.files.replies import as_one, first_of, is_part, parts_of, read_turn, tool_calls_error, uses_tools
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import SEPARATOR, Record

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant"}
# Where the batches of OpenAI and Mistral, of Anthropic and of Gemini keep a request, and where that keeps its prompt.
_REQUESTS = ("body", "params", "request")
_PROMPTS = ("messages", "contents", "input", "prompt")
_SIGNS = {"+": 1, "-": 0}
_FIRST_STEP = (re.compile(r"[Ss]tep 1:"), re.compile(r"(?<=\?)\s|\n"))


def _is_turn(item: Record) -> bool:
    has_a_role = item.get("role") or (item.get("from") and "value" in item)
    return bool(has_a_role or (item.get("type") is None and (item.get("content") or item.get("parts"))))


def as_turn(item: Record, usual: str | None = "assistant") -> Record:
    """Returns a message with a `role` in our spelling, which is `usual` if it has none, and its `content`."""
    named = str(item.get("role") or item.get("from") or usual).strip().lower()
    return {**item, "role": _ROLES.get(named, named), "content": first_of(item, "content", "parts", "value")}


def as_chat(value: Any) -> list[Record] | None:
    """Returns a list of turns, each with `role` and `content`; or None if the value is no chat.

    The Responses API has its thinking and its calls between the turns.
    """
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value) and any(map(_is_turn, value))):
        return None
    if not all(_is_turn(item) or is_part(item) for item in value):
        return None
    # Gemini takes a turn without a role for the user's.
    return [as_turn(item, "user" if item.get("parts") else "assistant" if item.get("type") else None) for item in value]


def request_of(row: Record) -> Record:
    """Returns the request in a row of a batch, which is empty for any other row."""
    requests = (row[name] for name in _REQUESTS if type(row.get(name)) is dict)
    return next((request for request in requests if any(map(request.get, _PROMPTS))), {})


def chat_requested(row: Record) -> list[Record] | None:
    """Returns the chat that a row of a batch asks a model to answer, if the row has one."""
    prompt = next(filter(None, map(request_of(row).get, _PROMPTS)), None)
    return as_chat([{"role": "user", "content": prompt}] if type(prompt) is str else prompt)


def _is_text(part: Record) -> bool:
    return str(part["type"]).endswith("text") if part.get("type") else part.get("text") is not None


def _text(turn: Record) -> str:
    if type(content := turn["content"]) is str:
        return content
    return SEPARATOR.join(str(part["text"]) for part in parts_of(content) if part.get("text"))


def _last_question(chat: list[Record]) -> tuple[Record | None, list[Record]]:
    """The user's last turn, and its parts that are no text."""
    asked = next((turn for turn in reversed(chat) if turn["role"] == "user"), None)
    return asked, [part for part in parts_of(asked and asked["content"]) if not _is_text(part)]


def _refuse_tool_calls(chat: list[Record]) -> None:
    if any(map(uses_tools, chat)):
        raise tool_calls_error()


def question_of(chat: list[Record]) -> str | None:
    """Returns the text of the user's last turn."""
    _refuse_tool_calls(chat)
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
    """Returns the fields of the model's turns after the user's last, with `steps` as text; empty if there are none."""
    _refuse_tool_calls(chat)
    asked = max((index for index, turn in enumerate(chat) if turn["role"] == "user"), default=-1)
    replies = [read_turn(turn) for turn in chat[asked + 1 :] if turn["role"] == "assistant"]
    return as_one(replies).fields() if replies else {}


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
    count(Count.CUT_CHATS, len(said["user"]) > 1)
    return {"problem": question_of(chat), **reply_of(chat)}
