"""Request bodies, within their bounds of size and nesting."""

from typing import TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request

from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.values import crunch, from_json

T = TypeVar("T")


async def read_body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"The body is larger than the limit of {limit:,} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    payload = bytearray()
    async for chunk in request.stream():
        payload += chunk
        if len(payload) > limit:
            raise too_large
    return bytes(payload)


async def parse_object(payload: bytes, kind: type[T]) -> T:
    """No body counts as an empty object."""
    try:
        return msgspec.convert(await crunch(from_json, payload or b"{}"), kind)
    except RouteError as error:
        raise HTTPException(400, str(error)) from None
    except msgspec.ValidationError as error:
        raise HTTPException(400, f"The body does not fit: {error}.") from None
