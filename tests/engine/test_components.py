import asyncio
import os
import socket
from pathlib import Path

import pytest
from aiohttp import web

from cameleer_llm import ConfigError
from cameleer_llm.components import stream
from cameleer_llm.components.file.listing import Listing
from cameleer_llm.engine import Component, registry
from cameleer_llm.engine.errors import RouteError
from tests.engine.support import in_virtual_time, now, serve


def files(folder):
    return {p.relative_to(folder).as_posix(): p.read_text() for p in Path(folder).rglob("*") if p.is_file()}


def make(folder, **contents):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, text in contents.items():
        Path(folder, name.replace("_", ".")).write_text(text)


@pytest.mark.parametrize(
    ("query", "body", "headers", "expected"),
    [
        ("", {"a": 1}, {}, ("POST", "/p", "", '{"a":1}')),
        ("", None, {}, ("GET", "/p", "", "")),
        ("?q=a%20b&timeout=5", "dropped", {}, ("GET", "/p", "q=a%20b&timeout=5", "")),
        (
            "?q=1",
            "x",
            {"CamelHttpMethod": "put", "CamelHttpPath": "a b?", "CamelHttpQuery": "r=2"},
            ("PUT", "/p/a%20b%3F", "r=2", "x"),
        ),
    ],
)
async def test_http_request(send, backend, query, body, headers, expected):
    reply = await send(f"- to: {backend.url}/p{query}", body, headers)
    (call,) = backend.calls
    assert (call.method, call.path, call.query, call.body) == expected
    assert (reply.body, reply.headers["CamelHttpResponseCode"]) == ('{"ok": true}', 200)


async def test_data_stays_data_in_a_url(send, backend):
    steps = f"""
        - setHeader: {{name: id, simple: '${{body}}'}}
        - toD: {backend.url}/orders/${{header.id}}?q=${{header.id}}
        - setHeader: {{name: CamelHttpQuery, simple: 'q=${{header.id}}'}}
        - to: {backend.url}/search
    """
    await send(steps, "a/b?httpMethod=DELETE&c#")
    segment, data = "a%2Fb%3FhttpMethod=DELETE&c%23", "a%2Fb%3FhttpMethod%3DDELETE%26c%23"
    assert [call[:3] for call in backend.calls] == [
        ("GET", f"/orders/{segment}", f"q={data}"),
        ("GET", "/search", f"q={data}"),
    ]


async def test_a_url_from_a_message_keeps_its_query_for_the_back_end(send, backend):
    await send("- toD: ${body}", f"{backend.url}/next?page=2&httpMethod=DELETE")
    assert backend.calls[0][:3] == ("GET", "/next", "page=2&httpMethod=DELETE")


async def test_a_callers_request_is_passed_on_only_as_far_as_asked(start, backend):
    route = f"""
        - from:
            uri: platform-http:/api?matchOnUriPrefix=true
            steps:
              - setHeader: {{name: X-Tenant, header: X-Tenant}}
              - to: {backend.url}/plain?authUsername=u&authPassword=p
              - to: {backend.url}?bridgeEndpoint=true&forwardHeaders=Authorization
    """
    async with serve(start(route)) as client:
        await client.put(
            "/api/a?b=1", data="x", headers={"Authorization": "mine", "X-Tenant": "t", "X-Other": "o"}
        )
    plain, bridged = backend.calls
    assert (plain[:3], bridged[:3]) == (("POST", "/plain", ""), ("PUT", "/api/a", "b=1"))
    assert [call.headers["Authorization"] for call in backend.calls] == ["Basic dTpw", "mine"]
    assert (plain.headers["X-Tenant"], "X-Other" in plain.headers) == ("t", False)


async def test_http_failures(send, backend):
    async def caught(uri, detail="${exception.class.simpleName}"):
        return (
            await send(
                f"- doTry: {{steps: [to: '{uri}'], doCatch: [steps: [setBody: {{simple: '{detail}'}}]]}}"
            )
        ).body

    backend.answer = lambda call: web.Response(status=404, text="gone")
    assert await caught(backend.url, "${exception.statusCode} ${exception.getResponseBody()}") == "404 gone"
    assert "secret" not in await caught(f"{backend.url}?key=secret", "${exception.message}")
    assert await caught(f"{backend.url}?okStatusCodeRange=200-299,404") == "gone"
    backend.answer = lambda call: asyncio.sleep(60)
    assert await caught(f"{backend.url}?responseTimeout=50") == "SocketTimeoutException"
    backend.answer = lambda call: web.Response(body=b"x" * (33 * 2**20))
    assert "larger than the limit" in await caught(backend.url, "${exception.message}")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert await caught(f"http://127.0.0.1:{closed.getsockname()[1]}") == "ConnectException"


@pytest.mark.parametrize(
    ("mode", "expected"), [("Override", "b"), ("Append&appendChars=\\n", "a\nb\n"), ("Ignore", "a")]
)
async def test_writing_to_a_file_that_exists(send, mode, expected):
    await send(f"- split: {{constant: 'a,b', steps: [to: 'file:out?fileName=sub/f&fileExist={mode}']}}")
    assert files("out") == {"sub/f": expected}


@pytest.mark.parametrize("name", ["../escaped", "link/escaped", "{here}/escaped", "", "a\0"])
async def test_a_file_name_cannot_leave_the_folder(send, name):
    make("out")
    Path("out/link").symlink_to(Path.cwd())
    with pytest.raises(RouteError, match="not a file inside"):
        await send("- to: file:out?fileName=${body}", name.format(here=Path.cwd()))
    assert not Path("escaped").exists()


async def test_a_file_that_exists_can_be_moved_aside(send):
    uri = "file:out?fileName=f.txt&fileExist=Move&moveExisting=old/${file:name.noext}.bak"
    await send(f"- split: {{constant: 'a,b', steps: [to: '{uri}']}}")
    assert files("out") == {"f.txt": "b", "old/f.bak": "a"}


async def test_a_file_name_from_a_message_is_not_evaluated(send):
    await send("- toD: file:out?fileName=${body}", "${routeId}")
    assert list(files("out")) == ["${routeId}"]


@pytest.mark.parametrize(
    ("options", "seen", "left"),
    [
        ("moveFailed=failed&recursive=true", "1!3", {".camel/a.txt", "failed/b.txt", "sub/.camel/c.txt"}),
        ("delete=true&repeatCount=2&sortBy=reverse:file:name", "!1!", {"b.txt", "sub/c.txt"}),
        ("include=a.*&move=done/${file:name.noext}.old", "1", {"done/a.old", "b.txt", "sub/c.txt"}),
        ("delete=true&recursive=true&includeExt=TXT&antExclude=**/b*", "13", {"b.txt"}),
        ("noop=true&exclude=b.*", "1", {"a.txt", "b.txt", "sub/c.txt"}),
    ],
)
@in_virtual_time
async def test_reading_files(routes, start, options, seen, left):
    make("in", a_txt="1", b_txt="!", _hidden="h")
    make("in/sub", c_txt="3")
    read = routes.mock("mock:read")
    async with start(f"- from: {{uri: 'file:in?{options}', steps: [to: 'mock:read', convertBodyTo: int]}}"):
        await asyncio.sleep(5)
    assert (b"".join(read.bodies).decode(), set(files("in")) - {".hidden"}) == (seen, left)


@in_virtual_time
async def test_files_are_processed_with_bounded_concurrency(routes, start):
    make("in", **dict.fromkeys("abcde", "x"))
    began = []
    routes.mock("mock:model", lambda _: began.append(now()))
    async with start("- from: {uri: 'file:in?concurrentConsumers=2', steps: [to: 'mock:model', delay: 10s]}"):
        await asyncio.sleep(60)
    assert began == [1, 1, 11, 11, 21]


@in_virtual_time
async def test_poll_enrich(start):
    make("in", a="first")
    async with start("- pollEnrich: {constant: 'file:in', timeout: 2s}") as runtime:
        assert [((await runtime.send("direct:in", "x")).body, now()) for _ in range(2)] == [
            (b"first", 0),
            (None, 2),
        ]


async def test_pollers_that_listed_the_same_files_each_get_their_own(start, monkeypatch):
    make("in", a="1", b="2")
    listed, may_go_on = asyncio.Event(), asyncio.Event()

    async def slow_at_first(self, asker, files=Listing.files):
        found = await files(self, asker)
        if not listed.is_set():
            listed.set()
            await may_go_on.wait()
        return found

    monkeypatch.setattr(Listing, "files", slow_at_first)
    async with start("- poll: file:in") as runtime:
        slow = asyncio.create_task(runtime.send("direct:in"))
        await listed.wait()
        assert (await runtime.send("direct:in")).body == b"1"
        may_go_on.set()
        assert (await slow).body == b"2"


@in_virtual_time
async def test_a_full_folder_is_not_listed_for_each_poll_nor_its_listing_kept_for_long(start, monkeypatch):
    make("in", **{f"b{number:03}": str(number) for number in range(120)})
    listings = []

    async def counted(self, asker, files=Listing.files):
        listings.append(now())
        return await files(self, asker)

    monkeypatch.setattr(Listing, "files", counted)
    async with start("- poll: file:in") as runtime:
        assert [int((await runtime.send("direct:in")).body) for _ in range(5)] == [0, 1, 2, 3, 4]
        make("in", a="new")
        await asyncio.sleep(1)
        assert ((await runtime.send("direct:in")).body, listings) == (b"new", [0, 1])


@in_virtual_time
async def test_a_file_that_cannot_be_read_is_moved_as_any_failure_is(start):
    make("in", b="text")
    Path("in/a").write_bytes(b"\xff")
    async with start("- from: {uri: 'file:in?charset=utf-8&moveFailed=bad', steps: [to: 'mock:read']}"):
        await asyncio.sleep(2)
    assert Path("in/bad/a").exists() and Path("in/.camel/b").exists()


async def test_a_source_that_is_added_after_the_start_runs_until_shutdown(start):
    began, tasks = asyncio.Event(), []

    async def source():
        tasks.append(asyncio.current_task())
        began.set()
        await asyncio.Event().wait()

    async with start("- log: x") as runtime:
        runtime.engine.add_source(source)
        await asyncio.wait_for(began.wait(), 5)
    assert [task.cancelled() for task in tasks] == [True]


async def test_a_broken_link_does_not_hold_up_a_folder_and_a_bom_is_not_text(send):
    make("in", b="\ufeffcafé")
    Path("in/a").symlink_to("a")
    assert (await send("- poll: file:in?charset=utf-8")).body == "café"


async def test_bytes_that_are_not_text_are_not_mangled_by_a_charset(send):
    with pytest.raises(RouteError, match="can't decode byte 0xe9"):
        await send("- to: file:out?fileName=f&charset=utf-8", b"caf\xe9")


async def test_lines_of_standard_input_may_be_cut_anywhere(routes, start, monkeypatch):
    chunks = iter([b"a", b"b\r", b"\n\nc\nd", b"e"])
    monkeypatch.setattr(stream, "_read_some", lambda: asyncio.sleep(0, next(chunks, b"")))
    read = routes.mock("mock:read")
    async with start("- from: {uri: 'stream:in', steps: [to: 'mock:read']}"):
        assert await read.wait_for(4) == ["ab", "", "c", "de"]


async def test_the_proxy_is_chosen_for_the_host_that_is_called(send, backend, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("http_proxy", nowhere)
        monkeypatch.setenv("no_proxy", backend.url.removeprefix("http://"))
        await send(f"- to: {nowhere}", None, {"CamelHttpUri": f"{backend.url}/direct"})
    assert [call.path for call in backend.calls] == ["/direct"]


@in_virtual_time
async def test_seda_answers_a_waiting_sender_and_is_bounded(routes, start):
    done = routes.mock("mock:done", "reply")
    queue = "- from: {uri: 'seda:q?size=2', steps: [delay: 10s, to: 'mock:done']}"
    async with start("- to: {uri: 'seda:q', pattern: InOnly}", queue) as runtime:
        assert (await runtime.send("seda:q", 0)).body == "reply"
        with pytest.raises(RouteError, match="did not answer in time"):
            await runtime.send("seda:q?timeout=1s", 1)
        assert [(await runtime.send("direct:in", n)).body for n in (2, 3)] == [2, 3]
        with pytest.raises(RouteError, match="Queue full"):
            await runtime.send("direct:in", 4)
        await runtime.send("seda:q?blockWhenFull=true&waitForTaskToComplete=Never", 5)
    assert done.bodies == [0, 1, 2, 3, 5]


@in_virtual_time
async def test_timer(routes, start):
    ticks = []
    routes.mock("mock:tick", lambda exchange: ticks.append((exchange.properties["CamelTimerCounter"], now())))
    async with start(
        "- from: {uri: 'timer:t?delay=0&period=1m&repeatCount=2&includeMetadata=true', "
        "steps: [to: 'mock:tick']}"
    ):
        await asyncio.sleep(600)
    assert ticks == [(1, 0), (2, 60)]


@in_virtual_time
async def test_shutdown_gives_up_after_its_timeout(send, caplog):
    await send("- wireTap: direct:slow", others="- from: {uri: 'direct:slow', steps: [delay: 1h]}")
    assert (now(), caplog.messages) == (45, ["Shutdown timed out with 1 exchange(s) unfinished"])


async def test_the_log_masks_credentials(send, caplog):
    await send("- to: log:a?showHeaders=true", "b", {"Authorization": "secret", "n": 1})
    assert caplog.messages == ["Exchange[Headers: {Authorization=xxxxx, n=1}, BodyType: String, Body: b]"]


async def test_json_validator_follows_a_ref_beside_the_schema_and_no_other(send, mistakes):
    make(
        "s",
        a_json='{"items": {"$ref": "b.json"}}',
        b_json='{"type": "integer"}',
        c_json='{"$ref": "urn:x:y"}',
    )
    with pytest.raises(RouteError, match=r"2 errors:\n\$\.1: .*\n\$\.2: "):
        await send("- to: json-validator:file:s/a.json", '[1, "x", null]')
    assert "not a JSON Schema" in mistakes("- to: json-validator:file:s/c.json")


async def test_the_fixture_keeps_a_model_from_being_called(send):
    with pytest.raises(AssertionError, match="A model was called"):
        await send("- to: llm:chat-completion?provider=groq&model=m")


async def test_endpoints_are_built_once_started_and_stopped(start, monkeypatch):
    events = []

    def produce(endpoint):
        async def note(event):
            if endpoint.uri.path == "keyless":
                raise ConfigError("KEY is not set.")
            events.append(f"{event} {endpoint.uri.path}")

        endpoint.on_start(lambda: note("start"))
        endpoint.on_stop(lambda: note("stop"))
        return lambda exchange: asyncio.sleep(0)

    usual = registry.Endpoints.component
    monkeypatch.setattr(
        registry.Endpoints,
        "component",
        lambda self, s: Component(producer=produce) if s == "x" else usual(self, s),
    )
    monkeypatch.setattr(registry, "MAX_DYNAMIC_ENDPOINTS", 2)
    async with start("- to: x:a\n- to: x:a\n- toD: x:${body}") as runtime:
        for name in "abcd":
            await runtime.send("direct:in", name)
        assert events[:2] == ["start a", "start b"]
        assert "stop b" in events
    assert sorted(events) == [f"{event} {name}" for event in ("start", "stop") for name in "abcd"]
    with pytest.raises(ConfigError, match=r"test\.yaml:4: KEY is not set"):
        await start("- to: x:keyless").__aenter__()


async def test_seda_with_several_readers_and_with_a_poller(routes, start):
    copies = routes.mock("mock:copy")
    reader = "- from: {uri: 'seda:news?multipleConsumers=true', steps: [to: 'mock:copy']}\n"
    steps = "- to: seda:news\n- to: {uri: 'seda:box', pattern: InOnly}\n- setBody: {constant: x}\n- poll: seda:box"
    async with start(steps, reader * 2) as runtime:
        assert (await runtime.send("direct:in", "a")).body == "a"
    assert copies.bodies == ["a", "a"]


@in_virtual_time
async def test_one_polls_files_that_have_come_to_rest_are_aggregated(routes, start):
    make("in", a="1", b="2", still_growing="3")
    for name in "ab":
        os.utime(f"in/{name}", (0, 0))
    batch = routes.mock("mock:batch")
    route = """
        - from:
            uri: file:in?readLock=changed&readLockCheckInterval=1h&charset=utf-8
            steps:
              - aggregate:
                  correlationExpression: {constant: all}
                  aggregationStrategy: '#class:GroupedBodyAggregationStrategy'
                  completionFromBatchConsumer: true
                  steps: [to: 'mock:batch']
    """
    async with start(route):
        await asyncio.sleep(3)
    assert batch.bodies == [["1", "2"]]


@pytest.mark.parametrize(
    ("move", "left"),
    [
        ("${file:parent}/done/${file:onlyname}", {"in/done/a", "in/sub/done/b"}),
        ("./done", {"in/done/a", "in/sub/done/b"}),
        ("${file:parent}/../done/${file:onlyname}", {"done/a", "in/done/b"}),
        ("${file:size}/${file:onlyname}&antExclude=**/1/**", {"in/1/a", "in/sub/1/b"}),
        (".${file:size}/${file:onlyname}", {"in/.1/a", "in/sub/.1/b"}),
        ("${file:onlyname}.old", {"in/a.old", "in/sub/b.old"}),
    ],
)
@in_virtual_time
async def test_a_moved_file_is_not_found_again(routes, start, move, left):
    make("in", a="1")
    make("in/sub", b="2")
    read = routes.mock("mock:read")
    async with start(f"- from: {{uri: 'file:in?recursive=true&move={move}', steps: [to: 'mock:read']}}"):
        await asyncio.sleep(5)
    assert (read.bodies, set(files(".")) - {"test.yaml"}) == ([b"1", b"2"], left)


@pytest.mark.parametrize("option", ["move=", "moveFailed=day-", "move=../", "move={here}/in/"])
def test_a_computed_folder_that_a_restart_would_read_again_is_a_mistake(mistakes, option):
    uri = f"file:in?recursive=true&{option.format(here=Path.cwd())}${{date:now:dd}}/${{file:onlyname}}"
    assert "would be read again" in mistakes(f"- from: {{uri: '{uri}', steps: [to: 'mock:read']}}")


@pytest.mark.parametrize(("idempotent", "seen"), [("true", [b"1"]), ("false", [b"1", b"2"])])
@in_virtual_time
async def test_a_second_file_of_the_same_name(routes, start, idempotent, seen):
    read = routes.mock("mock:read")
    async with start(f"- from: {{uri: 'file:in?idempotent={idempotent}', steps: [to: 'mock:read']}}"):
        for text in "12":
            make("in", a=text)
            await asyncio.sleep(5)
    assert read.bodies == seen
