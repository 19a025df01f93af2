"""Undoes a run's effects, newest first. Each compensation is itself a call, so it too happens once."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import msgspec

from cameleer_llm.agent.envelope import Envelope, Origin
from cameleer_llm.agent.journal import Journal
from cameleer_llm.agent.outcomes import Outcome, Pending, ToolOutput
from cameleer_llm.agent.run import Run
from cameleer_llm.agent.tools import Tool
from cameleer_llm.core.request import ToolSpec
from cameleer_llm.store import Transaction, calls
from cameleer_llm.store.calls import CallRow
from cameleer_llm.store.runs import RunRow


async def roll_back(envelope: Envelope, journal: Journal, tools: Mapping[str, Tool], origin: Origin) -> Run:
    """Stops at the first thing that it cannot undo or is unsure of. Calling it again goes on from there."""

    def begin(tx: Transaction, row: RunRow) -> None:
        row.update(tx, rolled_back=1, status="running")
        calls.withdraw(tx, row.id)

    await journal.update(begin)
    pending, error, kept = await _undo_all(envelope, journal.run_id, tools, origin)
    if not pending and not error:
        error = "The run was rolled back" + (
            f", except for {', '.join(kept)}: no compensation." if kept else "."
        )
    status: Literal["waiting", "failed"] = "waiting" if pending else "failed"
    await journal.close(status, error, pending)
    whole = not pending and not kept and error == "The run was rolled back."
    return Run(journal.run_id, status, journal.transcript, pending=pending, error=error, rolled_back=whole)


async def _undo_all(
    envelope: Envelope, run_id: str, tools: Mapping[str, Tool], origin: Origin
) -> tuple[list[Pending], str | None, list[str]]:
    """The calls to wait for, or why it stopped; and the effects that have no compensation."""
    own = await envelope.settled_calls(run_id)
    if unknown := [Pending.of(call) for call in own if call.status == "unknown"]:
        return unknown, None, []
    kept = []
    for call in reversed(own):
        tool = tools.get(call.tool)
        if call.status != "done" or (tool and tool.read_only):
            continue
        if tool is None or tool.compensate is None:
            kept.append(f"{call.tool} ({call.id})")
            continue
        outcome = await _undo(envelope, tool, call, origin)
        if outcome.pending:
            return [outcome.pending], None, kept
        if outcome.status != "done":
            return [], f"The rollback stopped at {call.tool} ({call.id}): {outcome.output.text}", kept
    return [], None, kept


async def _undo(envelope: Envelope, tool: Tool, call: CallRow, origin: Origin) -> Outcome:
    assert tool.compensate
    undo = Tool(ToolSpec(f"undo_{tool.name}"[:64]), tool.compensate, timeout=tool.timeout, stoppable=False)
    undo = replace(undo, idempotent=tool.idempotent)
    arguments = msgspec.json.decode(call.arguments)
    bound = tool.convert(arguments)
    # Its key makes every rollback mean the same call, until one fails having done nothing.
    asked = envelope.describe(
        undo, arguments, bound, origin, f"call_{os.urandom(12).hex()}", f"undo {call.id}"
    )
    asked.undoes, asked.fingerprint, asked.key_ttl = call.id, call.id, asked.retention
    return await envelope.claim_and_run(undo, bound, asked, origin, ToolOutput.load(call.output or "").value)
