"""The tool loop as a route step."""

from collections import Counter

from cachetools import LRUCache

from cameleer_llm.agent.facade import ToolSource
from cameleer_llm.agent.loop import Listener
from cameleer_llm.agent.options import LoopOptions
from cameleer_llm.agent.outcomes import digest
from cameleer_llm.agent.run import LimitReached, NoSuchRun, Run, RunConflict, RunError, Transcript
from cameleer_llm.agent.runner import Invocation, Runner, by_name
from cameleer_llm.agent.tools import Tool
from cameleer_llm.components.agents.resumer import Resumer
from cameleer_llm.components.agents.state import LiveState, state_of
from cameleer_llm.components.agents.toolbox import Toolbox
from cameleer_llm.components.models.endpoint import ModelEndpoint, RouteModelOptions
from cameleer_llm.components.models.prompts import Question
from cameleer_llm.components.models.thinking import ThinkingFilter
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.messages import Json
from cameleer_llm.core.model_options import CallOptions
from cameleer_llm.core.options import read_options
from cameleer_llm.engine import Endpoint, Exchange
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.lifecycle import Engine

MAX_LIVE_STATES = 10_000


def _steps_seen(engine: Engine) -> Counter[str]:
    return Counter()


class ToolStep:
    def __init__(self, models: ModelEndpoint, endpoint: Endpoint, builtin_tools: list[Json]) -> None:
        self._models, self._options, self._engine = models, models.options, endpoint.engine
        self._builtin_tools = builtin_tools
        self._toolbox = endpoint.engine.shared(Toolbox)
        self._run_id = endpoint.template(self._options.run_id) if self._options.run_id else None
        self.on_complete = endpoint.resolve(self._options.on_complete) if self._options.on_complete else None
        self.name = self._options.agent_id or _stable_name(endpoint, self._options)
        self.tools: dict[str, Tool] = {}
        self.live_states: LRUCache[str, LiveState] = LRUCache(MAX_LIVE_STATES)
        self._loop_options = _loop_options(self._options)
        self._servers = _mcp_servers(self._options)
        endpoint.after_load(self._find_tools)
        endpoint.on_start(self._connect)
        endpoint.on_stop(self._disconnect)
        self._resumer = endpoint.engine.shared(Resumer)
        if self._options.agent_id and not endpoint.is_dynamic:
            if endpoint.engine.shared(_steps_seen)[self.name]:
                raise ConfigError(f"There is already an agent '{self.name}'.")
            endpoint.engine.shared(_steps_seen)[self.name] += 1

    def _find_tools(self) -> None:
        self.tools = self.tools or self._toolbox.for_model(self._options.tags)

    async def _connect(self) -> None:
        found = [tool for server in self._servers for tool in await server.connect()]
        self.tools = by_name([*self.tools.values(), *found])
        self._resumer.steps[self.name] = self

    async def _disconnect(self) -> None:
        self._resumer.steps.pop(self.name, None)
        for server in self._servers:
            await server.aclose()

    def runner(self, chosen: Json) -> Runner:
        """`chosen` holds what headers said of the model and the schema. It is stored with the run."""
        return Runner(
            self._models.model(chosen.get("model")).pipeline.chat,
            self.tools,
            self._loop_options,
            self._toolbox.envelope,
            self._models.output(chosen),
            self._builtin_tools,
            self.name,
        )

    def answer_in(self, transcript: Transcript, thinking: ThinkingFilter | None = None) -> str:
        """A completed run's result, as a message's body."""
        output = self._models.output(transcript.start.chosen)
        if output and transcript.messages[-1].role == "assistant":
            return output.json_in(transcript.text)
        return (thinking or ThinkingFilter(active=self._options.strip_thinking)).whole(transcript.text)

    async def run(self, exchange: Exchange, question: Question, listener: Listener | None) -> Run:
        """Gives a run that is completed or waiting. A failure is raised, for the route's error handler."""
        context, live = state_of(exchange, left_out=self._options.conversation_history_property)
        unit, place = exchange.unit.root, exchange.next_place()

        async def on_effect() -> None:
            await exchange.begin_effect(is_journaled=True)
            unit.has_lasting_effects = True  # A saga around the step does not undo its tools.

        invocation = Invocation(live, unit.caller, listener, on_effect, self._engine.finished.is_set)
        runner, name = self.runner(question.chosen), await self._name_of_run(exchange, place)
        unit.has_effects |= name is not None  # Its caller will ask for it again.
        # A redelivered step comes to the same place, and so finds its run again.
        run_id = name or f"run_{digest(unit.id, self.name, place)[:24]}"
        may_exist, unit.may_repeat = unit.may_repeat and not name and self._engine.store.exists, True
        if live:
            self.live_states[run_id] = live
        try:
            run = await _resumed(runner, run_id, invocation) if may_exist else None
            if run is None:
                settings = read_options(CallOptions, question.settings, in_uri=False)
                start = runner.start(question.messages, context, settings, name, live, question.chosen)
                start.has_deps = live is not None and not live.is_storable
                run = await runner.run(start, run_id, name is not None, invocation)
        except RunError as error:
            raise RouteError(
                "IllegalStateException", str(error), status=409 if isinstance(error, RunConflict) else 400
            ) from None
        if run.status == "completed":
            self.live_states.pop(run_id, None)
        if run.status != "failed":
            return run
        exchange.set_header("CamelAiRunId", run.id)
        if run.exception is None or isinstance(run.exception, LimitReached):
            raise RouteError("IllegalStateException", run.error or "")
        raise run.exception

    async def _name_of_run(self, exchange: Exchange, place: str) -> str | None:
        unit = exchange.unit.root
        if self._run_id:
            if not (name := await self._run_id(exchange)):
                raise RouteError("CamelExchangeException", "The agent's runId is empty.", status=400)
        elif unit.request_key:
            name = unit.request_key + ("" if place == ".1" else place)
            if ":" in name and not unit.caller:
                return f":{name}"  # Or a caller with no key could take the name of a key's run.
        else:
            return None
        return f"{unit.caller}:{name}" if unit.caller else name


async def _resumed(runner: Runner, run_id: str, invocation: Invocation) -> Run | None:
    try:
        return await runner.resume(run_id, invocation)
    except NoSuchRun:
        return None


def _stable_name(endpoint: Endpoint, options: RouteModelOptions) -> str:
    """Survives a new model or prompt. Another step is not mistaken for it, unless it has the same tools and outlet."""
    if endpoint.is_dynamic or not endpoint.route:
        return f"{endpoint.uri.address}#{digest(endpoint.uri.options)[:8]}"
    name = f"{endpoint.route}#{digest(options.tags, options.on_complete)[:6]}"
    seen = endpoint.engine.shared(_steps_seen)
    seen[name] += 1
    return f"{name}.{seen[name]}"


def _loop_options(options: RouteModelOptions) -> LoopOptions:
    rounds = options.max_tool_iterations
    parallel = options.agent if options.parallel_tool_execution is None else options.parallel_tool_execution
    return LoopOptions(
        max_turns=options.max_turns or (rounds + 1 if rounds else LoopOptions().max_turns),
        max_total_tokens=options.max_agentic_tokens or None,
        max_cost=options.max_cost,
        max_time=options.max_time,
        output_retries=options.output_retries,
        max_history_messages=options.max_history_messages,
        max_history_tokens=options.max_history_tokens,
        parallel_tools=parallel,
    )


def _mcp_servers(options: RouteModelOptions) -> list[ToolSource]:
    if not options.mcp_server:
        return []
    from cameleer_llm.components.agents.mcp_servers import servers_named

    return servers_named(options.mcp_server, options.mcp_timeout)
