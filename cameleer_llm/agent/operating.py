"""What an operator sees of runs and calls, and asks of them. HTTP and the command line share it."""

from datetime import UTC, datetime

import msgspec

from cameleer_llm.agent.journal import pending_calls, read_transcript
from cameleer_llm.agent.outcomes import Pending
from cameleer_llm.agent.run import NoSuchRun, RunError
from cameleer_llm.core.messages import Json
from cameleer_llm.store import Transaction, runs
from cameleer_llm.store.calls import CallRow
from cameleer_llm.store.runs import RunRow


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def call_report(call: CallRow) -> Json:
    report = {
        "id": call.id,
        "tool": call.tool,
        "arguments": msgspec.json.decode(call.arguments),
        "status": call.status,
        "caller": call.caller,
        "run_id": call.run_id,
        "asked_at": moment(call.asked_at),
    }
    if call.status in ("awaiting", "unknown"):
        return report | msgspec.structs.asdict(Pending.of(call))
    return report | {"reason": None, "detail": call.note}


def run_summary(run: RunRow) -> Json:
    return {
        "id": run.id,
        "status": run.status,
        "caller": run.caller,
        "step": run.step,
        "started_at": moment(run.started_at),
        "rolled_back": bool(run.rolled_back),
        "error": run.error,
    }


def run_report(tx: Transaction, run: RunRow) -> Json:
    transcript = read_transcript(tx, run)
    return run_summary(run) | {
        "text": transcript.text if run.status == "completed" else None,
        "pending": pending_calls(tx, run.id),
        "usage": transcript.usage,
        "cost": transcript.cost,
        "calls": transcript.finished_calls,
        "messages": transcript.messages,
    }


def no_such_run(run_id: str) -> NoSuchRun:
    return NoSuchRun(f"There is no run '{run_id}'.")


def existing_run(tx: Transaction, run_id: str) -> RunRow:
    if (run := runs.find(tx, run_id)) is None:
        raise no_such_run(run_id)
    return run


def ask_server_to_resume(tx: Transaction, run_id: str) -> RunRow:
    """Raises RunError, with the reason, if no server would take the run up."""
    run = existing_run(tx, run_id)
    if run.status == "completed" or run.rolled_back:
        state = "rolled back" if run.rolled_back else "completed"
        raise RunError(f"The run '{run_id}' is {state}, so there is nothing to resume.")
    if run.step is None:
        raise RunError(
            f"The run '{run_id}' is a Python agent's, which no server knows. Call agent.resume(), "
            "or run: cameleer runs resume ID --agent module:name"
        )
    if run.is_held(tx.now):
        raise RunError(f"A worker holds the run '{run_id}'. If it has died, a server takes over by itself.")
    runs.request_resume(tx, run)
    return run
