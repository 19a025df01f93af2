import asyncio
import json
import subprocess
import sys

import httpx2
import pytest
from aiohttp import web
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode

from cameleer_llm import Agent, McpServer, Model, ModelError, tool
from cameleer_llm.server import listening
from cameleer_llm.testing import Answer, Fault
from tests.engine.support import serve, server_process, until

TRACE_ID, PARENT_ID = 0x4BF92F3577B34DA6A3CE929D0E0E4736, 0x00F067AA0BA902B7
CALLER = {"traceparent": f"00-{TRACE_ID:032x}-{PARENT_ID:016x}-01"}
ASK = {"model": "chat", "messages": [{"role": "user", "content": "Hi"}]}
CHAT, ATTEMPT = "chat sim-model", "attempt custom/sim-model"


def mine(name="mine"):
    return trace.get_tracer("test").start_as_current_span(name)


async def undo(**_):
    return "undone"


@tool(key="order", tags="shop", compensate=undo)
def refund(order: str) -> str:
    with mine("payment"):
        return "refunded"


async def test_a_call_has_a_span_for_each_attempt_under_the_programs_own(sim, spans):
    usage = {"input_tokens": 30, "output_tokens": 7, "cache_read_tokens": 20, "cache_write_tokens": 5}
    sim.script(Fault(503), Fault(429), Answer("Hello", **usage))
    backup = sim.endpoint("anthropic", model="other")
    async with Model(
        sim.endpoint("openai-chat"), max_retries=1, retry_delay=0, fallback_models=[backup]
    ) as model:
        with mine():
            await model.complete("Hi", temperature=0.5)
    assert spans.tree() == ["mine", [CHAT, [ATTEMPT, ATTEMPT, "attempt anthropic/other"]]]
    assert [
        (each.attributes.get("error.type"), each.attributes.get("http.response.status_code"))
        for each in spans.named("attempt")
    ] == [("provider", 503), ("rate_limit", 429), (None, None)]
    call = spans.one("chat")
    assert (call.kind, call.status.status_code) == (SpanKind.CLIENT, StatusCode.UNSET)
    assert dict(call.attributes).items() >= {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "sim-model",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.model": "other",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 30,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_read.input_tokens": 20,
        "cameleer.attempts": 3,
    }.items()  # fmt: skip
    # The conventions renamed that one after they had moved out of this package.
    published = {*filter(lambda value: isinstance(value, str), vars(gen_ai_attributes).values())}
    ours = {name for name in call.attributes if name.startswith("gen_ai")}
    assert ours - published == {"gen_ai.usage.cache_write.input_tokens"}
    assert all("traceparent" not in map(str.lower, request.headers) for request in sim.requests)


def test_a_sync_call_and_embeddings_join_the_trace(sim, spans):
    with Model(sim.endpoint("gemini")) as model, mine():
        model.complete_sync("Hi")
        model.embed_sync(["a"])
    attempt = ["attempt gemini/sim-model"]
    assert spans.tree() == ["mine", ["generate_content sim-model", attempt, "embeddings sim-model", attempt]]
    assert spans.one("embeddings").attributes["gen_ai.provider.name"] == "gcp.gemini"


async def test_a_hit_says_so_and_has_no_attempt_and_no_usage(sim, spans):
    async with Model(sim.endpoint("openai-chat"), response_cache="exact", coalesce=True) as model:
        await asyncio.gather(model.complete("Hi"), model.complete("Hi"))
        await model.complete("Hi")
    calls = [each.attributes for each in spans.named("chat")]
    assert {each["cameleer.source"]: "gen_ai.usage.input_tokens" in each for each in calls} == {
        "provider": True,
        "coalesced": False,
        "cache": False,
    }
    assert len(spans.named("attempt")) == 1


@pytest.mark.parametrize("coalesce", [False, True])
@pytest.mark.parametrize("ending", ["whole", "left", "cancelled", "broken"])
async def test_a_streams_spans_end_when_it_does(sim, spans, ending, coalesce):
    then = {"whole": None, "broken": "reset"}.get(ending, "stall")
    sim.script(Answer("One two three four", then=then, chunk_delay=0.01))

    async def read():
        async with model.stream("Hi") as stream:
            assert not trace.get_current_span().is_recording()
            async for _ in stream.text():
                if ending == "left":
                    assert spans.tree() == []
                    break
                if ending == "cancelled":
                    asyncio.current_task().cancel()

    async with Model(sim.endpoint("openai-chat"), coalesce=coalesce) as model:
        await asyncio.gather(read(), return_exceptions=True)
        await until(lambda: spans.tree() == [CHAT, [ATTEMPT]], 5)
    for each in spans.get_finished_spans():
        assert each.attributes.get("error.type") == ("connection" if ending == "broken" else None)
        assert each.attributes.get("cameleer.cancelled", False) == (ending in ("left", "cancelled"))
    assert ("gen_ai.usage.output_tokens" in spans.one("chat").attributes) == (ending == "whole")
    assert spans.one("chat").attributes["gen_ai.response.time_to_first_chunk"] > 0


async def test_a_failed_call_is_an_error(sim, spans):
    sim.script(Fault(400))
    async with Model(sim.endpoint("openai-chat")) as model:
        with pytest.raises(ModelError):
            await model.complete("Hi")
    call = spans.one("chat")
    assert (call.status.status_code, call.attributes["error.type"]) == (StatusCode.ERROR, "invalid_request")


async def test_a_run_has_its_turns_tools_replays_and_rollback(sim, spans):
    asks = Answer(tool_calls=[("refund", {"order": "A"})])
    sim.script(asks, asks, "Done")
    async with Agent(sim.endpoint("openai-chat"), tools=[refund], store="memory:") as agent:
        await agent.run("Refund A", run_id="r1")
        turn, call = [CHAT, [ATTEMPT]], "execute_tool refund"
        assert spans.tree() == ["invoke_agent", [*turn, call, ["payment"], *turn, call, *turn]]
        calls = [each.attributes for each in spans.named(call)]
        assert [each["cameleer.replayed"] for each in calls] == [False, True]
        assert calls[0]["cameleer.turn.id"] == spans.named(CHAT)[0].attributes["cameleer.turn.id"]
        spans.clear()
        await agent.run("Refund A", run_id="r1")
        assert spans.one("invoke_agent").attributes["cameleer.replayed"] is True
        spans.clear()
        await agent.rollback("r1")
        assert spans.tree() == ["invoke_agent", ["execute_tool undo_refund"]]


@pytest.mark.parametrize("stream", [False, True])
async def test_the_gateway_joins_its_callers_trace(sim, spans, runtime, stream):
    sim.script(Answer("Hello", output_tokens=5))
    async with serve(runtime()) as client:
        reply = await client.post(
            "/v1/chat/completions", json=ASK | {"stream": stream, "seed": 7}, headers=CALLER
        )
        await reply.read()
    assert spans.tree(PARENT_ID) == ["POST /v1/chat/completions", [CHAT, [ATTEMPT]]]
    request, call = spans.one("POST"), spans.one("chat")
    assert (request.context.trace_id, request.kind) == (TRACE_ID, SpanKind.SERVER)
    assert request.attributes["cameleer.request.id"] == reply.headers["x-request-id"]
    assert (call.attributes["cameleer.cost"], call.attributes["gen_ai.request.seed"]) == (0.005, 7)
    assert request.end_time >= call.end_time


async def test_a_client_that_hangs_up_ends_every_span(sim, spans, runtime):
    sim.script(Answer("One two", then="stall"))
    async with serve(runtime()) as client:
        reply = await client.post("/v1/chat/completions", json=ASK | {"stream": True})
        await reply.content.readany()
        reply.close()
        await until(lambda: len(spans.get_finished_spans()) == 3)
    assert spans.one("chat").attributes["cameleer.cancelled"]


async def test_a_bad_traceparent_or_an_unknown_path_starts_a_plain_trace(spans, runtime):
    async with serve(runtime()) as client:
        await client.get("/v1/models", headers={"traceparent": "00-é"})
        await client.get("/nowhere?key=1")
    assert spans.tree() == ["GET /v1/models", "GET"]
    assert "key=1" not in spans.text()


async def test_a_route_passes_the_trace_to_its_back_end_and_through_a_queue(spans, runtime, backend):
    routes = f"""
- route: {{id: front, from: {{uri: 'rest:post:/orders', steps: [to: 'seda:work']}}}}
- route: {{id: worker, from: {{uri: 'seda:work', steps: [delay: 20, to: '{backend.url}/x']}}}}
"""
    other = {"traceparent": f"00-{1:032x}-{2:016x}-01", "baggage": "user=ada"}
    async with serve(runtime(routes)) as client:
        await asyncio.gather(*(client.post("/orders", data="1", headers=each) for each in (CALLER, other)))
    expected = ["POST /orders", ["route front", ["route worker", ["POST"]]]]
    assert spans.tree(PARENT_ID) == spans.tree(2) == expected
    sent = {call.headers["traceparent"].split("-")[2] for call in backend.calls}
    assert sent == {f"{each.context.span_id:016x}" for each in spans.named("POST") if each.name == "POST"}
    assert all("baggage" not in call.headers for call in backend.calls)


async def test_tools_over_http_and_mcp_join_the_callers_trace(spans, runtime):
    settings = {"camel.server.mcpEnabled": True, "camel.server.mcpTags": "shop"}
    async with listening(runtime(tools=[refund], properties=settings)) as url:
        async with httpx2.AsyncClient(headers=CALLER) as http:
            await http.post(f"{url}/tools/refund", json={"order": "A"})
            assert spans.one("execute_tool").context.trace_id == TRACE_ID
            spans.clear()
            call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
            call["params"] = {"name": "refund", "arguments": {"order": "B"}}
            await http.post(
                f"{url}/mcp", json=call, headers={"accept": "application/json, text/event-stream"}
            )
            assert spans.one("execute_tool").context.trace_id == TRACE_ID
            spans.clear()
        async with Client(streamable_http_client(f"{url}/mcp")) as client:
            with mine() as own:  # The SDK puts it in _meta.
                await client.call_tool("refund", {"order": "C"})
        assert spans.one("execute_tool").context.trace_id == own.get_span_context().trace_id


async def test_an_mcp_server_is_told_of_the_trace(sim, spans, runtime):
    settings = {"camel.server.mcpEnabled": True, "camel.server.mcpTags": "shop"}
    sim.script(Answer(tool_calls=[("refund", {"order": "A"})]), "Done")
    async with (
        listening(runtime(tools=[refund], properties=settings)) as url,
        Agent(sim.endpoint("openai-chat"), tools=[McpServer(f"{url}/mcp")], store="memory:") as agent,
    ):
        await agent.run("Refund A")
    assert spans.one("payment").context.trace_id == spans.one("invoke_agent").context.trace_id


async def test_content_is_traced_on_request(sim, spans, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    sim.script(Answer(tool_calls=[("refund", {"order": "A"})]), "Done")
    async with Agent(sim.endpoint("openai-chat"), tools=[refund], store="memory:") as agent:
        await agent.run("Refund A")
    last, call = spans.named("chat")[-1].attributes, spans.one("execute_tool").attributes
    asked = json.loads(last["gen_ai.input.messages"])
    assert [each["parts"][0]["type"] for each in asked] == ["text", "tool_call", "tool_call_response"]
    assert json.loads(last["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "Done"}], "finish_reason": "stop"}
    ]
    assert (call["gen_ai.tool.call.arguments"], call["gen_ai.tool.call.result"]) == (
        '{"order":"A"}',
        "refunded",
    )


def test_nothing_of_opentelemetry_is_imported_unless_it_is_set_up():
    program = """
import sys, cameleer_llm.cli, cameleer_llm.server
cameleer_llm.Agent("simulator/demo").run_sync("Hi")
assert not [name for name in sys.modules if name.startswith("opentelemetry")]
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


@pytest.fixture
async def collector():
    """An OTLP/HTTP receiver. It gives its URL, and each span with its service's name."""
    received = []

    async def receive(request):
        assert (request.path, request.headers["x-team"]) == ("/v1/traces", "a")
        for batch in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            resource = {each.key: each.value.string_value for each in batch.resource.attributes}
            received.extend(
                (resource["service.name"], span) for each in batch.scope_spans for span in each.spans
            )
        return web.Response()

    runner = web.ServerRunner(web.Server(receive))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}", received
    await runner.cleanup()


@pytest.mark.parametrize("workers", ["1", "2"])
async def test_the_server_exports_over_otlp_and_flushes_at_exit(
    sim, runtime, collector, monkeypatch, workers
):
    url, received = collector
    runtime()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "front")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    monkeypatch.setenv("CAMELEER_LOG_FORMAT", "json")
    sim.script(Fault(503), "Hello")
    async with (
        server_process("test.yaml", "--access-log", "--workers", workers) as process,
        httpx2.AsyncClient(headers=CALLER) as http,
    ):
        reply = await http.post(f"{process.url}/v1/chat/completions", json=ASK | {"seed": 2**63 + 1})
        assert (reply.status_code, received) == (200, [])
        process.terminate()
        lines = [json.loads(line) for line in (await process.stderr.read()).splitlines()]
    assert [(service, span.name, span.trace_id) for service, span in received] == [
        ("front", name, TRACE_ID.to_bytes(16))
        for name in (ATTEMPT, ATTEMPT, CHAT, "POST /v1/chat/completions")
    ]
    retry, request = (line for line in lines if line.get("request_id") == reply.headers["x-request-id"])
    assert retry["message"].startswith("Retrying") and retry["trace_id"] == f"{TRACE_ID:032x}"
    assert (request["status"], request["model"], request["trace_id"]) == (200, "chat", retry["trace_id"])


async def test_a_requests_span_has_the_path_as_its_route_writes_it(runtime, spans):
    async with serve(runtime("- from: {uri: 'rest:get:/orders/{order-id}', steps: [log: Hi]}")) as client:
        await client.get("/orders/7")
    assert '"http.route": "/orders/{order-id}"' in spans.text()
