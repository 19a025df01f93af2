import asyncio
import sqlite3
from contextlib import closing

import pytest

from cameleer_llm import ConfigError, tool
from cameleer_llm.server import listening
from tests.engine.support import until
from tests.server.shop import LARGE, SMALL, cameleer, listed, new_key, route

ONCE = {"Idempotency-Key": "k1"}


@pytest.mark.parametrize(
    ("exposed", "granted", "reached"),
    [
        ("", None, []),
        ("*", None, ["photo", "refund", "whoami"]),
        ("shop*", None, ["photo", "refund"]),
        ("*", "", []),
        ("", "*", ["photo", "refund", "whoami"]),
        ("shop*", "shop,staff", ["refund"]),
    ],
)
async def test_tools_are_exposed_only_by_tag(shop, exposed, granted, reached):
    key = None if granted is None else await new_key("ada", "--admin", "--tools", granted)
    async with shop.serving(mcpTags=exposed):
        assert await shop.tool_names(key) == reached
        for name in ("photo", "refund", "whoami", "untagged"):
            assert ((await shop.post(f"/tools/{name}", {}, key)).status != 404) == (name in reached)


async def test_a_name_clash_among_exposed_tools_is_refused(shop):
    shop.tools.append(tool(lambda: "other", name="whoami", tags="other", read_only=True))
    with pytest.raises(ConfigError, match="Two tools are called 'whoami'"):
        await listening(shop.runtime(mcpTags="*")).__aenter__()
    both, one = await new_key("both", "--tools", "*"), await new_key("one", "--tools", "other")
    async with shop.serving():
        assert [(await shop.post("/tools/whoami", {}, key)).status for key in (both, one)] == [409, 200]


async def test_an_idempotency_key_stands_for_the_turn_and_is_scoped_by_key(shop):
    ada, bob = await new_key("ada", "--tools", "shop"), await new_key("bob", "--tools", "shop")
    async with shop.serving():
        replies = await asyncio.gather(*(shop.post("/tools/refund", SMALL, ada | ONCE) for _ in range(5)))
        assert [(reply.status, reply.body) for reply in replies] == [(200, {"receipt": 1})] * 5
        assert sum("Idempotent-Replayed" in reply.headers for reply in replies) == 4
        assert (await shop.post("/tools/refund", SMALL | {"amount": 11}, ada | ONCE)).status == 409
        for headers in (bob | ONCE, ada, ada):
            await shop.post("/tools/refund", SMALL, headers)
    assert shop.refunds == ["ada", "bob", "ada", "ada"]


async def test_bad_input_is_named_and_nothing_runs(shop):
    async with shop.serving(mcpTags="shop", maxBodySize=300_000):
        for body, status, words in [
            ({"amount": "ten", "more": 1}, 400, ["order_id", "amount", "more"]),
            (b"{", 400, ["not JSON"]),
            (b'{"order_id": "\\ud800"}', 400, ["not JSON"]),
            (b'{"order_id": "\xff"}', 400, ["not JSON"]),
            (b'{"order_id": "a", "amount": 1e999}', 400, ["range"]),
            (b'{"order_id": "a", "amount": 1' + b"0" * 400 + b"}", 400, []),
            ([1], 400, ["object"]),
            (b"[" * 100_000 + b"]" * 100_000, 400, ["nested"]),
            (b" " * 300_001, 413, ["limit"]),
            (SMALL | {"order_id": "closed"}, 422, ["The order is closed."]),
        ]:
            reply = await shop.post("/tools/refund", body)
            assert reply.status == status and all(word in reply.body["error"] for word in words), reply
        assert (await shop.post("/tools/refund", SMALL, {"Idempotency-Key": "k" * 256})).status == 400
        assert "Did you mean 'refund'" in (await shop.post("/tools/refnud", SMALL)).body["error"]
    assert not shop.refunds


async def test_an_image_and_a_users_own_route_at_a_tools_path(shop):
    async with shop.serving(route("rest:post:/tools/refund"), mcpTags="*"):
        assert (await shop.post("/tools/refund", SMALL)).body == "ok"
        [image] = (await shop.post("/tools/photo")).body["content"]
    assert image == {"type": "image", "data": "UE5H", "media_type": "image/png"}


@pytest.mark.parametrize(("decision", "status", "refunds"), [("approve", 200, 1), ("deny", 403, 0)])
async def test_a_waiting_call_finishes_with_the_key_that_its_202_gave(shop, decision, status, refunds):
    async with shop.serving(mcpTags="shop"):
        waiting = await shop.post("/tools/refund", LARGE)
        again = {"Idempotency-Key": waiting.body["idempotency_key"]}
        assert (waiting.status, (await shop.post("/tools/refund", LARGE, again)).status) == (202, 202)
        [call] = await listed("calls", "list")
        assert call["id"] == waiting.body["pending"][0]["id"] == waiting.headers["Cameleer-Call-Id"]
        await cameleer("calls", decision, call["id"])
        assert [(await shop.post("/tools/refund", LARGE, again)).status for _ in range(2)] == [status] * 2
    assert len(shop.refunds) == refunds


async def test_a_hang_up_never_cancels_an_effect(shop):
    shop.is_open.clear()
    async with shop.serving(mcpTags="shop"):
        request = asyncio.create_task(shop.post("/tools/refund", SMALL, ONCE))
        await until(lambda: shop.refunds)
        request.cancel()
        await asyncio.sleep(0.05)
        shop.is_open.set()
        assert (await shop.post("/tools/refund", SMALL, ONCE)).body == {"receipt": 1}


async def test_without_a_claim_on_record_nothing_runs(shop):
    ada = await new_key("ada", "--tools", "shop")
    with closing(sqlite3.connect(".cameleer/state.db")) as store:
        store.execute("DROP TABLE calls")
    async with shop.serving():
        reply = await shop.post("/tools/refund", SMALL, ada)
    assert (reply.status, shop.refunds) == (503, []) and "state.db" not in str(reply.body)
    assert reply.headers["Idempotency-Key"]
