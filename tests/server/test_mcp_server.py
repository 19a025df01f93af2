import asyncio
import json
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client

from cameleer_llm import ConfigError
from cameleer_llm.server import listening
from tests.server.shop import LARGE, SMALL, cameleer, eventually, new_key

KEY = "cameleer/idempotencyKey"
AS_JSON = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}


@asynccontextmanager
async def client_of(shop, headers=None, path="/mcp", mode="auto"):
    async with (
        httpx2.AsyncClient(headers=headers) as http,
        Client(streamable_http_client(shop.url + path, http_client=http), mode=mode) as client,
    ):
        yield client


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_key_reaches_its_own_tools(shop, mode):
    ada = await new_key("ada", "--tools", "staff,shop-*")
    async with (
        shop.serving(mcpEnabled=True, mcpPath="/agents"),
        client_of(shop, ada, "/agents", mode) as client,
    ):
        tools = (await client.list_tools()).tools
        assert [(t.name, t.annotations.read_only_hint) for t in tools] == [("photo", True), ("whoami", True)]
        assert (await client.call_tool("whoami")).content[0].text == "ada"
        [image] = (await client.call_tool("photo")).content
        assert (image.data, image.mime_type) == ("UE5H", "image/png")
        with pytest.raises(MCPError, match="No tool 'refund'"):
            await client.call_tool("refund", SMALL)
        assert (await shop.post("/agents", {})).status == 401


async def test_a_call_does_not_list_the_tools(shop, monkeypatch):
    async with shop.serving(mcpEnabled=True, mcpTags="shop"), client_of(shop) as client:
        await client.list_tools()
        listed = []
        monkeypatch.setattr("cameleer_llm.server.mcp.listing", listed.append)
        assert ((await client.call_tool("refund", SMALL)).is_error, listed) == (False, [])


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_idempotency_key_in_meta_or_the_header_is_the_one_that_plain_http_takes(shop, mode):
    header = {"Idempotency-Key": "k"}
    async with shop.serving(mcpEnabled=True, mcpTags="shop"):
        async with client_of(shop, mode=mode) as client:
            first = await client.call_tool("refund", SMALL, meta={KEY: "k"})
            conflict = await client.call_tool("refund", SMALL | {"amount": 1}, meta={KEY: "k"})
        async with client_of(shop, header, mode=mode) as client:
            second = await client.call_tool("refund", SMALL)
        assert (await shop.post("/tools/refund", SMALL, header)).body == {"receipt": 1}
    assert [(each.structured_content, each.meta["cameleer/replayed"]) for each in (first, second)] == [
        ({"receipt": 1}, False),
        ({"receipt": 1}, True),
    ]
    assert (conflict.is_error, conflict.meta["cameleer/status"]) == (True, "conflict")


@pytest.mark.parametrize(
    ("decision", "arguments", "told", "refunds"),
    [
        (["approve"], LARGE, '{"receipt":1}', 1),
        (["deny", "--reason=No"], LARGE, "A person denied this call: No", 0),
        (["resolve", "--result=Paid"], SMALL, "Paid", 1),
    ],
)
async def test_a_model_finishes_a_waiting_call_by_repeating_it(shop, decision, arguments, told, refunds):
    shop.faults += [OSError()] * (decision[0] == "resolve")
    async with shop.serving(mcpEnabled=True, mcpTags="shop"), client_of(shop) as client:
        first, second = [await client.call_tool("refund", arguments) for _ in range(2)]
    assert first.is_error and first.meta == second.meta and first.meta["cameleer/status"] == "waiting"
    await cameleer("calls", *decision, first.meta["cameleer/callId"])
    async with shop.serving(mcpEnabled=True, mcpTags="shop"), client_of(shop) as client:
        assert (await client.call_tool("refund", arguments)).content[0].text == told
        assert len(shop.refunds) == refunds
        once_it_has_heard = await client.call_tool("refund", arguments)
    assert once_it_has_heard.meta["cameleer/callId"] != first.meta["cameleer/callId"]


async def test_a_tool_runs_on_past_the_timeout_and_a_repeat_gets_its_result(shop):
    shop.is_open.clear()
    async with shop.serving(mcpEnabled=True, mcpTags="shop", mcpToolTimeout=400), client_of(shop) as client:
        late = await client.call_tool("refund", SMALL)
        shop.is_open.set()
        assert (late.is_error, late.meta["cameleer/status"]) == (True, "running")
        assert (await client.call_tool("refund", SMALL)).structured_content == {"receipt": 1}


async def test_bad_input_is_refused_and_nothing_runs(shop):
    call = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"refund","arguments":{"order_id":%s}}}'
    async with shop.serving(mcpEnabled=True, mcpTags="shop", maxBodySize=300_000), client_of(shop) as client:
        invalid = await client.call_tool("refund", {"amount": "ten"})
        assert invalid.is_error and all(name in invalid.content[0].text for name in ("order_id", "amount"))
        with pytest.raises(MCPError, match="nested over"):
            await client.call_tool("refund", SMALL | {"order_id": json.loads("[" * 150 + "]" * 150)})
        assert "idempotency key" in (await client.call_tool("refund", SMALL, meta={KEY: 7})).content[0].text
        for version in ("2025-11-25", "2026-07-28"):
            for value in (
                b'"\\ud800"',
                b"NaN",
                b"[" * 150 + b"]" * 150,
                b"[" * 100_000,
                b" " * 300_000,
                b"\xff",
            ):
                reply = await shop.post("/mcp", call % value, AS_JSON | {"MCP-Protocol-Version": version})
                assert reply.status == 413 or reply.body["error"]["code"] == types.PARSE_ERROR, value[:9]
    assert not shop.refunds


def call_to(name, arguments=None, key="k", **changes):
    params = {"name": name, "arguments": arguments, "_meta": {KEY: key, "progressToken": 1}}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params} | changes


async def test_the_short_cut_answers_as_the_library_does(shop, monkeypatch):
    taken = [
        *[
            (call_to("photo", {}), {"MCP-Protocol-Version": version})
            for version in ("2024-11-05", "2025-11-25")
        ],
        (call_to("refund", SMALL, id="é"), {"Content-Type": "application/json; charset=utf-8"}),
        (call_to("refund", LARGE, "waits", id=2**70), {"Accept": "*/*"}),
        *[(call, {}) for call in (call_to("refund", {}), call_to("refund", []), call_to("none"), call_to(7))],
    ]
    left = [
        *[(call_to("photo", **changes), {}) for changes in ({"id": True}, {"id": None}, {"jsonrpc": "1.0"})],
        ([call_to("photo")], {}),
        (call_to("photo", params=[]), {}),
        (call_to("photo"), {"Content-Type": "text/plain"}),
        (call_to("photo"), {"Accept": "text/html"}),
        (call_to("photo"), {"MCP-Protocol-Version": "1999-01-01"}),
        (call_to("photo", error={"code": 1, "message": "So it is an answer."}), {}),
    ]

    async def answers():
        replies = [await shop.post("/mcp", call, AS_JSON | headers) for call, headers in taken + left]
        return [(reply.status, reply.body) for reply in replies]

    async def never(*_):
        return None

    async with shop.serving(mcpEnabled=True, mcpTags="shop*"):
        await shop.post("/mcp", call_to("refund", SMALL), AS_JSON)  # From now on it is a replay.
        ours = await answers()
        monkeypatch.setattr("cameleer_llm.server.mcp_transport.Transport._short_cut", never)
        assert ours == await answers()
        assert (await shop.get("/mcp")).status == 405
    assert [status for status, _ in ours] == [200] * len(taken) + [400] * 6 + [406, 400, 202]


async def test_calls_with_one_id_at_one_time_stay_their_own_callers(shop):
    keys = [await new_key(name, "--tools", "shop") for name in ("ada", "bob")]

    async def began():
        return sorted(shop.refunds)

    shop.is_open.clear()
    async with shop.serving(mcpEnabled=True):
        replies = asyncio.gather(
            *(shop.post("/mcp", call_to("refund", SMALL), AS_JSON | key) for key in keys)
        )
        await eventually(began, ["ada", "bob"])
        shop.is_open.set()
        assert len({reply.body["result"]["_meta"]["cameleer/callId"] for reply in await replies}) == 2


async def test_it_is_off_unless_enabled_and_what_is_missing_is_named(shop, monkeypatch):
    async with shop.serving(mcpTags="shop"):
        assert (await shop.post("/mcp", {})).status == 404
    with pytest.raises(ConfigError, match=r"mcp-transport.*stdio"):
        shop.runtime(**{"mcp-transport": "stdio"}).load()
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.delitem(sys.modules, "cameleer_llm.server.mcp", raising=False)
    with pytest.raises(ConfigError, match="needs the 'mcp' extra"):
        await listening(shop.runtime(mcpEnabled=True)).__aenter__()
