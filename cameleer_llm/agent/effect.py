"""Runs one claimed call, and records what is known of it."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from typing import Any, NamedTuple

from msgspec.structs import replace

from cameleer_llm.agent.outcomes import ToolOutput
from cameleer_llm.agent.tools import Action, Tool, ToolContext, ToolError, Unsettled
from cameleer_llm.core.logs import logged_traceback
from cameleer_llm.core.messages import Json
from cameleer_llm.store import LeaseLost, Store, StoreError, calls
from cameleer_llm.store.calls import CallRow, CallStatus
from cameleer_llm.store.leases import Lease

log = logging.getLogger(__name__)

RETRY_DELAYS = (0.1, 0.5)
"""Before the second and third tries of a tool that may be tried again, and of a failed write."""
LATE_RECORD_DELAY = 0.25
LATE_RECORD_TRIES = 14_400  # An hour of them.


class Ending(NamedTuple):
    status: CallStatus
    output: str | None = None
    note: str | None = None
    timed_out: bool = False
    """So the back end may still be working on it."""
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
        unrecorded: Ending | None = None
        try:
            ending = await self._settle(Ending("unknown", note=call.note) if recovering else None)
            unrecorded = ending
            if ending.still_running:
                await self.store.run(calls.overran, call.id, self.lease.owner, ending.note or "")
            else:
                await self._record(call.id, ending, RETRY_DELAYS)
                unrecorded = None
        except LeaseLost:
            unrecorded = None
            raise
        finally:
            if unrecorded:
                self.keep_overdue(self._record_late(call.id, unrecorded))
            else:
                self.lease.drop()
        return replace(call, status=ending.status, output=ending.output, note=ending.note)

    async def _settle(self, doubt: Ending | None) -> Ending:
        """Runs the tool, unless an earlier try is in doubt. Then it runs again only where that is known to be safe."""
        ending = doubt or await self._try(self.tool.run, "It")
        if self.tool.idempotent or self.tool.read_only:
            ending = await self._repeat(ending)
        if ending.status == "unknown" and self.tool.reconcile and not ending.still_running:
            ending = await self._reconcile(self.tool.reconcile, ending)
        return ending

    async def _repeat(self, ending: Ending) -> Ending:
        for delay in RETRY_DELAYS:
            if ending.status != "unknown" or ending.still_running:
                break
            await asyncio.sleep(delay)
            doubt, ending = ending, await self._run_again()
            if ending.status == "failed" and not self.tool.read_only:
                # That says only that this try did nothing. The one before may still have happened.
                return doubt._replace(note=_joined(doubt.note, f"Tried again, it said: {ending.note}"))
        return ending

    async def _reconcile(self, reconcile: Action, doubt: Ending) -> Ending:
        found = await self._try(partial(_finding, reconcile), "Its reconcile hook")
        if found.status == "done":
            return found
        if found.status == "unknown":
            return Ending("unknown", note=_joined(doubt.note, found.note))
        if doubt.timed_out:
            return Ending(
                "unknown", note=_joined(doubt.note, "It has not happened yet, but may be on its way.")
            )
        return await self._run_again()

    async def _run_again(self) -> Ending:
        await self.store.run(
            calls.confirm, self.context.idempotency_key, self.lease.owner, self.lease.seconds
        )
        return await self._try(self.tool.run, "It")

    async def _try(self, action: Action, subject: str) -> Ending:
        async def run() -> Ending:
            try:
                return Ending("done", ToolOutput.of(await action(self.arguments, self.context)).dump())
            except ToolError as error:
                return Ending("failed", note=ToolOutput.of(str(error)).text)
            except Unsettled as error:
                return Ending("unknown", note=f"{subject} {error}.")
            except Exception as error:
                call = f"Call {self.context.idempotency_key} to {self.tool.name}"
                log.warning("%s: %s failed", call, subject, exc_info=logged_traceback(error))
                # Every HTTP library has a timeout class of its own.
                kind = getattr(error, "java_class", type(error).__name__).rpartition(".")[2]
                return Ending("unknown", note=f"{subject} raised {kind}.", timed_out="Time" in kind)

        work = asyncio.create_task(run())
        await asyncio.wait([work], timeout=self.tool.timeout or None)
        if work.done():
            return Ending("unknown", note=f"{subject} was cancelled.") if work.cancelled() else work.result()
        if self.tool.stoppable:
            work.cancel()
            await asyncio.wait([work], timeout=RETRY_DELAYS[0])
        if work.done() and not work.cancelled() and work.result().status == "done":
            return work.result()
        note = f"{subject} took longer than its timeout of {self.tool.timeout:g} s."
        return Ending("unknown", note=note, timed_out=True, still_running=None if work.done() else work)

    async def _record(self, call_id: str, ending: Ending, delays: Iterable[float]) -> None:
        for delay in chain(delays, [None]):
            try:
                await self.store.run(calls.settle, call_id, self.lease.owner, *ending[:3])
                return
            except StoreError as error:
                if delay is None or isinstance(error, LeaseLost):
                    raise
            await asyncio.sleep(delay)

    async def _record_late(self, call_id: str, ending: Ending) -> None:
        """After the caller has had its answer: the tool overran its timeout, or the store was down."""
        try:
            ending = await asyncio.shield(ending.still_running) if ending.still_running else ending
            await self._record(call_id, ending, repeat(LATE_RECORD_DELAY, LATE_RECORD_TRIES))
        except StoreError as error:
            log.warning("Call %s has ended: %s", call_id, error)
        finally:
            self.lease.drop()


async def _finding(reconcile: Action, arguments: Json, context: ToolContext) -> Any:
    found = await reconcile(arguments, context)
    if found is None:
        raise Unsettled("could not tell")
    if found is False:
        raise ToolError
    return None if found is True else found


def _joined(earlier: str | None, later: str | None) -> str:
    return earlier if earlier and later and later in earlier else f"{earlier} {later}"[-1000:]
