"""Cuts a chat with tool calls into the agent's turns, and what came back after each.

It knows the calls and results of OpenAI (chat and Responses), Anthropic, Gemini, ShareGPT and inspect_ai.
"""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pprmctl.errors import RecordError
from pprmctl.files.literals import unpacked
from pprmctl.files.replies import (
    CALL_FIELDS,
    CALL_ROLES,
    CALL_TYPE,
    RESULT_FIELDS,
    RESULT_ROLES,
    RESULT_TYPE,
    first_of,
    is_filled,
    is_thinking,
    parts_of,
    read_turn,
)
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import SEPARATOR, Record

# A completion's message may have no role.
_AGENT_ROLES = ("assistant", "agent", "ai", "none", *CALL_ROLES)
_OTHER_ROLES = ("user", "system", "developer", "environment", "env", *RESULT_ROLES)
_MEDIA_TYPE = re.compile(r"(?:input_)?(?:image|audio|video|file|document)(?:_url)?|computer_screenshot")
_MEDIA_CONTENTS = ("source", "data", "image", "image_url", "input_audio", "video_url", "file", "file_id", "file_data")
_IDS = ("tool_call_id", "tool_use_id", "call_id", "id")
# Where a tool that its vendor runs has its result, inside the call.
_OUTPUTS = ("output", "outputs", "results", "error")


@dataclass(frozen=True)
class _Piece:
    kind: Literal["text", "call", "result"]
    text: str
    # The tool that is called or that answers, and the id that pairs the two.
    tool: str = ""
    call_id: str = ""


def as_json(value: Any) -> str:
    """Returns a text as it is, and anything else as JSON."""
    return value if type(value) is str else json.dumps(value, ensure_ascii=False)


def _parsed(value: Any) -> Any:
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        as_json(parsed := json.loads(value)).encode()  # half of a surrogate pair can only be written as an escape
        return parsed
    return value


def _call(holder: Any) -> _Piece:
    """Arguments are written in one way, whatever the vendor. Any that are no JSON stay as the model wrote them."""
    holder = holder if type(holder) is dict else {"arguments": holder}
    call = holder["function"] if type(holder.get("function")) is dict else holder
    name = str(first_of(call, "name", "function", "type") or "")
    if (arguments := first_of(call, "arguments", "args", "input", "parameters", "action")) is None:
        known = ("name", "function", "type", "status", *_IDS, *_OUTPUTS)
        arguments = {key: value for key, value in call.items() if key not in known and value is not None}
    written = as_json({"name": name, "arguments": _parsed(arguments)})
    return _Piece("call", f"<tool_call>{written}</tool_call>", name, str(first_of(holder, *_IDS) or ""))


def _placeholder(part: Record) -> str:
    count(Count.MEDIA_IN_RUNS)
    return f"[{part.get('type') or 'file'}]"


def _is_media(part: Record) -> bool:
    """A tool's listing may also have items of the type "file", but those hold no content."""
    has_its_type = _MEDIA_TYPE.fullmatch(str(part.get("type"))) and first_of(part, *_MEDIA_CONTENTS) is not None
    return bool(has_its_type) or first_of(part, "inlineData", "inline_data", "fileData") is not None


def _is_text(part: Record) -> bool:
    filled = {key for key, value in part.items() if value is not None}
    return "text" in filled and (filled == {"text"} or part.get("type") in ("text", "input_text", "output_text"))


def text_of(content: Any) -> str:
    """Returns the text of a result or of a system prompt. Data that is no text is written as JSON."""
    parts = [part for part in content if type(part) is dict] if type(content) is list else []
    if not any(_is_text(part) or _is_media(part) for part in parts):
        return "" if content is None else as_json(content)
    return "\n".join(
        _placeholder(part) if _is_media(part) else as_json(part["text"] if _is_text(part) else part)
        for part in parts_of(content)
    )


def _result(holder: Record) -> _Piece:
    text = text_of(first_of(holder, "content", "response", "output", "result"))
    error = holder.get("error") if is_filled(holder.get("error")) else None
    if error or holder.get("is_error") is True:
        text = "\n".join(filter(None, ["[error]", error and as_json(error), text]))
    return _Piece("result", text, str(first_of(holder, "name", "function") or ""), str(first_of(holder, *_IDS) or ""))


def _part(part: Record, *, keeps_images: bool) -> Iterator[_Piece]:
    kind = str(part.get("type") or "")
    calls, results = ([part[key] for key in keys if is_filled(part.get(key))] for keys in (CALL_FIELDS, RESULT_FIELDS))
    if RESULT_TYPE.search(kind):
        yield _result(part)
    elif CALL_TYPE.search(kind) and not calls:
        yield _call(part)
        if is_filled(output := first_of(part, *_OUTPUTS)):
            yield _Piece("result", text_of(output))
    elif calls or results:
        yield from map(_call, calls)
        yield from (_result(each if type(each) is dict else {"content": each}) for each in results)
    elif (text := first_of(part, "text", "refusal")) is not None and not is_thinking(part):
        yield _Piece("text", as_json(text))
    elif _is_media(part):
        yield _Piece("text", "[image]" if keeps_images and "image" in kind else _placeholder(part))
    elif not is_thinking(part):
        yield _Piece("text", as_json(part))


def _is_an_item(message: Record) -> bool:
    """The Responses API and ShareGPT put a turn's calls after its message, and not in it."""
    is_typed = message["role"] == "assistant" and message.get("type") not in (None, "message", "ai")
    return is_typed or message["role"] in CALL_ROLES


def _pieces(message: Record, *, keeps_images: bool) -> Iterator[_Piece]:
    if message["role"] in RESULT_ROLES and not any(map(_holds_a_result, parts_of(message["content"]))):
        yield _result(message)
    elif message["role"] in CALL_ROLES:
        yield from map(_call, calls if type(calls := _parsed(message["content"])) is list else [calls])
    else:
        for part in [message] if _is_an_item(message) else parts_of(message["content"]):
            yield from _part(part, keeps_images=keeps_images)
        if type(message.get("refusal")) is str and not _is_an_item(message):
            yield _Piece("text", message["refusal"])
        for calls in (unpacked(message.get(key)) for key in ("function_call", "tool_calls")):
            yield from map(_call, filter(is_filled, calls if type(calls) is list else [calls]))


def _holds_a_result(part: Record) -> bool:
    return bool(RESULT_TYPE.search(str(part.get("type")))) or first_of(part, *RESULT_FIELDS) is not None


@dataclass
class _Exchange:
    """What the agent did in one turn, and each thing that came back, with the role that sent it."""

    own: list[_Piece] = field(default_factory=list)
    returned: list[tuple[str, _Piece]] = field(default_factory=list)

    @property
    def step(self) -> str:
        return "\n".join(filter(None, (piece.text.strip() for piece in self.own)))

    @property
    def observation(self) -> str | None:
        """One answer stands alone. Several are each named, and results are put in the order of their calls."""
        calls = {piece.call_id: piece.tool for piece in self.own if piece.kind == "call" and piece.call_id}
        has_calls = any(piece.kind == "call" for piece in self.own)
        if len(self.returned) == 1:
            [(role, piece)] = self.returned
            if piece.kind == "result" or (role == "user" and not has_calls):
                return piece.text
        places = {call_id: place for place, call_id in enumerate(calls)}
        named = (
            f"[{piece.tool or calls.get(piece.call_id) or 'tool' if piece.kind == 'result' else role}] {piece.text}"
            for role, piece in sorted(self.returned, key=lambda each: places.get(each[1].call_id, len(places)))
        )
        return SEPARATOR.join(named) or None


@dataclass
class Transcript:
    """A chat as an agent's run."""

    # Each role that spoke before the agent did, and what it said.
    opening: list[tuple[str, str]]
    steps: list[str]
    observations: list[str | None]
    # For each message, the step that it begins or belongs to; None if it is not the agent's.
    step_of: list[int | None]

    @classmethod
    def of(cls, chat: Sequence[Record], given: int = 0) -> "Transcript":
        """Reads a chat that `as_chat` has returned. Its first `given` messages are the opening, whoever wrote them."""
        opening: list[tuple[str, str]] = []
        exchanges: list[_Exchange] = []
        step_of: list[int | None] = []
        for number, message in enumerate(chat):
            if message["role"] not in (*_AGENT_ROLES, *_OTHER_ROLES):
                raise RecordError(
                    f"message {number} has the role {message['role']!r:.40}, which may be the agent's or not; "
                    "call the agent assistant, and whatever answers it user or tool"
                )
            is_the_agent_s = message["role"] in _AGENT_ROLES and number >= given
            pieces = list(_pieces(message, keeps_images=not exchanges and message["role"] == "user"))
            count(Count.THINKING_IN_RUNS, is_the_agent_s and bool(read_turn(message).thinking))
            begins_a_turn, step = is_the_agent_s and not _is_an_item(message), None
            for piece in pieces or [_Piece("text", "")] * begins_a_turn:
                if is_the_agent_s and piece.kind != "result":
                    if begins_a_turn or not exchanges or exchanges[-1].returned:
                        exchanges.append(_Exchange())
                    exchanges[-1].own.append(piece)
                    begins_a_turn, step = False, len(exchanges) - 1 if step is None else step
                elif exchanges:
                    exchanges[-1].returned.append((message["role"], piece))
                else:
                    opening.append(("tool" if piece.kind == "result" else message["role"], piece.text))
            step_of.append(step)
        return cls(opening, [each.step for each in exchanges], [each.observation for each in exchanges], step_of)
