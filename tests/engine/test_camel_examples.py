"""Apache Camel's own example routes, unmodified, against their expect.txt and expect.md."""

import asyncio
import json
import os
import random
import re
import shutil
from pathlib import Path

import pytest

from cameleer_llm import Runtime
from cameleer_llm.server import listening
from tests.engine.support import in_virtual_time, serve, server_process


@pytest.fixture
def example(shared, tmp_path):
    def example(name, **settings):
        shutil.copytree(
            shared / "camel-routes" / name, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile
        )
        for folder in [tmp_path, *filter(Path.is_dir, tmp_path.iterdir())]:
            folder.chmod(0o700)
        return Runtime(".", store="memory:", **settings)

    return example


@pytest.fixture
def log_of(example, caplog):
    async def log_of(name, seconds=5, **settings):
        random.seed(1)
        caplog.clear()
        async with example(name, **settings):
            await asyncio.sleep(seconds)
        return caplog.messages

    return log_of


WITH_EXPECTED_LINES = [
    "aggregate-batches", "circuit-breaker-supplier", "content-based-router", "dead-letter-log",
    "dynamic-routing", "enrich-and-dedupe", "error-handling", "hello-yaml", "json-transform",
    "kebab-parameters", "log-generator", "message-size", "order-lines", "placeholder-default",
    "properties-and-profiles", "route-configuration", "timer-log", "uppercase-ognl",
]  # fmt: skip


def test_no_expect_txt_is_left_out(shared):
    assert (
        sorted(file.parent.name for file in shared.glob("camel-routes/*/expect.txt")) == WITH_EXPECTED_LINES
    )


@pytest.mark.parametrize("name", WITH_EXPECTED_LINES)
@in_virtual_time
async def test_expected_lines_are_logged_within_five_seconds(name, log_of):
    async with asyncio.timeout(60):
        log = "\n".join(await log_of(name))
    assert [line for line in Path("expect.txt").read_text().splitlines() if line not in log] == []


@in_virtual_time
async def test_aggregate_batches(log_of):
    log = await log_of("aggregate-batches", 10.5)
    assert log == (["New: Order-"] * 5 + ["Batch of 5: " + ", ".join(["Order-"] * 5)]) * 2


@in_virtual_time
async def test_circuit_breaker_supplier(log_of):
    log = await log_of("circuit-breaker-supplier", 15.5)
    checks = [re.match(r"Stock check \d+ \(breaker (\w+)\): (no answer)?", line).groups() for line in log]
    good, fallback = ("CLOSED", None), "no answer"
    assert checks == [good] * 3 + [("CLOSED", fallback)] + [("OPEN", fallback)] * 10 + [good]


@in_virtual_time
async def test_circuit_breaker_random(log_of):
    log = await log_of("circuit-breaker-random", 100.5)
    failures = sum("Forced error" in line for line in log)
    assert 50 < failures < 90
    assert failures + sum(line.startswith("Hello Camel (CircuitBreaker is open: ") for line in log) == 100


@in_virtual_time
async def test_dead_letter_log(log_of, caplog):
    await log_of("dead-letter-log", 1.5)
    assert [record.levelname for record in caplog.records if "Try " in record.message] == ["WARNING"] * 6
    assert caplog.records[-1].name.endswith(".dead")
    assert asyncio.get_running_loop().time() == pytest.approx(6, abs=0.1)


@in_virtual_time
async def test_enrich_and_dedupe(log_of):
    await log_of("enrich-and-dedupe")
    audited = {file.name: json.loads(file.read_text())["orderId"] for file in Path("audit").iterdir()}
    assert audited == {f"ORD-100{n}.json": f"ORD-100{n}" for n in (1, 2, 3)}


@in_virtual_time
async def test_error_handling(log_of):
    log = await log_of("error-handling", 10)
    assert sum("did not answer" in line for line in log) == 2
    assert [file.name for file in Path("parked").iterdir()] == ["order-1003.json"]
    assert json.loads(Path("parked/order-1003.json").read_text())["orderId"] == "ORD-1003"


@in_virtual_time
async def test_log_generator(log_of):
    log = "\n".join(await log_of("log-generator", 200))
    assert log.count("Received new order") == 100
    assert 15 < log.count("java.lang.RuntimeException") < 45
    assert "Health check" not in log


@in_virtual_time
async def test_sensor_choice(log_of):
    readings = [re.fullmatch(r"(.+): (\d+) C", line).groups() for line in await log_of("sensor-choice", 60.5)]
    assert len(readings) == 60
    for level, degrees in readings:
        assert level == (
            "Hot alert" if int(degrees) >= 30 else "Normal" if int(degrees) >= 15 else "Cold alert"
        )


@in_virtual_time
async def test_properties_and_profiles(log_of):
    assert "Welcome to Camel Shop, prices in USD" in await log_of("properties-and-profiles", profile="prod")


@in_virtual_time
async def test_placeholder_default(log_of):
    assert "Body: Magic X" in (await log_of("placeholder-default", properties={"property": "X"}))[0]


@pytest.mark.parametrize(
    ("name", "path", "text"),
    [
        ("rest-api", "/api/hello", "Hello from Camel REST API!"),
        ("rest-api", "/api/hello/World", "Hello World from Camel REST API!"),
        ("rest-uri", "/hello", "Hello World"),
    ],
)
async def test_rest_greetings(example, name, path, text):
    async with serve(example(name)) as client:
        assert await (await client.get(path)).text() == text


async def test_platform_http_news(example, caplog):
    async with serve(example("platform-http-news")) as client:
        assert await (await client.get("/news")).text() == "Hello from Camel"
        assert (await client.post("/news")).status == 405
    assert "CamelHttpMethod=GET" in caplog.text


async def test_stock_api(example):
    async with serve(example("stock-api")) as client:
        assert await (await client.get("/stock")).json() == json.loads(Path("stock.json").read_text())
        assert await (await client.get("/stock/CAMEL-MUG")).json() == {"sku": "CAMEL-MUG", "qty": 42}
        for sku in ("NOPE", "x' || @.qty > 0 || '\""):
            missing = await client.get(f"/stock/{sku}")
            assert (missing.status, await missing.json()) == (404, {"error": f"unknown sku {sku}"})


async def test_openai_pii_redaction(example, backend):
    example("openai-pii-redaction")
    answer = '{"detectedPII": [], "sanitizedText": "I am [PERSON]"}'
    message = {"role": "assistant", "content": answer}
    backend.answer = lambda call: {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
    variables = {"OPENAI_API_KEY": "test", "OPENAI_BASE_URL": backend.url, "OPENAI_MODEL": "tiny"}
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    async with server_process(".", env=os.environ | variables, **pipes) as process:
        process.stdin.write(b"I am Ada\nA second line\n")
        assert await asyncio.wait_for(process.wait(), 20) == 0
        assert await process.stdout.read() == f"{answer}\n".encode()
    (request,) = backend.json_to("/chat/completions")
    assert (request["model"], request["temperature"]) == ("tiny", 0.15)
    assert [each["role"] for each in request["messages"]] == ["system", "user"]
    assert request["messages"][1]["content"] == "I am Ada"
    assert request["response_format"]["json_schema"]["schema"] == json.loads(
        Path("pii.schema.json").read_text()
    )


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_mcp_server(example, mode):
    from mcp import Client

    expected = [
        ("stock_level", {"sku": "CAMEL-MUG"}, "42 CAMEL-MUG in stock"),
        ("stock_level", {"sku": "X"}, "Unknown SKU X"),
        (
            "order_status",
            {"orderId": "ORD-1001"},
            "Order ORD-1001 for customer C-482 in DK is paid with 2 line(s)",
        ),
        ("order_status", {"orderId": "ORD-9999"}, "Unknown order ORD-9999"),
    ]
    async with listening(example("mcp-server")) as url, Client(f"{url}/mcp", mode=mode) as client:
        assert client.server_info.name == "webshop"
        assert [tool.name for tool in (await client.list_tools()).tools] == ["order_status", "stock_level"]
        for name, arguments, text in expected:
            result = await client.call_tool(name, arguments)
            assert (result.is_error, [block.text for block in result.content]) == (False, [text])
