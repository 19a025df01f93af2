import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from cameleer_llm import ConfigError, StoreError
from cameleer_llm.server import listener, listening
from cameleer_llm.store import Store
from tests.server.shop import Shop, cameleer, eventually, listed, new_key, refused, route

STORE = Path(".cameleer/state.db")


async def test_a_key_is_printed_alone_and_stored_hashed():
    printed = await cameleer("keys", "create", "ada", "--tools", "shop, crm*", "--admin")
    assert printed == printed.split()[0] + "\n"
    assert printed.strip().encode() not in STORE.read_bytes()
    [key] = await listed("keys", "list")
    assert [key[name] for name in ("name", "tools", "admin", "revoked_at")] == [
        "ada",
        ["shop", "crm*"],
        True,
        None,
    ]
    assert "ada" in await cameleer("keys", "list")


async def test_a_name_holds_no_colon_and_is_never_used_again():
    assert "cannot name a key" in await refused("keys", "create", "a:b")
    assert "memory" in await refused("keys", "create", "ada", "--store", "memory:")
    assert not STORE.exists()
    await new_key("ada")
    assert "already" in await refused("keys", "create", "ada")
    assert "Did you mean 'ada'" in await refused("keys", "revoke", "adam")
    await cameleer("keys", "revoke", "ada")
    assert "revoked" in await refused("keys", "create", "ada")


async def test_the_first_key_closes_the_server_within_a_second_and_revoking_it_does_not_open_it():
    async with Shop().serving(route("rest:get:/x")) as shop:
        assert await shop.status_of("/x") == 200 and not STORE.exists()
        ada = await new_key("ada")
        await eventually(lambda: shop.status_of("/x"), 401, seconds=1)
        as_api_key = {"x-api-key": ada["Authorization"].split()[1], "Host": "shop.example"}
        assert [await shop.status_of("/x", headers) for headers in (ada, as_api_key)] == [200, 200]
        assert [await shop.status_of(path) for path in ("/health", "/tools", "/calls", "/no")] == [
            200,
            401,
            401,
            401,
        ]
        await cameleer("keys", "revoke", "ada")
        await eventually(lambda: shop.status_of("/x", ada), 401, seconds=1)
        assert await shop.status_of("/x") == 401


async def test_a_new_key_works_at_once_and_a_wrong_one_is_not_echoed(shop):
    async with shop.serving():
        assert (await shop.post("/tools/whoami", {}, await new_key("ada", "--tools", "staff"))).body == "ada"
        for wrong in ("Bearer cml_wrong", "Bearer wrong", "cml_wrongé"):
            reply = await shop.get("/tools", {"Authorization": wrong})
            assert reply.status == 401 and "wrong" not in str(reply.body)


async def test_only_the_method_that_is_marked_public_needs_no_key(shop):
    await new_key("ada")
    verbs = {"get": [{"to": "direct:unused", "public": True}], "post": [{"to": "direct:unused"}]}
    below = route("platform-http:/open?public=true&matchOnUriPrefix=true"), route("rest:get:/open/not")
    async with shop.serving({"rest": {"path": "/x", **verbs}}, *below):
        assert [(await shop.ask(m, "/x")).status for m in ("GET", "HEAD", "POST", "PUT")] == [
            200,
            200,
            401,
            401,
        ]
        assert [await shop.status_of(path) for path in ("/open/a", "/open/not")] == [200, 401]
        assert await shop.status_of("/x", {"x-api-key": "cml_wrong"}) == 401


async def test_a_route_learns_the_keys_name_but_not_the_key(shop):
    ada, seen = await new_key("ada"), []

    async def record(exchange):
        seen.append(
            (exchange.unit.caller, exchange.headers.get("authorization"), exchange.headers.get("x-api-key"))
        )

    steps = {"to": "mock:seen"}, {"wireTap": "mock:seen"}
    async with shop.serving(route("rest:get:/x", *steps), mocks={"mock:seen": record}):
        await shop.get("/x", ada | {"x-api-key": "for-the-back-end"})
    assert seen == [("ada", None, "for-the-back-end")] * 2


@pytest.mark.parametrize("path", ["chat-completion?", "chat-completion?streaming=true&", "embeddings?"])
async def test_keys_share_no_cached_answer(shop, sim, path):
    ada, bob = await new_key("ada"), await new_key("bob")
    model = f"llm:{path}baseUrl={sim.url}/v1&model=m&apiKey=k&responseCache=exact"
    async with shop.serving(route("rest:post:/x", {"setBody": {"constant": "Hi"}}, {"to": model})):
        assert [(await shop.post("/x", headers=key)).status for key in (ada, ada, bob)] == [200] * 3
    assert len(sim.requests) == 2


async def test_requests_and_revocation_do_not_wait_for_the_store(shop):
    ada, bob = await new_key("ada", "--admin"), await new_key("bob")
    async with shop.serving(route("rest:get:/x")):
        assert await shop.status_of("/calls", ada) == 200
        with closing(sqlite3.connect(STORE, isolation_level=None)) as other:
            other.execute("UPDATE access_keys SET revoked_at = 1 WHERE name = 'bob'")
            other.execute("BEGIN IMMEDIATE")
            stuck = asyncio.create_task(shop.post("/calls/none/approve", None, ada))
            await eventually(lambda: shop.status_of("/x", bob), 401, seconds=1)
            assert await shop.status_of("/x", ada) == 200 and not stuck.done()
        assert (await stuck).status == 404


async def test_an_unreadable_store_never_opens_access(shop):
    async with shop.serving(route("rest:get:/x")):
        STORE.parent.mkdir()
        STORE.write_text("Not a database. " * 100)
        await eventually(lambda: shop.status_of("/x"), 503)
        with pytest.raises(StoreError, match="not a database"):
            await listening(shop.runtime()).__aenter__()
        STORE.unlink()
        await eventually(lambda: shop.status_of("/x"), 200)
        ada = await new_key("ada")
        assert await shop.status_of("/x", ada) == 200
        await asyncio.to_thread(asyncio.run, Store().run(lambda tx: tx.change("DROP TABLE access_keys")))
        await eventually(lambda: shop.status_of("/x"), 503)
        assert await shop.status_of("/x", ada) == 200


async def test_only_a_server_with_keys_listens_beyond_loopback(shop, monkeypatch):
    monkeypatch.setattr(listener, "is_loopback", lambda host: False)  # So that no test opens an outside port.
    with pytest.raises(ConfigError, match="cameleer keys create"):
        await listening(shop.runtime()).__aenter__()
    await new_key("ada")
    async with shop.serving():
        assert await shop.status_of("/tools") == 401
