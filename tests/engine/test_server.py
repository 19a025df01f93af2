import asyncio
import signal
import socket
import subprocess
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from cameleer_llm import ConfigError, ModelError
from cameleer_llm.server import listening
from tests.engine.support import CAMELEER, serve, server_process, until


def endpoint(*steps, uri="platform-http:/x"):
    return f"- from:\n    uri: {uri}\n    steps:\n" + "".join(f"      - {step}\n" for step in steps)


async def hang_up_when(client, condition):
    request = asyncio.create_task(client.post("/x", data="hi").__aenter__())
    await until(condition)
    request.cancel()
    with pytest.raises(asyncio.CancelledError):
        await request


async def test_a_request_becomes_headers_but_never_camel_ones(routes, start):
    seen = routes.mock("mock:seen")
    rest = (
        "- rest: {path: /shops, post: [{path: '/{shop-id}', to: 'mock:seen'}, {path: /all, to: 'mock:all'}]}"
    )
    async with serve(start(rest)) as client:
        query = "tag=a&tag=b&CamelFileName=x&shop-id=other"
        await client.post(
            f"/shops/s%201?{query}", data={"camelOpenAIModel": "x", "f": "é"}, headers={"CamelX": "1"}
        )
        await client.post("/shops/all")
    (exchange,) = seen.received
    assert [exchange.headers[name] for name in ("shop-id", "tag", "f")] == ["s 1", ["a", "b"], "é"]
    assert all(name.startswith("CamelHttp") for name in exchange.headers if name.lower().startswith("camel"))


async def test_which_headers_the_reply_carries(start):
    names = "email", "X-Trace", "Location", "X-Api-Key", "token"
    steps = [f"setHeader: {{name: {name}, constant: v}}" for name in names]
    steps.append("setHeader: {name: X-Echo, header: q}")
    async with serve(start(endpoint(*steps, uri="platform-http:/x?replyHeaders=token"))) as client:
        reply = await client.get("/x", params={"q": "a\r\nSet-Cookie: b"}, headers={"X-Mine": "1"})
    assert (reply.status, sorted(map(str.lower, reply.headers))) == (
        204,
        ["date", "location", "token", "x-trace"],
    )


async def test_text_that_curl_calls_a_form_is_only_a_body(routes, start, backend):
    backend.answer = lambda call: 204
    text, seen = "Tom & Jerry = " * 2000, routes.mock("mock:seen")
    async with serve(
        start(endpoint("to: mock:seen", f"to: {backend.url}", "setBody: {constant: done}"))
    ) as client:
        reply = await client.post(
            "/x", data=text, headers={"Content-Type": "application/x-www-form-urlencoded"}
        )
        assert (reply.status, await reply.text()) == (200, "done"), "the back end's 204 is not the reply's"
    assert seen.bodies == [text]


async def test_rest_binding_and_validation(start):
    rest = """
        - restConfiguration: {contextPath: /api, bindingMode: json, clientRequestValidation: true}
        - rest:
            consumes: application/json
            post:
              - to: direct:a
                param: [{name: who, type: query}, {name: unit, type: query, defaultValue: kg}]
        - from: {uri: 'direct:a', steps: [setBody: {simple: '${body[n]} ${header.unit}'}]}
    """
    async with serve(start(rest)) as client:
        assert await (await client.post("/api?who=a", json={"n": 2})).json() == "2 kg"
        assert await (await client.post("/api", json={})).json() == {"error": "The request is missing: who."}
        assert (await client.post("/api?who=a", data="text")).status == 415
        broken = await client.post("/api?who=a", data="{", headers={"Content-Type": "application/json"})
        assert broken.status == 400


@pytest.mark.parametrize(
    ("failure", "status"),
    [
        (ModelError("detail", "rate_limit", status=429), 429),
        (ModelError("detail", status=401), 502),
        (ModelError("detail", "timeout"), 504),
        (KeyError("detail"), 500),
    ],
)
async def test_a_failure_gives_a_status_and_its_detail_goes_to_the_log(
    routes, start, caplog, monkeypatch, failure, status
):
    monkeypatch.setenv("CAMELEER_LOG_CONTENT", "true")
    routes.mock("mock:a", failure)
    stale = "setHeader: {name: CamelHttpResponseCode, constant: 200}"
    async with serve(start(endpoint(stale, "to: mock:a"))) as client:
        reply = await client.get("/x")
        body = await reply.json()
    assert reply.status == status
    assert "detail" not in str(body)
    assert any(body["exchangeId"] in line and "detail" in line for line in caplog.messages)


async def test_bad_json_is_the_fault_of_whoever_sent_it(routes, start):
    routes.mock("mock:model", "not json")
    async with serve(
        start(endpoint("unmarshal: {json: {}}", "to: mock:model", "unmarshal: {json: {}}"))
    ) as client:
        assert [(await client.post("/x", data=body)).status for body in ("{", "[" * 100_000, "{}")] == [
            400,
            400,
            502,
        ]


async def test_a_huge_body_is_refused_whether_or_not_it_says_its_length(start):
    async def chunks():
        for _ in range(3):
            yield b"x" * 600

    async with serve(start(endpoint("stop"), properties={"camel.server.maxBodySize": 1000})) as client:
        assert [(await client.post("/x", data=data)).status for data in (b"x" * 1001, chunks())] == [413, 413]


async def test_without_keys_only_this_machine_is_served(start):
    async with serve(start(endpoint("stop"))) as client:
        for headers, status in [
            ({}, 200),
            ({"Host": "localhost:1", "Origin": "http://[::1]:3000"}, 200),
            ({"Host": "shop.example"}, 403),
            ({"Origin": "http://127.0.0.1.example"}, 403),
            ({"Origin": "null"}, 403),
            ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"}, 403),
        ]:
            assert (await client.get("/health", headers=headers)).status == status
    with pytest.raises(ConfigError, match="loopback only"):
        await listening(start(endpoint("stop"), properties={"camel.server.host": "0.0.0.0"})).__aenter__()


async def test_a_taken_port_is_named(start):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigError, match="already in use"):
        await listening(
            start(endpoint("stop"), properties={"camel.server.port": taken.getsockname()[1]})
        ).__aenter__()


async def test_a_hang_up_cancels_a_model_call(start, backend):
    backend.answer = lambda call: asyncio.sleep(60)
    model = f"to: llm:chat-completion?baseUrl={backend.url}&model=m&apiKey=k"
    ended = "- onCompletion: {onFailureOnly: true, steps: [to: 'file:out?fileName=ended']}"
    async with serve(start(endpoint(model), ended, real_models=True)) as client:
        await hang_up_when(client, lambda: backend.calls)
        await until(Path("out/ended").exists)
    assert len(backend.calls) == 1


async def test_a_hang_up_does_not_cut_an_effect_short(start, backend):
    backend.answer = lambda call: asyncio.sleep(0.2, web.Response(text="ok"))
    async with serve(start(endpoint(f"to: {backend.url}/charge", f"to: {backend.url}/ship"))) as client:
        await hang_up_when(client, lambda: backend.calls)
    assert [call.path for call in backend.calls] == ["/charge", "/ship"]


async def test_a_hang_up_does_not_cut_a_saga_short(routes, start):
    slow, done = routes.mock("mock:slow", lambda _: asyncio.sleep(0.2)), routes.mock("mock:done")
    async with serve(start(endpoint("saga: {completion: 'mock:done', steps: [to: 'mock:slow']}"))) as client:
        await hang_up_when(client, lambda: slow.bodies)
    assert len(done.bodies) == 1


async def test_sigterm_drains_requests_wire_taps_and_queues(backend):
    backend.answer = lambda call: asyncio.sleep(0.3, web.Response(text="answered"))
    Path("r.yaml").write_text(
        endpoint("wireTap: direct:tap", f"to: {backend.url}")
        + endpoint("delay: 500", "split: {constant: '1,2,3', steps: [to: 'seda:queue']}", uri="direct:tap")
        + endpoint("delay: 50", "to: file:out?fileName=${body}", uri="seda:queue")
    )
    async with server_process("r.yaml") as process, aiohttp.ClientSession(process.url) as client:
        request = asyncio.create_task(client.get("/x").__aenter__())
        await until(lambda: backend.calls)
        process.send_signal(signal.SIGTERM)
        assert await (await request).text() == "answered"
        assert await asyncio.wait_for(process.wait(), 20) == 0
    assert sorted(file.name for file in Path("out").iterdir()) == ["1", "2", "3"]
    assert not Path(".cameleer").exists()


def test_cameleer_check():
    Path("good.yaml").write_text(endpoint("to: llm:chat-completion?provider=groq&model=m", uri="file:inbox"))
    Path("bad.yaml").write_text(endpoint("lgo: hi"))
    good, bad = (
        subprocess.run([*CAMELEER, "check", f], capture_output=True, text=True) for f in ("good.yaml", ".")
    )
    assert (good.returncode, good.stdout) == (0, "1 route(s), no mistakes found.\n")
    assert (bad.returncode, bad.stderr) == (1, "bad.yaml:4: Unknown step 'lgo'. Did you mean 'log'?\n")
    assert not Path("inbox").exists()
