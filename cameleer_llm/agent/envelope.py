"""The one way in which a tool is called: validate, claim, approve, run, record, audit."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, TypeVar

from cameleer_llm.agent.effect import Effect
from cameleer_llm.agent.outcomes import Outcome, Pending, ToolOutput, digest
from cameleer_llm.agent.plain import plain
from cameleer_llm.agent.signature import InvalidArguments
from cameleer_llm.agent.spans import tool_span
from cameleer_llm.agent.tools import Tool, ToolContext, ToolError
from cameleer_llm.core.logs import logged_traceback
from cameleer_llm.core.messages import Json
from cameleer_llm.core.reply import MAX_TOOL_TURN_AGE_SECONDS
from cameleer_llm.core.request import to_json
from cameleer_llm.core.tracing import traced
from cameleer_llm.store import Store, StoreError, Transaction, audit, calls, runs
from cameleer_llm.store.calls import CallRow, Claimant, Verdict
from cameleer_llm.store.leases import Lease, alive, extending, patience

log = logging.getLogger(__name__)

T = TypeVar("T")
Claim = tuple[Verdict, CallRow]

DEFAULT_LEASE_SECONDS = 30.0
DEFAULT_RETENTION_SECONDS = 30 * 86400.0
# However soon runs expire, a call outlives any cached turn or HTTP retry that could ask for it again.
MIN_CALL_RETENTION_SECONDS = 2 * MAX_TOOL_TURN_AGE_SECONDS
EXPIRE_EVERY_SECONDS = 3600.0

_extend_call = extending("calls")


@dataclass(slots=True)
class Origin:
    """Who is calling. With the tool's name, its turn and its position there, that is a call's identity."""

    caller: str = ""
    context: Json = field(default_factory=dict)
    deps: Any = None
    private: str = ""
    """Whatever else sets this caller apart: a run's given name, or a random value if it has live objects."""
    run_id: str | None = None
    before_effect: Callable[[], Awaitable[None]] | None = None
    commit: Callable[[Callable[[Transaction], Claim]], Awaitable[Claim]] | None = None
    """In a run, this stands for `Store.run`, and puts the run on record together with the claim."""

    def identity(self, tool_name: str, turn_id: str, position: int) -> str:
        return "call_" + digest(tool_name, turn_id, position, self.caller, self.context, self.private)[:24]


class Envelope:
    def __init__(
        self, store: Store, lease: float = DEFAULT_LEASE_SECONDS, retention: float = DEFAULT_RETENTION_SECONDS
    ) -> None:
        self.store, self.lease, self.retention = store, lease, retention
        self._tasks: set[asyncio.Task[Any]] = set()
        self._overdue: set[asyncio.Task[Any]] = set()
        self._next_expiry = 0.0

    @traced(tool_span)
    async def call(
        self, tool: Tool, arguments: Json, origin: Origin, turn_id: str, position: int = 0
    ) -> Outcome:
        """Raises StoreError if the claim or the result cannot be recorded. Without a claim, nothing runs."""
        try:
            bound = tool.bind(arguments)
            key = digest(tool.name, plain(tool.key(bound, origin.context))) if tool.key else None
        except InvalidArguments as error:
            return Outcome(tool.name, "invalid", ToolOutput.error(str(error)))
        if tool.read_only and not tool.approval:
            return await _read(tool, bound, _context(f"{turn_id}.{position}", origin))
        identity = origin.identity(tool.name, turn_id, position)
        needs_approval = await _needs_approval(tool, bound, _context(identity, origin))
        # Once a person has been asked, the answer counts, whatever the rule says by now.
        if tool.read_only and not needs_approval and not await self.is_on_record(identity):
            return await _read(tool, bound, _context(identity, origin))
        asked = self.describe(tool, arguments, origin, identity, key)
        asked.status = "awaiting" if needs_approval else "approved"
        return await self.claim_and_run(tool, bound, asked, origin)

    async def is_on_record(self, identity: str) -> bool:
        return self.store.exists and await self.store.run_unsynced(calls.by_identity, identity) is not None

    async def call_alone(self, tool: Tool, arguments: Json, origin: Origin, request_id: str) -> Outcome:
        """For a caller outside any run, whose `request_id` stands for the turn."""
        outcome = await self.call(tool, arguments, origin, request_id)
        if outcome.call_id is None:
            event, written = unrecorded_event(outcome), to_json(arguments).decode()
            await self.store.run_unsynced(audit.record, event, tool.name, None, None, origin.caller, written)
        return outcome

    def describe(
        self, tool: Tool, arguments: Json, origin: Origin, identity: str, key: str | None
    ) -> CallRow:
        # Of the JSON, not of the typed values: a default such as "now" must not make it another call.
        spelling_free = digest(tool.defaults | arguments)
        audience = digest(origin.caller, origin.context)
        return CallRow(
            identity,
            tool.name,
            to_json(arguments).decode(),
            digest=spelling_free,
            fingerprint=digest(tool.name, spelling_free, audience, origin.private),
            audience=audience,
            caller=origin.caller,
            run_id=origin.run_id,
            held_key=key,
            key_ttl=tool.key_ttl,
            undoes=None,
            retention=max(self.retention, MIN_CALL_RETENTION_SECONDS),
            status="approved",
        )

    async def claim_and_run(
        self, tool: Tool, bound: Json, asked: CallRow, origin: Origin, result: Any = None
    ) -> Outcome:
        if origin.before_effect:
            await origin.before_effect()
        self.expire_now_and_then()

        commit = origin.commit or self.store.run
        watched: str | None = None

        async def attempt() -> Outcome | None:
            nonlocal watched
            lease = Lease(self.store, _extend_call, self.lease)
            can_recover = tool.idempotent or tool.read_only or tool.reconcile is not None
            alive.add(lease.owner)
            try:
                claimant = Claimant(lease.owner, self.lease, can_recover, alive, watched)
                verdict, call = await commit(lambda tx: calls.claim(tx, asked, claimant))
            finally:
                alive.discard(lease.owner)
            watched = call.id
            if verdict not in ("start", "recover"):
                return None if verdict == "busy" else _outcome_of(verdict, call, asked)
            effect = Effect(
                self.store, lease, tool, bound, _context(call.id, origin, result), self._keep_overdue
            )
            call = await effect.carry_out(call, recovering=verdict == "recover")
            return _outcome_of("waiting" if call.status == "unknown" else verdict, call, asked)

        pauses = patience()
        # In a task of its own, so that a caller who leaves does not cut a claim from its effect or record.
        while (outcome := await asyncio.shield(self.keep(attempt()))) is None:
            await asyncio.sleep(next(pauses))
        return outcome

    async def settled_calls(self, run_id: str) -> list[CallRow]:
        """The calls that a run asked for, oldest first, once none of them is running."""
        pauses = patience()
        while True:
            asked = [call for call in await self.store.run_unsynced(calls.of_run, run_id) if not call.undoes]
            if not any(call.status == "running" for call in asked):
                return asked
            await asyncio.sleep(next(pauses))

    def keep(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts work that `drain` waits for."""
        return _started(work, self._tasks)

    def _keep_overdue(self, work: Coroutine[Any, Any, None]) -> None:
        _started(work, self._overdue)

    async def drain(self) -> None:
        """Waits for the effects in progress. Those that have overrun their timeout stay unknown."""
        loop = asyncio.get_running_loop()
        while running := [task for task in self._tasks.copy() if task.get_loop() is loop]:
            await asyncio.wait(running)
        for task in self._overdue.copy():
            if task.get_loop() is loop:
                task.cancel()

    def expire_now_and_then(self) -> None:
        if monotonic() >= self._next_expiry:
            self._next_expiry = monotonic() + EXPIRE_EVERY_SECONDS
            self.keep(self._expire())

    async def _expire(self) -> None:
        with suppress(StoreError):  # The next write will report it.
            for expire in (runs.expire, calls.expire):
                while await self.store.run_unsynced(expire):
                    pass


def _started(work: Coroutine[Any, Any, T], tasks: set[asyncio.Task[Any]]) -> asyncio.Task[T]:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task


def _context(idempotency_key: str, origin: Origin, result: Any = None) -> ToolContext:
    return ToolContext(idempotency_key, origin.context, origin.deps, origin.run_id, origin.caller, result)


def unrecorded_event(outcome: Outcome) -> str:
    """The audit's name for a call that never reached the ledger."""
    return {"done": "read", "failed": "read_failed"}.get(outcome.status, "refused")


async def _needs_approval(tool: Tool, bound: Json, context: ToolContext) -> bool:
    try:
        return tool.approval is not None and bool(await tool.approval(bound, context))
    except Exception as error:
        message = "The approval rule of %s failed, so the call waits for a person"
        log.error(message, tool.name, exc_info=logged_traceback(error))
        return True


async def _read(tool: Tool, bound: Json, context: ToolContext) -> Outcome:
    try:
        result = await asyncio.wait_for(tool.run(bound, context), tool.timeout or None)
        return Outcome(tool.name, "done", ToolOutput.of(result))
    except ToolError as error:
        message = str(error) or "The tool failed."
    except Exception as error:
        # Its text was not written for the model, and may hold anything.
        log.warning("The read-only tool %s failed", tool.name, exc_info=logged_traceback(error))
        message = f"The tool failed with {type(error).__name__}."
    return Outcome(tool.name, "failed", ToolOutput.error(message))


def _outcome_of(verdict: Verdict, call: CallRow, asked: CallRow) -> Outcome:
    name, replayed = call.tool, verdict in ("replay", "others")
    if verdict == "waiting":
        pending = Pending.of(call)
        return Outcome(name, "waiting", ToolOutput.of(pending.detail), call.id, pending=pending)
    if verdict == "conflict":
        message = "Conflict: this action was already asked for with other arguments, so nothing was run now."
        return Outcome(name, "conflict", ToolOutput.error(message), asked.id)
    if verdict == "others":  # Another caller's result, and even its id, are not this one's to see.
        if call.status == "done":
            return Outcome(
                name, "done", ToolOutput.of("This was already done. It was not done again."), asked.id, True
            )
        message = "This action has already been asked for, and is not settled yet. Nothing was run now."
        return Outcome(name, "conflict", ToolOutput.error(message), asked.id)
    if call.status == "done":
        output = ToolOutput.load(call.output or "")
        return Outcome(name, "done", output, call.id, replayed)
    if call.status == "denied":
        reason = f": {call.note}" if call.note else "."
        return Outcome(name, "denied", ToolOutput.error(f"A person denied this call{reason}"), call.id)
    why = "This call was made, and has since been undone." if call.status == "compensated" else call.note
    return Outcome(name, "failed", ToolOutput.error(why or "The tool failed."), call.id, replayed)
