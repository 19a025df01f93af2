"""Request bodies, within their bounds of size and nesting."""

from typing import Any, TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope

from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.values import crunch, from_json

T = TypeVar("T")


async def read_body(scope: Scope, receive: Receive, limit: int) -> bytes:
    declared = int(dict(scope["headers"]).get(b"content-length", 0))
    pieces, size = [], 0
    while declared <= limit and size <= limit:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientDisconnect
        pieces.append(message.get("body", b""))
        size += len(pieces[-1])
        if size <= limit and not message.get("more_body"):
            return b"".join(pieces)
    raise HTTPException(413, f"The body is larger than the limit of {limit:,} bytes.")


async def parsed(body: object) -> Any:
    try:
        return await crunch(from_json, body)
    except RouteError as error:
        raise HTTPException(400, str(error)) from None


async def read_object(request: Request, kind: type[T], limit: int) -> T:
    """No body counts as an empty object."""
    payload = await read_body(request.scope, request.receive, limit)
    try:
        return msgspec.convert(await parsed(payload or b"{}"), kind)
    except msgspec.ValidationError as error:
        raise HTTPException(400, f"The body does not fit: {error}.") from None
