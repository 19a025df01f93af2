"""One request to the gateway: its body in, and its reply out."""

import os
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from urllib.parse import quote

from starlette.types import Receive, Scope, Send

from cameleer_llm.core.logs import request_id
from cameleer_llm.core.reply import Result
from cameleer_llm.core.stream import R, Stream
from cameleer_llm.server.keyring import Caller
from cameleer_llm.server.observed import HUNG_UP

Headers = list[tuple[bytes, bytes]]

JSON = b"application/json"
_CACHE_STATES = {"provider": b"miss", "cache": b"hit", "coalesced": b"coalesced"}
_PROCESS, _numbers = os.urandom(6).hex().encode(), count()


class Visit:
    __slots__ = ("caller", "has_begun", "id", "model", "receive", "scope", "send", "status")

    caller: Caller

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope, self.receive, self.send = scope, receive, send
        self.id = b"req_%b%x" % (_PROCESS, next(_numbers))
        request_id.set(self.id.decode())
        self.model = ""
        self.status = HUNG_UP
        self.has_begun = False

    def header(self, name: bytes) -> str | None:
        return next((value.decode("latin-1") for key, value in self.scope["headers"] if key == name), None)

    async def begin(self, status: int, content_type: bytes, headers: Headers) -> None:
        self.has_begun = True
        # OpenAI's SDK reads the one, and Anthropic's the other.
        headers += (b"content-type", content_type), (b"x-request-id", self.id), (b"request-id", self.id)
        await self.send({"type": "http.response.start", "status": status, "headers": headers})

    async def reply(self, status: int, body: bytes, headers: Headers, content_type: bytes = JSON) -> None:
        headers.append((b"content-length", b"%d" % len(body)))
        await self.begin(status, content_type, headers)
        self.status = status
        await self.send({"type": "http.response.body", "body": body})


def facts_of(stream: Stream[R], dropped: Sequence[str], result: Result | None = None) -> Headers:
    """Who served the call, and how. A stream's cost is not known when its headers go out."""
    served_by = stream.served_by or (f"{result.provider}/{result.model}" if result else "")
    attempts = len(result.failed_attempts if result else stream.failed_attempts) + (
        stream.source == "provider"
    )
    headers = [
        (b"x-cameleer-model", _as_header(served_by)),
        (b"x-cameleer-attempts", b"%d" % attempts),
        (b"x-cameleer-cache", _CACHE_STATES[stream.source]),
    ]
    if result and (cost := result.cost) is not None:
        headers.append((b"x-cameleer-cost", b"%.9f" % cost))
    if result and result.usage_is_estimated:
        headers.append((b"x-cameleer-usage", b"estimated"))
    if stream.output_limit:
        headers.append((b"x-cameleer-max-tokens", b"%d" % stream.output_limit))
    if dropped:
        headers.append((b"x-cameleer-dropped", _as_header(",".join(dropped)[:2000])))
    return headers


@lru_cache(maxsize=256)
def _as_header(text: str) -> bytes:
    return quote(text, safe="/:,@[]", errors="replace").encode()
