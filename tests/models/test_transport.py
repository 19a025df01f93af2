"""Both transports, over real sockets."""

import asyncio
import gc
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import httpx
import hypercorn.asyncio
import pytest
import respx
import trustme

from cameleer_llm import ConfigError, Model, ModelError
from cameleer_llm.providers.transport.over_aiohttp import AiohttpTransport
from cameleer_llm.testing import Answer, Fault, Verbatim
from tests.models.common import ask, until

both_ways = pytest.mark.parametrize("streamed", [False, True])
REPLY = {"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}]}


@pytest.fixture(params=[False, True], ids=["aiohttp", "httpx"])
def model(request, sim):
    def build(api="openai-chat", **options):
        return Model(sim.endpoint(api), **{"http2": request.param, "max_retries": 0} | options)

    return build


async def test_endpoints_share_kept_alive_connections(sim, model):
    models = [model(api) for api in ("openai-chat", "anthropic", "gemini", "bedrock", "ollama")]
    for each in models:
        for streamed in (False, True):
            await ask(each, streamed=streamed)
    sim.script(Fault(400))
    with pytest.raises(ModelError):
        await models[0].complete("Hi")
    await models[0].aclose()
    await models[1].complete("Hi")
    assert (sim.count, sim.connections) == (12, 1)


async def test_calls_do_not_queue_for_a_connection(sim):
    sim.default = Answer("Hi", then="stall")
    model = Model(sim.endpoint("openai-chat"))
    calls = [asyncio.create_task(model.complete("Hi")) for _ in range(300)]
    await until(lambda: sim.count == 300)
    assert all(call.cancel() for call in calls)
    await asyncio.wait(calls)


@both_ways
@pytest.mark.parametrize("step", [Answer("Late", delay=30), Answer("Half", then="stall")])
async def test_cancelling_a_call_closes_it_upstream(sim, model, streamed, step):
    sim.script(step)
    call = asyncio.create_task(ask(model(), streamed=streamed))
    await until(lambda: sim.count)
    await asyncio.sleep(0.02)
    call.cancel()
    await until(lambda: sim.requests[0].disconnected)
    assert call.cancelled()


async def test_leaving_a_stream_early_closes_it_upstream(sim, model):
    sim.script(Answer("Half", then="stall"))
    async with model().stream("Hi") as stream:
        await anext(stream.text())
    await until(lambda: sim.requests[0].disconnected)
    with pytest.raises(RuntimeError, match="read to its end"):
        _ = stream.reply


@both_ways
@pytest.mark.parametrize(
    ("step", "option", "named"),
    [
        (Answer("Late", delay=30), "read_timeout", "readTimeout"),
        (Answer("Half", then="stall"), "read_timeout", "readTimeout"),
        (Answer("Late", delay=30), "request_timeout", "requestTimeout"),
    ],
)
async def test_timeouts(sim, model, streamed, step, option, named):
    sim.script(step)
    with pytest.raises(ModelError, match=named) as failure:
        await ask(model(**{option: "150ms"}), streamed=streamed)
    assert (failure.value.kind, asyncio.current_task().cancelling()) == ("timeout", 0)


async def test_a_stream_that_keeps_talking_meets_only_the_total_timeout(sim, model):
    sim.script(Answer("word " * 500, chunk_delay=0.02))
    with pytest.raises(ModelError, match="requestTimeout"):
        await ask(model(read_timeout=0.5, request_timeout=0.8), streamed=True)


async def test_pieces_are_offered_as_they_arrive_until_one_is_refused():
    connected, offered = asyncio.Queue(), []

    def send(*pieces):
        writer.write(b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces))

    def take(piece):
        offered.append(piece)
        return piece != b"no"

    async def serve(reader, writer):
        await reader.readuntil(b"{}")
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        connected.put_nowait(writer)

    transport = AiohttpTransport(5, None)
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        response = await transport.post(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", {}, b"{}")
        writer = await connected.get()
        reading = asyncio.create_task(response.read_past(take))
        await asyncio.sleep(0)
        send(b"a")
        await until(lambda: offered)
        assert not reading.done()
        send(b"b", b"no", b"c")
        assert (await reading, offered) == (b"noc", [b"a", b"b", b"no"])

        send(b"while nobody reads", b"")
        await until(lambda: response._response.content.is_eof())
        assert [await response.read_past(take) for _ in range(2)] == [b"while nobody reads", b""]
        assert len(offered) == 3
        writer.close()
    await transport.aclose()


async def test_a_slow_reader_is_not_silence(sim, model):
    sim.script(Answer("One two three", chunk_delay=0.01))
    async with model(read_timeout=0.4).stream("Hi") as stream:
        first = await anext(stream.text())
        await asyncio.sleep(0.6)
        assert first + "".join([text async for text in stream.text()]) == "One two three"


async def test_a_process_that_was_held_up_reads_the_answer_that_came_meanwhile(sim, model):
    sim.script(Answer("Paid for", delay=0.1))
    asking = asyncio.create_task(model(read_timeout=0.5).complete("Hi"))
    await until(lambda: sim.count)
    time.sleep(1.2)
    assert (await asking).text == "Paid for"


async def test_a_timeout_is_retried(sim, model):
    sim.script(Answer(delay=30), "In time")
    assert (await model(read_timeout=0.4, max_retries=1, retry_delay=0).complete("Hi")).text == "In time"


async def test_connecting_fails_clearly(model):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as mute:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ModelError, match="connection failed"):
            await model(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}").complete("Hi")
        with pytest.raises(ModelError, match="connectTimeout"):  # It never answers the TLS handshake.
            await model(base_url=f"https://127.0.0.1:{mute.getsockname()[1]}", connect_timeout=0.1).complete(
                "Hi"
            )


async def test_a_redirect_is_not_followed_and_a_cookie_not_kept(sim, model):
    sim.script(
        Verbatim("", status=307, headers={"location": f"{sim.url}/v2/chat/completions", "set-cookie": "a=b"})
    )
    client = model()
    with pytest.raises(ModelError, match="redirect"):
        await client.complete("Hi")
    await client.complete("Hi")
    assert sim.count == 2 and "cookie" not in sim.requests[1].headers


async def test_a_large_request_is_sent_and_an_endless_reply_refused(sim, model, monkeypatch):
    monkeypatch.setattr("cameleer_llm.providers.upstream.MAX_REPLY_BYTES", 1 << 20)
    sim.script("x" * (2 << 20))
    with pytest.raises(ModelError, match="larger than 1 MB"):
        await model().complete("y" * (3 << 20))
    assert b"y" * (3 << 20) in sim.requests[0].raw
    assert sim.requests[0].headers["content-length"] == str(len(sim.requests[0].raw))


async def test_the_users_own_client_works_with_respx():
    with respx.mock as router:
        route = router.post("https://api.groq.com/openai/v1/chat/completions").respond(json=REPLY)
        async with httpx.AsyncClient() as client:
            async with Model("groq/llama", api_key="a-key", http_client=client) as model:
                assert (await model.complete("Hi")).text == "Hello"
            assert not client.is_closed
    assert route.calls.last.request.headers["authorization"] == "Bearer a-key"
    with pytest.raises(ConfigError, match=r"must be an httpx\.AsyncClient"):
        Model("groq/llama", http_client=httpx.Client())


# TLS, HTTP/2 and proxies


@asynccontextmanager
async def tls_server(folder):
    """Hypercorn, which speaks HTTP/1.1 and HTTP/2. It stalls when the prompt says so."""
    authority, seen = (
        trustme.CA(),
        SimpleNamespace(versions=[], stalled=0, hung_up=0, ca=str(folder / "ca.pem")),
    )
    authority.cert_pem.write_to_path(seen.ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return
        body, message = b"", {"more_body": True}
        while message.get("more_body"):
            message = await receive()
            body += message.get("body", b"")
        seen.versions.append(scope["http_version"])
        if b"stall before" not in body:
            await send({"type": "http.response.start", "status": 200})
            await send(
                {
                    "type": "http.response.body",
                    "body": json.dumps(REPLY).encode(),
                    "more_body": b"stall" in body,
                }
            )
        if b"stall" in body:
            seen.stalled += 1
            seen.hung_up += (await receive())["type"] == "http.disconnect"

    listener = socket.create_server(("127.0.0.1", 0))
    seen.url = f"https://127.0.0.1:{listener.getsockname()[1]}"
    config = hypercorn.Config.from_mapping(
        bind=f"fd://{listener.detach()}",
        certfile=folder / "server.pem",
        keyfile=folder / "server.pem",
        graceful_timeout=0,
        errorlog=None,
    )
    stop = asyncio.Event()
    server = asyncio.create_task(hypercorn.asyncio.serve(app, config, shutdown_trigger=stop.wait))
    try:
        yield seen
    finally:
        stop.set()
        with suppress(ssl.SSLError):
            await server


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
async def test_ca_variables_are_honoured(model, tmp_path, monkeypatch, variable):
    async with tls_server(tmp_path) as server:
        with pytest.raises(ModelError, match="SSL_CERT_FILE") as failure:
            await model(base_url=server.url, max_retries=2).complete("Hi")
        assert len(failure.value.attempts) == 1
        monkeypatch.setenv(variable, server.ca)
        async with model(base_url=server.url) as trusting:
            assert (await trusting.complete("Hi")).text == "Hello"


@pytest.mark.parametrize("when", ["before", "after"])
async def test_cancelling_an_http2_call_resets_its_stream_and_spares_the_others(tmp_path, monkeypatch, when):
    async with tls_server(tmp_path) as server:
        monkeypatch.setenv("SSL_CERT_FILE", server.ca)
        async with Model("custom/m", base_url=server.url, http2=True, max_retries=0) as model:
            await model.complete("Hi")
            cancelled, other = (asyncio.create_task(model.complete(f"stall {when}")) for _ in range(2))
            await until(lambda: server.stalled == 2)
            await asyncio.sleep(0.05)
            cancelled.cancel()
            await until(lambda: server.hung_up == 1)
            assert (await model.complete("Hi")).text == "Hello"
            assert not other.done() and server.versions == ["2"] * 4
            other.cancel()
            await asyncio.wait([other])


@asynccontextmanager
async def proxy():
    heads = []

    async def pipe(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        heads.append(head := await reader.readuntil(b"\r\n\r\n"))
        method, address, _ = head.split(b" ", 2)
        port = int(address.split(b"127.0.0.1:")[1].split(b"/")[0])
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        if method == b"CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            to_server.write(head)
        await asyncio.gather(pipe(reader, to_server), pipe(from_server, writer))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    try:
        yield f"http://user:password@127.0.0.1:{server.sockets[0].getsockname()[1]}", heads
    finally:
        server.close()


async def test_proxy_variables_are_honoured(model, tmp_path, monkeypatch):
    async with proxy() as (address, heads), tls_server(tmp_path) as server:
        for name, value in {
            "HTTP_PROXY": address,
            "https_proxy": address,
            "SSL_CERT_FILE": server.ca,
        }.items():
            monkeypatch.setenv(name, value)
        for options in ({}, {"base_url": server.url}):
            async with model(**options) as proxied:
                await proxied.complete("Hi")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        await model().complete("Hi")
    assert [head.split()[0] for head in heads] == [b"POST", b"CONNECT"]
    assert all(b"proxy-authorization: basic" in head.lower() for head in heads)
    assert b"simulated-key" not in heads[1]


# The sync facade


def test_sync_calls_keep_their_connection(sim):
    sim.default = "One two"
    with Model(sim.endpoint("openai-chat")) as model:
        assert model.complete_sync("Hi").text == "One two"
        with model.stream_sync("Hi") as stream:
            assert "".join(stream.text()) == stream.reply.text == "One two"
        assert len(model.embed_sync(["a", "b"]).vectors) == 2
    assert (sim.count, sim.connections) == (3, 1)


async def test_sync_calls_work_inside_a_running_loop_as_in_a_notebook(sim):
    sim.default = "Hello"
    async with Model(sim.endpoint("openai-chat")) as model:
        assert model.complete_sync("Hi").text == (await model.complete("Hi")).text == "Hello"


def test_threads_share_a_model_and_coalesce(sim):
    sim.default = Answer("Hello", delay=0.5)
    with Model(sim.endpoint("openai-chat"), coalesce=True) as model, ThreadPoolExecutor(8) as threads:
        assert {reply.text for reply in threads.map(model.complete_sync, ["Hi"] * 8)} == {"Hello"}
    assert sim.count == 1


UNTIDY_PROGRAM = """
import asyncio, multiprocessing, sys
from cameleer_llm import Model

model = Model(sys.argv[1])
for _ in range(2):
    asyncio.run(model.complete("a loop each"))
model.complete_sync("parent")
child = multiprocessing.get_context("fork").Process(target=model.complete_sync, args=["child"])
child.start()
child.join(20)
model.complete_sync("parent again")
sys.exit(child.exitcode)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_program_that_forks_and_closes_nothing_works_and_exits_quietly(sim):
    command = [
        sys.executable,
        "-W",
        "error::ResourceWarning",
        "-c",
        UNTIDY_PROGRAM,
        sim.endpoint("anthropic"),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stderr, sim.count) == (0, "", 5)


async def test_failed_and_abandoned_calls_leave_nothing_behind(sim):
    model = Model(sim.endpoint("anthropic"), max_retries=0, coalesce=True)

    async def round_of_calls():
        sim.script(*[Answer("Half", then=ending) for ending in ("cut", "reset", "error", "stall")] * 10)
        calls = [asyncio.wait_for(ask(model, f"Call {n}", streamed=n % 3 > 0), 0.3) for n in range(40)]
        assert all(
            isinstance(each, Exception) for each in await asyncio.gather(*calls, return_exceptions=True)
        )
        await model.aclose()
        await asyncio.sleep(0.05)
        gc.collect()
        alive = sum(type(each).__name__ in ("Watchdog", "_Flight") for each in gc.get_objects())
        return len(asyncio.all_tasks()), threading.active_count(), alive

    before, after = await round_of_calls(), await round_of_calls()
    assert all(late <= early for early, late in zip(before, after, strict=True))
