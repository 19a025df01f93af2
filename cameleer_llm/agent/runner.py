"""Starts, resumes and rolls back runs. `Agent` and the route steps are thin layers over it."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cameleer_llm.agent.envelope import Envelope, Origin
from cameleer_llm.agent.journal import Journal
from cameleer_llm.agent.loop import Listener, Loop, completed
from cameleer_llm.agent.options import LoopOptions
from cameleer_llm.agent.plain import plain
from cameleer_llm.agent.rollback import roll_back
from cameleer_llm.agent.run import Run, RunError, Start, Transcript
from cameleer_llm.agent.spans import run_span
from cameleer_llm.agent.tools import Tool
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.messages import Json, Message
from cameleer_llm.core.output import Output
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.request import Request
from cameleer_llm.core.stream import Callee, TextDelta
from cameleer_llm.core.tracing import traced

MAX_RUN_ID_CHARS = 500


def by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in sorted(tools, key=lambda tool: tool.name):
        if named.setdefault(tool.name, tool) is not tool:
            raise ConfigError(f"Two tools are called '{tool.name}'.")
    return named


def as_context(context: object) -> Json | None:
    """A copy as the store will give it back, so that a tool sees the same after a restart. None if it is not JSON."""
    try:
        copy = plain(context, enc_hook=None)
    except (TypeError, ValueError, RecursionError):
        return None
    return copy if isinstance(copy, dict) else None


class Invocation(NamedTuple):
    """What belongs to one stretch of a run, and is not stored with it."""

    deps: Any = None
    caller: str = ""
    listener: Listener | None = None
    on_effect: Callable[[], Awaitable[None]] | None = None
    is_shutting_down: Callable[[], bool] = bool
    """If so, a run that is cut short is for the next server to finish."""


@dataclass(frozen=True)
class Runner:
    model: Callee[Request, Reply]
    tools: dict[str, Tool]
    options: LoopOptions
    envelope: Envelope
    output: Output | None = None
    builtin_tools: Sequence[Json] = field(default_factory=tuple)
    step: str | None = None
    """The route step that this is, by which a server finds it again."""

    def start(
        self,
        messages: list[Message],
        context: Json,
        settings: Json,
        name: str | None,
        deps: Any,
        chosen: Json | None = None,
    ) -> Start:
        if name is not None and not (0 < len(name) <= MAX_RUN_ID_CHARS and name.isprintable()):
            raise RunError(f"A run's name must be 1 to {MAX_RUN_ID_CHARS} printable characters.")
        private = f"run {name}" if name else "" if deps is None else os.urandom(12).hex()
        return Start(
            messages,
            context,
            settings,
            private,
            deps is not None,
            list(self.tools),
            chosen or {},
            self.output is not None,
        )

    async def run(self, start: Start, run_id: str, is_named: bool, invocation: Invocation) -> Run:
        """A run with a name is journaled from its start, and is resumed if it exists."""
        journal = Journal(self.envelope, run_id, invocation.caller, self.step)
        if is_named:
            await _open(journal, start, invocation)
        else:
            journal.transcript = Transcript(start)
        return await self.go_on(journal, invocation)

    async def resume(self, run_id: str, invocation: Invocation, *, undo: bool = False) -> Run:
        journal = Journal(self.envelope, run_id)
        await _open(journal, None, invocation, even_if_completed=undo)
        return await self.go_on(journal, invocation, undo=undo)

    @traced(run_span)
    async def go_on(self, journal: Journal, invocation: Invocation, *, undo: bool = False) -> Run:
        try:
            row, start, listener = journal.row, journal.transcript.start, invocation.listener
            if row and row.status == "completed" and not undo:
                run = completed(row.id, journal.transcript, self.output)
                if listener and run.text:
                    await listener([TextDelta(run.text)])
                return run
            if journal.is_resumed:
                self._check_fit(journal, invocation.deps, undo)
            origin = Origin(
                journal.caller,
                start.context,
                invocation.deps,
                start.private,
                journal.run_id,
                invocation.on_effect,
                journal.commit_with,
            )
            if undo or (row and row.rolled_back):
                return await roll_back(self.envelope, journal, self.tools, origin)
            loop = Loop(
                model=self.model,
                tools=self.tools,
                builtin_tools=self.builtin_tools,
                options=self.options,
                output=self.output,
                envelope=self.envelope,
                journal=journal,
                origin=origin,
                listener=listener,
            )
            return await loop.run()
        finally:
            journal.release(hand_over=invocation.is_shutting_down())

    def _check_fit(self, journal: Journal, deps: Any, undo: bool) -> None:
        """Otherwise the model would be told that a call failed, when it may well have run."""
        start = journal.transcript.start
        for call in journal.transcript.open_calls.values():
            if call.name in start.tools and call.name not in self.tools:
                raise RunError(
                    f"The run '{journal.run_id}' is in a call to {call.name}, which this agent lacks."
                )
        if start.has_deps and deps is None:
            raise RunError(
                f"The run '{journal.run_id}' was started with live objects, which are not stored. Pass them again."
            )
        if start.has_output and self.output is None and not undo:
            raise RunError(f"The run '{journal.run_id}' was started with an output type. Pass it again.")


async def _open(
    journal: Journal, start: Start | None, invocation: Invocation, *, even_if_completed: bool = False
) -> None:
    try:
        await journal.open(start, even_if_completed=even_if_completed)
    except asyncio.CancelledError:
        journal.release(hand_over=invocation.is_shutting_down())
        raise


def new_run_id() -> str:
    return f"run_{os.urandom(12).hex()}"
