"""The layouts of tau-bench with AgentRx's failures, of AgentProcessBench and of Who&When.

Each labels messages, of which only the agent's are steps.
"""

from collections.abc import Sequence
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.files.agent_runs import run_fields
from pprmctl.files.benchmark_rows import Layout, first_given, with_defaults
from pprmctl.files.chats import as_chat
from pprmctl.files.literals import as_text, unpacked
from pprmctl.files.reply_columns import as_nested
from pprmctl.files.transcripts import Transcript
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import SEPARATOR, Record
from pprmctl.records.signals import LABELS, first_error

# Who&When's speakers that are no agents, in lower case and without underscores.
_NO_AGENTS = {"human": "user", "user": "user", "computerterminal": "tool"}


def _as_run(row: Record, chat: list[Record], ours: Record) -> tuple[Record, Transcript]:
    """A row that has been read before keeps its steps."""
    row, transcript = with_defaults(row, ours), Transcript.of(chat)
    return row if row.get("steps") is not None else row | run_fields(as_nested(row), chat, transcript), transcript


def _step_at(transcript: Transcript, place: int, source: str) -> int | None:
    """The step of the message at this place from 0, or None if that message is not the agent's."""
    if not 0 <= place < len(transcript.step_of):
        raise RecordError(f"`{source}` names a message that the run does not have; are these the labels of this run?")
    count(Count.LABELS_BESIDE_STEPS, transcript.step_of[place] is None)
    return transcript.step_of[place]


def _label_fields(labels: Sequence[int | None]) -> Record:
    return {LABELS: labels, "label": first_error({LABELS: labels}) if labels else -1}


def _tau_bench(row: Record) -> list[Record]:
    """A failure's `step_number` is a message's `index`, from 1. Every turn without a failure is taken to be right."""
    if not (chat := as_chat(unpacked(row["traj"]))):
        return [row]
    task, trial, reward = (
        None if row.get(key) is None else as_text(row[key]) for key in ("task_id", "trial", "reward")
    )
    ours = {"id": task and trial and f"{task}/{trial}", "problem_id": row.get("task_id")}
    record, transcript = _as_run(row, chat, ours | {"correct": reward and float(reward) > 1 - 1e-6})
    if (failures := unpacked(row.get("failures"))) is None:
        return [record]
    places = {as_text(first_given(message, "index") or place + 1): place for place, message in enumerate(chat)}
    wrong = {_step_at(transcript, places.get(as_text(each["step_number"]), -1), "failures") for each in failures}
    return [record | _label_fields([int(step not in wrong) for step in range(len(transcript.steps))])]


def _sign(label: Any, column: str) -> int | None:
    if label is not None and (text := as_text(label).removesuffix(".0")) not in ("1", "+1", "0", "-1"):
        raise RecordError(f"`{column}` has the label {label!r:.40}; AgentProcessBench's are 1, 0 and -1")
    return None if label is None else int(text)


def _agent_process_bench(row: Record) -> list[Record]:
    """A message's label is 1, -1 for an error, or 0 for a step that neither helps nor harms."""
    by_message = unpacked(row["step_labels"])
    if type(by_message) is list and any(key.startswith("step_labels.") for key in row):  # in a column each
        by_message = {str(place): label for place, label in enumerate(by_message) if label is not None}
    if type(by_message) is not dict:
        return [row]
    if not (chat := as_chat(unpacked(row["messages"]))):
        raise RecordError("`step_labels` names messages, and `messages` is no chat")
    source, query, sample = (row.get(key) for key in ("data_source", "query_index", "sample_index"))
    problem = None if query is None else f"{source or 'query'}/{as_text(query)}"
    ours: Record = {"id": None if None in (query, sample) else f"{problem}/{as_text(sample)}", "problem_id": problem}
    ours |= {"subset": source, "correct": {1: True, -1: False}.get(_sign(row.get("final_label"), "final_label") or 0)}
    record, transcript = _as_run(row, chat, ours)
    given: list[int | None] = [None] * len(transcript.steps)
    for place, label in by_message.items():
        if label is not None and (step := _step_at(transcript, int(place), "step_labels")) is not None:
            given[step] = _sign(label, "step_labels")
    record |= _label_fields([None if label is None else int(label >= 0) for label in given])
    return [record | {"step_neutral": [label == 0 for label in given], "message_labels": by_message}]


def _who_and_when(row: Record) -> list[Record]:
    """Several agents take turns, and the `role` of a message that has a `name` says nothing about who wrote it."""
    chat: list[Record] = []
    for message in unpacked(row["history"]):
        speaker, text = str(first_given(message, "name", "role")), message["content"] or ""
        role = _NO_AGENTS.get(speaker.lower().replace("_", ""), "assistant")
        chat.append({"role": role, "name": speaker, "content": f"{speaker}: {text}" if role == "assistant" else text})
    prompts: Any = unpacked(row.get("system_prompt"))
    system = (
        SEPARATOR.join(f"{name}: {text}" for name, text in prompts.items() if text) if type(prompts) is dict else ""
    )
    ours = {"problem_id": row.get("question_ID"), "correct": False}
    record, transcript = _as_run(row | ({"system_prompt": system} if system else {}), chat, ours)
    record["step_agents"] = [each["name"].partition(" (")[0] for each in chat if each["role"] == "assistant"]
    record["label"] = _step_at(transcript, int(as_text(row["mistake_step"])), "mistake_step")
    # Every run has an error, so one that is blamed on no agent's turn has no label, and is not thereby sound.
    unknown = {"step_labels": [None] * len(transcript.steps)} if record["label"] is None else {}
    return [record | unknown | ({"system_prompt": row["system_prompt"]} if system else {})]


LAYOUTS: list[Layout] = [
    ("AgentRx", {"traj": object, "failures": object}, "label", _tau_bench),
    ("tau-bench", {"traj": object, "task_id": object}, "steps", _tau_bench),
    ("AgentProcessBench", {"messages": object, "step_labels": object}, "steps", _agent_process_bench),
    ("Who&When", {"history": object, "mistake_step": object}, "steps", _who_and_when),
]
