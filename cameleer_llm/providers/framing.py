"""Cuts a byte stream into payloads, the same way wherever the network split it."""


class Lines:
    """Newline-delimited JSON."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []

    def feed(self, data: bytes) -> list[bytes]:
        return [line for line in self._lines(data) if line.strip()]

    def end(self) -> list[bytes]:
        return self.feed(b"\n\n")

    def _lines(self, data: bytes) -> list[bytes]:
        lines = data.split(b"\n")
        unfinished = lines.pop()
        if self._partial and lines:
            # Joined once, at its end, so that a huge line costs linear time.
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial.clear()
        if unfinished:
            self._partial.append(unfinished)
        return lines


class ServerSentEvents(Lines):
    def __init__(self) -> None:
        super().__init__()
        self._data: list[bytes] = []
        self._is_error = False
        self._stray: list[bytes] = []

    def feed(self, data: bytes) -> list[bytes]:
        payloads = []
        for line in self._lines(data):
            if line[:5] == b"data:":
                self._data.append(line[5:])
            elif not line or line == b"\r":
                if payload := b"\n".join(self._data).strip():
                    payloads.append(b'{"error":%b}' % payload if self._is_error else payload)
                self._data.clear()
                self._is_error = False
            elif line[:6] == b"event:":
                self._is_error = line[6:].strip() == b"error"
            elif not line.startswith((b":", b"id:", b"retry:")):
                self._stray.append(line)
        return payloads

    def end(self) -> list[bytes]:
        payloads = super().end()
        # Gemini reports a failure in mid-stream as bare JSON over several lines.
        return [*payloads, b"\n".join(self._stray)] if self._stray else payloads
