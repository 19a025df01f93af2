"""Runs and calls as the console shows them."""

from collections.abc import Iterator, Sequence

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
from cameleer_llm.server.console.arguments import as_one, fields_of
from cameleer_llm.store import Transaction, calls, runs
from cameleer_llm.store.audit import AuditEntry
from cameleer_llm.store.calls import CallRow
from cameleer_llm.store.runs import RunRow

MAX_TEXT_CHARS = 20_000
"""Of a message or a result. The arguments of a call that waits are never cut."""
MAX_OPENING_MESSAGES = MAX_EVENTS = 20


def waiting_call(tx: Transaction, call: CallRow) -> Json:
    run = runs.find(tx, call.run_id) if call.run_id else None
    return {
        "id": call.id,
        "tool": call.tool,
        "status": call.status,
        "caller": call.caller,
        "run_id": call.run_id,
        "step": run and run.step,
        "prompt": run and prompt_of(run),
        "asked_at": call.asked_at,
        "note": call.note,
        "is_still_running": call.is_held(tx.now),
        "fields": fields_of(call.arguments),
    }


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
    is_json = call.invalid_arguments is None
    fields = (
        _cut_fields(to_json(call.arguments).decode())
        if is_json
        else as_one(_cut(call.invalid_arguments or ""))
    )
    return {"kind": "tool", "tool": call.name, "fields": fields, "status": "open"}


def _cut_fields(arguments: str) -> list[Json]:
    return fields_of(arguments) if len(arguments) <= MAX_TEXT_CHARS else as_one(_cut(arguments))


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
    return {
        "tool": call.tool,
        "status": call.status,
        "fields": _cut_fields(call.arguments),
        "at": call.asked_at,
        "events": _events(tx, call.id),
    }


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
