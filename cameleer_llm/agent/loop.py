"""The tool loop. Agents, the `agent` step and `tags=` all run this one."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from cameleer_llm.agent.envelope import Envelope, Origin
from cameleer_llm.agent.journal import Journal
from cameleer_llm.agent.options import LoopOptions
from cameleer_llm.agent.outcomes import Outcome, Pending, ToolOutput
from cameleer_llm.agent.run import Answered, Failed, LimitReached, Reprompted, Run, RunError, Transcript
from cameleer_llm.agent.tools import Tool
from cameleer_llm.core.errors import Kind, ModelError, suggest
from cameleer_llm.core.history import trim_history
from cameleer_llm.core.messages import Json, Message, ToolCall
from cameleer_llm.core.output import Output
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.request import Request
from cameleer_llm.core.stream import Callee, Event
from cameleer_llm.core.tasks import together

Listener = Callable[[Sequence[Event | Outcome]], Awaitable[None]]
T = TypeVar("T")
MAX_PARALLEL_CALLS = 64


@dataclass(slots=True)
class Loop:
    """One stretch of a run: from its start or a resumption, until it ends or has to wait."""

    model: Callee[Request, Reply]
    tools: Mapping[str, Tool]
    """In a fixed order, so that prompt caches hit."""
    builtin_tools: Sequence[Json]
    options: LoopOptions
    output: Output | None
    envelope: Envelope
    journal: Journal
    origin: Origin
    listener: Listener | None
    _deadline: float | None = None

    async def run(self) -> Run:
        if self.options.max_time:
            self._deadline = asyncio.get_running_loop().time() + self.options.max_time
        try:
            run = await self._drive()
        except (ModelError, LimitReached) as error:
            attempts = error.attempts if isinstance(error, ModelError) else ()
            self.journal.transcript.add(Failed(str(error), attempts, time.time()))
            run = Run(
                self.journal.run_id, "failed", self.journal.transcript, error=str(error), exception=error
            )
        await self.journal.close(run.status, run.error, run.pending)
        return run

    async def _in_time(self, work: Awaitable[T]) -> T:
        """For model turns and reads. An effect is always waited for, so that the run can say how it ended."""
        try:
            async with asyncio.timeout_at(self._deadline):
                return await work
        except TimeoutError:
            raise self._out_of_time() from None

    def _out_of_time(self) -> LimitReached:
        return LimitReached(f"The run reached max_time, {self.options.max_time:g} s.")

    async def _drive(self) -> Run:
        transcript, run_id = self.journal.transcript, self.journal.run_id
        is_inherited = self.journal.is_resumed  # The last turn is from before this stretch.
        while True:
            if transcript.open_calls:
                # No effect starts whose result no turn would read. One that is on record is seen to its end.
                if not is_inherited or not await self._has_calls_on_record(transcript):
                    self._check_limits(transcript)
                if not is_inherited and not self._opens_with_effect(transcript):
                    await self.journal.save()
                if pending := await self._answer_calls(transcript, is_inherited):
                    return Run(run_id, "waiting", transcript, pending=pending)
            if self._has_answer(transcript):
                try:
                    return completed(run_id, transcript, self.output)
                except ModelError as unfit:
                    # Resuming a run that failed for this reason gives it one more try.
                    may_retry = (
                        unfit.kind != "content_filter" and transcript.reprompts < self.options.output_retries
                    )
                    if not is_inherited and not (may_retry and (self.output or unfit.retryable)):
                        raise
                    transcript.add(Reprompted(Message.user(f"{unfit.message}\nAnswer again.")))
            self._check_limits(transcript)
            await self.journal.save()
            turn, began = self._ask(transcript), time.monotonic()
            reply = await (self._in_time(turn) if self._deadline else turn)
            transcript.add_reply(reply, time.monotonic() - began)
            is_inherited = False
            if self.options.max_cost:
                await transcript.load_prices()

    def _opens_with_effect(self, transcript: Transcript) -> bool:
        """Then the turn is saved with that call's claim."""
        tool = self.tools.get(transcript.open_calls[0].name)
        return tool is not None and not tool.read_only

    async def _has_calls_on_record(self, transcript: Transcript) -> bool:
        return any([await self._is_on_record(call, n) for n, call in transcript.open_calls.items()])

    async def _is_on_record(self, call: ToolCall, position: int) -> bool:
        identity = self.origin.identity(call.name, self.journal.transcript.turns[-1].turn_id, position)
        return await self.envelope.is_on_record(identity)

    def _has_answer(self, transcript: Transcript) -> bool:
        if not transcript.turns or transcript.messages[-1].role == "user":
            return False
        turn = transcript.turns[-1]
        if not (count := len(turn.message.tool_calls)):
            return turn.finish != "paused"
        last = transcript.outcomes[-count:]
        return all(
            each.status == "done" and each.tool in self.tools and self.tools[each.tool].ends_run
            for each in last
        )

    def _check_limits(self, transcript: Transcript) -> None:
        options = self.options
        if self._deadline and asyncio.get_running_loop().time() >= self._deadline:
            raise self._out_of_time()
        if len(transcript.turns) >= options.max_turns:
            raise LimitReached(f"The run reached max_turns, {options.max_turns}.")
        if options.max_total_tokens and transcript.usage.total_tokens >= options.max_total_tokens:
            raise LimitReached(f"The run reached max_total_tokens, {options.max_total_tokens:,}.")
        if options.max_cost:
            if (cost := transcript.cost) is None:
                model = transcript.turns[-1].model
                raise LimitReached(
                    f"max_cost cannot be kept: {model} has no known price. Give one in cameleer.toml."
                )
            if cost >= options.max_cost:
                raise LimitReached(f"The run reached max_cost, ${options.max_cost:g}.")

    async def _ask(self, transcript: Transcript) -> Reply:
        """Retries and fallbacks happen in here, so they repeat one model turn and never a tool."""
        options, settings = self.options, transcript.start.settings
        if transcript.turns and settings.get("tool_choice") not in (None, "none"):
            settings = settings | {"tool_choice": "auto"}  # A forced call on every turn would never end.
        request = Request(
            trim_history(transcript.messages, options.max_history_messages, options.max_history_tokens),
            [tool.spec for tool in self.tools.values()],
            self.builtin_tools,
            self.output and self.output.unchecked,
            settings,
            stream=self.listener is not None,
            scope=self.origin.caller,
        )
        stream = await self.model.open(request)
        if self.listener:
            try:
                while events := await stream.read():
                    await self.listener(events)
            finally:
                await stream.aclose()
        return stream.result or await stream.whole()

    async def _answer_calls(self, transcript: Transcript, is_inherited: bool) -> list[Pending]:
        waiting: dict[int, Pending] = {}
        queue = iter(list(transcript.open_calls.items()))

        async def work() -> None:
            for position, call in queue:
                turn, began = transcript.turns[-1], time.monotonic()
                outcome = await self._call(call, turn.turn_id, position, turn.finish, is_inherited)
                if outcome.pending:
                    waiting[position] = outcome.pending
                    if not self.options.parallel_tools:
                        return  # The calls after it may depend on it.
                    continue
                repeats = outcome.replayed and outcome.call_id != self.origin.identity(
                    call.name, turn.turn_id, position
                )
                transcript.add(Answered(position, outcome, repeats, time.time(), time.monotonic() - began))
                if self.listener:
                    await self.listener([outcome])

        workers = min(len(transcript.open_calls), MAX_PARALLEL_CALLS) if self.options.parallel_tools else 1
        if workers == 1:
            await work()
        else:
            await together(work() for _ in range(workers))
        return list({waiting[position].id: waiting[position] for position in sorted(waiting)}.values())

    async def _call(
        self, call: ToolCall, turn_id: str, position: int, finish: str, is_inherited: bool
    ) -> Outcome:
        if finish != "tool_calls":
            refusal = f"Your reply was cut short ({finish}), so this call was not run. Make it again."
        elif call.name not in self.tools:
            refusal = f"There is no tool '{call.name}'. {suggest(call.name, self.tools)}"
        elif call.invalid_arguments is not None:
            refusal = (
                f"The arguments were not a JSON object, so nothing was run: {call.invalid_arguments[:500]}"
            )
        else:
            tool = self.tools[call.name]
            work = self.envelope.call(tool, call.arguments, self.origin, turn_id, position)
            try:
                outcome = await (self._in_time(work) if self._deadline and tool.read_only else work)
            except LimitReached as limit:  # Not raised on, which would abandon the turn's effects.
                outcome = Outcome(call.name, "failed", ToolOutput.error(str(limit)))
            if outcome.status == "invalid" and is_inherited and await self._is_on_record(call, position):
                raise RunError(f"{call.name} no longer takes the arguments of a call that it has on record.")
            return outcome
        return Outcome(call.name, "invalid", ToolOutput.error(refusal))


def completed(run_id: str, transcript: Transcript, output: Output | None) -> Run:
    """Raises ModelError if there is no answer, or it does not fit."""
    text, last = transcript.text, transcript.messages[-1]
    if last.role != "assistant":
        return Run(run_id, "completed", transcript, text)
    if not text and (finish := transcript.turns[-1].finish) != "stop":
        kind: Kind = "content_filter" if finish == "content_filter" else "bad_reply"
        raise ModelError(
            f"The reply ended with '{finish}', and no answer.", kind, retryable="malformed" in finish
        )
    return Run(run_id, "completed", transcript, text, output.parse(text) if output else None)
