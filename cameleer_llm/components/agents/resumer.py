"""Goes on with runs that a route left behind: when a call is decided, or when their worker has died."""

import asyncio
import logging
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from cameleer_llm.agent.journal import Journal
from cameleer_llm.agent.runner import Invocation
from cameleer_llm.components.agents.state import exchange_for
from cameleer_llm.components.agents.toolbox import Toolbox
from cameleer_llm.core.logs import logged
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.store import StoreError, Transaction, runs

if TYPE_CHECKING:
    from cameleer_llm.components.agents.tool_step import ToolStep

log = logging.getLogger("cameleer")

LOOK_EVERY_SECONDS = 0.25
RETRY_SECONDS = 30
MAX_DELIVERIES = 2880  # A day of tries.
MAX_RESUMING = 100


class Resumer:
    def __init__(self, engine: Engine) -> None:
        self.steps: dict[str, ToolStep] = {}
        self._engine, self._envelope = engine, engine.shared(Toolbox).envelope
        self._resuming: set[str] = set()
        engine.add_source(self._watch)

    async def _watch(self) -> None:
        store = self._engine.store
        with suppress(StoreError):
            for name in await store.read(runs.open_steps) - self.steps.keys() if store.exists else ():
                log.warning(
                    "Runs are waiting for the step %s, which these routes lack. Give a step that id.", name
                )
        while True:
            try:
                room = MAX_RESUMING - len(self._resuming)
                now, due = await store.read(self._due, room) if self.steps and store.exists else (0, [])
            except StoreError as error:
                log.error("Waiting runs cannot be looked up: %s", error)
                await asyncio.sleep(5)
                continue
            for row in due:
                step = self.steps[row.step or ""]
                if row.id not in self._resuming and not self._is_left_to_another(row, step, now):
                    self._resuming.add(row.id)
                    self._engine.spawn(self._go_on(row.id, step))
            await asyncio.sleep(LOOK_EVERY_SECONDS)

    def _due(self, tx: Transaction, room: int) -> tuple[float, list[runs.RunRow]]:
        return tx.now, runs.due(tx, list(self.steps), room)

    def _is_left_to_another(self, row: runs.RunRow, step: "ToolStep", now: float) -> bool:
        """A run that holds live objects can go on only in the process that has them, which gets a lease to do so."""
        if (
            row.status not in ("running", "waiting")
            or row.id in step.live_states
            or now > (row.due_at or 0) + self._envelope.lease
        ):
            return False
        return bool(msgspec.json.decode(row.start).get("has_deps"))

    async def _go_on(self, run_id: str, step: "ToolStep") -> None:
        try:
            while await self._advance(Journal(self._envelope, run_id), step):
                pass
        except Exception as error:
            log.error("Run %s will be tried again in %d s: %s", run_id, RETRY_SECONDS, logged(error))
        finally:
            self._resuming.discard(run_id)

    async def _advance(self, journal: Journal, step: "ToolStep") -> bool:
        """Takes one step, if the run is still due: to its next stop, or its result to `onComplete`."""
        if (row := await journal.open_if_due(RETRY_SECONDS)) is None:
            return False
        try:
            if row.status in ("running", "waiting"):
                await self._resume(journal, step)
                return True
            if row.owes_result > MAX_DELIVERIES:
                log.error(
                    "The result of run %s could not be sent to onComplete, and no longer will be", row.id
                )
            elif row.owes_result and step.on_complete:
                await self._deliver(journal, step, row)
            await journal.delivered()
            return False
        finally:
            journal.release()

    async def _resume(self, journal: Journal, step: "ToolStep") -> None:
        start, live = journal.transcript.start, step.live_states.get(journal.run_id)
        if start.has_deps and live is None:
            error = "It began with variables or properties that are not JSON, and the process that held them is gone."
            await journal.close("failed", error)
            log.error("Run %s has failed. %s", journal.run_id, error)
            return
        invocation = Invocation(live, is_shutting_down=self._engine.finished.is_set)
        run = await step.runner(start.chosen).go_on(journal, invocation)
        log.log(
            logging.ERROR if run.error else logging.INFO,
            "Run %s is %s. %s",
            run.id,
            run.status,
            logged(run.exception) if run.exception else "",
        )

    async def _deliver(self, journal: Journal, step: "ToolStep", row: runs.RunRow) -> None:
        assert step.on_complete
        transcript = journal.transcript
        # At least once, so its HTTP writes carry a key that stays the same.
        exchange = exchange_for(
            transcript.start.context, row.caller, f"{row.id}.{row.status}.{len(transcript.entries)}"
        )
        exchange.headers.update(CamelAiRunId=row.id, CamelAiRunStatus=row.status)
        exchange.body = step.answer_in(transcript) if row.status == "completed" else row.error
        await self._engine.run(step.on_complete, exchange)
