import json
import logging
import os
import threading
from pathlib import Path

import pytest

from cameleer_llm import Agent, Model, ToolError, tool
from cameleer_llm.cli import logs
from cameleer_llm.cli.traces import exporting_traces
from cameleer_llm.core.logs import logged
from cameleer_llm.core.tracing import tracer
from cameleer_llm.testing import Answer, Fault, Verbatim
from tests.engine.support import serve

MARKER = "pLaNtEd7"
ASK = {"model": "chat", "messages": [{"role": "user", "content": MARKER}]}


def record(message, error=None):
    return logging.LogRecord(
        "cameleer.route.a", logging.INFO, "", 0, message, (), error and (None, error, None)
    )


@tool(read_only=True, tags="shop")
def look(order: str) -> str:
    try:
        return {}[order]
    except KeyError as error:
        raise ExceptionGroup(order, [FileNotFoundError(2, "No such file", order)]) from error


@tool(tags="shop")
def pay(order: str) -> str:
    raise ValueError(order)


@tool(tags="shop")
def refuse(order: str) -> str:
    raise ToolError(order)


@tool(tags="shop", approval=lambda order: int(order) > 1)
def ask_first(order: str) -> str:
    return order


TOOLS = [look, pay, refuse, ask_first]
FAILING_STEPS = [
    "to: 'MODEL'",
    "convertBodyTo: Integer",
    "unmarshal: {json: {}}",
    "throwException: {exceptionType: java.lang.IllegalStateException, message: '${body}'}",
    "throwException: {exceptionType: ValueError, message: '${body}'}",
    "toD: 'BACKEND/orders/${body}'",
    "toD: 'direct:${body}'",
    "setBody: {simple: '\"${body}\"'}, to: 'json-validator:file:number.json'",
    "saga: {compensation: 'direct:fail', steps: [to: 'direct:fail']}",
]


async def fail_in_every_way(sim, runtime, backend):
    """The marker is in each prompt, reply, argument, key and error."""
    backend.answer = lambda call: 500
    Path("number.json").write_text('{"type": "number"}')
    routes = "".join(
        f"- from: {{uri: 'rest:post:/r{number}', steps: [{step}]}}\n"
        for number, step in enumerate(FAILING_STEPS)
    )
    routes += "- from: {uri: 'direct:fail', steps: [convertBodyTo: Integer]}\n"
    routes += "- errorHandler: {defaultErrorHandler: {redeliveryPolicy: "
    routes += "{maximumRedeliveries: 1, redeliveryDelay: 0, logStackTrace: true}}}\n"
    started = runtime(
        routes.replace("BACKEND", backend.url), tools=TOOLS, properties={"camel.server.mcpTags": "shop"}
    )
    async with serve(started) as client:
        for failure in (Fault(400, MARKER), Fault(401, MARKER), Fault(503, MARKER), Verbatim(MARKER)):
            sim.default = failure
            assert (await client.post(f"/v1/chat/completions?q={MARKER}", json=ASK)).status >= 400
        for number in range(len(FAILING_STEPS)):
            assert (await client.post(f"/r{number}", data=MARKER)).status >= 400
        sim.script(Answer(MARKER, then="error"))
        await (await client.post("/v1/chat/completions", json=ASK | {"stream": True})).read()
        await client.post("/v1/chat/completions", json=ASK | {"model": MARKER}, headers={"x-api-key": MARKER})
        for each in TOOLS:
            await client.post(
                f"/tools/{each.name}", json={"order": MARKER}, headers={"idempotency-key": MARKER}
            )
    calls = [(each.name, {"order": MARKER}) for each in TOOLS]
    sim.script(Fault(429, MARKER), Answer(MARKER, tool_calls=[*calls, (MARKER, {}), ("pay", {MARKER: 1})]))
    backup = sim.endpoint("anthropic")
    model = Model(sim.endpoint("openai-chat"), api_key=MARKER, max_retries=0, fallback_models=[backup])
    async with model, Agent(model, tools=TOOLS, system=MARKER, store="memory:") as agent:
        assert (await agent.run(MARKER, context={"user": MARKER})).status == "waiting"
    sim.default = MARKER
    async with Agent(sim.endpoint("openai-chat"), output=int) as agent:
        assert (await agent.run(MARKER)).status == "failed"


async def test_no_span_or_log_line_has_what_users_wrote(sim, runtime, backend, spans, caplog, monkeypatch):
    monkeypatch.setattr("cameleer_llm.engine.durable.coordinator.QUICK_RETRY_DELAYS", ())
    await fail_in_every_way(sim, runtime, backend)
    assert [line for line in (caplog.text + spans.text()).splitlines() if MARKER in line] == []
    for cause in (
        "Retrying in 0.0 s: custom/sim-model failed with 503: kind=provider",
        "Falling back: custom/sim-model failed with 429: kind=rate_limit",
        "NumberFormatException",
        f"invoking {backend.url}/... with statusCode: 500",
        "raise ValueError(order)",
        "FileNotFoundError: No such file or directory",
    ):
        assert cause in caplog.text


def test_an_errors_text_is_logged_on_request(monkeypatch):
    assert MARKER not in logs.TextFormatter().format(record("From a library", KeyError(MARKER)))
    monkeypatch.setenv("CAMELEER_LOG_CONTENT", "true")
    assert MARKER in logs.TextFormatter().format(record("From a library", KeyError(MARKER)))
    assert logged(ValueError(MARKER)) == f"ValueError: {MARKER}"


async def test_a_failed_request_is_a_warning_or_an_error(sim, runtime, caplog):
    sim.default = Fault(503)
    async with serve(runtime()) as client:
        await client.get("/health")
        await client.get("/no%0Awhere")
        await client.post("/v1/chat/completions", json=ASK | {"model": "unknown"})
        await client.post("/v1/chat/completions", json=ASK)
    lines = [each for each in caplog.records if each.name == "cameleer.request"]
    assert [(each.levelname, each.message, each.facts["status"]) for each in lines] == [
        ("INFO", "GET /health", 200),
        ("WARNING", "GET /no%0Awhere", 404),
        ("WARNING", "POST /v1/chat/completions", 404),
        ("ERROR", "POST /v1/chat/completions", 503),
    ]


def test_text_cannot_forge_a_line_or_drive_a_terminal():
    hostile = "é\n2027-01-01 ERROR x\r\ny\rz\x1b[2J\x9b1m\x85\u2028\u202e\x08\ud800"
    first, *rest = logs.TextFormatter().format(record(hostile)).splitlines()
    assert first.endswith(" INFO    a: é")
    assert rest == ["    | 2027-01-01 ERROR x", "    | y\\rz\\x1b[2J\\x9b1m\\x85\\u2028\\u202e\\x08\ud800"]
    line = logs.JsonFormatter().format(record(hostile))
    assert line.isprintable() and json.loads(line)["message"] == hostile


@pytest.mark.parametrize("reader_is_stuck", [False, True])
def test_lines_are_dropped_and_counted_only_if_the_reader_is_stuck(monkeypatch, reader_is_stuck):
    monkeypatch.setattr(logs, "MAX_WAITING_BYTES", 20_000)
    monkeypatch.setattr(logs, "PATIENCE_SECONDS", 0.01 if reader_is_stuck else 30)
    reading, writing = os.pipe()
    handler, lines, may_read = logs.BackgroundHandler(writing), [], threading.Event()

    def read():
        with os.fdopen(reading) as pipe:
            may_read.wait(30 * reader_is_stuck)
            lines.extend(pipe)

    reader = threading.Thread(target=read)
    reader.start()
    for number in range(2000):
        handler.handle(record(f"{number:0500}"))
    may_read.set()
    handler.close()
    os.close(writing)
    reader.join()
    if reader_is_stuck:
        assert lines.pop().startswith(f"{2000 - len(lines):,} lines were dropped")
    assert len(lines) < 500 if reader_is_stuck else len(lines) == 2000
    assert [*map(int, lines)] == [*range(len(lines))]


@pytest.mark.parametrize(
    ("name", "value", "warning"),
    [
        ("OTEL_SDK_DISABLED", "true", ""),
        ("OTEL_TRACES_EXPORTER", "none", ""),
        ("OTEL_TRACES_EXPORTER", "zipkin", "Choose from: otlp"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "must be http/protobuf"),
    ],
)
def test_export_stays_off_and_says_why(monkeypatch, caplog, sim, name, value, warning):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", sim.url)
    monkeypatch.setenv(name, value)
    with exporting_traces():
        assert tracer() is None
    assert [warning in line for line in caplog.messages] == [True] * bool(warning)
