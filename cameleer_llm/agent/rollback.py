"""Undoes a run's effects, newest first. Each compensation is itself a call, so it too happens once."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec

from cameleer_llm.agent.envelope import Envelope, Origin
from cameleer_llm.agent.journal import Journal
from cameleer_llm.agent.outcomes import Outcome, Pending, ToolOutput
from cameleer_llm.agent.run import Run
from cameleer_llm.agent.spans import tool_span
from cameleer_llm.agent.tools import Action, Tool
from cameleer_llm.core.request import ToolSpec
from cameleer_llm.core.tracing import tracer
from cameleer_llm.store import Transaction, calls
from cameleer_llm.store.calls import CallRow
from cameleer_llm.store.runs import RunRow


class _Progress(NamedTuple):
    left: list[str]
    """The effects that it has passed and could not undo."""
    waits_for: Sequence[Pending] = ()
    stopped: str | None = None


async def roll_back(envelope: Envelope, journal: Journal, tools: Mapping[str, Tool], origin: Origin) -> Run:
    """Stops at the first thing that it is unsure of. Calling it again goes on from there."""

    def begin(tx: Transaction, row: RunRow) -> None:
        row.update(tx, rolled_back=1, status="running")
        calls.withdraw(tx, row.id)

    await journal.update(begin)
    left, waits_for, stopped = await _undo_all(envelope, journal.run_id, tools, origin)
    if waits_for:
        await journal.close("waiting", None, waits_for)
        return Run(journal.run_id, "waiting", journal.transcript, pending=list(waits_for))
    error = stopped or "The run was rolled back" + (f", except for {'; '.join(left)}." if left else ".")
    await journal.close("failed", error)
    return Run(
        journal.run_id, "failed", journal.transcript, error=error, rolled_back=not stopped and not left
    )


async def _undo_all(envelope: Envelope, run_id: str, tools: Mapping[str, Tool], origin: Origin) -> _Progress:
    asked = await envelope.settled_calls(run_id)
    if unknown := [Pending.of(call) for call in asked if call.status == "unknown"]:
        return _Progress([], unknown)
    left = []
    for call in reversed(asked):
        tool, title = tools.get(call.tool), f"{call.tool} ({call.id})"
        if call.status in ("failed", "denied", "compensated") or (tool and tool.read_only):
            continue
        if call.run_id != run_id or call.status != "done":
            left.append(f"{title}, which is another run's too")
        elif tool is None or tool.compensate is None:
            left.append(f"{title}, which has no compensation")
        elif (outcome := await _undo(envelope, tool, tool.compensate, call, origin)).pending:
            return _Progress(left, [outcome.pending])
        elif outcome.status != "done":
            return _Progress(left, stopped=f"The rollback stopped at {title}: {outcome.output.text}")
    return _Progress(left)


async def _undo(envelope: Envelope, tool: Tool, compensate: Action, call: CallRow, origin: Origin) -> Outcome:
    spec = ToolSpec(f"undo_{tool.name}"[:64])
    undo = Tool(
        spec, compensate, idempotent=tool.compensates_idempotently, timeout=tool.timeout, stoppable=False
    )
    arguments = msgspec.json.decode(call.arguments)
    # Its key makes every rollback mean the same call, until one fails having done nothing. Its scope is that
    # one effect's, since two effects with the same arguments are each to be undone.
    own_scope = replace(origin, private=f"undo {call.id}")
    asked = envelope.describe(undo, arguments, own_scope, f"call_{os.urandom(12).hex()}", own_scope.private)
    asked.undoes, asked.key_ttl = call.id, asked.retention
    result = ToolOutput.load(call.output or "").value
    work = partial(envelope.claim_and_run, undo, tool.convert(arguments), asked, origin, result)
    return await (tool_span(work, envelope, undo, arguments, origin) if tracer() else work())
