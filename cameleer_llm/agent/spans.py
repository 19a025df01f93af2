"""The spans of a run and of a tool call, in OpenTelemetry's GenAI conventions. A turn is its model call's span."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from cameleer_llm.agent.outcomes import Outcome
from cameleer_llm.agent.run import Run
from cameleer_llm.agent.tools import Tool
from cameleer_llm.core import tracing
from cameleer_llm.core.messages import Json
from cameleer_llm.core.request import to_json

if TYPE_CHECKING:
    from cameleer_llm.agent.envelope import Envelope, Origin
    from cameleer_llm.agent.journal import Journal
    from cameleer_llm.agent.runner import Runner


async def run_span(
    go_on: Callable[[], tracing.Work[Run]],
    runner: "Runner",
    journal: "Journal",
    *_: object,
    undo: bool = False,
) -> Run:
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": runner.step,
        "cameleer.run.id": journal.run_id,
        "cameleer.run.rollback": undo or None,
        "cameleer.replayed": bool(journal.row and journal.row.status == "completed" and not undo),
    }
    with tracing.span(f"invoke_agent {runner.step or ''}".strip(), attributes) as span:
        run = await go_on()
        span.set_attributes(
            {"cameleer.run.status": run.status, "cameleer.run.turns": len(journal.transcript.turns)}
        )
        if run.exception:
            tracing.record_failure(span, run.exception)
        return run


async def tool_span(
    call: Callable[[], tracing.Work[Outcome]],
    envelope: "Envelope",
    tool: Tool,
    arguments: Json,
    origin: "Origin",
    turn_id: str = "",
    position: int = 0,
) -> Outcome:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool.name,
        "gen_ai.tool.type": "function",
        "cameleer.caller": origin.caller,
        "cameleer.run.id": origin.run_id,
        "cameleer.turn.id": origin.run_id and turn_id,  # Outside a run, it is the caller's Idempotency-Key.
    }
    with tracing.span(f"execute_tool {tool.name}", attributes) as span:
        outcome = await call()
        status = outcome.pending.reason if outcome.pending else outcome.status
        facts = {"cameleer.call.id": outcome.call_id, "cameleer.call.status": status}
        if tracing.captures_content():
            facts["gen_ai.tool.call.arguments"] = to_json(arguments).decode()[: tracing.MAX_CONTENT_CHARS]
            facts["gen_ai.tool.call.result"] = outcome.output.text[: tracing.MAX_CONTENT_CHARS]
        span.set_attributes(tracing.known({**facts, "cameleer.replayed": outcome.replayed}))
        if status not in ("done", "approval", "denied"):
            tracing.set_error(span, status)
        return outcome
