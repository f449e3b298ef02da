"""Finds an agent's run in a row, and makes a record of it. The row's own messages stay as they are."""

from collections.abc import Iterator, Sequence
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.files.chats import as_chat, as_turn, chat_requested, images_asked_with, request_of
from pprmctl.files.literals import unpacked
from pprmctl.files.names import column_of, plain_spelling
from pprmctl.files.replies import Reply, first_of, read_turn, uses_tools
from pprmctl.files.samples import numbered
from pprmctl.files.transcripts import Transcript, as_json, text_of
from pprmctl.hashing import json_bytes
from pprmctl.records import limits
from pprmctl.records.counts import counting
from pprmctl.records.fields import OBSERVATIONS, RUN_CHATS, SEPARATOR, Record

_SYSTEM_PROMPTS = ("system", "system_prompt", "instructions", "systemInstruction", "system_instruction")
_SUCCESS = ("success", "is_correct", "resolved")
_Chat = list[Record]


def _tools_of(row: Record) -> list[Any]:
    tools = unpacked(first_of(request_of(row) or row, "tools", "functions"))
    return tools if type(tools) is list else [tools] if tools else []


def _system_prompt(row: Record) -> str:
    given = first_of(request_of(row) or row, *_SYSTEM_PROMPTS)
    return text_of(given.get("parts", given) if type(given) is dict else given)


def problem_text(opening: Sequence[tuple[str, str]], row: Record) -> str:
    """Returns all that the agent was given at the start: its system prompt, its tools, and the opening messages.

    A row's `problem` is added unless the opening has it. So is its `question`, if no user speaks before the agent.
    """
    said = [("system" if role == "developer" else role, text.strip()) for role, text in opening if text.strip()]
    if (system := _system_prompt(row).strip()) and ("system", system) not in said:
        said.insert(0, ("system", system))
    if tools := _tools_of(row):
        after_system = next((place for place, (role, _) in enumerate(said) if role != "system"), len(said))
        said.insert(after_system, ("tools", "\n".join(map(as_json, tools))))
    column = column_of(row, "problem")
    if type(asked := unpacked(row.get(column or ""))) is str and not any(asked.strip() in text for _, text in said):
        said += [("user", asked.strip())] if column == "problem" or "user" not in dict(said) else []
    if [role for role, _ in said] == ["user"]:
        return said[0][1]
    return SEPARATOR.join(f"{role.capitalize()}:\n{text}" for role, text in said)


def _of_the_problem(row: Record, chat: _Chat, transcript: Transcript) -> Record:
    opening = chat[: next((place for place, step in enumerate(transcript.step_of) if step is not None), None)]
    parts = images_asked_with(opening, row).get("images", ())
    images = [part for part in parts if "image" in str(part.get("type"))]
    return {"problem": problem_text(transcript.opening, row)} | ({"images": images} if images else {})


def run_fields(row: Record, chat: _Chat, transcript: Transcript) -> Record:
    """Returns the fields that a row gets from the transcript of its chat."""
    fields = _of_the_problem(row, chat, transcript) | {"steps": transcript.steps}
    fields["observations"] = transcript.observations
    if transcript.step_of[-1] is not None and row.get("finish") is None and (finish := read_turn(chat[-1]).finish):
        fields["finish"] = finish
    if row.get("correct") is None and type(success := first_of(row, *_SUCCESS)) is bool:
        fields["correct"] = success
    return fields


def _as_turns(value: Any) -> _Chat | None:
    if type(value) is str:
        return [{"role": "assistant", "content": value}]
    return as_chat([value] if type(value) is dict else value)


def _continuations(value: Any, replies: Sequence[Reply]) -> Iterator[_Chat]:
    """What the row says that the model wrote after its chat: a list of messages, a text, or a server's replies."""
    if len(replies) < 2 and type(value) in (str, list) and (turns := _as_turns(value)):
        yield turns
        return
    for reply in replies:
        if reply.failure:
            reply.fields()  # it says why there is none
        *earlier, last = list(map(as_turn, reply.messages)) or [{"role": "assistant", "content": ""}]
        yield [*earlier, {**last, "finish_reason": reply.reason}]


def _repeats_the_end(chat: _Chat, turns: _Chat) -> bool:
    """A log often has the agent's last turn a second time, beside its whole chat."""
    with counting():
        steps, repeated = Transcript.of(chat).steps, Transcript.of(turns).steps
    return bool(steps) and len(repeated) == 1 and repeated[0] in steps[-1]


def _chat_of(view: Record) -> tuple[_Chat, bool]:
    """The row's chat, and whether that may be the whole run, and not only a prompt."""
    if requested := chat_requested(view):
        return requested, False
    spelt = {plain_spelling(key): value for key, value in view.items() if value is not None}
    if whole := next(filter(None, (as_chat(spelt.get(name)) for name in RUN_CHATS)), None):
        return whole, True
    return as_chat(view.get(column_of(view, "problem") or "")) or [], False


def _continued(chat: _Chat, turns: _Chat) -> _Chat:
    """What the model wrote goes on from the row's chat, or has that chat in it."""
    return turns if turns[: len(chat)] == chat else [*chat, *turns]


def _says_all(view: Record) -> bool:
    """A row that has the text of its `steps` beside that of its problem does without its chat."""
    return type(view.get("steps")) is str and type(view.get(column_of(view, "problem") or "")) is str


def _calls_tools(*chats: _Chat) -> bool:
    return any(uses_tools(message) for chat in chats for message in chat)


def _offers_tools(view: Record, chat: _Chat) -> bool:
    return bool(chat) and any(type(tool) is dict for tool in _tools_of(view))


def pair_of_runs(row: Record, view: Record, *, any_chat: bool) -> Record | None:
    """Returns a pair with its two sides read as runs, or None if they are none. The arguments are as in `runs_in`."""
    chat, _ = _chat_of(view)
    sides = {side: turns for side in ("chosen", "rejected") if (turns := _as_turns(view.get(side)))}
    is_wanted = any_chat or _calls_tools(chat, *sides.values()) or _offers_tools(view, chat)
    if len(sides) < 2 or _says_all(view) or not is_wanted:
        return None
    fields: Record = {}
    for side, turns in sides.items():
        transcript = Transcript.of(whole := _continued(chat, turns))
        fields |= _of_the_problem(view, whole, transcript) | {f"{side}_messages": row[side], side: transcript.steps}
        fields[OBSERVATIONS[side]] = transcript.observations
    return row | fields


def runs_in(row: Record, view: Record, replies: Sequence[Reply], *, any_chat: bool) -> list[Record]:
    """Returns a record for each run in a row, or none if it holds none.

    `view` is the row `as_nested`, and `replies` are those in it. A chat is a run if it calls tools or is offered some,
    or with `any_chat`.
    """
    if _says_all(view):
        return []
    (chat, may_be_whole), column = _chat_of(view), column_of(view, "steps")
    endings = list(_continuations(view.get(column or ""), replies))
    has_tools = _calls_tools(chat, *endings)
    if not (any_chat or has_tools or _offers_tools(view, chat)):
        return []
    if not endings or (may_be_whole and len(endings) == 1 and _repeats_the_end(chat, endings[0])):
        endings = [[]]
    chats = [_continued(chat, turns) for turns in endings]
    runs = [run_fields(view, each, found) for each in chats if (found := Transcript.of(each)).steps]
    if has_tools and not runs:
        raise RecordError("the chat has the result of a tool, and no turn of the agent that called it")
    if column == "steps":  # they are about to be replaced
        row = row | {"messages" if row.get("messages") is None else "completion": row["steps"]}
    if len(runs) > 1:
        limits.check_samples("choices", len(runs), len(json_bytes(row)))
        return numbered(row, runs)
    return [row | fields for fields in runs]
