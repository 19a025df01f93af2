"""The gateway's endpoints, as bare ASGI in front of the rest of the server: it is the path that must be fast."""

import asyncio
from collections.abc import Awaitable, Callable, Container
from functools import partial
from time import monotonic

import msgspec
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from cameleer_llm.accounts.bounds import bounds_of
from cameleer_llm.components.models.hosting import Hosting
from cameleer_llm.core.errors import ModelError
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.request import OTHER_MODELS
from cameleer_llm.core.stream import Stream
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.settings import ServerSettings
from cameleer_llm.server.access import Gate
from cameleer_llm.server.bodies import read_body
from cameleer_llm.server.connections import WRITE_CHUNK
from cameleer_llm.server.gateway.catalog import Catalog, Entry
from cameleer_llm.server.gateway.clients import chat, messages, responses
from cameleer_llm.server.gateway.clients.base import Asked, ClientFormat, Refusal
from cameleer_llm.server.gateway.clients.carrier import without_refused_signatures
from cameleer_llm.server.gateway.embeddings import read_embeddings
from cameleer_llm.server.gateway.metrics import Metrics
from cameleer_llm.server.gateway.refusals import providers_own_words, refusal_for
from cameleer_llm.server.gateway.route_model import request_key
from cameleer_llm.server.gateway.visit import Visit, facts_of
from cameleer_llm.server.hangups import HangUps
from cameleer_llm.server.observed import HUNG_UP, log_request, logging_requests

Handler = Callable[[Visit, bytes], Awaitable[None]]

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
        endpoints: dict[str, tuple[str, ClientFormat | None, Handler]] = {
            "/chat/completions": ("POST", chat.FORMAT, partial(self._chat, chat.FORMAT)),
            "/responses": ("POST", responses.FORMAT, partial(self._chat, responses.FORMAT)),
            "/messages": ("POST", messages.FORMAT, partial(self._chat, messages.FORMAT)),
            "/messages/count_tokens": ("POST", messages.FORMAT, self._count_tokens),
            "/embeddings": ("POST", chat.FORMAT, self._embeddings),
            "/models": ("GET", None, self._models),
        }
        # LiteLLM's clients are often given a base URL without /v1.
        paths = {prefix + path: each for path, each in endpoints.items() for prefix in ("/v1", "")}
        paths["/metrics"] = ("GET", chat.FORMAT, self._scrape)
        self._paths = {path: each for path, each in paths.items() if path not in taken}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = self._paths.get(scope.get("path", ""))
        if endpoint is None:
            return await self._others(scope, receive, send)
        method, client, handler = endpoint
        visit, began = Visit(scope, receive, send), monotonic()
        try:
            if self._via in scope["headers"]:
                raise Refusal(508, _LOOP, headers={"x-should-retry": "false"})
            visit.caller = await self._gate.admit(scope)
            if scope["method"] != method:
                raise Refusal(405, f"This endpoint takes {method}.", headers={"allow": method})
            await self._within_limits(visit, handler)
        except Exception as failure:
            if visit.has_begun:
                raise
            await _refuse(visit, failure, client)
        finally:
            key = visit.caller.name if hasattr(visit, "caller") else ""
            log_request(scope, visit.status, monotonic() - began, key, visit.model)
            if method == "POST":
                self._metrics.count(visit.model, visit.status, monotonic() - began)
                if visit.status >= 400 and visit.status != HUNG_UP and hasattr(visit, "caller"):
                    trouble = "refused" if visit.status < 500 else "unanswered"
                    self._books.totals_of(visit.caller.name, "").count(trouble)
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
            self._entry(visit, name)
        except Refusal as refusal:
            return await _refuse(visit, refusal, None)
        return await visit.reply(200, msgspec.json.encode(_described(name)), [])

    async def _within_limits(self, visit: Visit, handler: Handler) -> None:
        task = asyncio.current_task()
        assert task
        account = self._books.open_account(*visit.caller)
        slot = await account.enter()
        try:
            body = await read_body(visit.scope, visit.receive, self._max_body)
            self._hang_ups.watch(task, visit.receive)
            await handler(visit, body)
        except asyncio.CancelledError:
            if not self._hang_ups.forget(task) or task.uncancel():
                raise
        finally:
            self._hang_ups.forget(task)
            account.leave(slot)

    def _entry(self, visit: Visit, name: str) -> Entry:
        grants = visit.caller.grants
        try:
            entry = self._catalog.find(name)
        except LookupError:
            raise self._catalog.not_found(name, list(filter(grants.may_use, self._catalog.named))) from None
        if grants.models and not grants.may_use(name):
            raise Refusal(
                403, f"This key may not use '{name}', only {', '.join(grants.models)}.", param="model"
            )
        visit.model = name
        if entry.has_route:
            request_key.set(visit.header(b"idempotency-key"))
        return entry

    async def _chat(self, client: ClientFormat, visit: Visit, body: bytes) -> None:
        asked = client.read(body, visit.scope["headers"])
        request, entry = asked.request, self._entry(visit, asked.model)
        request.scope, request.allowed_models = visit.caller.name, visit.caller.grants.models
        if request.allowed_models and not request.fields.keys().isdisjoint(OTHER_MODELS):
            request = request.without_other_models()
        try:
            stream = await entry.chat.open(request)
        except ModelError as error:
            # With one endpoint, the gateway cannot have moved the conversation, so the refusal is the client's.
            if not (entry.has_several and (unsigned := without_refused_signatures(request, error))):
                raise
            stream = await entry.chat.open(unsigned)
            stream.came_after(error.attempts)
        if request.stream:
            await self._stream(visit, asked, stream)
        else:
            reply = stream.result or await stream.whole()
            await visit.reply(200, asked.whole(reply), facts_of(stream, asked.dropped, reply))

    async def _stream(self, visit: Visit, asked: Asked, stream: Stream[Reply]) -> None:
        send, shortcut = visit.send, visit.scope.get("state", {}).get(WRITE_CHUNK)
        try:
            writer = asked.writer()
            headers = facts_of(stream, asked.dropped, stream.result if stream.source == "cache" else None)
            # The second keeps nginx from holding the chunks back.
            headers += (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")
            await visit.begin(200, b"text/event-stream", headers)
            try:
                while events := await stream.read():
                    if data := writer.write(events):
                        # This waits while the client is behind, so a slow reader slows the provider.
                        await send({"type": "http.response.body", "body": data, "more_body": True})
                        if shortcut:
                            stream.divert(shortcut)
                            shortcut = None
                assert stream.result
                status, data = 200, writer.end(stream.result)
            except Exception as failure:
                refusal = refusal_for(failure, visit.id.decode())
                status, data = refusal.status, writer.fail(refusal)
        finally:
            await stream.aclose()
        visit.status = status
        await send({"type": "http.response.body", "body": data})

    async def _embeddings(self, visit: Visit, body: bytes) -> None:
        asked, dropped = read_embeddings(body)
        entry = self._entry(visit, asked.model)
        request = asked.request(entry.target)
        request.scope, request.allowed_models = visit.caller.name, visit.caller.grants.models
        stream = await entry.embeddings.open(request)
        result = await stream.whole()
        await visit.reply(200, asked.whole(result), facts_of(stream, dropped, result))

    async def _count_tokens(self, visit: Visit, body: bytes) -> None:
        """Anthropic's own count where it serves the model, and otherwise an estimate."""
        asked = messages.FORMAT.read(body, visit.scope["headers"])
        pipelines = self._entry(visit, asked.model).first.pipelines
        try:
            if pipelines and (counted := await pipelines[0].count_tokens(asked.request)) is not None:
                return await visit.reply(200, b'{"input_tokens":%d}' % counted, [])
        except ModelError as error:
            if error.status in (400, 413):
                raise
        estimate = bounds_of(asked.request.translate()).likely_input_tokens
        return await visit.reply(
            200, b'{"input_tokens":%d}' % estimate, [(b"x-cameleer-usage", b"estimated")]
        )

    async def _models(self, visit: Visit, body: bytes) -> None:
        """One list that both SDKs read."""
        grants = visit.caller.grants
        names = [*filter(grants.may_use, self._catalog.named)]
        names += [name for name in grants.models if "/" in name and "*" not in name and name not in names]
        listing = {"object": "list", "data": [*map(_described, names)]}
        ends = {
            "has_more": False,
            "first_id": next(iter(names), None),
            "last_id": next(reversed(names), None),
        }
        await visit.reply(200, msgspec.json.encode(listing | ends), [])

    async def _scrape(self, visit: Visit, body: bytes) -> None:
        if visit.caller.name and not visit.caller.grants.admin:
            raise Refusal(403, "The metrics cover every key, so they need an admin key.")
        text, content_type = await self._metrics.exposition()
        await visit.reply(200, text, [], content_type.encode())


def _described(name: str) -> dict[str, object]:
    """A model, as both SDKs read it."""
    openai = {"id": name, "object": "model", "owned_by": "cameleer", "created": 0}
    return openai | {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}


async def _refuse(visit: Visit, failure: Exception, client: ClientFormat | None) -> None:
    client = client or (messages.FORMAT if visit.header(b"anthropic-version") else chat.FORMAT)
    refusal = refusal_for(failure, visit.id.decode())
    body = providers_own_words(failure, refusal, client.api) or client.error(refusal)
    await visit.reply(refusal.status, body, [(k.encode(), v.encode()) for k, v in refusal.headers.items()])
