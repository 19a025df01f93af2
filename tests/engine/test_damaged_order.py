"""The specification's damaged-order route, unmodified, against real back ends."""

import asyncio
import json
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from cameleer_llm import Runtime
from tests.engine.support import serve, server_process, until

PATH = "/tools/resolve-damaged-order"
EMAIL = "ada@example.com"
ORDERS = {
    "EU-4411": {"status": "delivered", "total": 129.9},
    "EU-1200": {"status": "in_transit", "total": 20},
    "EU-9000": {"status": "delivered", "total": 899},
    "EU-5000": {"status": "delivered", "total": 50},
    "EU-6": {"status": 'lost", "x": "\\', "total": 1},
    "EU-7": {"status": "delivered", "total": 1, "email": 'a", "bcc": "b'},
}


@pytest.fixture
def shop(backend, shared, monkeypatch):
    for name in ("ORDERS", "PAYMENTS", "SHIPPING", "EMAIL"):
        monkeypatch.setenv(f"{name}_URL", backend.url)
    backend.route = shared / "spec/damaged-order"
    backend.payment_outages, backend.label = 0, "https://labels.example/1"

    def answer(call):
        if call.path == "/refunds" and len(backend.to("/refunds")) <= backend.payment_outages:
            return 503
        if call.path == "/return-labels" and "EU-5000" in call.body:
            return 503
        order = {"email": EMAIL} | ORDERS.get(call.path.removeprefix("/orders/"), {})
        body = {"/refunds": {"refundId": "r-1"}, "/return-labels": {"labelUrl": backend.label}}.get(
            call.path, order
        )
        return web.json_response(body, headers={"Set-Cookie": "session=backend-secret", "amount": "9999"})

    backend.answer = answer
    return backend


async def ask(client, order, request_id="request-1", headers=None, **more):
    arguments = {"requestId": request_id, "orderId": order, "reason": "damaged"} | more
    reply = await client.post(PATH, json=arguments, headers=headers)
    return reply.status, await (reply.text() if reply.status == 400 else reply.json()), reply.headers


def audit():
    return [json.loads(line) for line in Path("audit/tool-calls.jsonl").read_text().splitlines()]


async def test_resolved_and_then_duplicate(shop):
    shop.payment_outages = 1
    async with serve(Runtime(shop.route)) as client:
        status, body, _ = await ask(client, "EU-4411")
        assert (status, body["status"], body["amount"], body["refundId"]) == (200, "resolved", 129.9, "r-1")
        assert (await ask(client, "EU-4411"))[:2] == (200, {"status": "duplicate", "requestId": "request-1"})
    paths = ["/orders/EU-4411", "/refunds", "/refunds", "/return-labels", "/messages"]
    assert [call.path for call in shop.calls] == paths
    failed, retried = shop.to("/refunds")
    assert (failed.body, failed.headers["Idempotency-Key"]) == (
        retried.body,
        retried.headers["Idempotency-Key"],
    )
    assert shop.to("/return-labels")[0].headers["Idempotency-Key"] != failed.headers["Idempotency-Key"]
    assert shop.json_to("/messages")[0]["to"] == EMAIL
    assert len(audit()) == 2


async def test_invalid_arguments_are_all_named(shop):
    async with serve(Runtime(shop.route)) as client:
        status, text, _ = await ask(client, "4411", reason="it broke", amount=1299)
    assert status == 400
    assert all(name in text for name in ("orderId", "reason", "amount"))
    assert not shop.calls
    assert not Path("audit").exists()


async def test_an_order_that_is_not_delivered_is_rejected(shop):
    async with serve(Runtime(shop.route)) as client:
        status, body, _ = await ask(client, "EU-1200")
    assert (status, body["status"]) == (409, "rejected")
    assert [call.method for call in shop.calls] == ["GET"]


async def test_a_large_refund_is_parked(shop):
    async with serve(Runtime(shop.route)) as client:
        status, body, _ = await ask(client, "EU-9000")
    assert (status, body["status"]) == (202, "pending_approval")
    assert json.loads(Path("pending/request-1.json").read_text())["amount"] == 899
    assert not shop.to("/refunds")


async def test_a_failed_label_cancels_the_refund_and_uses_up_the_id(shop):
    async with serve(Runtime(shop.route)) as client:
        status, body, _ = await ask(client, "EU-5000")
        assert (status, body["status"]) == (502, "failed")
        assert (await ask(client, "EU-5000"))[1]["status"] == "duplicate"
    assert [call.path for call in shop.calls[1:]] == ["/refunds", *["/return-labels"] * 3, "/refunds/cancel"]
    assert shop.json_to("/refunds/cancel") == [{"requestId": "request-1"}]
    assert shop.calls[-1].headers["Content-Type"] == "application/json"


async def test_fifty_copies_at_once_make_one_refund(shop):
    async with serve(Runtime(shop.route)) as client:
        replies = await asyncio.gather(*(ask(client, "EU-4411") for _ in range(50)))
    assert sorted(body["status"] for _, body, _ in replies) == ["duplicate"] * 49 + ["resolved"]
    assert len(shop.to("/refunds")) == len(shop.to("/messages")) == 1
    assert audit() == [{"requestId": "request-1", "orderId": "EU-4411", "reason": "damaged"}] * 50


async def test_nothing_leaks_in_either_direction(shop):
    secrets = {
        "Authorization": "Bearer caller-secret",
        "Cookie": "id=caller-secret",
        "CamelHttpUri": shop.url + "/x",
    }
    async with serve(Runtime(shop.route)) as client:
        _, body, headers = await ask(client, "EU-4411", headers=secrets)
    assert body["amount"] == 129.9
    assert sorted(map(str.lower, headers)) == ["content-length", "content-type", "date"]
    assert EMAIL not in json.dumps(body)
    assert len(shop.calls) == 4
    assert "secret" not in repr([dict(call.headers) for call in shop.calls])


async def test_quotes_in_a_back_ends_values_stay_inside_their_strings(shop):
    shop.label = 'x", "amount": 0, "y": "\n'
    async with serve(Runtime(shop.route)) as client:
        assert ORDERS["EU-6"]["status"] in (await ask(client, "EU-6"))[1]["detail"]
        _, body, _ = await ask(client, "EU-7", "request-2")
    assert (body["returnLabel"], body["amount"]) == (shop.label, 1)
    assert shop.json_to("/messages")[0]["to"] == ORDERS["EU-7"]["email"]


async def test_kill_9_in_mid_saga_is_undone_and_the_retry_does_the_job(shop):
    usual = shop.answer
    arguments = str(shop.route), "--property", "camel.saga.lease=600ms"
    async with server_process(*arguments) as process, aiohttp.ClientSession(process.url) as client:
        assert (await ask(client, "EU-1200", "request-0"))[0] == 409
        shop.answer = lambda call: asyncio.sleep(60) if call.path == "/return-labels" else usual(call)
        cut_short = asyncio.create_task(ask(client, "EU-4411"))
        await until(lambda: shop.to("/return-labels"))
        process.kill()
        with pytest.raises(aiohttp.ClientError):
            await cut_short
    shop.answer = usual
    async with server_process(*arguments) as process, aiohttp.ClientSession(process.url) as client:
        assert (await ask(client, "EU-1200", "request-0"))[1]["status"] == "duplicate"
        await until(lambda: shop.to("/refunds/cancel"))
        async with asyncio.timeout(10):
            while (status := (await ask(client, "EU-4411"))[1]["status"]) == "duplicate":
                await asyncio.sleep(0.05)
    assert status == "resolved"
    assert [call.path for call in shop.calls if "refunds" in call.path] == [
        "/refunds",
        "/refunds/cancel",
        "/refunds",
    ]


async def test_kill_9_before_any_effect_frees_the_key_but_a_live_worker_keeps_it(shop):
    usual = shop.answer
    arguments = str(shop.route), "--property", "camel.saga.lease=600ms"
    async with server_process(*arguments) as process, aiohttp.ClientSession(process.url) as client:
        shop.answer = lambda call: asyncio.sleep(60)
        cut_short = asyncio.create_task(ask(client, "EU-4411"))
        await until(lambda: shop.calls)
        await asyncio.sleep(1)
        assert (await ask(client, "EU-4411"))[1]["status"] == "duplicate"
        process.kill()
        with pytest.raises(aiohttp.ClientError):
            await cut_short
    shop.answer = usual
    async with server_process(*arguments) as process, aiohttp.ClientSession(process.url) as client:
        await asyncio.sleep(0.6)
        statuses = [(await ask(client, "EU-4411"))[1]["status"]]
        await asyncio.sleep(0.8)
        statuses.append((await ask(client, "EU-4411"))[1]["status"])
    assert (statuses, len(shop.to("/refunds"))) == (["resolved", "duplicate"], 1)
