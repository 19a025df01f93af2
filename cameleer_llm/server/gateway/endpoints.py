"""What each of the gateway's endpoints does with a request that has been let in."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

import msgspec

from cameleer_llm.accounts.bounds import bounds_of
from cameleer_llm.core.errors import ModelError
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.request import OTHER_MODELS
from cameleer_llm.core.stream import Stream
from cameleer_llm.server.connections import WRITE_CHUNK
from cameleer_llm.server.gateway.catalog import Catalog, Entry
from cameleer_llm.server.gateway.clients.asked import Asked
from cameleer_llm.server.gateway.clients.carrier import without_refused_signatures
from cameleer_llm.server.gateway.clients.chat import ChatAsked
from cameleer_llm.server.gateway.clients.messages import MessagesAsked
from cameleer_llm.server.gateway.clients.refusal import Refusal
from cameleer_llm.server.gateway.clients.responses import ResponsesAsked
from cameleer_llm.server.gateway.embeddings import read_embeddings
from cameleer_llm.server.gateway.metrics import Metrics
from cameleer_llm.server.gateway.refusals import refusal_for
from cameleer_llm.server.gateway.route_model import request_key
from cameleer_llm.server.gateway.visit import Visit, facts_of


class Endpoint(NamedTuple):
    method: str
    client: type[Asked] | None
    """The format of its errors, unless the request has to tell."""
    answer: Callable[[Visit, bytes], Awaitable[None]]


def endpoints(catalog: Catalog, metrics: Metrics) -> dict[str, Endpoint]:
    """By path."""
    versioned = {
        "/chat/completions": Endpoint("POST", ChatAsked, partial(_chat, catalog, ChatAsked)),
        "/responses": Endpoint("POST", ResponsesAsked, partial(_chat, catalog, ResponsesAsked)),
        "/messages": Endpoint("POST", MessagesAsked, partial(_chat, catalog, MessagesAsked)),
        "/messages/count_tokens": Endpoint("POST", MessagesAsked, partial(_count_tokens, catalog)),
        "/embeddings": Endpoint("POST", ChatAsked, partial(_embeddings, catalog)),
        "/models": Endpoint("GET", None, partial(_models, catalog)),
    }
    # LiteLLM's clients are often given a base URL without /v1.
    paths = {prefix + path: each for path, each in versioned.items() for prefix in ("/v1", "")}
    return paths | {"/metrics": Endpoint("GET", ChatAsked, partial(_scrape, metrics))}


def _entry(catalog: Catalog, visit: Visit, name: str) -> Entry:
    grants = visit.caller.grants
    try:
        entry = catalog.find(name)
    except LookupError:
        raise catalog.not_found(name, list(filter(grants.may_use, catalog.named))) from None
    if grants.models and not grants.may_use(name):
        raise Refusal(403, f"This key may not use '{name}', only {', '.join(grants.models)}.", param="model")
    visit.model = name
    if entry.has_route:
        request_key.set(visit.header(b"idempotency-key"))
    return entry


async def _chat(catalog: Catalog, client: type[Asked], visit: Visit, body: bytes) -> None:
    asked = client(body, visit.scope["headers"])
    request, entry = asked.request, _entry(catalog, visit, asked.model)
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
        await _stream(visit, asked, stream)
    else:
        reply = stream.result or await stream.whole()
        await visit.reply(200, asked.whole(reply), facts_of(stream, asked.dropped, reply))


async def _stream(visit: Visit, asked: Asked, stream: Stream[Reply]) -> None:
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
            refusal = refusal_for(failure)
            status, data = refusal.status, writer.fail(refusal)
    finally:
        await stream.aclose()
    visit.status = status
    await send({"type": "http.response.body", "body": data})


async def _embeddings(catalog: Catalog, visit: Visit, body: bytes) -> None:
    asked, dropped = read_embeddings(body)
    entry = _entry(catalog, visit, asked.model)
    request = asked.request(entry.target)
    request.scope, request.allowed_models = visit.caller.name, visit.caller.grants.models
    stream = await entry.embeddings.open(request)
    result = await stream.whole()
    await visit.reply(200, asked.whole(result), facts_of(stream, dropped, result))


async def _count_tokens(catalog: Catalog, visit: Visit, body: bytes) -> None:
    """Anthropic's own count where it serves the model, and otherwise an estimate."""
    asked, counted, headers = MessagesAsked(body, visit.scope["headers"]), None, []
    pipelines = _entry(catalog, visit, asked.model).first.pipelines
    try:
        counted = await pipelines[0].count_tokens(asked.request) if pipelines else None
    except ModelError as error:
        if error.status in (400, 413):
            raise
    if counted is None:
        counted = bounds_of(asked.request.translate([])).likely_input_tokens
        headers.append((b"x-cameleer-usage", b"estimated"))
    await visit.reply(200, b'{"input_tokens":%d}' % counted, headers)


async def _models(catalog: Catalog, visit: Visit, body: bytes) -> None:
    """One list that both SDKs read."""
    grants = visit.caller.grants
    names = [*filter(grants.may_use, catalog.named)]
    names += [name for name in grants.models if "/" in name and "*" not in name and name not in names]
    listing = {"object": "list", "data": [*map(_described, names)], "has_more": False}
    ends = {"first_id": next(iter(names), None), "last_id": next(reversed(names), None)}
    await visit.reply(200, msgspec.json.encode(listing | ends), [])


async def one_model(catalog: Catalog, visit: Visit, name: str) -> None:
    _entry(catalog, visit, name)
    await visit.reply(200, msgspec.json.encode(_described(name)), [])


def _described(name: str) -> dict[str, object]:
    openai = {"id": name, "object": "model", "owned_by": "cameleer", "created": 0}
    return openai | {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}


async def _scrape(metrics: Metrics, visit: Visit, body: bytes) -> None:
    if visit.caller.name and not visit.caller.grants.admin:
        raise Refusal(403, "The metrics cover every key, so they need an admin key.")
    text, content_type = await metrics.exposition()
    await visit.reply(200, text, [], content_type.encode())
