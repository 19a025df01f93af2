"""Hands a provider's stream to a client of the same format, in whole frames."""

from abc import abstractmethod
from collections.abc import Callable

from cameleer_llm.core.messages import Json
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.stream import Frames
from cameleer_llm.providers.codec import StreamDecoder, decode_json
from cameleer_llm.providers.failures import reported_error
from cameleer_llm.providers.framing import KEEP_ALIVE


class Relay(StreamDecoder):
    """A decoder whose events are the stream's own frames. The format's real decoder follows behind it.

    Frames before the first content wait for it, so that a failure until then can still be retried. Those that
    declare success wait for the reply to be accepted. An error is raised, and never relayed.
    """

    text_prefix: bytes
    """What comes before the JSON in a frame of text."""
    surplus = b""
    """What the vendor repeats in each frame, and the client must not get again."""

    def __init__(self, decoder: StreamDecoder) -> None:
        super().__init__()
        self._decoder = decoder
        self._began = False
        self._between_frames = False
        self._unsent: list[bytes] = []
        self._skimmed = bytearray()

    @abstractmethod
    def skim(self, payload: bytes) -> str | None:
        """The text of a frame that only continues the one before, and needs no repair. Else None or ValueError."""

    @abstractmethod
    def text_chunk(self, text: str) -> Json:
        """One chunk that tells the decoder what many skimmed frames said."""

    @abstractmethod
    def forward(self, chunk: Json, payload: bytes) -> bytes:
        """Gives the chunk to `add`, and returns what the client is to get for it now."""

    @abstractmethod
    def closing(self, reply: Reply) -> bytes: ...

    def pass_on(self, write: Callable[[bytes], bool], data: bytes) -> bool:
        """In place of `feed`, if the read is one whole frame of text, as nearly all are, and `write` takes it."""
        if self.surplus:
            data = data.replace(self.surplus, b"")
        payload = data.removeprefix(self.text_prefix)
        if payload is data or not self._between_frames or data[-2:] != b"\n\n":
            return False
        try:
            text = self.skim(payload)
        except ValueError:
            return False
        if text is None or not write(data):
            return False
        self._skimmed += text.encode()
        return True

    def feed(self, data: bytes) -> None:
        try:
            for payload in self._frames.feed(data) if data else self._frames.end():
                if not self.done:
                    self._take(payload.replace(b"\n", b" "))
        finally:
            if self._began and (self._unsent or (self._between_frames and data.startswith(b":"))):
                self.events.append(Frames(b"".join(self._unsent) or KEEP_ALIVE))
                self._unsent.clear()
        self._between_frames = self._began and data.endswith(b"\n\n")

    def _take(self, payload: bytes) -> None:
        decoder = self._decoder
        trimmed = payload.replace(self.surplus, b"") if self.surplus else payload
        try:
            text = self.skim(trimmed) if self._began else None
        except ValueError:
            text = None
        if text is not None:
            self._skimmed += text.encode()
            self._unsent.append(b"%b%b\n\n" % (self.text_prefix, trimmed))
            return
        self._catch_up()
        if payload == b"[DONE]":
            self.done = decoder.done = True
            return
        chunk = decode_json(payload)
        if chunk.get("error"):
            raise reported_error(chunk)
        if frames := self.forward(chunk, payload):
            self._unsent.append(frames)
        if decoder.take_events():
            self._began = True
        self.done = decoder.done

    def _catch_up(self) -> None:
        if self._skimmed:
            self.add(self.text_chunk(self._skimmed.decode()))
            self._skimmed.clear()
            self._decoder.take_events()

    def characters(self) -> int:
        self._catch_up()
        return self._decoder.characters()

    def add(self, chunk: Json) -> None:
        self._decoder.add(chunk)

    def body(self) -> Json:
        self._catch_up()
        return self._decoder.body()

    def accept(self, reply: Reply) -> None:
        self.events.append(Frames(b"".join([*self._unsent, self.closing(reply)])))
