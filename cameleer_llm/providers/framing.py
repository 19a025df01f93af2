"""Cuts a byte stream into payloads, the same way wherever the network split it; and writes frames."""

import re
from codecs import BOM_UTF8

import msgspec

from cameleer_llm.core.messages import Json

KEEP_ALIVE = b": keep-alive\n\n"

_BLANK_LINE = re.compile(rb"\n\r?\n")
# The second choice takes all that is left, so the search never starts again inside a line.
_PLAIN_FRAME_OR_REST = re.compile(rb"(?:event: (?!\s*error).*\n)?data: (\{.*\})[ \r]*\n\r?\n|((?s:.+))")


def data_frame(chunk: Json) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(chunk)


def named_frame(event: Json, payload: bytes | None = None) -> bytes:
    """Anthropic's SDK skips a frame without a name. `payload` is the event as it was first written."""
    name = str(event.get("type")).encode("unicode_escape")
    return b"event: %b\ndata: %b\n\n" % (name, payload or msgspec.json.encode(event))


class Lines:
    """Newline-delimited JSON."""

    def __init__(self) -> None:
        self._partial = [b""]  # Not empty, so that the first line is checked for a byte-order mark.

    def feed(self, data: bytes) -> list[bytes]:
        return [line for line in self._lines(data) if line.strip()]

    def end(self) -> list[bytes]:
        return self.feed(b"\n\n")

    def _lines(self, data: bytes) -> list[bytes]:
        lines = data.split(b"\n")
        unfinished = lines.pop()
        if self._partial and lines:
            # Joined once, at its end, so that a huge line costs linear time.
            lines[0] = b"".join([*self._partial, lines[0]]).removeprefix(BOM_UTF8)
            self._partial.clear()
        if unfinished:
            self._partial.append(unfinished)
        return lines


class ServerSentEvents(Lines):
    """Also reads the ways in which servers break the format to report an error."""

    def __init__(self) -> None:
        super().__init__()
        self._data: list[bytes] = []
        self._is_error = False
        self._stray: list[bytes] = []

    def feed(self, data: bytes) -> list[bytes]:
        """Nearly every frame is one line of JSON, and one search finds a whole run of those."""
        finished: list[bytes] = []
        if self._partial or self._data or self._is_error or self._stray:
            end = blank.end() if (blank := _BLANK_LINE.search(data)) else len(data)
            finished, data = self._line_by_line(data[:end]), data[end:]
        found = _PLAIN_FRAME_OR_REST.split(data)
        if data and (rest := found[-2]):
            return finished + found[1:-3:3] + self._line_by_line(rest)
        return finished + found[1::3]

    def _line_by_line(self, data: bytes) -> list[bytes]:
        payloads: list[bytes] = []
        for line in self._lines(data):
            if line[:5] == b"data:":
                self._data.append(line[5:])
            elif not line or line == b"\r":
                if self._stray:
                    payloads += self._bare_json()
                if payload := b"\n".join(self._data).strip():
                    payloads.append(_as_error(payload) if self._is_error else payload)
                self._data.clear()
                self._is_error = False
            elif line[:6] == b"event:":
                self._is_error = line[6:].strip() == b"error"
            elif line[:6] == b"error:":  # llama.cpp
                payloads.append(_as_error(line[6:].strip()))
            elif not line.startswith((b":", b"id:", b"retry:")):
                self._stray.append(line)
        return payloads

    def _bare_json(self) -> list[bytes]:
        """Gemini fails in mid-stream with JSON over several lines. Other lines are to be ignored."""
        text, self._stray = b"\n".join(self._stray).strip(), []
        return [text] if text.startswith(b"{") else []


def _as_error(payload: bytes) -> bytes:
    said = payload if payload.startswith(b"{") else msgspec.json.encode(payload.decode(errors="replace"))
    return b'{"error":%b}' % said
