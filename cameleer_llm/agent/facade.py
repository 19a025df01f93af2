import asyncio
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Protocol, runtime_checkable

from cameleer_llm.agent.envelope import DEFAULT_LEASE_SECONDS, DEFAULT_RETENTION_SECONDS, Envelope
from cameleer_llm.agent.functions import tool
from cameleer_llm.agent.loop import Listener
from cameleer_llm.agent.options import LoopOptions
from cameleer_llm.agent.outcomes import Pending, ToolOutput
from cameleer_llm.agent.run import Run, RunError
from cameleer_llm.agent.runner import Invocation, Runner, as_context, by_name, new_run_id
from cameleer_llm.agent.streams import RunStream
from cameleer_llm.agent.tools import Tool
from cameleer_llm.config import load_config
from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.messages import Json, Message
from cameleer_llm.core.model_options import CallOptions
from cameleer_llm.core.options import Duration, declared, plain_name, read_options
from cameleer_llm.core.output import output_for
from cameleer_llm.model import Model
from cameleer_llm.model.blocking import Closable, blocking
from cameleer_llm.model.inputs import Conversation, read_conversation
from cameleer_llm.store import Store, calls

_NOT_GIVEN: Any = object()


class AgentOptions(LoopOptions, frozen=True):
    lease: Annotated[Duration, "How long a dead worker holds up its runs and calls."] = Duration(
        DEFAULT_LEASE_SECONDS
    )
    retention: Annotated[Duration, "How long a finished run is kept."] = Duration(DEFAULT_RETENTION_SECONDS)


@runtime_checkable
class ToolSource(Protocol):
    """Tools that are known only once something is connected, such as an MCP server's."""

    async def connect(self) -> Sequence[Tool]: ...

    async def aclose(self) -> None: ...


class Agent(Closable):
    """A model with tools, whose effects happen once.

    Keywords are those of `AgentOptions`, and of `CallOptions` for every model turn.
    """

    def __init__(
        self,
        model: Model | str,
        /,
        *,
        tools: Iterable[Tool | ToolSource | Callable[..., Any] | Json] = (),
        system: str | None = None,
        output: Any = None,
        store: str | Store | None = None,
        config: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        settings = load_config(config)
        loop_options, self._settings = _read_keywords({"system_message": system} | options)
        self.model = model if isinstance(model, Model) else Model(model, config=settings)
        self._owns_model, self._owns_store = not isinstance(model, Model), not isinstance(store, Store)
        self.store = store if isinstance(store, Store) else Store(store or settings.store_url)
        self._tools: list[Tool] = []
        self._sources: list[ToolSource] = []
        builtin: list[Json] = []
        for each in tools:
            if isinstance(each, Tool):
                self._tools.append(each)
            elif isinstance(each, ToolSource):
                self._sources.append(each)
            elif callable(each):
                self._tools.append(tool(each))
            elif isinstance(each, dict) and "function" not in each:
                builtin.append(each)
            else:
                raise ConfigError(
                    "An agent's tools must be things that it can run: functions, or @tool functions."
                )
        self._connecting = asyncio.Lock()
        self._connected = not self._sources
        self._runner = Runner(
            self.model.pipeline.chat,
            by_name(self._tools),
            loop_options,
            Envelope(self.store, loop_options.lease, loop_options.retention),
            self.model.default_output if output is None else output_for(output),
            builtin,
        )

    async def run(
        self,
        prompt: Conversation,
        *,
        run_id: str | None = None,
        context: Mapping[str, Any] | None = None,
        history: Conversation | None = None,
        deps: Any = None,
        output: Any = None,
        _listener: Listener | None = None,
    ) -> Run:
        """Runs until there is an answer, a call waits for a person, or something fails: see `status`.

        `context` is JSON, is stored, and sets this caller's effects apart from others'. Live objects go in `deps`.
        """
        messages = _conversation(history, prompt)
        if (stored := as_context(dict(context)) if context else {}) is None:
            raise RunError("context must be JSON, since it is stored. Live objects go in deps.")
        runner = await self._ready(output)
        start = runner.start(messages, stored, self._settings, run_id, deps)
        return await runner.run(
            start, run_id or new_run_id(), run_id is not None, Invocation(deps, "", _listener)
        )

    def stream(self, prompt: Conversation, **arguments: Any) -> RunStream:
        """The same run, streamed: `async with agent.stream(...) as stream`."""
        return RunStream(lambda listener: self.run(prompt, **arguments, _listener=listener))

    async def resume(self, run_id: str, *, deps: Any = None, output: Any = None) -> Run:
        """Goes on with a run that waited, failed or was cut short, in this process or any other."""
        return await (await self._ready(output)).resume(run_id, Invocation(deps))

    async def rollback(self, run_id: str, *, deps: Any = None) -> Run:
        """Compensates the run's effects, newest first. `rolled_back` on the result says whether all are undone."""
        return await (await self._ready(None)).resume(run_id, Invocation(deps), undo=True)

    async def pending(self) -> list[Pending]:
        """Every call in the store that waits for a person."""
        return [Pending.of(call) for call in await self.store.run(calls.pending)] if self.store.exists else []

    async def approve(self, call_id: str, *, by: str = "") -> None:
        await self.store.run(calls.approve, call_id, by)

    async def deny(self, call_id: str, reason: str = "", *, by: str = "") -> None:
        await self.store.run(calls.deny, call_id, by, reason)

    async def resolve(
        self, call_id: str, *, result: Any = _NOT_GIVEN, retry: bool = False, by: str = ""
    ) -> None:
        """Settles an unknown outcome: it happened, with this `result`; or it did not, and should `retry`."""
        if retry == (result is not _NOT_GIVEN):
            raise calls.CallError("Give either the call's result, or retry=True.")
        await self.store.run(calls.resolve, call_id, by, None if retry else ToolOutput.of(result).dump())

    run_sync = blocking(run)
    resume_sync = blocking(resume)
    rollback_sync = blocking(rollback)
    pending_sync = blocking(pending)
    approve_sync = blocking(approve)
    deny_sync = blocking(deny)
    resolve_sync = blocking(resolve)

    async def _ready(self, output: Any) -> Runner:
        if not self._connected:
            async with self._connecting:
                if not self._connected:
                    found = [each for source in self._sources for each in await source.connect()]
                    self._runner = replace(self._runner, tools=by_name([*self._tools, *found]))
                    self._connected = True
        return self._runner if output is None else replace(self._runner, output=output_for(output))

    async def aclose(self) -> None:
        """Waits for the effects in progress, then closes what the agent opened."""
        await self._runner.envelope.drain()
        for source in self._sources:
            await source.aclose()
        self._connected = not self._sources
        if self._owns_model:
            await self.model.aclose()
        if self._owns_store:
            await self.store.close()


def _read_keywords(given: dict[str, Any]) -> tuple[AgentOptions, Json]:
    """The agent's own options, and the settings of its model turns."""
    own, of_calls = declared(AgentOptions), declared(CallOptions)
    for name in given:
        if plain_name(name) not in own | of_calls:
            hint = suggest(name, [each.name for each in (own | of_calls).values()])
            raise ConfigError(f"Unknown agent option '{name}'. {hint} A model's go to Model(...).")
    ours = {name: value for name, value in given.items() if plain_name(name) in own}
    rest = {name: value for name, value in given.items() if name not in ours}
    options = AgentOptions(**read_options(AgentOptions, ours, in_uri=False))
    if options.lease < 0.05:
        raise ConfigError("Option 'lease' must be at least 50ms.")
    return options, read_options(CallOptions, rest, in_uri=False)


def _conversation(history: Conversation | None, prompt: Conversation) -> list[Message]:
    earlier = read_conversation(history) if history else []
    if earlier and earlier[-1].tool_calls:
        raise RunError("The history ends in calls with no results. Resume that run before going on from it.")
    return [*earlier, *read_conversation(prompt)]
