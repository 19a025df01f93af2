"""Runs and calls as the console shows them. Arguments go as text, since a browser would round a large number."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec

from cameleer_llm.agent.journal import read_transcript
from cameleer_llm.agent.operating import run_summary
from cameleer_llm.agent.run import Answered, Failed, Start, Turn
from cameleer_llm.core.errors import Attempt
from cameleer_llm.core.messages import (
    Document,
    Image,
    Json,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from cameleer_llm.core.request import to_json
from cameleer_llm.store import Transaction, calls
from cameleer_llm.store.audit import AuditEntry
from cameleer_llm.store.calls import CallRow
from cameleer_llm.store.runs import RunRow

MAX_TEXT_CHARS = 20_000
"""Of a message or a result. The arguments of a call that waits are never cut."""
MAX_FIELDS = 200
MAX_OPENING_MESSAGES = MAX_EVENTS = 20

_decode_exactly = msgspec.json.Decoder(float_hook=Decimal).decode


def waiting_call(tx: Transaction, call: CallRow) -> Json:
    return {
        "id": call.id,
        "tool": call.tool,
        "status": call.status,
        "caller": call.caller,
        "run_id": call.run_id,
        "asked_at": call.asked_at,
        "note": call.note,
        "is_still_running": call.is_held(tx.now),
        "fields": fields_of(call.arguments),
    }


def fields_of(arguments: str) -> list[Json]:
    """Each value by its path, so that none can pass for its neighbour. Too many go as one piece of JSON."""
    leaves = list(islice(_leaves(_decode_exactly(arguments)), MAX_FIELDS + 1))
    if len(leaves) > MAX_FIELDS:
        return [{"path": "all", "kind": "json", "text": msgspec.json.format(arguments)}]
    return [{"path": path, **_shown(value)} for path, value in leaves]


def _leaves(arguments: Json) -> Iterator[tuple[str, Any]]:
    left: list[tuple[str, Any]] = [("", arguments)] if arguments else []
    while left:
        path, value = left.pop()
        if isinstance(value, dict) and value:
            left += [(path + _step(name), item) for name, item in reversed(value.items())]
        elif isinstance(value, list) and value:
            left += [(f"{path}[{number}]", value[number]) for number in reversed(range(len(value)))]
        else:
            yield path.removeprefix("."), value


def _step(name: str) -> str:
    return f".{name}" if re.fullmatch(r"[\w-]+", name) else f"[{to_json(name).decode()}]"


def _shown(value: Any) -> Json:
    if isinstance(value, str):
        return {"kind": "text", "text": value}
    if isinstance(value, bool) or not isinstance(value, int | Decimal):
        return {"kind": "json", "text": to_json(value).decode()}
    number = Decimal(value)
    # Written out, since 1e9 is easily read as small, and 10000000 as a million.
    written = f"{number:f}" if abs(number.adjusted()) < 400 else str(number)
    return {"kind": "number", "text": written}


def prompt_of(run: RunRow) -> str:
    messages = msgspec.json.decode(run.start, type=Start).messages
    return next((message.text[:200] for message in reversed(messages) if message.role == "user"), "")


def timeline(tx: Transaction, run: RunRow) -> Json:
    transcript, asked = read_transcript(tx, run), calls.seen_of_run(tx, run.id)
    opening = transcript.start.messages
    steps = [_message_step(message, None) for message in opening[-MAX_OPENING_MESSAGES:]]
    turns, tool_steps = 0, []
    for entry in transcript.entries:
        if isinstance(entry, Turn):
            turns += 1
            tool_steps = [_tool_step(call) for call in entry.message.tool_calls]
            steps += [
                *_attempt_steps(entry.failed_attempts, entry.asked or entry.model),
                _turn_step(entry, turns),
            ]
            steps += tool_steps
        elif isinstance(entry, Answered):
            tool_steps[entry.position] |= _answer(tx, entry)
        elif isinstance(entry, Failed):
            text = "Every attempt failed." if len(entry.attempts) > 1 else entry.error
            steps += [
                *_attempt_steps(entry.attempts, None),
                {"kind": "failure", "at": entry.at, "text": text},
            ]
        else:
            steps.append(_message_step(entry.message, "Asked again"))
    # The journal has no word yet of a call that is open, but the ledger has.
    answered = {outcome.call_id for outcome in transcript.finished_calls}
    unanswered = [call for call in asked if call.id not in answered]
    for position, wanted in transcript.open_calls.items():
        for call in unanswered:
            if call.tool == wanted.name and msgspec.json.decode(call.arguments) == wanted.arguments:
                tool_steps[position] |= _on_record(tx, call)
                unanswered.remove(call)
                break
    steps += [{"kind": "tool", **_on_record(tx, call)} for call in unanswered]  # Such as a rollback's.
    return run_summary(run) | {
        "usage": transcript.usage,
        "cost": transcript.cost,
        "turns": turns,
        "earlier_messages": max(len(opening) - MAX_OPENING_MESSAGES, 0),
        "steps": steps,
    }


def _message_step(message: Message, title: str | None) -> Json:
    return {"kind": "message", "title": title or message.role.capitalize(), "text": _text_of(message.parts)}


def _attempt_steps(attempts: Sequence[Attempt], answered_by: str | None) -> Iterator[Json]:
    following = [*(attempt.model for attempt in attempts[1:]), answered_by]
    for attempt, model in zip(attempts, following, strict=False):
        yield {
            "kind": "attempt",
            "model": attempt.model,
            "cause": attempt.kind,
            "status": attempt.status,
            "text": _cut(attempt.message),
            "then": model and ("retry" if model == attempt.model else "fallback"),
            "next": model,
        }


def _turn_step(turn: Turn, number: int) -> Json:
    parts = turn.message.parts
    return {
        "kind": "turn",
        "number": number,
        "text": _text_of([part for part in parts if not isinstance(part, ToolCall)]),
        "reasoning": _cut("".join(part.text for part in parts if isinstance(part, Reasoning))),
        **{
            name: getattr(turn, name)
            for name in ("model", "finish", "usage", "cost", "source", "at", "seconds")
        },
    }


def _tool_step(call: ToolCall) -> Json:
    written = call.invalid_arguments or to_json(call.arguments).decode()
    is_readable = call.invalid_arguments is None and len(written) <= MAX_TEXT_CHARS
    fields = fields_of(written) if is_readable else [{"path": "all", "kind": "json", "text": _cut(written)}]
    return {"kind": "tool", "tool": call.name, "fields": fields, "status": "open"}


def _answer(tx: Transaction, answer: Answered) -> Json:
    outcome = answer.outcome
    return {
        "status": outcome.status,
        "result": _text_of(outcome.output.content),
        "replayed": outcome.replayed,
        "at": answer.at,
        "seconds": answer.seconds,
        "events": _events(tx, outcome.call_id) if outcome.call_id else [],
    }


def _on_record(tx: Transaction, call: CallRow) -> Json:
    return waiting_call(tx, call) | {"at": call.asked_at, "events": _events(tx, call.id)}


def _events(tx: Transaction, call_id: str) -> list[Json]:
    found = AuditEntry.where(
        tx, "call_id = ? AND event <> 'replayed' ORDER BY id LIMIT ?", call_id, MAX_EVENTS
    )
    return [{"event": each.event, "at": each.at, "actor": each.actor, "note": each.note} for each in found]


def _text_of(parts: Sequence[Part]) -> str:
    def text(part: Part) -> str:
        match part:
            case Text():
                return part.text
            case Image() | Document():
                return f"[{part.media_type or part.url}]"
            case ToolCall():
                return f"[a call to {part.name}]"
            case ToolResult():
                return part.text_with_status
        return ""

    return _cut("\n".join(filter(None, map(text, parts))))


def _cut(text: str) -> str:
    more = len(text) - MAX_TEXT_CHARS
    return (
        text if more <= 0 else f"{text[:MAX_TEXT_CHARS]}\n[{more:,} more characters: see cameleer runs show]"
    )
