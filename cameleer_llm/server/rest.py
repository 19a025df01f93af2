"""Serves the routes that start from HTTP."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from starlette.requests import ClientDisconnect, Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from cameleer_llm.components import wire
from cameleer_llm.components.rest import PATH_PARAMETER, HttpRoute
from cameleer_llm.core.logs import request_id
from cameleer_llm.engine import Exchange
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.settings import ServerSettings
from cameleer_llm.server.hangups import HangUps
from cameleer_llm.server.rest_reply import ReplyMaker, failure_reply
from cameleer_llm.server.rest_request import RequestReader


def starlette_routes(served: list[HttpRoute], engine: Engine) -> list[Route]:
    """Exact paths are tried first, then those with parameters, then the prefixes from the longest."""
    by_path: dict[str, dict[str, Handler]] = defaultdict(dict)
    for each in sorted(served, key=lambda each: (each.is_prefix, each.path.count("{"), -len(each.path))):
        # Starlette's parameters must be identifiers, which {order-id} is not.
        pieces = PATH_PARAMETER.split(each.path)
        path = "".join(f"{{p{at // 2}}}" if at % 2 else piece for at, piece in enumerate(pieces))
        for pattern in [path, path.rstrip("/") + "/{below:path}"][: 1 + each.is_prefix]:
            by_path[pattern] |= dict.fromkeys(each.methods, Handler(each, engine))
    return [Route(path, ByMethod(handlers), methods=list(handlers)) for path, handlers in by_path.items()]


class ByMethod:
    def __init__(self, handlers: dict[str, "Handler"]) -> None:
        self._handlers = handlers

    def handler(self, scope: Scope) -> "Handler":
        return self._handlers.get(scope["method"]) or self._handlers["GET"]  # It answers HEAD too.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            await self.handler(scope).answer(Request(scope, receive), send)


class Handler:
    def __init__(self, served: HttpRoute, engine: Engine) -> None:
        self._served, self._options, self._engine = served, served.options, engine
        self._hang_ups = HangUps()
        self.is_public = served.options.public
        self._reader = RequestReader(served, engine.properties.settings(ServerSettings).max_body_size)
        self._maker = ReplyMaker(served)

    async def answer(self, request: Request, send: Send) -> None:
        request.scope["written_path"] = self._served.path  # For its span: the router has {p0} for {name}.
        exchange = await self._reader.exchange(request)
        request_id.set(exchange.id)
        reply_began = False

        async def process(exchange: Exchange) -> None:
            nonlocal reply_began
            await self._served.route.process(exchange)
            head, payload, stream = await self._maker.reply(exchange)
            reply_began = True
            await send(head)
            if stream:
                await send({"type": "http.response.body", "body": payload, "more_body": True})
                async for chunk in stream:
                    payload = wire.encoded(chunk, exchange, self._options.produces)
                    await send({"type": "http.response.body", "body": payload, "more_body": True})
            exchange.unit.has_effects = True  # The last byte looks like a hang-up to the watcher.
            await send({"type": "http.response.body", "body": b"" if stream else payload})

        work = self._engine.spawn(self._engine.attempt(process, exchange))
        self._hang_ups.watch(work, request.receive, unless=lambda: exchange.unit.has_effects)
        work.add_done_callback(self._hang_ups.forget)
        await asyncio.wait([work])
        self._engine.count_message()
        # Once a stream has begun, the server breaks the connection, so that a cut reply does not look whole.
        if not work.cancelled() and (failure := work.result()) and not reply_began:
            await failure_reply(failure, exchange)(request.scope, request.receive, send)
