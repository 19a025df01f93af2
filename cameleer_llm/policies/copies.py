"""Results for callers who did not pay for them: cache hits and coalesced followers."""

from functools import cache

import msgspec

from cameleer_llm.core.reply import Reply, Source
from cameleer_llm.core.request import Call, Request
from cameleer_llm.core.stream import R

_decoder = cache(msgspec.json.Decoder)


def restore(kind: type[R], snapshot: bytes, request: Call, source: Source) -> R:
    result: R = _decoder(kind).decode(snapshot)
    result.source = source
    if isinstance(result, Reply) and isinstance(request, Request) and request.output:
        result.parse_output(request.output)
    return result
