"""The gateway's CPU time for a small request, with tracing and the access log: python -m benchmarks.tracing."""

import asyncio
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from aiohttp import web

from benchmarks import load
from benchmarks.processes import Process, free_port, mock_url, scratch

ROUNDS, SECONDS, CONNECTIONS = 5, 1.0, 32
BODY = {"model": "chat", "messages": [{"role": "user", "content": load.NUMBER.ljust(1000, "x")}]}


async def collect(request: web.Request) -> web.Response:
    await request.content.read()
    return web.Response()


def check(reply: bytes) -> None:
    assert b'"choices"' in reply


async def microseconds(server: Process, port: int) -> float:
    began, request = server.cpu_seconds(), load.requests("/v1/chat/completions", "none", BODY)
    replies = await load.saturate(port, request, check, CONNECTIONS, SECONDS)
    await asyncio.sleep(0.2)  # For the export of the last spans.
    return (server.cpu_seconds() - began) / replies * 1e6


def start(stack: ExitStack, folder: Path, variables: list[str]) -> tuple[Process, int]:
    port = free_port()
    command = ["env", *variables, sys.executable, "-m", "cameleer_llm", "run", "--port", port]
    server = Process(stack, command, folder)
    server.wait_for(port)
    return server, port


async def main() -> None:
    collector, port = web.ServerRunner(web.Server(collect)), free_port()
    await collector.setup()
    await web.TCPSite(collector, "127.0.0.1", port).start()
    exported = [f"OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:{port}", "OTEL_BSP_SCHEDULE_DELAY=100"]
    setups = {
        "off": [],
        "access log": ["CAMELEER_ACCESS_LOG=true", "CAMELEER_LOG_FORMAT=json"],
        "1% traced": [
            *exported,
            "OTEL_TRACES_SAMPLER=parentbased_traceidratio",
            "OTEL_TRACES_SAMPLER_ARG=0.01",
        ],
        "all traced": exported,
    }
    with ExitStack() as stack:
        folder, provider = scratch(stack), mock_url(stack, "now")
        model = f"llm:chat-completion?provider=openai&model=gpt-4.1&apiKey=none&baseUrl={provider}/v1"
        (folder / "cameleer.toml").write_text(f"[models]\nchat = '{model}'")
        servers = {name: start(stack, folder, variables) for name, variables in setups.items()}
        rounds = [
            {name: await microseconds(*each) for name, each in servers.items()} for _ in range(ROUNDS + 1)
        ]
        for name, (server, _) in servers.items():
            times = [each[name] for each in rounds[1:]]
            print(f"{name:<12}{median(times):5.0f} µs ({min(times):.0f} to {max(times):.0f})")
            if "WARNING" in (log := str(server.failure(""))):
                print(log)
    await collector.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
