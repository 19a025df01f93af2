"""Runs one claimed call, and records what is known of it."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace

from cameleer_llm.agent.outcomes import ToolOutput
from cameleer_llm.agent.tools import Action, Tool, ToolContext, ToolError
from cameleer_llm.core.messages import Json
from cameleer_llm.store import Store, StoreError, calls
from cameleer_llm.store.calls import CallRow, CallStatus
from cameleer_llm.store.database import LeaseLost
from cameleer_llm.store.leases import Lease

log = logging.getLogger(__name__)

RETRY_DELAYS = (0.1, 0.5)
"""Before the second and third tries of a tool that may be tried again, and of a failed write."""


class Ending(NamedTuple):
    status: CallStatus
    output: str | None = None
    note: str | None = None
    still_running: "asyncio.Task[Ending] | None" = None


@dataclass(frozen=True)
class Effect:
    store: Store
    lease: Lease
    tool: Tool
    arguments: Json
    context: ToolContext
    keep_overdue: Callable[[Coroutine[Any, Any, None]], None]

    async def carry_out(self, call: CallRow, *, recovering: bool) -> CallRow:
        self.lease.hold(call.id)
        overdue = None
        try:
            ending = await self._settle(Ending("unknown", note=call.note) if recovering else None)
            if ending.still_running:
                await self.store.run(calls.overran, call.id, self.lease.owner, ending.note or "")
                overdue = self._record_late(call.id, ending.still_running)
            else:
                await self._record(call.id, ending)
        finally:
            if overdue:
                self.keep_overdue(overdue)
            else:
                self.lease.drop()
        return replace(call, status=ending.status, output=ending.output, note=ending.note)

    async def _settle(self, ending: Ending | None) -> Ending:
        """Runs the tool. It runs again only if that is known to be safe."""
        tool = self.tool
        for delay in (*RETRY_DELAYS, None):
            if ending is not None and not (tool.idempotent or tool.read_only):
                if tool.reconcile is None or ending.still_running:
                    return ending
                found = await self._try(tool.reconcile, "Its reconcile hook", none_is_unknown=True)
                if found.status == "unknown":
                    return Ending("unknown", note=f"{ending.note} {found.note}"[-1000:])
                if found.status == "done":
                    return found
                # Before a second run of a tool that is not idempotent, make sure that no one has taken over.
                await self.store.run(
                    calls.confirm, self.context.idempotency_key, self.lease.owner, self.lease.seconds
                )
            ending = await self._try(tool.run, "It")
            if ending.status != "unknown" or delay is None:
                break
            if tool.idempotent or tool.read_only or tool.reconcile:
                await asyncio.sleep(delay)
        assert ending
        return ending

    async def _try(self, action: Action, subject: str, none_is_unknown: bool = False) -> Ending:
        async def run() -> Ending:
            try:
                value = await action(self.arguments, self.context)
            except ToolError as error:
                return Ending("failed", note=ToolOutput.of(str(error)).text)
            except Exception as error:
                log.warning(
                    "Call %s to %s: %s failed",
                    self.context.idempotency_key,
                    self.tool.name,
                    subject,
                    exc_info=True,
                )
                return Ending("unknown", note=f"{subject} raised {type(error).__name__}.")
            if value is None and none_is_unknown:
                return Ending("unknown", note=f"{subject} could not tell.")
            return Ending("done", ToolOutput.of(value).dump())

        work = asyncio.create_task(run())
        await asyncio.wait([work], timeout=self.tool.timeout)
        if work.done():
            return Ending("unknown", note=f"{subject} was cancelled.") if work.cancelled() else work.result()
        if self.tool.stoppable or none_is_unknown:
            work.cancel()
            await asyncio.wait([work], timeout=RETRY_DELAYS[0])
        note = f"{subject} took longer than its timeout of {self.tool.timeout:g} s."
        if work.done() and not work.cancelled() and work.result().status == "done":
            return work.result()
        return Ending("unknown", note=note, still_running=None if work.done() else work)

    async def _record(self, call_id: str, ending: Ending) -> None:
        for delay in (*RETRY_DELAYS, None):
            try:
                await self.store.run(calls.settle, call_id, self.lease.owner, *ending[:3])
                return
            except StoreError as error:
                if delay is None or isinstance(error, LeaseLost):
                    raise
            await asyncio.sleep(delay)

    async def _record_late(self, call_id: str, work: "asyncio.Task[Ending]") -> None:
        try:
            await self._record(call_id, await asyncio.shield(work))
        except StoreError as error:
            log.warning("Call %s ended after its timeout: %s", call_id, error)
        finally:
            self.lease.drop()
