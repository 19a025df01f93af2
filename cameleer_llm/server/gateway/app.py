"""Lets the gateway's requests in and out, as bare ASGI in front of the rest of the server: this path must be fast."""

import asyncio
from collections.abc import Awaitable, Callable, Container
from time import monotonic

from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from cameleer_llm.components.models.hosting import Hosting
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.settings import ServerSettings
from cameleer_llm.server.access import Gate
from cameleer_llm.server.bodies import read_body
from cameleer_llm.server.gateway.catalog import Catalog
from cameleer_llm.server.gateway.clients.asked import Asked
from cameleer_llm.server.gateway.clients.chat import ChatAsked
from cameleer_llm.server.gateway.clients.messages import MessagesAsked
from cameleer_llm.server.gateway.clients.refusal import Refusal
from cameleer_llm.server.gateway.endpoints import endpoints, one_model
from cameleer_llm.server.gateway.metrics import Metrics
from cameleer_llm.server.gateway.refusals import providers_own_words, refusal_for
from cameleer_llm.server.gateway.visit import Visit
from cameleer_llm.server.hangups import HangUps
from cameleer_llm.server.observed import HUNG_UP, log_request, logging_requests

_LOOP = (
    "This request came from the gateway itself: a model's address is the gateway's own. "
    "llama.cpp and the gateway both default to port 8080, so move one of them."
)


class Gateway:
    def __init__(self, gate: Gate, engine: Engine, catalog: Catalog, taken: Container[str]) -> None:
        """The rest of the server is behind `gate`. `taken` holds the paths that the user's own routes serve."""
        self._catalog, self._gate, self._others = catalog, gate, logging_requests(gate)
        hosting = engine.shared(Hosting)
        self._books, self._via = hosting.books, (b"via", hosting.via.encode())
        self._max_body = engine.properties.settings(ServerSettings).max_body_size
        self._metrics, self._hang_ups = engine.shared(Metrics), HangUps()
        paths = endpoints(catalog, self._metrics)
        self._paths = {path: each for path, each in paths.items() if path not in taken}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = self._paths.get(scope.get("path", ""))
        if endpoint is None:
            return await self._others(scope, receive, send)
        method, client, answer = endpoint
        visit, began = Visit(scope, receive, send), monotonic()
        try:
            if self._via in scope["headers"]:
                raise Refusal(508, _LOOP, headers={"x-should-retry": "false"})
            visit.caller = await self._gate.admit(scope)
            if scope["method"] != method:
                raise Refusal(405, f"This endpoint takes {method}.", headers={"allow": method})
            await self._within_limits(visit, answer)
        except Exception as failure:
            if visit.has_begun:
                raise
            await _refuse(visit, failure, client)
        finally:
            status, seconds, caller = visit.status, monotonic() - began, getattr(visit, "caller", None)
            log_request(scope, status, seconds, caller.name if caller else "", visit.model)
            if method == "POST":
                self._metrics.count(visit.model, status, seconds)
                if caller and status >= 400 and status != HUNG_UP:
                    self._books.totals_of(caller.name, "").count("refused" if status < 500 else "unanswered")
        return None

    async def unrouted(self, scope: Scope, receive: Receive, send: Send) -> None:
        """For a request that has been let in, and that no route takes."""
        path = scope["path"]
        if scope["type"] != "http" or not path.startswith(("/v1/", "/models/")):
            raise HTTPException(404)
        visit = Visit(scope, receive, send)
        visit.caller = scope["user"]
        before, _, name = path.partition("/models/")
        try:
            if before not in ("", "/v1") or scope["method"] != "GET":
                served = ", ".join(each for each in self._paths if each.startswith("/v1/"))
                raise Refusal(404, f"There is no {scope['method']} {path[:200]}. The gateway has {served}.")
            await one_model(self._catalog, visit, name)
        except Refusal as refusal:
            await _refuse(visit, refusal, None)

    async def _within_limits(self, visit: Visit, answer: Callable[[Visit, bytes], Awaitable[None]]) -> None:
        task = asyncio.current_task()
        assert task
        account = self._books.open_account(*visit.caller)
        slot = await account.enter()
        try:
            body = await read_body(visit.scope, visit.receive, self._max_body)
            self._hang_ups.watch(task, visit.receive)
            await answer(visit, body)
        except asyncio.CancelledError:
            if not self._hang_ups.forget(task) or task.uncancel():
                raise
        finally:
            self._hang_ups.forget(task)
            account.leave(slot)


async def _refuse(visit: Visit, failure: Exception, client: type[Asked] | None) -> None:
    client = client or (MessagesAsked if visit.header(b"anthropic-version") else ChatAsked)
    refusal = refusal_for(failure)
    body = providers_own_words(failure, refusal, client.translation.api) or client.error_body(refusal)
    await visit.reply(refusal.status, body, [(k.encode(), v.encode()) for k, v in refusal.headers.items()])
