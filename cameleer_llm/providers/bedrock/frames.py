"""AWS's binary event stream. botocore's reader copies its whole buffer for each frame, so it reads only the headers."""

import struct
from functools import lru_cache
from zlib import crc32

import msgspec

from cameleer_llm.core.errors import needs_extra

MAX_FRAME_BYTES = 25 << 20
_PRELUDE, _CHECKSUM = struct.Struct("!III"), struct.Struct("!I")


class EventStream:
    """Gives each frame as the JSON of {event type: payload}."""

    def __init__(self) -> None:
        with needs_extra("aws", "Streaming from Bedrock"):
            import botocore.eventstream  # noqa: F401
        self._pending = bytearray()
        self._needed = _PRELUDE.size

    def feed(self, data: bytes) -> list[bytes]:
        if self._pending:
            self._pending += data
            if len(self._pending) < self._needed:
                return []
            data, self._pending = bytes(self._pending), bytearray()
        payloads, start, self._needed = [], 0, _PRELUDE.size
        while len(data) - start >= _PRELUDE.size:
            length, headers_length, prelude_checksum = _PRELUDE.unpack_from(data, start)
            if start + length > len(data):
                if crc32(data[start : start + 8]) != prelude_checksum or length > MAX_FRAME_BYTES:
                    raise ValueError("a frame's length is corrupt")
                self._needed = length
                break
            frame, body = data[start : start + length - 4], 12 + headers_length
            if body > length - 4 or (crc32(frame),) != _CHECKSUM.unpack_from(data, start + length - 4):
                raise ValueError("a frame's checksum does not match")
            headers, payload = frame[12:body], frame[body:] or b"{}"
            opening = _opening(headers)
            payloads.append(b"%b%b}" % (opening, payload) if opening else _error(_headers(headers), payload))
            start += length
        self._pending += data[start:]
        return payloads

    def end(self) -> list[bytes]:
        return []


def _headers(written: bytes) -> dict[str, str]:
    from botocore.eventstream import EventStreamHeaderParser, ParserError

    try:
        return dict(EventStreamHeaderParser().parse(written))
    except (ParserError, struct.error) as error:
        raise ValueError(error) from None


@lru_cache(maxsize=16)
def _opening(written: bytes) -> bytes | None:
    """A stream has only a few different sets of headers. None for an error's."""
    headers = _headers(written)
    is_event = headers.get(":message-type", "event") == "event"
    return b"{%b:" % msgspec.json.encode(headers[":event-type"]) if is_event else None


def _error(headers: dict[str, str], payload: bytes) -> bytes:
    name = headers.get(":exception-type") or headers.get(":error-code")
    said = headers.get(":error-message") or msgspec.json.decode(payload).get("message")
    return msgspec.json.encode({"error": {"type": name, "message": f"{name}: {said}"}})
