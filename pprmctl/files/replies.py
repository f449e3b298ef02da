"""Reads a model's reply in the form of OpenAI, Anthropic, Gemini or Mistral, whether it is from a file or a server.

Parquet gives every object all the keys of its column, and SDKs write out theirs, so a null counts as absent.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.files.literals import as_text
from pprmctl.records.fields import SEPARATOR, Finish, Record, finish_of

_MODEL_ROLES = ("assistant", "model")
# The roles of a call and of its result, also in Llama's template and in ShareGPT's files.
CALL_ROLES = ("function_call", "tool_call")
RESULT_ROLES = ("tool", "function", "ipython", "tool_response", "observation")
_TOOL_ROLES = (*CALL_ROLES, *RESULT_ROLES)
_THINKING_FIELDS = ("reasoning_content", "reasoning", "thinking")
# vLLM has a stop text in `stop_reason`, so the order counts.
_REASON_FIELDS = ("finish_reason", "finishReason", "stop_reason", "done_reason")
# Google's older SDK writes the reason's number.
_NUMBERED_REASONS = {"1": "STOP", "2": "MAX_TOKENS"}
_UNSAID_REASONS = ("none", "unknown", "0", "finish_reason_unspecified")
_UNFINISHED = ("failed", "cancelled", "queued", "in_progress")
_UNANSWERED = ("errored", "canceled", "expired")
_TEXT_TYPES = (None, "text", "output_text", "input_text", "summary_text", "reasoning_text")
_THINKING_TYPES = ("thinking", "reasoning", "redacted_thinking")
# The types of a part that is a call or a result, and the fields that hold one.
CALL_TYPE, RESULT_TYPE = re.compile(r"tool_use$|_call$"), re.compile(r"tool_result$|_call_output$")
CALL_FIELDS = ("function_call", "functionCall", "tool_call", "toolCall", "executable_code", "executableCode")
RESULT_FIELDS = ("function_response", "functionResponse", "code_execution_result", "codeExecutionResult")
_TOOL_TYPE = re.compile(f"{CALL_TYPE.pattern}|{RESULT_TYPE.pattern}")
_TOOL_FIELDS = frozenset({"tool_calls", *CALL_FIELDS, *RESULT_FIELDS})
# Any object that is a reply, or holds one, has one of these.
REPLY_KEYS = frozenset(
    {"choices", "candidates", "message", "content", "parts", "role", "text", "output", "status_code", "type"}
    | {"object", "error", "promptFeedback", "prompt_feedback"}
)
_GEMINI_FIELD = re.compile(r"text|thought(?:_?signature)?", re.IGNORECASE)
# The names of the tokens written, and of those of thinking, which only Gemini counts apart.
_WRITTEN_TOKENS = (
    ("completion_tokens", "output_tokens", "candidatesTokenCount", "candidates_token_count"),
    ("thoughtsTokenCount", "thoughts_token_count"),
)
# Where one part ends a sentence and the next begins one, with nothing between them.
_TWO_SENTENCES = re.compile(r"[.!?][^\s\da-z]")


@dataclass(frozen=True)
class Reply:
    """One reply. Its `text` is None if it has no content, and nothing else that would explain that."""

    text: str | None = None
    thinking: str = ""
    # Why it stopped, in its vendor's spelling.
    reason: Any = None
    tokens: int | None = None
    uses_tools: bool = False
    # What the vendor said of a request that got no reply.
    failure: str = ""
    # The messages or items that it was read from.
    messages: tuple[Record, ...] = field(default=(), compare=False, repr=False)

    @property
    def finish(self) -> Finish | None:
        """How it ended, if it says. Vendors keep adding filters, so a reason that we do not know interrupted it."""
        if (reason := as_text(self.reason).lower()) in _UNSAID_REASONS:
            return None
        return finish_of(_NUMBERED_REASONS.get(reason, self.reason)) or "interrupted"

    def fields(self) -> Record:
        """Returns the fields of its record, with `steps` as text. Raises `RecordError` if it is no solution."""
        if self.failure:
            raise RecordError(f"the request failed, and has no reply to read ({self.failure:.200})")
        if self.uses_tools:
            raise tool_calls_error()
        known = {"thinking": self.thinking, "finish_reason": self.reason, "finish": self.finish, "tokens": self.tokens}
        return {"steps": self.text or "", **{name: value for name, value in known.items() if value}}


def tool_calls_error() -> RecordError:
    """Returns the refusal of a part of a run, whose tool calls would be lost if it were read as a text."""
    return RecordError(
        "this part of a chat has tool calls, which would be lost; name the whole with `map='messages=…'`"
    )


def first_of(holder: Record, *names: str) -> Any:
    """Returns the value under the first of these keys that is not null."""
    for name in names:
        if (value := holder.get(name)) is not None:
            return value
    return None


def _object(value: Any) -> Record:
    return value if type(value) is dict else {}


def is_filled(value: Any) -> bool:
    """Says whether a value holds anything. An object of nulls does not, nor an empty list that was saved as text."""
    return any(map(is_filled, value.values())) if type(value) is dict else bool(value) and value not in ("[]", "null")


def _are_objects(value: Any) -> bool:
    return type(value) is list and bool(value) and all(type(item) is dict for item in value)


def parts_of(content: Any) -> list[Record]:
    """Returns a message's content as a list of parts."""
    items = content if type(content) is list else [content]
    return [item if type(item) is dict else {"text": item} for item in items if item is not None]


def is_thinking(part: Record) -> bool:
    """Says whether a part of a message is the model's thinking."""
    return part.get("type") in _THINKING_TYPES or str(part.get("thought")).lower() == "true"


def _is_a_tools(holder: Record) -> bool:
    if holder.get("role") in _TOOL_ROLES or ((kind := holder.get("type")) and _TOOL_TYPE.search(str(kind))):
        return True
    return any(is_filled(holder[name]) for name in _TOOL_FIELDS.intersection(holder))


def uses_tools(message: Record) -> bool:
    """Says whether a message or one of its parts is a call of a tool, or the result of one."""
    content = first_of(message, "content", "parts")
    return _is_a_tools(message) or (type(content) is not str and any(map(_is_a_tools, parts_of(content))))


def _texts(parts: Iterable[Record]) -> list[str]:
    return [str(part["text"]) for part in parts if part.get("type") in _TEXT_TYPES and part.get("text") is not None]


def _run_together(texts: list[str]) -> str:
    """Citations and streams cut a text anywhere, so its parts are not paragraphs."""
    pieces: list[str] = []
    for text in filter(None, texts):
        pieces += [SEPARATOR, text] if pieces and _TWO_SENTENCES.match(pieces[-1][-1] + text[0]) else [text]
    return "".join(pieces)


def _thought(part: Record) -> str:
    """The thinking itself, or else its summary. inspect_ai marks as `redacted` the thinking that is encrypted."""
    names = ("summary",) if str(part.get("redacted")).lower() == "true" else ("thinking", "reasoning", "content")
    found = next(filter(None, map(part.get, (*names, "text", "summary"))), None)
    return SEPARATOR.join(_texts(parts_of(found)))


def _with_usage(replies: list[Reply], holder: Record) -> list[Reply]:
    """A count for several replies together is of no use."""
    if len(replies) > 1 or not (usage := _object(first_of(holder, "usage", "usageMetadata", "usage_metadata"))):
        return replies
    counts = (as_text(first_of(usage, *names)) for names in _WRITTEN_TOKENS)
    return [replace(replies[0], tokens=sum(int(count) for count in counts if count.isdecimal()) or None)]


def read_turn(holder: Record) -> Reply:
    """Reads a message, a choice or candidate that holds one, or an item of the Responses API."""
    message = _object(holder.get("message")) or _object(holder.get("content")) or holder
    content = first_of(message, "content", "parts", "text")
    parts = [message] if message.get("type") in _THINKING_TYPES else parts_of(content)
    apart = next((text for text in map(message.get, _THINKING_FIELDS) if text and type(text) is str), "")
    thoughts = dict.fromkeys([apart, *map(_thought, filter(is_thinking, parts))])
    thinking = SEPARATOR.join(filter(None, thoughts))
    calls = uses_tools(message)
    # A model that ends its turn while it is thinking, or declines, has said nothing. That is no fault.
    is_blank = content is None and not (thinking or calls or message.get("refusal"))
    text = None if is_blank else _run_together(_texts(part for part in parts if not is_thinking(part)))
    if (reason := first_of(holder, *_REASON_FIELDS)) is None:
        reason = first_of(message, *_REASON_FIELDS, *(["status"] if message.get("type") == "message" else []))
    return _with_usage([Reply(text, thinking, reason, uses_tools=calls, messages=(message,))], message)[0]


def as_one(turns: Sequence[Reply]) -> Reply:
    """Returns the turns that a model wrote in a row as one reply, which ended as the last of them did."""
    if len(turns) == 1:
        return turns[0]
    return Reply(
        SEPARATOR.join(turn.text for turn in turns if turn.text),
        SEPARATOR.join(turn.thinking for turn in turns if turn.thinking),
        turns[-1].reason if turns else None,
        uses_tools=any(turn.uses_tools for turn in turns),
        messages=tuple(message for turn in turns for message in turn.messages),
    )


def is_part(item: Record) -> bool:
    """Says whether an object is a piece of a reply's content. Gemini's pieces have no `type`."""
    if _is_a_tools(item) or item.get("type") is not None:
        return _is_a_tools(item) or item["type"] in ("refusal", *_TEXT_TYPES, *_THINKING_TYPES)
    return "text" in item and all(_GEMINI_FIELD.fullmatch(name) for name in item if is_filled(item[name]))


def _is_message(value: Record) -> bool:
    content = first_of(value, "content", "parts")
    if value.get("role") is not None:
        return value["role"] in _MODEL_ROLES
    if _are_objects(content):
        return any(map(is_part, content))
    return "content" in value and not value.keys().isdisjoint(("reasoning_content", *_REASON_FIELDS))


def _is_choice(value: Record) -> bool:
    has_a_message = _is_message(_object(value.get("message"))) or _is_message(_object(value.get("content")))
    return has_a_message or ("text" in value and "finish_reason" in value)


def _are_choices(items: Any) -> bool:
    """A filter may leave a choice with nothing but its reason."""
    return _are_objects(items) and all(
        _is_choice(item) or _object(item.get("message")) or first_of(item, *_REASON_FIELDS) for item in items
    )


def _failure(value: Record) -> Any:
    """What a batch's row or a server's answer says of a request that failed; otherwise something false."""
    error = value.get("error")
    if _object(error).get("message") and first_of(_object(error), "type", "code"):
        return _object(error)["message"]
    if "custom_id" in value and is_filled(error):
        return error
    if value.get("type") in _UNANSWERED:
        return error or value["type"]
    if value.get("object") == "response" and value.get("status") in _UNFINISHED:
        return f"its status is {value['status']}"
    if value.get("object") == "chat.completion.chunk":
        return "it was saved as the pieces of a stream"
    return value.get("object") == "error" and value.get("message")


def _in_a_list(items: Any) -> list[Reply]:
    """A list holds several replies, the turns of one, or the parts of its content."""
    if not _are_objects(items):
        return []
    if all(map(_is_whole, items)):
        return [reply for item in items for reply in read_replies(item)]
    if any(map(_is_message, items)) and all(_is_message(item) or is_part(item) for item in items):
        return [as_one(list(map(read_turn, items)))]
    is_content = any(map(is_part, items)) and not any(item.get("role") for item in items)
    return [read_turn({"content": items})] if is_content else []


def _is_whole(item: Record) -> bool:
    """Whether an item of a list stands alone, unlike a turn or a part."""
    if _is_message(item) or is_part(item):
        return first_of(item, *_REASON_FIELDS) is not None
    return bool(read_replies(item))


def read_replies(value: Any) -> list[Reply]:
    """Returns the replies in a batch's result, a server's answer, a choice, a message or its content; else none."""
    if type(value) is not dict:
        return _in_a_list(value)
    if REPLY_KEYS.isdisjoint(value):
        return []
    if failure := _failure(value):
        return [Reply(failure=str(failure))]
    if value.get("status_code") is not None and not value.keys().isdisjoint(("body", "request_id")):
        body = value.get("body")
        return read_replies(body) or [Reply(failure=f"status {value['status_code']}: {body}")]
    if _are_choices(choices := first_of(value, "choices", "candidates")):
        return _with_usage(list(map(read_turn, choices)), value)
    if value.get("object") == "response" or ("incomplete_details" in value and _in_a_list(value.get("output"))):
        reason = _object(value.get("incomplete_details")).get("reason") or value.get("status")
        written = as_one(list(map(read_turn, parts_of(value.get("output")))))
        return _with_usage([replace(written, reason=reason)], value)
    feedback = _object(first_of(value, "promptFeedback", "prompt_feedback"))
    if blocked := feedback.get("blockReason") or feedback.get("block_reason"):
        return [Reply("", reason=f"blocked: {blocked}")]
    return [read_turn(value)] if _is_choice(value) or _is_message(value) else []
