"""Spreads calls over endpoints that serve the same model, and rests one that fails."""

import hashlib
import logging
import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Generic

from cameleer_llm.core.errors import Attempt, ModelError
from cameleer_llm.core.logs import logged
from cameleer_llm.core.request import Call, NativeRequest, Request
from cameleer_llm.core.stream import C, Callee, R, Stream

log = logging.getLogger(__name__)

FIRST_REST_SECONDS = 2.0
MAX_REST_SECONDS = 60.0
MAX_ASKED_SECONDS = 3600.0
# The other kinds are about the request or the caller, and would be the same anywhere.
_THE_ENDPOINTS_FAULT = (
    "rate_limit",
    "quota",
    "authentication",
    "provider",
    "timeout",
    "connection",
    "bad_reply",
)


@dataclass(eq=False)
class _Member(Generic[C, R]):
    callee: Callee[C, R]
    failures: int = 0
    rests_until: float = 0.0
    asked_until: float = 0.0
    """Its own Retry-After, which is kept even when every other endpoint is down too."""


class Balance(Generic[C, R]):
    def __init__(self, endpoints: Sequence[Callee[C, R]]) -> None:
        self._members = [_Member(endpoint) for endpoint in endpoints]

    async def open(self, request: C) -> Stream[R]:
        failed: tuple[Attempt, ...] = ()
        last: ModelError | None = None
        for member in self._in_order(request):
            if member.asked_until > monotonic() or (last and member.rests_until > monotonic()):
                continue
            try:
                stream = await member.callee.open(request)
            except ModelError as error:
                failed = error.attempts = failed + error.attempts
                if error.kind not in _THE_ENDPOINTS_FAULT and error.status != 404:
                    raise
                log.warning("Resting an endpoint: %s", logged(failed[-1]))
                self._rest(member, last := error)
                continue
            member.failures, member.rests_until = 0, 0.0
            stream.came_after(failed)
            return stream
        if last is None:
            last = ModelError(
                "Every endpoint has asked for a pause.", "rate_limit", status=429, retryable=True
            )
            last.record_attempt("balanced endpoints")
        last.retry_after = max(min(member.asked_until for member in self._members) - monotonic(), 0) or None
        raise last

    @staticmethod
    def _rest(member: _Member[C, R], error: ModelError) -> None:
        now = monotonic()
        if now >= member.rests_until:  # Calls that were in flight together are one failure.
            member.failures += 1
        asked = min(error.retry_after or 0, MAX_ASKED_SECONDS)
        backoff = min(FIRST_REST_SECONDS * 2 ** min(member.failures - 1, 10), MAX_REST_SECONDS)
        member.asked_until, member.rests_until = (
            max(member.asked_until, now + asked),
            now + (asked or backoff),
        )

    def _in_order(self, request: Call) -> list[_Member[C, R]]:
        """By rendezvous hashing: a conversation keeps its endpoint, and moves only while that one rests."""
        opening, now = _opening(request), monotonic()

        def rank(position: int) -> tuple[float, bytes]:
            rests_until = self._members[position].rests_until
            return rests_until * (rests_until > now), hashlib.blake2s(b"%d %b" % (position, opening)).digest()

        return [self._members[position] for position in sorted(range(len(self._members)), key=rank)]


def _opening(request: Call) -> bytes:
    """What every turn of a conversation has in common: its first user message."""
    text = None
    if isinstance(request, NativeRequest):
        with suppress(ValueError, RecursionError):  # The provider will refuse it.
            text = request.outline.opening_text()
    elif isinstance(request, Request):
        text = next((message.text for message in request.messages if message.role == "user"), None)
    if not text:
        return random.randbytes(16)
    return hashlib.sha256(f"{request.scope} {text}".encode(errors="replace")).digest()
