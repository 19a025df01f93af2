"""Results for callers who did not pay for them: cache hits and coalesced followers."""

from functools import cache
from typing import Self

import msgspec

from cameleer_llm.core.reply import MAX_TOOL_TURN_AGE_SECONDS, Reply, Result, Source
from cameleer_llm.core.request import Call, NativeRequest, Request
from cameleer_llm.core.stream import R, Stream

_decoder = cache(msgspec.json.Decoder)


class Delivery(msgspec.Struct, frozen=True):
    """What a gateway's client is told of how its call was served. It is as true of a copy."""

    served_by: str
    output_limit: int | None
    dropped: tuple[str, ...]

    @classmethod
    def of(cls, request: Call, stream: Stream[R]) -> Self:
        dropped = tuple(request.dropped) if isinstance(request, NativeRequest) else ()
        return cls(stream.served_by, stream.output_limit, dropped)

    def repeat_for(self, request: Call, stream: Stream[R]) -> Stream[R]:
        stream.served_by, stream.output_limit = self.served_by, self.output_limit
        if isinstance(request, NativeRequest):
            request.dropped[:] = self.dropped
        return stream


class Copy(msgspec.Struct, frozen=True):
    snapshot: bytes
    delivery: Delivery

    def open(self, kind: type[R], request: Call, source: Source) -> Stream[R]:
        return self.delivery.repeat_for(request, Stream(restore(kind, self.snapshot, request, source)))


def restore(kind: type[R], snapshot: bytes, request: Call, source: Source) -> R:
    result: R = _decoder(kind).decode(snapshot)
    result.source = source
    return parsed_for(request, result)


def parsed_for(request: Call, result: R) -> R:
    """Callers who ask for one schema may each have a type of their own for it."""
    if isinstance(result, Reply) and isinstance(request, Request) and request.output:
        result.parse_output(request.output)
    return result


def lifetime(result: Result, ttl: float) -> float:
    """How long a cache may keep it."""
    if not result.reusable:
        return 0
    return min(ttl, MAX_TOOL_TURN_AGE_SECONDS) if isinstance(result, Reply) and result.tool_calls else ttl
