"""A message that comes again while a dead process still holds its idempotent key."""

import asyncio
from pathlib import Path

import aiohttp
import pytest

from cameleer_llm import Runtime
from tests.engine.support import serve, server_process, until
from tests.workers.support import PATIENCE

LEASES = "camel.saga.lease=2s\ncamel.saga.retryDelay=50\ncamel.main.sourceLease=300"
SAGA = "saga: {compensation: 'BACKEND/undo', steps: [to: 'BACKEND/book']}"
BEFORE_ANY_EFFECT = "enrich: {constant: 'BACKEND/look?httpMethod=GET'}, to: 'BACKEND/book'"
SLOW = pytest.mark.slow


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=SLOW), pytest.param("redis", marks=SLOW)])
def write(request, backend):
    """Writes a route whose first call to the back end hangs, and gives the store."""
    store, beans, repository = "sqlite:///state.db", "", "ttl: 1h"
    if request.param == "postgresql":
        store = request.getfixturevalue("postgres").url
    if request.param == "redis":
        properties = f"repositoryName: r, url: '{request.getfixturevalue('redis_server').url}'"
        beans = f"- beans: [{{name: seen, type: RedisIdempotentRepository, properties: {{{properties}}}}}]\n"
        repository = "idempotentRepository: seen"

    def write(source, steps):
        once = f"idempotentConsumer: {{constant: k, {repository}, steps: [{steps}]}}"
        route = f"- from: {{uri: '{source}', steps: [{once}]}}"
        Path("r.yaml").write_text(beans + route.replace("BACKEND", backend.url))
        Path("application.properties").write_text(LEASES)
        return store

    backend.answer = lambda call: asyncio.sleep(PATIENCE) if len(backend.calls) == 1 else {}
    return write


@pytest.mark.parametrize(
    ("steps", "calls"),
    [
        (SAGA, ["/book", "/undo", "/book"]),
        pytest.param(BEFORE_ANY_EFFECT, ["/look", "/look", "/book"], marks=SLOW),
    ],
    ids=["saga", "lease"],
)
async def test_a_retry_at_once_does_the_job(write, backend, steps, calls):
    store = write("platform-http:/trip", steps)
    async with (
        server_process("r.yaml", "--store", store) as doomed,
        serve(Runtime("r.yaml", store=store)) as survivor,
        aiohttp.ClientSession() as http,
    ):
        asking = asyncio.ensure_future(http.post(f"{doomed.url}/trip"))
        await until(lambda: backend.calls)
        doomed.kill()
        await asyncio.gather(asking, return_exceptions=True)
        for _ in range(2):
            assert (await survivor.post("/trip")).ok
            assert [call.path for call in backend.calls] == calls


@SLOW
async def test_the_file_in_hand_is_not_put_away_as_a_duplicate(write, backend):
    store = write("file:in?initialDelay=0&delay=10", SAGA)
    Path("in").mkdir()
    Path("in/x").write_text("x")
    async with server_process("r.yaml", "--store", store):
        await until(lambda: backend.calls)
    async with Runtime("r.yaml", store=store):
        await until(lambda: not Path("in/x").exists())
    assert [call.path for call in backend.calls] == ["/book", "/undo", "/book"]
