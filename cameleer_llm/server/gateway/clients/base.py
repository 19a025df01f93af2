"""What a client format provides. Like a codec, it does no I/O."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from cameleer_llm.core.reply import Reply
from cameleer_llm.core.request import NativeRequest
from cameleer_llm.core.stream import Event


class Refusal(Exception):
    """An answer other than a reply, in terms that every format can write."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.message, self.code, self.param = status, message, code, param
        self.headers = headers or {}


class Writer(Protocol):
    """Writes one streamed reply. Its opening frames come with its first bytes."""

    def write(self, events: Sequence[Event]) -> bytes: ...

    def end(self, reply: Reply) -> bytes: ...

    def fail(self, refusal: Refusal) -> bytes:
        """Ends the stream so that the client's SDK raises."""


class Asked(Protocol):
    """A client's request, read only as far as it has had to be."""

    model: str
    request: NativeRequest
    """Its `translate` raises ModelError 400, naming the field. It does its work once."""
    dropped: list[str]
    """Once it has been translated: the fields that could not be carried, and were safe to go without."""

    def whole(self, reply: Reply) -> bytes: ...

    def writer(self) -> Writer: ...


class ClientFormat(Protocol):
    @property
    def api(self) -> str: ...

    def read(self, body: bytes, headers: Sequence[tuple[bytes, bytes]]) -> Asked:
        """Raises Refusal."""

    def error(self, refusal: Refusal) -> bytes: ...
