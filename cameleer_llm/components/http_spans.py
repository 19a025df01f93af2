"""The span of a route's call to a back end, which is told of the trace."""

from collections.abc import Callable

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from cameleer_llm.core import tracing

Answer = tuple[aiohttp.ClientResponse, bytes]


async def client_span(
    request: Callable[[], tracing.Work[Answer]],
    producer: object,
    method: str,
    url: URL,
    headers: CIMultiDict[str],
    *_: object,
) -> Answer:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    # No path and no query: they are often built from a tool's arguments.
    attributes = {"http.request.method": method, "server.address": url.host, "server.port": url.port}
    with tracing.span(method, attributes, "CLIENT") as span:
        TraceContextTextMapPropagator().inject(headers)
        response, content = await request()
        span.set_attribute("http.response.status_code", response.status)
        if response.status >= 400:
            tracing.set_error(span, str(response.status))
        return response, content
