import asyncio

import aiohttp
import pytest

from cameleer_llm import ModelError
from cameleer_llm.engine.errors import RouteError
from tests.engine.support import serve, until

SERVED = "- from: {uri: 'platform-http:/x', steps: [to: 'mock:model', setHeader: {name: X-A, constant: a}]}"


class Chunks:
    """A streamed body that the test feeds. None ends it."""

    def __init__(self, *ready):
        self.queue, self.closed = asyncio.Queue(), False
        self.feed(*ready)

    def feed(self, *items):
        for item in items:
            self.queue.put_nowait(item)

    def __aiter__(self):
        return self

    async def __anext__(self):
        item = None if self.closed else await self.queue.get()
        if isinstance(item, str):
            return item
        self.queue.put_nowait(item)
        raise item or StopAsyncIteration

    async def aclose(self):
        self.closed = True


@pytest.mark.parametrize(
    ("expression", "parts"), [("simple: '${body}'", ["a\nb", "c"]), ('tokenize: "\\n"', ["a", "bc"])]
)
async def test_split_gets_the_parts_as_they_arrive(routes, send, expression, parts):
    chunks = Chunks("a\nb")
    routes.mock("mock:model", chunks)
    part = routes.mock("mock:part", lambda _: chunks.feed("c", None), None)
    reply = await send(f"- to: mock:model\n- split: {{{expression}, steps: [to: 'mock:part']}}")
    assert (part.bodies, reply.body) == (parts, "a\nbc")


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("setBody: {simple: '${uppercase()}'}", "[1,2]"),
        ("unmarshal: {json: {}}", [1, 2]),
        ("setBody: {jq: add}", 3),
        ("multicast: {steps: [log: '${body}', log: '${body}']}", "[1,2]"),
        ("setBody: {constant: unread}", "unread"),
    ],
)
async def test_a_stream_is_joined_when_needed_and_always_closed(routes, send, step, expected):
    chunks = Chunks("[1,", "2]", None)
    routes.mock("mock:model", chunks)
    assert (await send(f"- to: mock:model\n- {step}")).body == expected
    assert chunks.closed


async def test_a_broken_stream_is_never_taken_for_a_short_one(routes, send):
    routes.mock("mock:model", Chunks("a", ModelError("cut")))
    with pytest.raises(ModelError, match="cut"):
        await send("- to: mock:model\n- doTry: {steps: [log: '${body}'], doCatch: [steps: []]}")


async def test_an_http_caller_gets_each_chunk_and_can_hang_up(routes, start):
    chunks = Chunks("one")
    routes.mock("mock:model", chunks)
    async with serve(start(SERVED)) as client:
        reply = await client.get("/x")
        assert (reply.headers["X-A"], await reply.content.readany()) == ("a", b"one")
        chunks.feed("two")
        assert await reply.content.readany() == b"two"
        reply.close()
        await until(lambda: chunks.closed)


async def test_an_http_caller_can_tell_a_failed_stream(routes, start):
    routes.mock(
        "mock:model", Chunks(ModelError("at once")), Chunks("a", ModelError("later")), Chunks("a", None)
    )
    async with serve(start(SERVED)) as client:
        assert (await client.get("/x")).status == 502
        with pytest.raises(aiohttp.ClientPayloadError):
            await (await client.get("/x")).read()
        assert await (await client.get("/x")).text() == "a"


async def test_a_stream_whose_reading_was_cancelled_is_not_whole(routes, send):
    async def slow():
        yield "a"
        await asyncio.sleep(60)

    routes.mock("mock:model", slow())
    steps = """
        - to: mock:model
        - circuitBreaker:
            resilience4jConfiguration: {timeoutEnabled: true, timeoutDuration: 20}
            steps: [log: '${body}']
            onFallback: {steps: []}
    """
    with pytest.raises(RouteError, match="cut short"):
        await send(steps)


async def test_a_bean_can_stream_to_standard_output(send, capsysbinary):
    async def letters(body):
        for letter in body:
            yield letter

    assert (await send("- bean: letters\n- to: stream:out", "ab", beans={"letters": letters})).body == "ab"
    assert capsysbinary.readouterr().out == b"ab\n"


@pytest.mark.parametrize("step", ["split: {simple: '${body}', steps: []}", "to: 'stream:out'"])
async def test_each_reader_of_a_stream_gets_all_of_it(routes, start, step):
    routes.mock("mock:model", Chunks("a", "b", None))
    part, split = routes.mock("mock:part"), "split: {simple: '${body}', steps: [to: 'mock:part']}"
    route = f"- from: {{uri: 'platform-http:/x', steps: [to: 'mock:model', {step}, {split}]}}"
    async with serve(start(route)) as client:
        assert (await (await client.get("/x")).text(), part.bodies) == ("ab", ["a", "b"])


@pytest.mark.parametrize("size", [1, 2, 3, 5])
@pytest.mark.parametrize(
    ("token", "text"), [(r"\n", "one\r\n\r\nthree is long\n4"), ("<->", "one<-><->three is long<->4<->")]
)
async def test_a_token_may_lie_across_chunks(routes, send, token, text, size):
    routes.mock("mock:model", Chunks(*(text[at : at + size] for at in range(0, len(text), size)), None))
    part = routes.mock("mock:part")
    await send(f"- to: mock:model\n- split: {{tokenize: '{token}', steps: [to: 'mock:part']}}")
    assert part.bodies == ["one", "", "three is long", "4"]
