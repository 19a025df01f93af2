"""AWS's binary event stream. botocore's reader copies its whole buffer for each frame, so it reads only the headers."""

import struct
from functools import lru_cache
from zlib import crc32

import msgspec

from cameleer_llm.core.errors import needs_extra

MAX_FRAME_BYTES = 25 << 20
_PRELUDE_BYTES = 12
_read_prelude, _read_checksum = struct.Struct("!III").unpack_from, struct.Struct("!I").unpack_from


class EventStream:
    """Gives each frame as the JSON of {event type: payload}, and a delta, which is most frames, as it is."""

    def __init__(self) -> None:
        with needs_extra("aws", "Streaming from Bedrock"):
            import botocore.eventstream  # noqa: F401
        self._pending = bytearray()
        self._needed = _PRELUDE_BYTES

    def feed(self, data: bytes) -> list[bytes]:
        if self._pending:
            self._pending += data
            if len(self._pending) < self._needed:
                return []
            data, self._pending = bytes(self._pending), bytearray()
        payloads, start, size, self._needed = [], 0, len(data), _PRELUDE_BYTES
        headers, kind = None, None
        while start + _PRELUDE_BYTES <= size:
            length, headers_length, prelude_checksum = _read_prelude(data, start)
            end, body = start + length - 4, 12 + headers_length
            if end + 4 > size:
                if crc32(data[start : start + 8]) != prelude_checksum or length > MAX_FRAME_BYTES:
                    raise ValueError("a frame's length is corrupt")
                self._needed = length
                break
            frame = data[start:end]
            if body > length - 4 or crc32(frame) != _read_checksum(data, end)[0]:
                raise ValueError("a frame's checksum does not match")
            if frame[12:body] != headers:
                kind = _event_type(headers := frame[12:body])
            payloads.append(
                frame[body:] if kind == "contentBlockDelta" else _named(frame[12:body], frame[body:] or b"{}")
            )
            start = end + 4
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
def _event_type(written: bytes) -> str | None:
    """A stream has only a few different sets of headers. None for an error's."""
    headers = _headers(written)
    return headers[":event-type"] if headers.get(":message-type", "event") == "event" else None


def _named(written: bytes, payload: bytes) -> bytes:
    if kind := _event_type(written):
        return msgspec.json.encode({kind: msgspec.Raw(payload)})
    headers = _headers(written)
    name = headers.get(":exception-type") or headers.get(":error-code")
    said = headers.get(":error-message") or msgspec.json.decode(payload).get("message")
    return msgspec.json.encode({"error": {"type": name, "message": f"{name}: {said}"}})
