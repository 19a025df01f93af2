"""What the server asks of a wire format."""

import secrets
from collections.abc import Iterable
from typing import Any, TypeAlias

import msgspec

from cameleer_llm.testing.simulator.reply import Reply, signature
from cameleer_llm.testing.simulator.steps import Answer, Fault, Received

Json: TypeAlias = dict[str, Any]


class Rejection(Exception):
    """The real provider would refuse this request."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.fault = Fault(status, message)


class Wire:
    """One exchange in one format. A stream is `opening`, `content`, then `ending` or `stream_error`."""

    stream_type = "text/event-stream"
    request_id_header = "x-request-id"
    overloaded = Fault(503, "The server is overloaded. Please try again later.")

    def __init__(self, received: Received, path_model: str | None, verify_signatures: bool) -> None:
        self.api = received.api
        self.path = received.path
        self.headers = received.headers
        self.body: Json = received.body if isinstance(received.body, dict) else {}
        self.model = path_model or str(self.body.get("model") or "")
        self.verify_signatures = verify_signatures
        self.id = secrets.token_hex(12)

    @property
    def stream(self) -> bool:
        return self.body.get("stream") is True

    @property
    def key(self) -> str:
        return self.headers.get("authorization", "").removeprefix("Bearer ")

    def issued(self, claimed: str | None, content: str = "") -> bool:
        return not self.verify_signatures or claimed == signature(self.api, content)

    def last_user_text(self) -> str:
        return last_user_text(self.body.get("messages", []))

    def unscripted(self) -> Answer:
        return Answer(f'This answer comes from the simulator. You said: "{self.last_user_text()[:200]}"')

    def check(self) -> None:
        """Raise a Rejection if the provider would refuse the request."""
        raise NotImplementedError

    def wrong_key(self) -> Rejection:
        raise NotImplementedError

    def whole(self, reply: Reply) -> Json:
        raise NotImplementedError

    def opening(self, reply: Reply) -> Iterable[bytes]:
        return ()

    def content(self, reply: Reply) -> Iterable[bytes]:
        raise NotImplementedError

    def ending(self, reply: Reply) -> Iterable[bytes]:
        raise NotImplementedError

    def stream_error(self) -> bytes:
        raise NotImplementedError

    def error(self, fault: Fault) -> Json:
        raise NotImplementedError

    def error_headers(self, fault: Fault) -> dict[str, str]:
        return {} if fault.retry_after is None else {"retry-after": f"{fault.retry_after:g}"}


def sse(data: Json, *, named: bool = False) -> bytes:
    name = f"event: {data['type']}\n".encode() if named else b""
    return name + b"data: " + msgspec.json.encode(data) + b"\n\n"


def blocks(content: Any) -> list[Json]:
    """Content as a list, for the formats in which a string is short for one text block."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def last_user_text(messages: list[Json], field: str = "content") -> str:
    for message in reversed(messages):
        if (message.get("role") or "user") == "user":
            texts = [block["text"] for block in blocks(message.get(field)) if block.get("text")]
            if texts:
                return " ".join(texts)
    return ""
